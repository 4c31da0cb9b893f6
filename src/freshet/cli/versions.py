"""The versions of installed packages."""

from importlib import metadata


def installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed by pip)"

"""Finds a LAMMPS's headers and how to compile against them.

CMake runs this as a script before Freshet is installed, so it imports only the standard library.
"""

import importlib.util
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# The start of Error::all's symbol where std::string has the layout from before C++11.
_OLD_STRING_SYMBOL = b"_ZN9LAMMPS_NS5Error3allERKSs"
_DEEPEST_BINARY = 3  # folders from a prefix, as in lib/x86_64-linux-gnu


class HeadersError(Exception):
    """The folder holds no usable LAMMPS headers."""


@dataclass(frozen=True)
class Headers:
    folder: Path
    version: int  # such as 20250722
    definitions: tuple[str, ...]


def find_headers(place: Path, sizes: str | None = None) -> Headers:
    """`place` is a source tree, a CMake build folder, an installation's prefix, the wheel's package folder, the
    headers' own folder, or LAMMPS's library or program in one of those. `sizes` overrules the installation.
    """
    binary = place.resolve() if place.is_file() else None
    roots = list(binary.parents)[:_DEEPEST_BINARY] if binary else [place.absolute()]
    root, folder = next(((root, folder) for root in roots if (folder := _header_folder(root))), (None, None))
    if root is None or folder is None:
        raise HeadersError(
            f"There are no LAMMPS headers {'near' if binary else 'in'} {place.absolute()}: "
            "neither src/pair.h nor include/lammps/pair.h."
            + ("" if binary else " Give the folder of LAMMPS's source or installation.")
        )
    prefix = folder.parents[1] if folder.parts[-2:] == ("include", "lammps") else folder.parent
    builds = [root, prefix, *sorted(prefix.glob("lib*")), *sorted(prefix.glob("lib/*-linux-*")), prefix / "build"]
    description = _first_content(builds, "pkgconfig/liblammps*.pc", "liblammps*.pc").decode(errors="replace")

    definitions = re.findall(r"-D(LAMMPS_(?:SMALLBIG|BIGBIG|SMALLSMALL))\b", description)[:1]
    if sizes:
        definitions = [f"LAMMPS_{sizes.upper()}"]
    if _OLD_STRING_SYMBOL in (binary.read_bytes() if binary else _first_content(builds, "liblammps*.so*")):
        definitions.append("_GLIBCXX_USE_CXX11_ABI=0")
    return Headers(folder, _version(folder, description), tuple(definitions))


def _header_folder(root: Path) -> Path | None:
    places = [root, root / "src", root / "include" / "lammps", root / "lammps", root / "lammps" / "include" / "lammps"]
    # A CMake build folder names its source's `cmake` folder.
    if source := re.search(rb"^lammps_SOURCE_DIR:STATIC=(.+)", _first_content([root], "CMakeCache.txt"), re.MULTILINE):
        places.insert(0, Path(os.fsdecode(source[1])).parent / "src")
    return next((place for place in places if os.path.isfile(place / "pair.h")), None)


def _first_content(folders: list[Path], *patterns: str) -> bytes:
    paths = (path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern)))
    return next((path.read_bytes() for path in paths if path.is_file()), b"")


def _version(folder: Path, description: str) -> int:
    """The number that the running LAMMPS reports. Installations lack version.h, but have a pkg-config file."""
    header = _first_content([folder], "version.h").decode(errors="replace")
    if date := re.search(rf'LAMMPS_VERSION\s+"(\d+) ({"|".join(_MONTHS)})\w* (\d{{4}})', header):
        return int(date[3]) * 10000 + (_MONTHS.index(date[2]) + 1) * 100 + int(date[1])
    if date := re.search(r"^Version:\s*(\d{4})(?:\.(\d\d?)\.(\d\d?)|(\d\d)(\d\d))", description, re.MULTILINE):
        year, month, day = (int(part) for part in date.groups() if part)
        return year * 10000 + month * 100 + day
    raise HeadersError(
        f"The version of the LAMMPS headers in {folder} is unknown: there is neither version.h nor liblammps.pc. "
        "Give the folder of LAMMPS's source, or of its whole installation."
    )


def _installed_wheel() -> Path:
    package = importlib.util.find_spec("lammps")
    if package is None or package.origin is None:
        raise HeadersError("The Python package lammps, which holds the headers, is not installed.")
    return Path(package.origin).parent


if __name__ == "__main__":
    try:
        found = find_headers(Path(sys.argv[1]) if sys.argv[1:] else _installed_wheel())
    except HeadersError as error:
        sys.exit(str(error))
    print(found.version, found.folder, *found.definitions, sep="\n")

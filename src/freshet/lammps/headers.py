"""Finds a LAMMPS's headers and how to compile against them.

CMake runs this as a script before Freshet is installed, so it imports only the standard library.
"""

import importlib.util
import re
import sys
from dataclasses import dataclass
from pathlib import Path

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# The start of Error::all's symbol where std::string has the layout from before C++11.
_OLD_STRING_SYMBOL = b"_ZN9LAMMPS_NS5Error3allERKSs"


class HeadersError(Exception):
    """The folder holds no usable LAMMPS headers."""


@dataclass(frozen=True)
class Headers:
    folder: Path
    version: int  # such as 20250722
    definitions: tuple[str, ...]


def find_headers(root: Path) -> Headers:
    """`root` is a source tree, an installation's prefix, the wheel's package folder, or the headers' own folder."""
    root = root.absolute()
    places = (root, root / "src", root / "include" / "lammps", root / "lammps", root / "lammps" / "include" / "lammps")
    folder = next((place for place in places if (place / "pair.h").is_file()), None)
    if folder is None:
        raise HeadersError(
            f"There are no LAMMPS headers in {root}: neither src/pair.h nor include/lammps/pair.h. "
            "Give the folder of LAMMPS's source or installation."
        )
    prefix = folder.parents[1] if folder.parts[-2:] == ("include", "lammps") else folder.parent
    build_folders = [prefix, *sorted(prefix.glob("lib*")), *sorted(prefix.glob("lib/*-linux-*")), prefix / "build"]
    description = _first_content(build_folders, "pkgconfig/liblammps.pc", "liblammps.pc").decode(errors="replace")

    definitions = re.findall(r"-D(LAMMPS_(?:SMALLBIG|BIGBIG|SMALLSMALL))\b", description)[:1]
    if _OLD_STRING_SYMBOL in _first_content(build_folders, "liblammps.so", "liblammps.so.0"):
        definitions.append("_GLIBCXX_USE_CXX11_ABI=0")
    return Headers(folder, _version(folder, description), tuple(definitions))


def _first_content(folders: list[Path], *names: str) -> bytes:
    paths = (folder / name for folder in folders for name in names)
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

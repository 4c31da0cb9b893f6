"""Writes headers for the LAMMPS layouts that the package serves besides that of the PyPI wheel that it is built with.

conda-forge's builds come without headers, so nothing can be compiled for them later. Each layout is the wheel's
headers with a few declarations moved. layout.cpp checks at run time that the result fits.

Usage: layouts.py WHEEL_HEADERS OUTPUT. Prints the name of each layout, which is also its folder in OUTPUT.
"""

import importlib.metadata
import re
import sys
from pathlib import Path

WHEEL = "2025.7.22.4.0"  # updates 4 and 5 have its layout

# A header, a pattern that occurs once in it, and what replaces that.
Edit = tuple[str, str, str]

_LATE_SUFFIX_FLAG: list[Edit] = [
    ("pair.h", r"int suffix_flag;", ""),
    ("pair.h", r"int special_lj\[4\];", r"\g<0> int suffix_flag;"),
]

# A name starts with the number that `lammps_version` returns.
LAYOUTS: dict[str, list[Edit]] = {
    "20250722-update6": [("pair.h", r"eflag_global, eflag_atom;", "eflag_global, eflag_atom, eflag_only;")],
    "20250722-update2": _LATE_SUFFIX_FLAG,
    # As first released, which is what conda-forge has. Update 3 has one more method in Compute.
    "20240829": [
        *_LATE_SUFFIX_FLAG,
        ("pair.h", r"int atomic_energy_enable;", ""),
        ("pair.h", r"virtual double compute_atomic_energy\(.*", ""),
        ("pair.h", r"virtual void transfer_history\(.*", r"\g<0> virtual void spare1() {} virtual void spare2() {}"),
        ("atom.h", r"double \*apip_lambda,[^;]*;", ""),
        ("atom.h", r"int \*apip_lambda_required;", ""),
        ("atom.h", r"int apip_lambda_flag,[^;]*;", ""),
        ("comm.h", r"(forward_comm\(class Pair \*), int size = 0", r"\1"),
        ("comm.h", r"(reverse_comm\(class Pair \*), int size = 0", r"\1"),
        ("compute.h", r"virtual int modify_param\(.*", ""),
        ("compute.h", r"virtual void post_constructor\(.*", ""),
        ("compute.h", r"virtual void remove_bias_all_kk\(.*", ""),
        ("error.h", r"\{\s*all\(file, line, NOPOINTER, str\);\s*\}", ";"),
        ("error.h", r"\{\s*one\(file, line, NOPOINTER, str\);\s*\}", ";"),
        ("input.h", r"char \*command;", ""),
        ("input.h", r"int echo_screen;", r"char *command; \g<0>"),
    ],
}


def write_layout(wheel_headers: Path, edits: list[Edit], folder: Path) -> None:
    """Headers that need no edit are copied too, since `#include` looks beside the including file first."""
    headers = {path.name: path.read_bytes() for path in wheel_headers.glob("*.h")}
    for name, pattern, replacement in edits:
        headers[name], count = re.subn(pattern.encode(), replacement.encode(), headers[name])
        if count != 1:
            sys.exit(f"{wheel_headers / name} has {count} matches of {pattern}, instead of one.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in headers.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:  # a new date would compile everything again
            path.write_bytes(content)


if __name__ == "__main__":
    if (installed := importlib.metadata.version("lammps")) != WHEEL:
        sys.exit(f"They are derived from the headers of lammps {WHEEL}, but {installed} is installed.")
    for layout, its_edits in LAYOUTS.items():
        write_layout(Path(sys.argv[1]), its_edits, Path(sys.argv[2], layout))
        print(layout)

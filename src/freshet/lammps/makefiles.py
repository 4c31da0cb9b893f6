"""Adds the pair style to a LAMMPS source tree, for its traditional build with make. CMake needs only lammps.cmake."""

import os
import shlex
import shutil
from pathlib import Path

from freshet.errors import FreshetError
from freshet.lammps import plugin_path

_FOLDER = "freshet_source"
# make runs in src/Obj_MACHINE. `sinclude` lets the user delete the folder.
_INCLUDE_LINE = f"sinclude ../{_FOLDER}/Makefile.lammps\n".encode()


def add_to_makefiles(lammps: Path) -> Path:
    """Replaces what an earlier call has added. Returns the folder in which to run make."""
    folders = (lammps / "src", lammps)
    src = next((folder for folder in folders if (folder / "Makefile.package.settings.empty").is_file()), None)
    if src is None:
        raise FreshetError(
            f"{lammps} holds no LAMMPS source that builds with make: there is no src/Makefile.package.settings.empty. "
            "Give the source's folder, or use CMake with "
            '-D CMAKE_PROJECT_lammps_INCLUDE="$(freshet cmake-dir)/lammps.cmake".'
        )
    try:
        _copy_sources(src)
        _add_settings(src)
    except OSError as error:
        raise FreshetError(
            f"{error.filename} can't be written: {error.strerror}. Use a copy of LAMMPS's source."
        ) from None
    return src


def _copy_sources(src: Path) -> None:
    package = plugin_path().parent
    source, copies = package / "lammps_source", src / _FOLDER
    for old in copies.glob("*.cpp"):
        (src / f"freshet_{old.name}").unlink(missing_ok=True)
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for path in [*source.glob("*.[ch]pp"), *source.glob("built_in/*.[ch]pp"), *package.glob("include/*.h")]:
        shutil.copyfile(path, copies / path.name)
    # LAMMPS compiles only what is in src itself, where our files' names might clash with its own.
    for path in copies.glob("*.cpp"):
        (src / f"freshet_{path.name}").write_text(f'#include "{_FOLDER}/{path.name}"\n')
    for style in source.glob("built_in/*.h"):
        shutil.copyfile(style, src / style.name)


def _add_settings(src: Path) -> None:
    package = shlex.quote(str(plugin_path().parent)).replace("$", "$$").replace("#", r"\#")
    # Unlike the PKG_ variables, these are not reset by the file that make reads next. With -fPIC, the pair style can
    # tell where the core was loaded from.
    settings = (
        f"LMP_INC += -I../{_FOLDER}\n"
        "CCFLAGS += -fPIC -pthread\n"
        f"LIB += -L{package} -Xlinker -rpath -Xlinker {package} -lfreshet -ldl -pthread\n"
    )
    (src / _FOLDER / "Makefile.lammps").write_bytes(os.fsencode(settings))

    path = src / "Makefile.package.settings"
    content = (path if path.exists() else src / "Makefile.package.settings.empty").read_bytes()
    if _INCLUDE_LINE not in content:
        path.write_bytes(content + b"\n" + _INCLUDE_LINE)

"""Compiles the pair style for a LAMMPS other than the one on PyPI. The core is not compiled again."""

import ctypes
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from freshet.cache import write_atomically
from freshet.errors import FreshetError
from freshet.lammps import plugin_path
from freshet.lammps.headers import Headers, HeadersError, find_headers

_SHOWN_COMPILER_LINES = 30


def build_pair_style(lammps_folder: Path) -> Path:
    """Returns the compiled file, which is in the cache, where the plugin looks for it."""
    try:
        headers = find_headers(lammps_folder)
    except HeadersError as error:
        raise FreshetError(str(error)) from None
    target = _target(headers.version)
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch, target.name)
        _compile(headers, compiled)
        try:
            write_atomically(target, compiled.read_bytes())
        except OSError as error:
            raise FreshetError(
                f"{target} can't be written: {error.strerror}. Set FRESHET_CACHE to a folder that you can write to."
            ) from None
    return target


def _target(version: int) -> Path:
    ask_plugin = ctypes.CDLL(str(plugin_path())).freshet_built_pair_style
    ask_plugin.restype = ctypes.c_char_p
    return Path(os.fsdecode(ask_plugin(version)))


def _compile(headers: Headers, output: Path) -> None:
    package = plugin_path().parent
    source = package / "lammps_source"
    compiler = _words_of("CXX") or ["c++"]
    command = [
        *compiler,
        *("-std=c++17", "-O3", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", f"-fmacro-prefix-map={source}/="),
        *(f"-D{definition}" for definition in headers.definitions),
        *_words_of("CXXFLAGS"),
        *(f"-I{folder}" for folder in (source / "stand_ins", package / "include", headers.folder)),
        *(str(path) for path in sorted(source.glob("*.cpp")) if path.name != "loader.cpp"),
        *(f"-L{package}", "-lfreshet", "-ldl", "-o", str(output)),
    ]
    if sys.platform == "darwin":
        # There the core is known as @rpath/libfreshet.dylib, even once it is loaded.
        command += ["-Wl,-undefined,dynamic_lookup", "-Xlinker", "-rpath", "-Xlinker", str(package)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise FreshetError(
            f"The compiler {compiler[0]} can't be started: {error.strerror}. Set CXX to a C++17 compiler."
        ) from None
    if result.returncode != 0:
        report = "\n".join(result.stderr.splitlines()[:_SHOWN_COMPILER_LINES])
        raise FreshetError(
            f"The pair style does not compile against {headers.folder}. Check that {compiler[0]} supports C++17; "
            f"if it does, please report this with LAMMPS's version, {headers.version}.\n{report}"
        )


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise FreshetError(f"The variable {variable} can't be split into words: {error}. Check its quotes.") from None

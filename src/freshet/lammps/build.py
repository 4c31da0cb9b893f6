"""Compiles the pair style for a LAMMPS that those in the package don't fit. The core is not compiled again."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from freshet.cache import cache_folder, write_atomically
from freshet.errors import FreshetError
from freshet.lammps import plugin_path
from freshet.lammps.headers import Headers, HeadersError, find_headers

_SHOWN_COMPILER_LINES = 30
_MAX_COMPILERS = 8  # login nodes are shared


def build_pair_style(lammps: Path, sizes: str | None = None) -> tuple[Path, Headers]:
    """Returns the compiled file, which is in the cache, where the plugin looks for it, and what it was compiled for."""
    try:
        headers = find_headers(lammps, sizes)
    except HeadersError as error:
        raise FreshetError(str(error)) from None
    compiler = [*(_words_of("CXX") or ["c++"]), *_flags(headers)]
    target = _target(headers, compiler)
    if _is_library(target):
        return target, headers
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch, target.name)
        _compile(compiler, headers, compiled)
        try:
            write_atomically(target, compiled.read_bytes())
        except OSError as error:
            raise FreshetError(
                f"{target} can't be written: {error.strerror}. Set FRESHET_CACHE to a folder that you can write to."
            ) from None
    return target, headers


def _flags(headers: Headers) -> list[str]:
    # LAMMPS's headers reject two choices of integer sizes.
    own = _words_of("CXXFLAGS")
    has_sizes = any(word.startswith(("-DLAMMPS_BIG", "-DLAMMPS_SMALL")) for word in own)
    definitions = (name for name in headers.definitions if not (has_sizes and name.startswith("LAMMPS_")))
    return [
        "-std=c++17",
        "-O2",
        "-fPIC",
        "-pthread",
        "-fvisibility=hidden",
        *(f"-D{name}" for name in definitions),
        *own,
    ]


def _target(headers: Headers, compiler: list[str]) -> Path:
    """The loader tries every file with its version and fingerprint. The digest lets builds of one version coexist."""
    fingerprint = ctypes.CDLL(str(plugin_path())).freshet_fingerprint
    fingerprint.restype = ctypes.c_char_p
    digest = hashlib.sha256(
        repr((compiler, shutil.which(compiler[0]), platform.machine(), platform.libc_ver())).encode()
    )
    for header in sorted(headers.folder.glob("*.h")):
        digest.update(header.read_bytes() if header.is_file() else b"")
    name = f"pair_freshet-{headers.version}-{fingerprint().decode()}-{digest.hexdigest()[:12]}.so"
    return cache_folder("lammps") / name


def _is_library(path: Path) -> bool:
    return os.path.isfile(path) and b"freshet_misfit" in path.read_bytes()


def _compile(compiler: list[str], headers: Headers, output: Path) -> None:
    package = plugin_path().parent
    source = package / "lammps_source"
    includes = [f"-I{folder}" for folder in (source / "stand_ins", package / "include", headers.folder)]

    def compile_one(path: Path) -> str:
        compiled = str(output.with_name(f"{path.stem}.o"))
        _run([*compiler, *includes, f"-fmacro-prefix-map={source}/=", "-c", str(path), "-o", compiled], headers)
        return compiled

    # A rank may be bound to one core.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MAX_COMPILERS)) as pool:
        objects = list(pool.map(compile_one, sorted(source.glob("*.cpp"))))
    link = [*compiler, "-shared", *objects, f"-L{package}", "-lfreshet", "-ldl", "-o", str(output)]
    if sys.platform == "darwin":
        # There the core is known as @rpath/libfreshet.dylib, even once it is loaded.
        link += ["-Wl,-undefined,dynamic_lookup", "-Xlinker", "-rpath", "-Xlinker", str(package)]
    _run(link, headers)


def _run(command: list[str], headers: Headers) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise FreshetError(
            f"The compiler {command[0]} can't be started: {error.strerror}. Set CXX to a C++17 compiler."
        ) from None
    if result.returncode != 0:
        report = "\n".join(result.stderr.splitlines()[:_SHOWN_COMPILER_LINES])
        raise FreshetError(
            f"The pair style does not compile against {headers.folder}. Check that {command[0]} supports C++17; "
            f"if it does, please report this with LAMMPS's version, {headers.version}.\n{report}"
        )


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise FreshetError(f"The variable {variable} can't be split into words: {error}. Check its quotes.") from None

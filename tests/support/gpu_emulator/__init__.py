"""Runs Freshet's CUDA kernels on the CPU, through stand-ins for NVIDIA's driver and for NVRTC. See README.md."""

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from freshet.cache import cache_root

SUPPORTED = (sys.platform, platform.machine()) == ("linux", "x86_64")
# Where pip puts NVRTC, and so where Freshet looks for it under each entry of sys.path.
NVRTC = "site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
NCCL = "nccl/libnccl.so.2"
CUFFT = "site/nvidia/cufft/lib/libcufft.so.11"
_HERE = Path(__file__).parent


@functools.cache
def build() -> Path:
    """Returns the folder of the libraries, which are compiled once for each version of their source."""
    sources = sorted([*_HERE.glob("*.?pp"), _HERE / "compiler.py", _HERE / "ptx.py"])
    digest = hashlib.sha256(b"".join([sys.executable.encode(), *map(Path.read_bytes, sources)])).hexdigest()
    tests_cache = Path(os.environ.get("FRESHET_TEST_CACHE") or cache_root().with_name("freshet-tests"))
    folder = tests_cache.absolute() / "gpu-emulator" / digest[:16]
    for library in (NVRTC, CUFFT):
        (folder / library).parent.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for source in sources:
                shutil.copy(source, folder)
            _compile(folder, version=1000 + int(digest[:7], 16))
            (folder / "complete").touch()
    return folder


def _compile(folder: Path, version: int) -> None:
    def library(path: str, *arguments: str) -> None:
        flags = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{Path(path).name}", "-o", path]
        subprocess.run([os.environ.get("CXX", "c++"), *arguments, *flags], cwd=folder, check=True)

    fast = ["-O2", "-mavx2", "-mfma", "-mf16c", "-fno-semantic-interposition", "-Wl,-Bsymbolic-functions"]
    # Fibres change stacks, which these two protections take for an attack.
    fibres = ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]
    sources = ["driver.cpp", "peers.cpp", "threads.cpp", "shared_memory.cpp", "warp.cpp", "hopper.cpp"]
    library("libcuda.so.1", *sources, "-ldl", *fast, *fibres)
    (folder / NCCL).parent.mkdir(exist_ok=True)
    library(NCCL, "nccl.cpp", "libcuda.so.1")
    library(CUFFT, "cufft.cpp", "libcuda.so.1", "-O2", "-fcx-limited-range")
    settings = {"VERSION": version, "PYTHON": f'"{sys.executable}"', "COMPILER": f'"{folder / "compiler.py"}"'}
    library(NVRTC, "nvrtc.cpp", *(f"-DEMULATOR_{name}={value}" for name, value in settings.items()))


def environment(import_path: Sequence[Path] = (), nccl: bool = False) -> dict[str, str]:
    """The variables with which a new process uses the emulator."""
    folder = build()
    libraries = [folder, (folder / NVRTC).parent, *[(folder / NCCL).parent] * nccl]
    first = {"LD_LIBRARY_PATH": libraries, "PYTHONPATH": [folder / "site", *import_path]}
    return {
        name: os.pathsep.join(map(str, filter(None, [*paths, os.environ.get(name)]))) for name, paths in first.items()
    }


def activate() -> None:
    """Makes this process and its children use the emulator. CUDA must not have been started."""
    os.environ.update(environment())
    sys.path.insert(0, str(build() / "site"))
    # A library that is loaded already is found by its name.
    ctypes.CDLL(str(build() / "libcuda.so.1"))

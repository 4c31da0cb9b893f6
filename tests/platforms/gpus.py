"""Compiles the GPU's kernels for each architecture, with the oldest NVRTC that knows it. It needs no GPU.

    python tests/platforms/gpus.py            # all
    python tests/platforms/gpus.py 70 120

A kernel that compiles also fits the GPU's shared memory. NVRTC refuses one that declares more than 48 KiB, which every
GPU here has, and the torch operator, which asks for more at launch, is given each GPU's limit.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "support"))

from synthetic import STYLES, write_model  # noqa: E402

from freshet import _core  # noqa: E402
from freshet.graph.tensor_product import describe  # noqa: E402
from freshet.models.loading import ModelChoice  # noqa: E402

# The architecture, the NVRTC, and the most shared memory that a block can have, in KiB.
TARGETS = [
    (70, "12.0", 96),
    (75, "12.0", 64),
    (80, "12.0", 163),
    (86, "12.0", 99),
    (89, "12.0", 99),
    (90, "12.0", 227),
    (100, "12.8", 227),
    (103, "12.9", 227),
    (110, "13.0", 227),
    (120, "12.8", 99),
    (121, "12.9", 99),
]


def install_nvrtc(version):
    folder = TESTS.parent / "build" / f"nvrtc-{version}"
    if not folder.exists():
        package = "nvidia-cuda-nvrtc" + "-cu12" * version.startswith("12.")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*pip, f"{package}=={version}.*"], check=True)
    return [str(path) for path in folder.glob("nvidia/*/lib/libnvrtc.so.1?")]


def compile_all(architecture, version, shared, folder):
    options = {"nvrtc": install_nvrtc(version), "kernel_cache": str(folder / "kernels")}
    # Each style meets one precision. "exotic" has the highest degree, and so the most shared memory in float64.
    for style in STYLES:
        dispersion = {"dispersion": "d3bj", "xc": "pbe"} if style == "contract" else {}
        model = ModelChoice(write_model(folder / f"{style}.freshet", style), **dispersion).load().core
        _core.compile_kernels(model, architecture, float64=style == "exotic", deterministic=style == "gate", **options)
    product = describe("40x0e", "1o", "40x1o + 8x1o", [(0, 0, 0, "uvu", True), (0, 0, 1, "uvw", True)]).for_core()
    for float64 in (False, True):
        product.compile(architecture, shared * 1024, float64=float64, **options)
    # The core would go on to the system's NVRTC if this one did not know the architecture.
    compilers = {entry.read_bytes().split(b"\n")[1].decode() for entry in (folder / "kernels").iterdir()}
    if compilers != {f"NVRTC {version}"}:
        sys.exit(f"sm_{architecture} was compiled by {compilers}, not by NVRTC {version}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("architectures", nargs="*", type=int)
    chosen = parser.parse_args().architectures
    if unknown := set(chosen) - {architecture for architecture, _, _ in TARGETS}:
        parser.error(f"add sm_{min(unknown)} to TARGETS first")
    for architecture, version, shared in TARGETS:
        if architecture in chosen or not chosen:
            with tempfile.TemporaryDirectory() as folder:
                compile_all(architecture, version, shared, Path(folder))
            print(f"sm_{architecture} compiles with NVRTC {version}, and fits {shared} KiB", flush=True)


if __name__ == "__main__":
    main()

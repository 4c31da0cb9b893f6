"""The time from a script's start to its first force, with cold caches and then with warm ones."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

# The script reports the time itself, which leaves out the end of its process.
_SCRIPT = """
import sys, time
from ase import Atoms
from freshet import FreshetCalculator

sites = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
atoms = Atoms("SrTiO3", scaled_positions=sites, cell=[3.905] * 3, pbc=True).repeat(2)
imported = time.time()
atoms.calc = FreshetCalculator(sys.argv[1], device=sys.argv[2])
made = time.time()
atoms.get_forces()
print(imported, made, time.time())
"""


def _start(model: str, device: str, cache: str) -> list[float]:
    started = time.time()
    command = [sys.executable, "-c", _SCRIPT, model, device]
    output = subprocess.check_output(command, env=os.environ | {"FRESHET_CACHE": cache, "CUDA_CACHE_PATH": cache})
    return [float(moment) - started for moment in output.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an upstream model file")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (_start(options.model, options.device, cache) for _ in range(4))
    medians = [statistics.median(moments) for moments in zip(*warm, strict=True)]
    for name, (imported, made, finished) in (("cold", cold), ("warm", medians)):
        parts = f"Python and ASE {imported:.2f}, calculator {made - imported:.2f}, first call {finished - made:.2f}"
        print(f"{options.device} {name}: {finished:.2f} s ({parts})")


if __name__ == "__main__":
    main()

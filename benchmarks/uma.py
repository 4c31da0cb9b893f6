"""Time UMA against fairchem at its fastest settings, on hot SrTiO3. Times are medians of whole ASE calls in float32.

If MODEL does not exist, fairchem's Python writes one of UMA-S's size, with seeded weights and the one task "omat".
capacity.py takes the same file, for the largest system that fits.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from hot_crystal import HotCrystal
from measure import used_bytes

_GENERATOR = Path(__file__).parents[1] / "tests" / "support" / "upstream" / "generate_fairchem.py"
_FAST = {"activation_checkpointing": False, "merge_mole": True}
# fairchem's presets "high-precision", "multigpu" and "nitro", and the first without its long compilation.
_PEERS = {
    "float32": _FAST | {"compile": True},
    "tf32": _FAST | {"compile": True, "tf32": True},
    "nitro": _FAST | {"compile": True, "tf32": True, "nitro": True},
    "eager": _FAST,
}
_DEFAULT_PEERS = {"cuda": ["float32", "tf32", "nitro"], "cpu": ["float32", "eager"]}
_DEFAULT_ATOMS = {"cuda": [100, 1000, 3000, 10_000], "cpu": [300]}


def calculator_of(engine: str, options: argparse.Namespace) -> Any:
    if engine == "Freshet":
        from freshet import FreshetCalculator

        return FreshetCalculator(options.model, options.device, "float32", head=options.head, threads=options.threads)
    from fairchem.core import FAIRChemCalculator
    from fairchem.core.units.mlip_unit import load_predict_unit
    from fairchem.core.units.mlip_unit.api.inference import InferenceSettings

    settings = InferenceSettings(torch_num_threads=options.threads, **_PEERS[engine])
    if options.device == "cpu":  # on a GPU it finds its fastest kernels itself
        settings.execution_mode = "umas_fast_pytorch"
    return FAIRChemCalculator(load_predict_unit(options.model, settings, device=options.device), options.head)


def measure(engine: str, options: argparse.Namespace) -> None:
    """Prints a line for each size as it ends, so that running out of memory loses only the larger ones."""
    calculator, clock = calculator_of(engine, options), time.process_time if options.cpu_time else time.perf_counter
    for size in options.atoms:
        crystal, seconds = HotCrystal(size), []
        for step in range(options.warm_up + options.calls):
            crystal.move_to(step)
            started = clock()
            forces = calculator.get_property("forces", crystal.atoms)
            seconds.append(clock() - started)
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        memory = peak if options.device == "cpu" else used_bytes(options.device)
        row = [len(forces), statistics.median(seconds[options.warm_up :]), memory, forces[:30].tolist()]
        print("row", json.dumps(row), flush=True)


def rows_of(engine: str, python: str) -> list[Any]:
    done = subprocess.run([python, __file__, *sys.argv[1:], "--engine", engine], capture_output=True, text=True)
    if done.returncode:
        print(f"{engine} failed: {done.stderr.strip().rpartition(chr(10))[2][:200]}", file=sys.stderr)
    return [json.loads(line[4:]) for line in done.stdout.splitlines() if line.startswith("row ")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a UMA checkpoint")
    add("--head", default="omat")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--atoms", type=int, nargs="+", help="default: 100 to 10,000 on a GPU, and 300 on a CPU")
    add("--peer-python", help="a Python that has fairchem-core; with none, only Freshet is timed")
    add("--peers", nargs="*", choices=list(_PEERS), help="fairchem's settings (default: all that suit the device)")
    add("--experts", type=int, default=32, help="of a model that is written (default: 32)")
    add("--threads", type=int, default=1)
    add("--warm-up", type=int, default=3, help="calls before those that are timed (default: 3)")
    add("--calls", type=int, default=5)
    add("--cpu-time", action="store_true", help="time the process, not the wall clock")
    add("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.atoms = options.atoms or _DEFAULT_ATOMS[options.device]
    if options.engine:
        return measure(options.engine, options)
    if options.peer_python and not Path(options.model).exists():
        subprocess.run([options.peer_python, _GENERATOR, options.model, str(options.experts)], check=True)
    # The first start converts the file, which must not count towards the peak memory.
    convert = "import sys; from freshet.models.loading import load_model; load_model(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", convert, options.model, options.head], check=True)
    peers = _DEFAULT_PEERS[options.device] if options.peers is None else options.peers
    print(f"{'engine':8}{'atoms':>7}{'ms':>11}{'us/atom':>10}{'GB':>7}{'x ours':>8}{'max dF':>9}")
    ours = rows_of("Freshet", sys.executable)
    for engine in ["Freshet", *(peers if options.peer_python else [])]:
        rows = ours if engine == "Freshet" else rows_of(engine, options.peer_python)
        for (atoms, seconds, memory, forces), (_, our_seconds, _, our_forces) in zip(rows, ours, strict=False):
            times = f"{1e3 * seconds:11.2f}{1e6 * seconds / atoms:10.1f}"
            deviation = np.abs(np.subtract(forces, our_forces)).max()
            print(
                f"{engine:8}{atoms:7}{times}{memory / 1e9:7.2f}{seconds / our_seconds:8.2f}{deviation:9.1e}", flush=True
            )


if __name__ == "__main__":
    main()

"""Time UMA against fairchem at its fastest settings, on hot SrTiO3. Times are medians of whole ASE calls in float32.

If MODEL does not exist, fairchem's Python writes one of UMA-S's size, with seeded weights and the one task "omat".
capacity.py takes the same file, for the largest system that fits. The engines start and compile side by side, and are
then timed one at a time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from hot_crystal import HotCrystal
from measure import used_bytes

_GENERATOR = Path(__file__).parents[1] / "tests" / "support" / "upstream" / "generate_fairchem.py"
_FAST = {"activation_checkpointing": False, "merge_mole": True}
# fairchem's presets "high-precision", "multigpu" and "nitro", and the first two without their long compilation.
# Nitro takes only the released uma-s-1p2p1.
_PEERS = {
    "float32": _FAST | {"compile": True},
    "tf32": _FAST | {"compile": True, "tf32": True},
    "nitro": _FAST | {"compile": True, "tf32": True, "nitro": True},
    "eager": _FAST,
    "eager-tf32": _FAST | {"tf32": True},
}
_DEFAULT_PEERS = {"cuda": ["float32", "tf32", "eager", "eager-tf32"], "cpu": ["float32", "eager"]}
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
    unit = load_predict_unit(options.model, settings, device=options.device)
    if settings.nitro and not unit.inference_settings.nitro:
        sys.exit("fairchem does not run this checkpoint with nitro")
    return FAIRChemCalculator(unit, options.head)


def peak_bytes() -> int:
    """The most that this process has held. getrusage would count its parent's peak too."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def measure(engine: str, options: argparse.Namespace) -> None:
    """Prints a line for each size as it ends, so that running out of memory loses only the larger ones."""
    calculator, clock = calculator_of(engine, options), time.process_time if options.cpu_time else time.perf_counter
    calculator.get_property("forces", HotCrystal(options.atoms[0]).atoms)
    print("ready", flush=True)
    sys.stdin.read()
    for size in options.atoms:
        crystal, seconds = HotCrystal(size), []
        for step in range(options.warm_up + options.calls):
            crystal.move_to(step)
            started = clock()
            forces = calculator.get_property("forces", crystal.atoms)
            seconds.append(clock() - started)
        memory = peak_bytes() if options.device == "cpu" else used_bytes(options.device)
        row = [len(forces), statistics.median(seconds[options.warm_up :]), memory, forces[:30].tolist()]
        print("row", json.dumps(row), flush=True)


class Engine:
    """A process that warms up at once, and waits to be timed."""

    def __init__(self, name: str, python: str) -> None:
        self.name, self._errors = name, tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [python, __file__, *sys.argv[1:], "--engine", name]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._errors, text=True)

    def wait_until_warm(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            if line == "ready\n":
                break

    def rows(self, device: str) -> list[Any]:
        output, _ = self._process.communicate()
        if self._process.returncode:
            self._errors.seek(0)
            print(f"{self.name} failed: {self._errors.read().strip()[-600:]}", file=sys.stderr)
        waiting = used_bytes(device) if device == "cuda" else 0  # what the other engines hold
        rows = [json.loads(line[4:]) for line in output.splitlines() if line.startswith("row ")]
        return [(atoms, seconds, memory - waiting, forces) for atoms, seconds, memory, forces in rows]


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
    engines = [Engine("Freshet", sys.executable)]
    engines += [Engine(peer, options.peer_python) for peer in (peers if options.peer_python else [])]
    for engine in engines:
        engine.wait_until_warm()
    print(f"{'engine':11}{'atoms':>7}{'ms':>11}{'us/atom':>10}{'GB':>7}{'x ours':>8}{'max dF':>9}")
    ours = engines[0].rows(options.device)
    for engine in engines:
        rows = ours if engine is engines[0] else engine.rows(options.device)
        for index, (atoms, seconds, memory, forces) in enumerate(rows):
            _, our_seconds, _, our_forces = ours[index] if index < len(ours) else [np.nan] * 4
            times = f"{1e3 * seconds:11.2f}{1e6 * seconds / atoms:10.1f}"
            deviation = np.abs(np.subtract(forces, our_forces)).max()
            others = f"{memory / 1e9:7.2f}{seconds / our_seconds:8.2f}{deviation:9.1e}"
            print(f"{engine.name:11}{atoms:7}{times}{others}", flush=True)


if __name__ == "__main__":
    main()

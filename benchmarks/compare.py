"""Time Freshet beside its peers: whole, warmed ASE calls (energy, forces and stress) in float32 on hot SrTiO3.

Each engine runs in a process of its own. A peer that is not installed is reported, and Freshet is timed alone.
A speed-up is over the fastest peer in the rows above it. "No list" is the median of a peer's calls without the time
in which it builds its neighbour list and other input on the host. Freshet's time always includes its own list.
"""

import argparse
import hashlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from engines import (
    FRESHET,
    MACE,
    MACE_COMPILED,
    MACE_CUEQ,
    MACE_HYBRID,
    MACE_OEQ,
    NEQUIP,
    NEQUIP_CUEQ,
    NEQUIP_OEQ,
    NEQUIP_TRITON,
    SEVENN,
    SEVENN_OEQ,
    SYMMETRIX,
    thread_settings,
)
from hot_crystal import nearest_size
from measure import Job, Measurement

from freshet import _core
from freshet.cache import cache_folder

_HERE = Path(__file__).parent
_MACE, _NEQUIP, _SEVENNET, _ALLEGRO = "mace-medium", "nequip-m", "7net-0", "allegro"
_MACE_LARGE, _NEQUIP_LARGE, _SEVENNET_LARGE = "mace-large", "nequip-l", "7net-omat"
# What nequip-compile is told for each peer that it makes.
_NEQUIP_MODIFIERS = {
    NEQUIP: None,
    NEQUIP_OEQ: "enable_OpenEquivariance",
    NEQUIP_CUEQ: "enable_CuEquivariance",
    NEQUIP_TRITON: "enable_TritonContracter",
}
_ALLEGRO_MODIFIERS = _NEQUIP_MODIFIERS | {NEQUIP_CUEQ: "enable_CuEquivarianceContracter"}
# Large enough that the atoms' memory exceeds the allocator's granularity.
_MEMORY_SIZES = {"cpu": [8640, 20480], "cuda": [20480, 69120]}
_ROW = "{:<6} {:<11} {:>8} {:<29} {:>5} {:>9} {:>9} {:>9} {:>8} {:>8} {:>8} {:>9}"
_MACE_PEERS = (MACE_CUEQ, MACE_OEQ, MACE_HYBRID, MACE_COMPILED)
# How a model with seeded weights is made: the file's name, the engines whose environments can, and the command.
_RECIPES = {
    _MACE: ("mace-medium.model", (MACE, SYMMETRIX), ["make_mace.py"]),
    _MACE_LARGE: ("mace-large.model", (MACE,), ["make_mace.py", "--large"]),
    _NEQUIP: ("medium.nequip.zip", (NEQUIP,), ["make_nequip.py"]),
    _NEQUIP_LARGE: ("large.nequip.zip", (NEQUIP,), ["make_nequip.py", "--preset", "L"]),
    _ALLEGRO: ("allegro.nequip.zip", (NEQUIP,), ["make_nequip.py", "--allegro"]),
}


@dataclass(frozen=True)
class Case:
    device: str
    model: str
    sizes: tuple[int, ...]
    peers: tuple[str, ...]
    with_memory: bool = True


_CASES = [
    Case("cuda", _MACE, (40, 320, 1080, 5000, 20480, 320000), (SYMMETRIX,)),
    Case("cuda", _MACE, (5000,), _MACE_PEERS, with_memory=False),
    Case("cuda", _MACE_LARGE, (5000,), _MACE_PEERS),
    Case("cuda", _SEVENNET, (40, 320, 1080, 5000, 20480), (SEVENN_OEQ,)),
    Case("cuda", _SEVENNET_LARGE, (5000,), (SEVENN_OEQ,)),
    Case("cuda", _NEQUIP_LARGE, (5000,), (NEQUIP_OEQ,)),
    Case("cuda", _NEQUIP, (5000,), (NEQUIP_OEQ, NEQUIP_CUEQ)),
    Case("cuda", _ALLEGRO, (5000,), (NEQUIP, NEQUIP_CUEQ, NEQUIP_TRITON)),
    Case("cpu", _MACE, (1080,), (SYMMETRIX,)),
    Case("cpu", _MACE, (320,), (MACE,), with_memory=False),
    Case("cpu", _SEVENNET, (320,), (SEVENN,)),
    Case("cpu", _NEQUIP, (320, 1080), (NEQUIP,)),
    Case("cpu", _ALLEGRO, (5000,), (NEQUIP,)),
]


class Runner:
    """Starts each engine's programs with its own interpreter and import path, and with the same threads."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._threads = options.threads
        self._homes: dict[str, tuple[str, str | None]] = {
            FRESHET: (sys.executable, None),
            SYMMETRIX: (options.symmetrix_python, options.symmetrix_path),
            **dict.fromkeys([MACE, *_MACE_PEERS], (options.mace_python, options.mace_path)),
            **dict.fromkeys([SEVENN, SEVENN_OEQ, *_NEQUIP_MODIFIERS], (options.sevenn_python, options.sevenn_path)),
        }

    def run(self, engine: str, *arguments: str | Path) -> bool:
        """Whether it succeeded. If not, the end of its output is shown."""
        python, path = self._homes[engine]
        environment = os.environ | thread_settings(engine, self._threads)
        if path:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))
        done = subprocess.run([python, *arguments], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if done.returncode:
            ending = done.stdout.decode(errors="replace").splitlines()[-25:]
            print(f"{engine} failed with status {done.returncode}:", *ending, sep="\n    ", file=sys.stderr)
        return done.returncode == 0

    def measure(self, job: Job) -> dict[int, Measurement]:
        """The sizes that succeeded, by their number of atoms."""
        with tempfile.NamedTemporaryFile("r") as output:
            self.run(job.engine, _HERE / "measure.py", json.dumps(asdict(job)), output.name)
            measurements = [Measurement(**json.loads(line)) for line in output]
        return {measurement.atoms: measurement for measurement in measurements}


def _cached(name: str, make: Callable[[Path], bool]) -> Path | None:
    path = cache_folder("benchmarks") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path if path.exists() or make(path) else None


def _model_file(model: str, runner: Runner, options: argparse.Namespace) -> Path | None:
    if options.file or model not in _RECIPES:
        return options.file or Path(model)
    name, engines, (script, *arguments) = _RECIPES[model]
    return _cached(name, lambda path: any(runner.run(engine, _HERE / script, *arguments, path) for engine in engines))


def _file_for_peer(peer: str, case: Case, model: Path, runner: Runner, options: argparse.Namespace) -> Path | None:
    def converted(ending: str, *command: str | Path) -> Path | None:
        name = f"{hashlib.sha256(model.read_bytes()).hexdigest()}{ending}"
        return _cached(name, lambda path: runner.run(peer, *command, path))

    if peer == SYMMETRIX:
        extract = ["-m", "symmetrix.cli.extract_mace", "--chemical-symbols", "O", "Ti", "Sr"]
        return options.symmetrix_json or converted(".json", *extract, "--model", model, "--output")
    if peer in _NEQUIP_MODIFIERS:
        modifier = (_ALLEGRO_MODIFIERS if case.model == _ALLEGRO else _NEQUIP_MODIFIERS)[peer]
        kernels = ["--modifiers", modifier] if modifier else []
        settings = ["--mode", "aotinductor", "--target", "ase", "--device", case.device]
        ending = "-".join(["", case.device, *kernels[1:]]) + ".nequip.pt2"
        return converted(ending, "-m", "nequip.scripts.compile", *kernels, *settings, model)
    return model


def _without_list(measured: Measurement) -> float:
    return float(np.median(np.subtract(measured.call_seconds, measured.list_seconds or 0)))


def _print_row(case: Case, engine: str, measured: Measurement, peers: Collection[Measurement] = ()) -> None:
    def figures(each: Measurement) -> list[float]:
        return [statistics.median(each.call_seconds), statistics.mean(each.call_seconds), _without_list(each)]

    times = [f"{seconds / measured.atoms * 1e6:.2f}" for seconds in figures(measured)]
    comparison = [""] * 4
    if peers:
        ratios = np.min([figures(peer) for peer in peers], axis=0) / figures(measured)
        deviation = max(np.abs(np.subtract(measured.forces, peer.forces)).max() for peer in peers)
        comparison = [*(f"{ratio:.2f}" for ratio in ratios), f"{deviation:.1e}"]
    if not measured.list_seconds:
        times[2] = ""
    cells = (case.device, case.model, measured.atoms, engine, len(measured.call_seconds), *times, *comparison)
    print(_ROW.format(*cells).rstrip(), flush=True)


def _print_memory(case: Case, model: str, runner: Runner, sizes: list[int]) -> bool:
    # A process for each size, because an engine keeps its buffers.
    runs = [runner.measure(Job(FRESHET, model, case.device, [size], calls=0, seconds=0)) for size in sizes]
    if not all(runs):
        return False
    (small,), (large,) = (run.values() for run in runs)
    slope = (large.used_bytes - small.used_bytes) / (large.atoms - small.atoms)
    span = f"from {small.atoms} to {large.atoms} atoms"
    print(f"{case.device:<6} {case.model:<11} Freshet's memory: {slope / 1000:.1f} KB an atom, {span}", flush=True)
    return True


def _compare(case: Case, runner: Runner, options: argparse.Namespace) -> bool:
    """Print the case's rows, and return whether Freshet ran at every size."""
    if (model := _model_file(case.model, runner, options)) is None:
        print(f"Skipping {case.model}: give its file, or an interpreter with its package.", file=sys.stderr)
        return False
    sizes = sorted({nearest_size(size) for size in options.atoms or case.sizes})

    def timings(engine: str, source: str | Path) -> dict[int, Measurement]:
        job = Job(engine, str(source), case.device, sizes, options.calls, options.seconds, options.cpu_time)
        return runner.measure(job)

    ours = timings(FRESHET, model)
    peers = [] if options.no_peers else case.peers
    files = {peer: _file_for_peer(peer, case, model, runner, options) for peer in peers}
    theirs = {peer: timings(peer, file) for peer, file in files.items() if file}
    for size in sizes:
        rows = {peer: measured[size] for peer, measured in theirs.items() if size in measured}
        for peer, measured in rows.items():
            _print_row(case, peer, measured)
        if size in ours:
            _print_row(case, FRESHET, ours[size], rows.values())
    memory_sizes = options.memory_atoms or _MEMORY_SIZES[case.device]
    skip_memory = options.no_memory or not case.with_memory
    return len(ours) == len(sizes) and (skip_memory or _print_memory(case, str(model), runner, memory_sizes))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], help="default: the CPU, and the GPU if there is one")
    add("--model", choices=sorted({case.model for case in _CASES}), help="default: all")
    add("--peers", metavar="PATTERN", default="", help="only those whose names match this regular expression")
    add(
        "--atoms",
        type=int,
        nargs="+",
        help="sizes, rounded to a cubic supercell (default: those of docs/reference/performance.md)",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every engine (default: all cores)")
    add("--calls", type=int, default=200, help="the most calls to time, 1 fs apart (default: 200)")
    add("--seconds", type=float, default=20, help="stop timing an engine at a size after this long (default: 20)")
    add("--memory-atoms", type=int, nargs=2, metavar=("SMALL", "LARGE"), help="sizes for the slope of memory")
    add("--no-memory", action="store_true", help="do not measure memory")
    add("--cpu-time", action="store_true", help="count the process's CPU time, which other programs disturb less")
    add("--no-peers", action="store_true", help="time Freshet alone")
    add("--file", type=Path, help="the file of --model (default: found by name, or made with seeded weights)")
    add("--symmetrix-json", type=Path, metavar="FILE", help="default: extracted from MACE medium, and cached")
    for peer in ("symmetrix", "mace", "sevenn"):  # nequip shares sevenn's environment
        add(f"--{peer}-python", default=sys.executable, metavar="PYTHON", help="its interpreter (default: this one)")
        add(f"--{peer}-path", metavar="FOLDERS", help="put first on its PYTHONPATH")
    options = parser.parse_args()
    if options.file and not options.model:
        parser.error("--file needs --model")
    if options.cpu_time and (options.device, options.threads) != ("cpu", 1):
        parser.error("--cpu-time needs --device cpu and --threads 1")
    if options.calls < 1 or options.threads < 1:
        parser.error("--calls and --threads must be at least 1")
    if options.memory_atoms and len(set(map(nearest_size, options.memory_atoms))) == 1:
        parser.error("--memory-atoms must round to two different supercells")
    return options


def main() -> int:
    options = _parse_options()
    gpus = [] if options.device == "cpu" else _core.gpus()
    devices = [options.device] if options.device else ["cpu", "cuda"] if gpus else ["cpu"]
    print(f"CPU: {options.threads} threads, {_core.instruction_sets()[0]}", *(f"GPU: {gpu}" for gpu in gpus), sep="; ")
    print(_ROW.format("", "", "", "", "", *["us/atom"] * 3, *["speed-up"] * 3, "max dF"))
    print(_ROW.format("device", "model", "atoms", "engine", "calls", *["median", "mean", "no list"] * 2, "eV/A"))
    sys.stdout.flush()
    runner = Runner(options)
    cases = [case for case in _CASES if case.device in devices and options.model in (None, case.model)]
    cases = [replace(case, peers=tuple(filter(re.compile(options.peers).search, case.peers))) for case in cases]
    succeeded = [_compare(case, runner, options) for case in cases if case.peers]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())

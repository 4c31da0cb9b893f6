"""Time the models with electrostatics on water: against the same model without them, and against mace-torch.

`make_mace.py --elements H O --electrostatics KIND` writes the models. Times are medians of whole ASE calls, with
Freshet's default dtype unless a row names another, and in float32 for mace-torch. The peers start side by side, and are
then timed one at a time. dF/F is the largest difference of the forces over the largest force, since seeded weights
give huge ones.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import engines
import numpy as np
from ase import Atoms
from ase.build import molecule
from measure import used_bytes

_SPACING = 3.104  # A between molecules, at 1 g/cm3
_WARMUP_CALLS, _MOST_CALLS, _FEWEST_CALLS, _SECONDS = 3, 200, 3, 1.0
_PEERS = [engines.MACE, engines.MACE_CUEQ, engines.MACE_OEQ, engines.MACE_HYBRID, engines.MACE_COMPILED]
_COMPARED_ATOMS, _SAMPLING_SECONDS = 30, 0.2


def water(atoms: int) -> Atoms:
    """Molecules that are turned at random, on sites of a cubic lattice in a box at 1 g/cm3."""
    rng, count = np.random.default_rng(0), round(atoms / 3)
    side, length = int(np.ceil(np.cbrt(count) - 1e-9)), _SPACING * float(np.cbrt(count))
    sites = rng.permutation(np.indices((side,) * 3).reshape(3, -1).T)[:count] * length / side
    turns = np.linalg.qr(rng.normal(size=(count, 3, 3)))[0]
    positions = sites[:, None] + molecule("H2O").positions @ turns
    return Atoms([8, 1, 1] * count, positions.reshape(-1, 3), cell=[length] * 3, pbc=True)


def timed(call: Callable[[Atoms], object], atoms: Atoms, clock: Callable[[], float]) -> float:
    """The seconds of a call, while the atoms move to and fro."""
    atoms, seconds = atoms.copy(), list[float]()
    step = np.random.default_rng(1).normal(0, 0.005, (len(atoms), 3))
    for number in range(-_WARMUP_CALLS, _MOST_CALLS):
        atoms.positions += (-1) ** number * step
        started = clock()
        call(atoms)
        seconds += [clock() - started] * (number >= 0)
        if len(seconds) >= _FEWEST_CALLS and sum(seconds) > _SECONDS:
            break
    return statistics.median(seconds)


def without_electrostatics(model: str, path: Path) -> Path:
    from freshet.graph import Coulomb, Linear
    from freshet.graph.model_file import deserialise, serialise
    from freshet.graph.simplify import simplify
    from freshet.models.loading import load_model

    graph = deserialise(load_model(model).content)
    operators = [Linear(each.output, []) if isinstance(each, Coulomb) else each for each in graph.operators]
    path.write_bytes(serialise(simplify(replace(graph, operators=operators, outputs={"energy": graph.energy}))))
    return path


def ours(model: str | Path, options: argparse.Namespace, dtype: str = "auto") -> Any:
    from freshet import FreshetCalculator

    return FreshetCalculator(model, device=options.device, dtype=dtype)


def print_overhead(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        models = options.les, without_electrostatics(options.les, Path(folder, "local.freshet"))
        calculators = [ours(model, options) for model in models]
    for size in options.atoms:
        atoms = water(size)
        atoms.pbc = not options.open
        full, local = (timed(calculator.get_forces, atoms, options.clock) for calculator in calculators)
        print(
            f"les   {len(atoms):>8} atoms: {1e3 * full:9.3f} ms, {full / local:.2f} times the local model's", flush=True
        )


def run_peer(peer: str, model: str, kind: str, device: str, size: int, cpu_time: bool) -> None:
    """Warms up, and is timed once its input is closed."""
    make: Any = engines.CALCULATORS[peer]
    calculator = make(model, device, model_type="PolarMACE" if kind == "polar" else "MACE")
    atoms, clock = water(size), time.process_time if cpu_time else time.perf_counter
    forces = calculator.get_forces(atoms)[:_COMPARED_ATOMS].tolist()
    # The first calls compile kernels, and TorchScript optimises after a few.
    timed(calculator.get_forces, atoms, clock)
    print("ready", flush=True)
    sys.stdin.read()
    prepare = getattr(calculator, engines.PREPARATIONS[peer])
    print(json.dumps([timed(calculator.get_forces, atoms, clock), timed(prepare, atoms, clock), forces]))


def start_peer(peer: str, kind: str, options: argparse.Namespace) -> "subprocess.Popen[str]":
    """Returns when it is warm, or has failed."""
    job = json.dumps([peer, getattr(options, kind), kind, options.device, options.peer_atoms, options.cpu_time])
    process = subprocess.Popen(
        [options.peer_python, __file__, job],
        env=os.environ | {"PYTHONPATH": options.peer_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    last = ""
    for line in process.stdout or ():
        if line == "ready\n":
            return process
        last = line.strip() or last
    print(f"{kind}, {peer} failed: {last[:200]}", flush=True)
    process.wait()
    return process


def print_peers(kinds: list[str], options: argparse.Namespace) -> None:
    jobs = [(peer, kind) for kind in kinds for peer in options.peers if options.peer_python]
    with ThreadPoolExecutor(len(jobs) or 1) as pool:
        processes = dict(zip(jobs, pool.map(lambda job: start_peer(job[0], job[1], options), jobs), strict=True))
    atoms = water(options.peer_atoms)
    for kind in kinds:
        for dtype in ("float64", "auto"):
            calculator = ours(getattr(options, kind), options, dtype)
            forces, seconds = calculator.get_forces(atoms), timed(calculator.get_forces, atoms, options.clock)
            print(f"{kind:5} {len(atoms):>8} atoms: {1e3 * seconds:9.3f} ms with dtype {dtype}", flush=True)
        for (peer, its_kind), process in processes.items():
            if its_kind != kind or process.poll() is not None:
                continue
            whole, listing, their_forces = json.loads(process.communicate()[0].splitlines()[-1])
            deviation = np.abs(forces[:_COMPARED_ATOMS] - their_forces).max() / np.abs(forces[:_COMPARED_ATOMS]).max()
            ratios = f"{whole / seconds:.1f} times ours, or {(whole - listing) / seconds:.1f} without its list"
            print(f"  {peer}: {1e3 * whole:.1f} ms, {ratios}; dF/F {deviation:.1e}", flush=True)


def peak_bytes(device: str, done: threading.Event) -> int:
    """The most that is seen in use until `done` is set."""
    peak = 0
    while not done.wait(_SAMPLING_SECONDS):
        peak = max(peak, used_bytes(device))
    return max(peak, used_bytes(device))


def print_capacity(options: argparse.Namespace) -> None:
    """The energy and every force are checked against those of the repeated cell, in float64."""
    cell = water(375)
    cell.calc = ours(options.les, options, "float64")
    expected, energy = cell.get_forces(), cell.get_potential_energy() / len(cell)
    side = round(float(np.cbrt(options.capacity / len(cell))))
    counts = (side, side, -(-options.capacity // (side * side * len(cell))))
    shifts = np.indices(counts).reshape(3, -1).T @ cell.cell.array
    positions = (shifts[:, None] + cell.positions).reshape(-1, 3)
    atoms = Atoms(np.tile(cell.numbers, len(shifts)), positions, cell=np.diag(counts) @ cell.cell.array, pbc=True)
    calculator, done = ours(options.les, options), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(peak_bytes, options.device, done)
        try:
            for _ in range(2):
                atoms.positions += 0.05
                started = options.clock()
                forces = calculator.get_forces(atoms)
                seconds = options.clock() - started
        finally:
            done.set()
    deviation = np.abs(forces.reshape(-1, *expected.shape) - expected).max() / np.abs(expected).max()
    excess = calculator.get_potential_energy(atoms) / len(atoms) - energy
    errors = f"dF/F {deviation:.1e}, dE {excess:.1e} eV/atom"
    print(f"les   {len(atoms):>8} atoms: {1e3 * seconds:9.3f} ms, {peak.result() / 1e9:.1f} GB; {errors}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--les", metavar="MODEL", help="a MACELES file")
    add("--polar", metavar="MODEL", help="a PolarMACE file")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--atoms", type=int, nargs="*", default=[3000, 30_000, 300_000], help="to compare with the local model at")
    add("--open", action="store_true", help="make that comparison with no periodicity")
    add("--peer-atoms", type=int, default=3000, help="to compare with mace-torch at; 0 for no such rows")
    add("--peer-python", help="a Python that has mace-torch; with none, only Freshet is timed")
    add("--peer-path", default="", help="its PYTHONPATH, as for les and graph-longrange")
    add("--peers", nargs="+", choices=_PEERS, help="by default, all that run on the device")
    add("--capacity", type=int, default=0, metavar="ATOMS", help="also run the latent Ewald model on this many")
    add("--cpu-time", action="store_true", help="on a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    options.peers = options.peers or (_PEERS if options.device == "cuda" else [engines.MACE])
    if options.les and options.atoms:
        print_overhead(options)
    if options.peer_atoms:
        print_peers([kind for kind in ("les", "polar") if getattr(options, kind)], options)
    if options.les and options.capacity:
        print_capacity(options)


if __name__ == "__main__":
    run_peer(*json.loads(sys.argv[1])) if sys.argv[1:2] and sys.argv[1].startswith("[") else main()

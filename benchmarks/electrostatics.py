"""Time the models with electrostatics on water: against the same model without them, and against mace-torch.

`make_mace.py --elements H O --electrostatics KIND` writes the models. Times are medians of whole ASE calls in float32.
dF/F is the largest difference of the forces over the largest force, since seeded weights give huge ones.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
_PEERS = {"cpu": [engines.MACE], "cuda": [engines.MACE, engines.MACE_CUEQ, engines.MACE_OEQ, engines.MACE_HYBRID]}


def water(atoms: int) -> Atoms:
    """Molecules that are turned at random, on sites of a cubic lattice in a box at 1 g/cm3."""
    rng, count = np.random.default_rng(0), round(atoms / 3)
    side, length = int(np.ceil(np.cbrt(count) - 1e-9)), _SPACING * float(np.cbrt(count))
    sites = rng.permutation(np.indices((side,) * 3).reshape(3, -1).T)[:count] * length / side
    turns = np.linalg.qr(rng.normal(size=(count, 3, 3)))[0]
    positions = sites[:, None] + molecule("H2O").positions @ turns
    return Atoms([8, 1, 1] * count, positions.reshape(-1, 3), cell=[length] * 3, pbc=True)


def timed(calculator: Any, atoms: Atoms, clock: Callable[[], float]) -> tuple[float, list[list[float]]]:
    """The seconds of a call, and the first atoms' forces at the start."""
    atoms, seconds = atoms.copy(), list[float]()
    forces = calculator.get_property("forces", atoms)[:30].tolist()
    step = np.random.default_rng(1).normal(0, 0.005, (len(atoms), 3))
    for call in range(-_WARMUP_CALLS + 1, _MOST_CALLS):
        atoms.positions += (-1) ** call * step
        started = clock()
        calculator.get_property("forces", atoms)
        seconds += [clock() - started] * (call >= 0)
        if len(seconds) >= _FEWEST_CALLS and sum(seconds) > _SECONDS:
            break
    return statistics.median(seconds), forces


def without_electrostatics(model: str, path: Path) -> Path:
    from freshet.graph import Coulomb, Linear
    from freshet.graph.model_file import deserialise, serialise
    from freshet.graph.simplify import simplify
    from freshet.models.loading import load_model

    graph = deserialise(load_model(model).content)
    operators = [Linear(each.output, []) if isinstance(each, Coulomb) else each for each in graph.operators]
    path.write_bytes(serialise(simplify(replace(graph, operators=operators, outputs={"energy": graph.energy}))))
    return path


def ours(model: str | Path, options: argparse.Namespace) -> Any:
    from freshet import FreshetCalculator

    return FreshetCalculator(model, device=options.device, dtype="float32")


def print_overhead(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        models = options.les, without_electrostatics(options.les, Path(folder, "local.freshet"))
        calculators = [ours(model, options) for model in models]
    for size in options.atoms:
        atoms = water(size)
        full, local = (timed(calculator, atoms, options.clock)[0] for calculator in calculators)
        print(
            f"les   {len(atoms):>8} atoms: {1e3 * full:9.3f} ms, {full / local:.2f} times the local model's", flush=True
        )


def print_peers(kind: str, options: argparse.Namespace) -> None:
    model, size = getattr(options, kind), options.peer_atoms
    seconds, forces = timed(ours(model, options), water(size), options.clock)
    print(f"{kind:5} {size:>8} atoms: {1e3 * seconds:9.3f} ms", flush=True)
    for peer in options.peers or _PEERS[options.device] if options.peer_python else ():
        job = json.dumps([peer, model, kind, options.device, size, options.cpu_time])
        environment = os.environ | {"PYTHONPATH": options.peer_path}
        done = subprocess.run([options.peer_python, __file__, job], env=environment, capture_output=True, text=True)
        if done.returncode:
            print(f"  {peer} failed: {done.stderr.strip().splitlines()[-1][:200]}", flush=True)
            continue
        theirs, their_forces = json.loads(done.stdout.splitlines()[-1])
        deviation = np.abs(np.subtract(forces, their_forces)).max() / np.abs(forces).max()
        print(f"  {peer}: {1e3 * theirs:.1f} ms, {theirs / seconds:.1f} times ours; dF/F {deviation:.1e}", flush=True)


def run_peer(peer: str, model: str, kind: str, device: str, size: int, cpu_time: bool) -> None:
    make: Any = engines.CALCULATORS[peer]
    calculator = make(model, device, model_type="PolarMACE" if kind == "polar" else "MACE")
    print(json.dumps(timed(calculator, water(size), time.process_time if cpu_time else time.perf_counter)))


def print_capacity(options: argparse.Namespace) -> None:
    """Every force is checked against that in the repeated cell."""
    calculator, cell = ours(options.les, options), water(375)
    expected = calculator.get_property("forces", cell)
    side = round(float(np.cbrt(options.capacity / len(cell))))
    counts = (side, side, -(-options.capacity // (side * side * len(cell))))
    shifts = np.indices(counts).reshape(3, -1).T @ cell.cell.array
    positions = (shifts[:, None] + cell.positions).reshape(-1, 3)
    atoms = Atoms(np.tile(cell.numbers, len(shifts)), positions, cell=np.diag(counts) @ cell.cell.array, pbc=True)
    for _ in range(2):
        atoms.positions += 0.01
        started = options.clock()
        forces = calculator.get_property("forces", atoms)
        seconds = options.clock() - started
    deviation = np.abs(forces.reshape(-1, *expected.shape) - expected).max() / np.abs(expected).max()
    gigabytes = used_bytes(options.device) / 1e9
    print(f"les   {len(atoms):>8} atoms: {1e3 * seconds:9.3f} ms, {gigabytes:.1f} GB; dF/F {deviation:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--les", metavar="MODEL", help="a MACELES file")
    add("--polar", metavar="MODEL", help="a PolarMACE file")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--atoms", type=int, nargs="*", default=[3000, 30_000, 300_000], help="to compare with the local model at")
    add("--peer-atoms", type=int, default=3000, help="to compare with mace-torch at")
    add("--peer-python", help="a Python that has mace-torch; with none, only Freshet is timed")
    add("--peer-path", default="", help="its PYTHONPATH, as for les and graph-longrange")
    add("--peers", nargs="+", choices=_PEERS["cuda"], help="by default, all that run on the device")
    add("--capacity", type=int, default=0, metavar="ATOMS", help="also run the latent Ewald model on this many")
    add("--cpu-time", action="store_true", help="on a busy machine, with OMP_NUM_THREADS=1")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    if options.les:
        print_overhead(options)
    for kind in ("les", "polar"):
        if getattr(options, kind):
            print_peers(kind, options)
    if options.les and options.capacity:
        print_capacity(options)


if __name__ == "__main__":
    run_peer(*json.loads(sys.argv[1])) if sys.argv[1:2] and sys.argv[1].startswith("[") else main()

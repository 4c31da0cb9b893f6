"""Time and memory an atom up to the largest systems, with every force checked against the repeated cell's."""

import argparse
import time

import numpy as np
from ase import Atoms
from hot_crystal import HotCrystal
from measure import used_bytes

from freshet import FreshetCalculator

_LONG_CALL = 20.0  # seconds; a first call that takes longer is timed as it is, with its set-up


def _repeat(cell: Atoms, atoms: int) -> Atoms:
    """At least this many atoms, in a box that is nearly a cube."""
    side = max(1, round(float(np.cbrt(atoms / len(cell)))))
    counts = (side, side, -(-atoms // (side * side * len(cell))))
    shifts = np.indices(counts).reshape(3, -1).T @ cell.cell.array
    positions = (shifts[:, None] + cell.positions).reshape(-1, 3)
    return Atoms(np.tile(cell.numbers, len(shifts)), positions, cell=np.diag(counts) @ cell.cell.array, pbc=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("atoms", type=int, nargs="+")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    options = parser.parse_args()
    crystal = HotCrystal(625)
    crystal.move_to(0)
    calculator = FreshetCalculator(options.model, device=options.device)
    expected = calculator.get_property("forces", crystal.atoms)
    print(f"{calculator}\n{'atoms':>10} {'us/atom':>8} {'GB':>7} {'KB/atom':>8} {'max dF':>8}")
    for size in sorted(options.atoms):
        atoms = _repeat(crystal.atoms, size)
        try:
            started = time.perf_counter()
            forces = calculator.get_property("forces", atoms)
        except MemoryError as error:
            print(error)
            continue
        first = time.perf_counter() - started
        seconds = [first] if first > _LONG_CALL else []
        for _ in range(0 if seconds else 1 if size > 1e6 else 5):
            atoms.positions += 0.001
            started = time.perf_counter()
            forces = calculator.get_property("forces", atoms)
            seconds.append(time.perf_counter() - started)
        used, deviation = used_bytes(options.device), np.abs(forces.reshape(-1, *expected.shape) - expected).max()
        figures = f"{np.median(seconds) / len(atoms) * 1e6:8.2f} {used / 1e9:7.2f} {used / len(atoms) / 1e3:8.2f}"
        print(f"{len(atoms):>10} {figures} {deviation:8.1e}", flush=True)


if __name__ == "__main__":
    main()

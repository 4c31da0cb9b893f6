"""Vacancy hops in alloys: `freshet.neb` against ASE's NEB, over Freshet's calculator and over sevenn's."""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.mep import NEB
from ase.optimize import FIRE

import freshet

_IMAGES, _STEPS = 7, 500
_ROW = "{:<24} {:>6} {:>10} {:>8} {:>12} {:>10} {:>14} {}"


def hops(count: int, repeats: int, calculator: freshet.FreshetCalculator) -> list[list[Atoms]]:
    """In random Cu-Ni. The ends are relaxed, and the images lie on the line between them."""
    ends, rng = [], np.random.default_rng(0)
    for _ in range(count):
        first = bulk("Ni", "fcc", a=3.57, cubic=True).repeat(repeats)
        first.numbers = rng.choice([28, 29], len(first))
        vacancy = first.pop(0).position
        last = first.copy()
        last.positions[0] = vacancy
        ends += [first, last]
    relaxed = [result.atoms for result in freshet.relax(ends, calculator, fmax=0.02)]
    paths = []
    for first, last in zip(relaxed[::2], relaxed[1::2], strict=True):
        line = np.linspace(first.positions, last.positions, _IMAGES)
        paths.append([Atoms(first.numbers, positions, cell=first.cell, pbc=True) for positions in line])
    return paths


class Remembering(Calculator):
    """Each image's own results from one shared model, as ASE asks for them several times in a step."""

    def __init__(self, shared: Calculator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.implemented_properties = ["energy", "forces"]
        self._shared = shared

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Any = None) -> None:
        self.atoms = atoms.copy()
        self.results = {"forces": self._shared.get_forces(atoms), "energy": self._shared.get_potential_energy(atoms)}


def in_ase(
    paths: list[list[Atoms]], calculators: Sequence[Calculator], fmax: float, most_steps: int = _STEPS
) -> tuple[list[float], list[int]]:
    barriers, steps = [], []
    for path in paths:
        images = [image.copy() for image in path]
        for image, calculator in zip(images, calculators, strict=True):
            image.calc = calculator
        optimizer = FIRE(NEB(images, climb=True, method="improvedtangent"), logfile=None)
        optimizer.run(fmax, most_steps)
        energies = [image.get_potential_energy() for image in images]
        barriers.append(max(energies) - energies[0])
        steps.append(optimizer.nsteps)
    return barriers, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--count", type=int, default=100, help="of paths (default: 100)")
    add("--repeats", type=int, default=3, help="of the cubic cell (default: 3, for 107 atoms)")
    add("--ase-count", type=int, default=10, help="paths for ASE over Freshet's calculator (default: 10)")
    add("--sevenn-count", type=int, default=2, help="paths for ASE over sevenn's SevenNet-0, or 0 (default: 2)")
    add("--fmax", type=float, default=0.05, help="in eV/A (default: 0.05)")
    options = parser.parse_args()

    calculator = freshet.FreshetCalculator(options.model, options.device)
    paths = hops(options.count, options.repeats, calculator)
    started = time.perf_counter()
    results = freshet.neb(paths, calculator, options.fmax)
    seconds = time.perf_counter() - started
    steps = [result.steps for result in results]
    ours = seconds / (sum(steps) + len(steps))

    def report(name: str, seconds: float, steps: list[int], note: str) -> None:
        """The ratio is of the times for a step, so that it does not depend on which paths a peer got."""
        step = seconds / (sum(steps) + len(steps))
        figures = f"{np.mean(steps):.1f}", f"{seconds:.2f}", f"{seconds / len(steps):.4f}"
        print(_ROW.format(name, len(steps), *figures, f"{step / (_IMAGES - 2) * 1e6:.0f}", f"{step / ours:.1f}", note))

    print(f"{len(paths[0][0])} atoms, {_IMAGES} images")
    print(_ROW.format("", "paths", "mean steps", "seconds", "for a path", "us/image", "times as long", ""))
    report("freshet.neb", seconds, steps, f"{sum(result.converged for result in results)} converged")

    peers: dict[str, Sequence[Calculator]] = {}
    peers["ASE over Freshet"] = [freshet.FreshetCalculator(options.model, options.device) for _ in range(_IMAGES)]
    if options.sevenn_count:
        from sevenn.calculator import SevenNetCalculator

        shared = SevenNetCalculator("7net-0", device=options.device)
        peers["ASE over sevenn"] = [Remembering(shared) for _ in range(_IMAGES)]
    for (name, calculators), count in zip(peers.items(), (options.ase_count, options.sevenn_count), strict=False):
        # To warm up. Freshet's calculator makes its float64 engine only near the end of a band.
        in_ase(paths[-1:], calculators, options.fmax, 2 if "sevenn" in name else _STEPS)
        started = time.perf_counter()
        barriers, steps = in_ase(paths[:count], calculators, options.fmax)
        seconds = time.perf_counter() - started
        gap = np.abs(np.array([result.barrier for result in results[: len(barriers)]], float) - barriers).max()
        report(name, seconds, steps, f"barriers within {gap * 1000:.3f} meV")


if __name__ == "__main__":
    main()

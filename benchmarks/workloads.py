"""Time an edge in other materials and settings, as a ratio to one in SrTiO3 in the same run.

The model needs H, O, Sr and the alloy's elements: "7net-0", or `make_mace.py --elements all`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.io import read, write
from ase.md.langevin import Langevin
from ase.neighborlist import neighbor_list
from hot_crystal import HotCrystal, strontium_titanate
from measure import median_seconds

from freshet import FreshetCalculator
from freshet.cache import cache_folder
from freshet.models.loading import load_model

_ALLOY = ["Al", "Ti", "V", "Cr", "Fe", "Co", "Ni", "Cu", "Nb", "Mo"]


def _repeated(cell: Atoms, atoms: int) -> Atoms:
    supercell: Atoms = cell.repeat(max(1, round(float(np.cbrt(atoms / len(cell))))))
    return supercell


def _water(atoms: int, device: str) -> Atoms:
    """64 molecules at 1 g/cm3, melted for 0.5 ps at 400 K with SevenNet-0, and repeated."""
    path = cache_folder("benchmarks") / "water.extxyz"
    if not path.exists():
        rng = np.random.default_rng(0)
        box = Atoms(cell=[12.42] * 3, pbc=True)
        for site in np.ndindex(4, 4, 4):
            water = molecule("H2O")
            water.euler_rotate(*rng.uniform(0, 360, 3))
            water.translate(np.multiply(site, 12.42 / 4))
            box += water
        box.calc = FreshetCalculator("7net-0", device=device)
        Langevin(box, units.fs, temperature_K=400, friction=0.05 / units.fs, fixcm=False, rng=rng).run(500)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, box.copy())
    return _repeated(Atoms(read(path)), atoms)


def _alloy(atoms: int) -> Atoms:
    alloy = _repeated(bulk("Ni", a=3.75, cubic=True), atoms)
    alloy.set_chemical_symbols(np.random.default_rng(0).choice(_ALLOY, len(alloy)))
    return alloy


def _cluster(atoms: int) -> Atoms:
    cluster = strontium_titanate(atoms)
    cluster.set_cell([10_000] * 3)
    return cluster


def _shuffled(atoms: int) -> Atoms:
    crystal = strontium_titanate(atoms)
    return Atoms(crystal[np.random.default_rng(0).permutation(len(crystal))])


def _edges(crystal: HotCrystal, cutoff: float) -> int:
    atoms = crystal.atoms.copy()
    if atoms.get_volume() > 1000 * len(atoms):
        atoms.center(vacuum=cutoff)  # ASE's search would visit all the empty space
    return len(neighbor_list("i", atoms, cutoff))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--atoms", type=int, default=5000)
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases with this in their names")
    options = parser.parse_args()
    cutoff = load_model(options.model).core.cutoff
    cases: list[tuple[str, Callable[[int], Atoms], dict[str, Any]]] = [
        ("liquid water", partial(_water, device=options.device), {}),
        ("ten-element alloy", _alloy, {}),
        ("cluster in a 1 um box", _cluster, {}),
        ("atoms in random order", _shuffled, {}),
        ("deterministic", strontium_titanate, {"deterministic": True}),
        ("with D3, BJ damping", strontium_titanate, {"dispersion": "d3bj", "xc": "pbe"}),
        ("with D3, zero damping", strontium_titanate, {"dispersion": "d3zero", "xc": "pbe"}),
    ]
    cases = [("SrTiO3", strontium_titanate, {}), *(case for case in cases if options.only in case[0])]
    print(f"{options.model} on {options.device}\n{'':<22} {'atoms':>7} {'us/atom':>9} {'ns/edge':>9} {'ratio':>6}")
    per_edge = []
    for name, make, settings in cases:
        atoms = make(options.atoms)
        crystal = HotCrystal(atoms)
        calculator = FreshetCalculator(options.model, device=options.device, **settings)
        seconds = median_seconds(crystal, calculator, options.calls)
        per_edge.append(seconds / _edges(crystal, cutoff))
        figures = f"{seconds / len(atoms) * 1e6:9.2f} {per_edge[-1] * 1e9:9.1f} {per_edge[-1] / per_edge[0]:6.2f}"
        print(f"{name:<22} {len(atoms):>7} {figures}", flush=True)


if __name__ == "__main__":
    main()

"""Real crystals, molecules and slabs, pushed off their minima as a screening run's candidates are.

The elemental crystals are ASE's copy of the Delta test set (Lejaeghere et al., Science 351, aad3000), and the
molecules its copy of the G2 set (Curtiss et al., J. Chem. Phys. 106, 1063).
"""

import itertools

import numpy as np
from ase import Atoms
from ase.build import add_adsorbate, bcc110, bulk, fcc100, fcc111
from ase.collections import dcdft, g2
from ase.constraints import FixAtoms
from ase.symbols import string2symbols

# Lattice constants in A.
_BINARIES = {
    "rocksalt": "NaCl 5.64 MgO 4.21 LiF 4.03 TiN 4.24 KBr 6.60 PbS 5.94 CaO 4.81 ZrC 4.70 AgCl 5.55 LiH 4.08",
    "zincblende": "GaAs 5.65 SiC 4.36 ZnS 5.41 InP 5.87 BN 3.62 CdTe 6.48 AlSb 6.14 CuI 6.05",
    "cesiumchloride": "CsCl 4.12 NiAl 2.89 CuZn 2.95 FeTi 2.98",
    "fluorite": "CaF2 5.46 CeO2 5.41 ThO2 5.60 SrCl2 6.98",
}
_PEROVSKITES = {"SrTiO3": 3.905, "BaZrO3": 4.19, "KMgF3": 3.99, "KTaO3": 3.99, "LaAlO3": 3.79}
_PEROVSKITE_SITES = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]
_UNKNOWN_TO_MODELS = {"Po", "Rn"}


def crystals() -> list[Atoms]:
    found = [
        Atoms(c.symbols, c.positions, cell=c.cell, pbc=True) for c in dcdft if c[0].symbol not in _UNKNOWN_TO_MODELS
    ]
    for kind, table in _BINARIES.items():
        words = table.split()
        found += [bulk(formula, kind, a=float(a)) for formula, a in zip(words[::2], words[1::2], strict=True)]
    for formula, a in _PEROVSKITES.items():
        found.append(Atoms(string2symbols(formula), scaled_positions=_PEROVSKITE_SITES, cell=[a] * 3, pbc=True))
    return found


def _slabs() -> list[Atoms]:
    faces = [(fcc111, metal, "fcc") for metal in ("Pt", "Cu", "Ni", "Au")]
    faces += [(fcc100, metal, "hollow") for metal in ("Pd", "Al", "Ag")]
    faces += [(bcc110, metal, "hollow") for metal in ("Fe", "W", "Mo")]
    slabs = []
    for (build, metal, site), adsorbate in itertools.product(faces, "HON"):
        slab = build(metal, (2, 2, 3), vacuum=8)
        add_adsorbate(slab, adsorbate, 1.3, site)
        slabs.append(Atoms(slab.symbols, slab.positions, cell=slab.cell, pbc=slab.pbc, constraint=FixAtoms(range(4))))
    return slabs


def _disturbed(atoms: Atoms, rng: np.random.Generator) -> Atoms:
    atoms = atoms.copy()
    if atoms.pbc.all():
        strain = rng.normal(0, 0.02, (3, 3))
        atoms.set_cell(atoms.cell @ (np.eye(3) + (strain + strain.T) / 2), scale_atoms=True)
    atoms.set_positions(atoms.positions + rng.normal(0, 0.05, (len(atoms), 3)))
    return atoms


def mixture() -> list[Atoms]:
    """100 crystals, 70 molecules and 30 slabs."""
    molecules = [Atoms(molecule.symbols, molecule.positions) for molecule in g2 if len(molecule) > 2][:70]
    rng = np.random.default_rng(0)
    return [_disturbed(atoms, rng) for atoms in crystals() + molecules + _slabs()]


def cells(count: int) -> list[Atoms]:
    """Supercells of the crystals, whose sizes are spread over 2 to 100 atoms."""
    rng, known, chosen = np.random.default_rng(0), crystals(), []
    for _ in range(count):
        crystal, most, repeats = known[rng.integers(len(known))], rng.integers(2, 101), np.ones(3, int)
        while True:
            larger = repeats + np.eye(3, dtype=int)[np.argmin(repeats * crystal.cell.lengths())]
            if len(crystal) * larger.prod() > most:
                break
            repeats = larger
        chosen.append(_disturbed(crystal.repeat(repeats), rng))
    return chosen

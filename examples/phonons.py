"""The phonons of silicon by finite displacements, with phonopy: `python phonons.py [MODEL]`."""

import sys

from ase import Atoms
from ase.build import bulk
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from phonopy import Phonopy
from phonopy.structure.atoms import PhonopyAtoms

from freshet import FreshetCalculator

POINTS = {"Gamma": (0, 0, 0), "X": (0.5, 0, 0.5), "L": (0.5, 0.5, 0.5)}
# The smallest supercell that is exact at these points. A band structure or a free energy needs a larger one.
REPEATS = (2, 2, 2)


def frequencies(calculator):
    """In THz, with a row for each of POINTS."""
    crystal = bulk("Si", "diamond", a=5.45)
    crystal.calc = calculator
    BFGS(FrechetCellFilter(crystal), logfile=None).run(fmax=1e-3, steps=50)

    cell = PhonopyAtoms(crystal.get_chemical_symbols(), cell=crystal.cell.array, positions=crystal.positions)
    phonons = Phonopy(cell, REPEATS, primitive_matrix="P", symprec=1e-4)
    phonons.generate_displacements(distance=0.02)
    phonons.forces = [
        calculator.get_forces(Atoms(each.symbols, each.positions, cell=each.cell, pbc=True))
        for each in phonons.supercells_with_displacements
    ]
    phonons.produce_force_constants()
    phonons.symmetrize_force_constants()
    phonons.run_qpoints(list(POINTS.values()))
    return phonons.qpoints.frequencies


if __name__ == "__main__":
    # Force constants come from small differences, so they are worth float64.
    calculator = FreshetCalculator(sys.argv[1] if sys.argv[1:] else "7net-0", dtype="float64")
    for point, row in zip(POINTS, frequencies(calculator), strict=True):
        print(f"{point}:", *(f"{frequency:.3f}" for frequency in row), "THz")

"""The equation of state of silicon: `python equation_of_state.py [MODEL]`."""

import sys

import numpy as np
from ase import units
from ase.build import bulk
from ase.eos import EquationOfState

from freshet import FreshetCalculator


def equation_of_state(calculator):
    """The lattice constant in Angstrom, and the bulk modulus in GPa."""
    volumes, energies = [], []
    for lattice_constant in np.linspace(5.35, 5.57, 7):
        # Symmetry fixes the atoms in diamond. In other crystals, relax them at each volume.
        atoms = bulk("Si", "diamond", a=lattice_constant)
        atoms.calc = calculator
        volumes.append(atoms.get_volume())
        energies.append(atoms.get_potential_energy())
    volume, _, modulus = EquationOfState(volumes, energies, eos="birchmurnaghan").fit()
    return (4 * volume) ** (1 / 3), modulus / units.GPa


if __name__ == "__main__":
    lattice_constant, modulus = equation_of_state(FreshetCalculator(sys.argv[1] if sys.argv[1:] else "7net-0"))
    print(f"Lattice constant: {lattice_constant:.4f} A")
    print(f"Bulk modulus: {modulus:.1f} GPa")

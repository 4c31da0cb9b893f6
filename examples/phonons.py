"""The phonons of silicon by finite displacements, with phonopy: `python phonons.py [MODEL]`."""

import sys

from ase.build import bulk

import freshet

POINTS = {"Gamma": (0, 0, 0), "X": (0.5, 0, 0.5), "L": (0.5, 0.5, 0.5)}
# The smallest supercell that is exact at these points. For a band structure or a free energy, leave it to the default.
SUPERCELL = (2, 2, 2)
DISPLACEMENT = 0.02
CRYSTAL = bulk("Si", "diamond", a=5.45)

if __name__ == "__main__":
    model = sys.argv[1] if sys.argv[1:] else "7net-0"
    phonons = freshet.phonons(CRYSTAL, model, supercell=SUPERCELL, displacement=DISPLACEMENT)  # it relaxes first
    phonons.run_qpoints(list(POINTS.values()))
    for point, row in zip(POINTS, phonons.qpoints.frequencies, strict=True):
        print(f"{point}:", *(f"{frequency:.3f}" for frequency in row), "THz")

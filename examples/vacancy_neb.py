"""A vacancy's hop in aluminium, by a climbing-image nudged elastic band: `python vacancy_neb.py [MODEL]`."""

import sys

import numpy as np
from ase.build import bulk
from ase.mep import NEB
from ase.optimize import BFGS

from freshet import FreshetCalculator

REPEATS = 2  # of the cubic cell, for 31 atoms. A converged barrier needs 3 or more.
MOVING_IMAGES = 3


def converge(system, fmax):
    if not BFGS(system, logfile=None).run(fmax=fmax, steps=100):
        raise RuntimeError("The optimiser did not converge.")


def energies_along_hop(make_calculator):
    """In eV, from the first image."""
    first = bulk("Al", "fcc", a=4.05, cubic=True).repeat(REPEATS)
    vacancy = first.pop(0).position
    last = first.copy()
    last.positions[0] = vacancy  # a nearest neighbour

    for end in (first, last):
        end.calc = make_calculator()
        converge(end, fmax=0.02)

    images = [first, *(first.copy() for _ in range(MOVING_IMAGES)), last]
    for image in images[1:-1]:
        image.calc = make_calculator()  # one for each, so that it keeps that image's results
    band = NEB(images, climb=True, method="improvedtangent")
    band.interpolate()
    converge(band, fmax=0.03)
    energies = np.array([image.get_potential_energy() for image in images])
    return energies - energies[0]


if __name__ == "__main__":
    energies = energies_along_hop(lambda: FreshetCalculator(sys.argv[1] if sys.argv[1:] else "7net-0"))
    print("Path:", *(f"{energy:.4f}" for energy in energies), "eV")
    print(f"Barrier: {energies.max():.4f} eV")

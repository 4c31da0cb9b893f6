"""A vacancy's hop in aluminium, by a climbing-image nudged elastic band: `python vacancy_neb.py [MODEL]`."""

import sys

from ase.build import bulk

import freshet

REPEATS = 2  # of the cubic cell, for 31 atoms. A converged barrier needs 3 or more.
IMAGES, FMAX = 5, 0.03


def hop():
    first = bulk("Al", "fcc", a=4.05, cubic=True).repeat(REPEATS)
    vacancy = first.pop(0).position
    last = first.copy()
    last.positions[0] = vacancy  # a nearest neighbour
    return [first, last]


if __name__ == "__main__":
    # More paths in this list would share each force call.
    [result] = freshet.neb([hop()], sys.argv[1] if sys.argv[1:] else "7net-0", fmax=FMAX, images=IMAGES)
    if not result.converged:
        sys.exit(result.error or "The band did not converge.")
    print("Path:", *(f"{energy:.4f}" for energy in result.energies), "eV")
    print(f"Barrier: {result.barrier:.4f} eV")

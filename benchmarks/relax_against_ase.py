"""Relax 200 crystals, molecules and slabs in one batch, and one by one with ASE. Compare the minima and force calls."""

import argparse

import numpy as np
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE, LBFGS
from varied_structures import mixture

import freshet

_SAME_MINIMUM = 1e-3  # eV/atom
_STEPS = 1000


def _with_ase(
    start: Atoms, calculator: freshet.FreshetCalculator, optimizer: str, fmax: float
) -> tuple[float, int, bool]:
    atoms = start.copy()
    atoms.calc = calculator
    run = {"fire": FIRE, "lbfgs": LBFGS}[optimizer](
        FrechetCellFilter(atoms, mask=np.outer(atoms.pbc, atoms.pbc)) if atoms.pbc.any() else atoms, logfile=None
    )
    converged = run.run(fmax, _STEPS)
    return atoms.get_potential_energy(), run.nsteps, bool(converged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="7net-0")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--fmax", type=float, default=0.01)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only each Nth structure")
    options = parser.parse_args()
    structures, engine = mixture()[:: options.every], {"device": options.device, "dtype": options.dtype}
    calculator = freshet.FreshetCalculator(options.model, **engine)
    sizes = np.array([len(atoms) for atoms in structures])

    shuffled = [structures[i] for i in np.random.default_rng(0).permutation(len(structures))]
    together = freshet.evaluate(shuffled, options.model, **engine)
    gaps = [
        each.atoms.get_forces(apply_constraint=False) - calculator.get_property("forces", each.atoms)
        for each in together
    ]
    print(f"{calculator}, {len(structures)} structures, fmax {options.fmax}")
    print(f"in a shuffled batch, forces are within {np.abs(np.vstack(gaps)).max():.1e} eV/A of the single structures'")
    for optimizer in ("lbfgs", "fire"):
        results = freshet.relax(structures, options.model, options.fmax, True, _STEPS, optimizer=optimizer, **engine)
        ours = np.array([(result.energy, result.steps, result.converged) for result in results], float)
        theirs = np.array([_with_ase(atoms, calculator, optimizer, options.fmax) for atoms in structures], float)
        for name, table in (("Freshet", ours), ("ASE", theirs)):
            converged, calls = table[:, 2].sum(), (table[:, 1] + 1).sum()
            print(f"{optimizer:<6} {name:<8} {converged:4.0f} converged, {calls:6.0f} force calls")
        more, equal = (ours[:, 1] > theirs[:, 1]).sum(), (ours[:, 1] == theirs[:, 1]).sum()
        above = (ours[:, 0] - theirs[:, 0]) / sizes
        others = np.flatnonzero(~(np.abs(above) < _SAME_MINIMUM))
        print(f"    {more} took more steps than in ASE, and {equal} as many; {len(others)} ended elsewhere")
        for index in others:
            print(f"    {structures[index].symbols} ends {above[index] * 1000:+.1f} meV/atom from ASE's", flush=True)


if __name__ == "__main__":
    main()

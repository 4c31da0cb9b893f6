"""The masses that files state, and the elements that they imply."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, chemical_symbols
from numpy.typing import ArrayLike

HYDROGEN_ISOTOPES = {"D": 2.01410178, "T": 3.01604928}
_UNITED_ATOMS = (13.019, 14.027, 15.035, 16.043)  # CH to CH4, of which two lie close to N and O
_SAME_MASS = 0.01  # relative; tables of standard masses differ by less


def atoms_of(symbols: Sequence[str], positions: ArrayLike | None) -> Atoms:
    """`D` and `T` are hydrogen, with their own masses."""
    atoms = Atoms(["H" if symbol in HYDROGEN_ISOTOPES else symbol for symbol in symbols], positions)
    set_isotopes(atoms, symbols)
    return atoms


def set_isotopes(atoms: Atoms, symbols: Sequence[str]) -> None:
    if not HYDROGEN_ISOTOPES.keys().isdisjoint(symbols):
        pairs = zip(symbols, atoms.get_masses(), strict=True)
        set_masses(atoms, [HYDROGEN_ISOTOPES.get(symbol, mass) for symbol, mass in pairs])


def check_masses(masses: ArrayLike) -> None:
    if not (np.isfinite(masses) & np.greater(masses, 0)).all():
        raise ValueError("it gives an atom a mass that is not a positive number")


def set_masses(atoms: Atoms, masses: ArrayLike) -> None:
    """Keeps the velocities. ASE would keep the momenta."""
    check_masses(masses)
    velocities = atoms.get_velocities()
    atoms.set_masses(masses)
    if atoms.has("momenta"):
        atoms.set_momenta(velocities * atoms.get_masses()[:, None], apply_constraint=False)


def set_unusual_masses(atoms: Atoms, stated: ArrayLike) -> None:
    """For programs that must be given masses even where they use none, and so are often given 0 or 1."""
    masses, standard = np.asarray(stated, float), atomic_masses[atoms.numbers]
    is_unusual = (masses > 0) & (masses != 1) & (abs(masses / standard - 1) > _SAME_MASS)
    if is_unusual.any() or atoms.has("masses"):
        set_masses(atoms, np.where(is_unusual, masses, standard))


def is_united_atom(mass: float) -> bool:
    return any(abs(mass - united) < 0.005 for united in _UNITED_ATOMS)


def element_of_mass(mass: float) -> str | None:
    """ASE takes the nearest element, however far: argon for 40, and helium for tritium."""
    if abs(mass - HYDROGEN_ISOTOPES["D"]) < 0.02:
        return "H"
    gaps = abs(atomic_masses[1:] - mass)
    nearest, second = np.sort(gaps)[:2]
    if abs(mass - round(mass)) < 1e-5:  # rounded, or the usual placeholder 1
        is_clear = round(mass) > 1 and nearest <= 0.5 < second
    else:
        is_clear = nearest < min(0.1, second / 3) and not is_united_atom(mass)
    return chemical_symbols[gaps.argmin() + 1] if is_clear else None

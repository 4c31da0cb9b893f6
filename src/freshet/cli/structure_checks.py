"""Refuses structures that ASE has read from a file only by guessing."""

from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_masses

from freshet.errors import StructureError

_FULL_OCCUPANCY = 0.999
_DEUTERIUM_MASS = 2.014


def check_structure(atoms: Atoms, path: Path, kind: str) -> None:
    if len(atoms) == 0:
        raise StructureError(f"{path} holds no atoms.")
    if _has_partial_occupancy(atoms):
        raise StructureError(
            f"{path} has partial occupancies, so it describes no single arrangement of atoms. "
            "Make an ordered supercell with one element on each site."
        )
    if kind.startswith("lammps"):
        _check_lammps_elements(atoms, path)


def _check_lammps_elements(atoms: Atoms, path: Path) -> None:
    if _has_types_for_elements(atoms):
        raise StructureError(f"{path} gives atom types but no elements. Add the masses, or save it as extended XYZ.")
    for mass in np.unique(atoms.arrays.get("masses", ())):
        if not _is_one_elements(mass):
            raise StructureError(
                f"{path} gives a mass of {mass:g}, which does not show its element. "
                "Give each type its element's standard mass, or save it as extended XYZ."
            )
    if not atoms.has("masses") and len(set(atoms.arrays.get("type", ()))) > 1 and set(atoms.symbols) == {"C"}:
        raise StructureError(
            f"{path} makes all of its atom types C, as LAMMPS does when it is not told their elements. "
            "Write it with `dump_modify ... element`, or save it as extended XYZ."
        )


def _is_one_elements(mass: float) -> bool:
    """ASE takes the nearest element, however far: argon for 40, and helium for tritium."""
    if abs(mass - _DEUTERIUM_MASS) < 0.02:
        return True
    nearest, second = np.sort(abs(atomic_masses[1:] - mass))[:2]
    if abs(mass - round(mass)) < 1e-5:  # rounded, or the usual placeholder 1
        return bool(round(mass) > 1 and nearest <= 0.5 < second)
    return bool(nearest < min(0.1, second / 3))


def _has_types_for_elements(atoms: Atoms) -> bool:
    """Given nothing better, ASE reads LAMMPS's type 1 as hydrogen, type 2 as helium, and so on."""
    if atoms.has("masses"):
        return False
    if atoms.has("type"):
        return np.array_equal(atoms.numbers, atoms.arrays["type"])
    return bool(len(set(atoms.numbers)) == atoms.numbers.max())  # an older ASE drops a dump's types


def _has_partial_occupancy(atoms: Atoms) -> bool:
    sites = atoms.info.get("occupancy")  # CIF: for each site, the share of each element
    if isinstance(sites, dict):
        # A CIF writes "?" or "." for a share that is not given.
        shares = [share for site in sites.values() for share in site.values() if not isinstance(share, str)]
        return any(len(site) > 1 for site in sites.values()) or any(share < _FULL_OCCUPANCY for share in shares)
    # Many programs fill a PDB file's column with zeros.
    return any(0 < share < _FULL_OCCUPANCY for share in atoms.arrays.get("occupancy", ()))

"""Refuses structures that describe no single arrangement of atoms."""

from pathlib import Path

from ase import Atoms

from freshet.errors import StructureError

FULL_OCCUPANCY = 0.999
PARTIAL_OCCUPANCY = (
    "has partial occupancies, so it describes no single arrangement of atoms. "
    "Make an ordered supercell with one element on each site"
)


def check_structure(atoms: Atoms, path: Path) -> None:
    if len(atoms) == 0:
        raise StructureError(f"{path} holds no atoms.")
    if _has_partial_occupancy(atoms):
        raise StructureError(f"{path} {PARTIAL_OCCUPANCY}.")


def _has_partial_occupancy(atoms: Atoms) -> bool:
    sites = atoms.info.get("occupancy")  # what ASE has kept from a CIF: for each site, the share of each element
    if isinstance(sites, dict):
        # A CIF writes "?" or "." for a share that is not given.
        shares = [share for site in sites.values() for share in site.values() if not isinstance(share, str)]
        return any(len(site) > 1 for site in sites.values()) or any(share < FULL_OCCUPANCY for share in shares)
    # Many programs fill a PDB file's column with zeros.
    return "occupancy" in atoms.arrays and any(0 < share < FULL_OCCUPANCY for share in atoms.arrays["occupancy"])

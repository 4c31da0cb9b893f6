"""pymatgen's Structure and Molecule as Atoms.

pymatgen's own adaptor keeps a molecule's charge and spin outside `info`, where no model reads them, and takes selective
dynamics as Cartesian, although VASP's flags go by the cell's vectors.
"""

import contextlib
import copy
import sys
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled

from freshet.errors import StructureError

_ARRAY_NAMES = {"magmom": "initial_magmoms", "charge": "initial_charges"}


def is_structure(item: object) -> bool:
    return isinstance(item, Atoms) or is_pymatgen(item)


def is_pymatgen(item: object) -> bool:
    module = sys.modules.get("pymatgen.core.structure")  # it is loaded if the user has one of its objects
    return module is not None and isinstance(item, module.IStructure | module.IMolecule)


def from_pymatgen(structure: Any, model_reads_state: bool) -> Atoms:
    """Shares nothing with the original. Raises StructureError unless each site holds one whole atom."""
    species = [_species(index, site) for index, site in enumerate(structure)]
    atoms = Atoms([each.Z for each in species], np.reshape(structure.cart_coords, (-1, 3)))
    if (lattice := getattr(structure, "lattice", None)) is not None:
        atoms.cell, atoms.pbc = lattice.matrix, lattice.pbc
    atoms.info = copy.deepcopy(structure.properties) | _state(structure, atoms, model_reads_state)
    # Deuterium or tritium. Plain hydrogen has a mass number too, which is 1.
    masses = [float(each.atomic_mass) if (getattr(each, "A", None) or 1) > 1 else None for each in species]
    if any(masses):
        atoms.set_masses(masses)
    if any(spins := [getattr(each, "spin", None) or 0.0 for each in species]):
        atoms.set_initial_magnetic_moments(spins)
    for name, values in structure.site_properties.items():
        if name == "selective_dynamics":
            atoms.constraints = _constraints(values, FixCartesian if lattice is None else FixScaled)
        elif name in _ARRAY_NAMES:
            atoms.arrays[_ARRAY_NAMES[name]] = _moments_or_charges(name, values)
        elif name not in atoms.arrays:
            atoms.arrays[name] = _column(values)
    return atoms


def _species(index: int, site: Any) -> Any:
    if not site.is_ordered:
        raise StructureError(
            f"Site {index} is disordered ({site.species_string}), and a potential needs whole atoms. Choose an "
            "ordering first, as with pymatgen's OrderDisorderedStructureTransformation."
        )
    if isinstance(site.specie, sys.modules["pymatgen.core.periodic_table"].DummySpecies):
        raise StructureError(f"Site {index} holds {site.specie}, which is no element. Remove it or replace it.")
    return site.specie


def _state(structure: Any, atoms: Atoms, model_reads_state: bool) -> dict[str, float]:
    charge = round(float(structure.charge), 6)  # a crystal's may be a sum of fractional oxidation states
    state = {"charge": int(charge) if charge.is_integer() else charge} if charge else {}
    spin = getattr(structure, "spin_multiplicity", 1)
    # pymatgen fills in the lowest multiplicity, so a doublet says nothing that the elements don't.
    is_implied = spin == 2 and (atoms.numbers.sum() - charge) % 2 == 1
    if spin != 1 and (model_reads_state or not is_implied):
        state["spin"] = spin
    return state


def _constraints(flags: list[Any], partial: type) -> list[Any]:
    rows = [(True,) * 3 if row is None else tuple(np.ravel(row)) for row in flags]
    if not all(len(row) == 3 and all(flag in (0, 1) for flag in row) for row in rows):
        raise StructureError("The site property selective_dynamics must be three of True and False for each site.")
    held = ~np.array(rows, bool)
    constraints = []
    for mask in np.unique(held[held.any(axis=1)], axis=0):
        indices = np.flatnonzero((held == mask).all(axis=1))
        constraints.append(FixAtoms(indices) if mask.all() else partial(indices, mask))
    return constraints


def _moments_or_charges(name: str, values: list[Any]) -> Any:
    given = [getattr(value, "global_moment", value) for value in values]  # from a Magmom
    zero = np.zeros_like(next((value for value in given if value is not None), 0.0), float)
    try:
        return np.array([zero if value is None else value for value in given], float)
    except (TypeError, ValueError):
        raise StructureError(f"The site property {name} must be numbers of one shape for all sites.") from None


def _column(values: list[Any]) -> Any:
    with contextlib.suppress(ValueError):  # ragged
        return np.array(copy.deepcopy(values))
    return np.fromiter(copy.deepcopy(values), object)

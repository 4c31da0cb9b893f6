"""A structure's charges, dipole and polarizability, from a model's outputs for its atoms."""

from collections.abc import Mapping

import numpy as np
from ase import Atoms

from freshet.errors import StructureError
from freshet.graph import Floats, State
from freshet.graph.angular import SYMMETRIC_TENSORS

# The property that each of the graph's outputs gives.
PROPERTIES = {"charges": "charges", "multipoles": "dipole", "polarizabilities": "polarizability"}
BORN_CHARGES = "born_effective_charges"


def electric_results(outputs: Mapping[str, Floats], positions: Floats, charge: float) -> dict[str, Floats]:
    """In e, e A and the model's own unit. The positions are taken as they are, and not wrapped into the cell."""
    results = {}
    if "charges" in outputs:
        results["charges"] = outputs["charges"][:, 0]
    if (multipoles := outputs.get("multipoles")) is not None:
        results["dipole"] = shifted_charges(multipoles, charge) @ positions
        if multipoles.shape[1] > 1:
            results["dipole"] += multipoles[:, 1:].sum(axis=0)
    if "polarizabilities" in outputs:
        results["polarizability"] = np.tensordot(outputs["polarizabilities"].sum(axis=0), SYMMETRIC_TENSORS, 1)
    return results


def shifted_charges(multipoles: Floats, charge: float) -> Floats:
    """They sum to the structure's charge. Even rounding would otherwise tie a neutral dipole to the origin."""
    charges = multipoles[:, 0]
    excess = charges.sum() - charge
    return np.asarray(charges - excess / max(len(charges), 1))


def charge_of(state: State | None) -> float:
    return state.charge or 0.0 if state else 0.0


def refuse_external_field(atoms: Atoms) -> None:
    """mace-torch reads this key for its models with electrostatics."""
    if "external_field" in atoms.info and np.any(atoms.info["external_field"]):
        raise StructureError(
            "The structure has an external_field, which Freshet does not apply. Use mace-torch for it. For the result "
            "with no field, delete atoms.info['external_field'], or that key in the file."
        )

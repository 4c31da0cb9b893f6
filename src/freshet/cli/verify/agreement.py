"""The quantities that `freshet verify` compares, and their tolerances."""

from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from freshet.models.loaded import LoadedModel
from freshet.structures.trial_crystal import trial_crystal

# For forces, in eV/A. Upstream's float32 is the coarser, mostly through its cutoff functions.
_BOTH_DOUBLE, _OURS_SINGLE, _THEIRS_SINGLE = 1e-5, 2e-4, 2e-3
_ORDINARY_FORCE = 5.0  # eV/A; rounding grows with larger ones
# Each with its unit, and its share of the forces' tolerance.
_QUANTITIES = {
    "energy": ("eV/atom", 0.1),
    "forces": ("eV/A", 1.0),
    "stress": ("eV/A^3", 0.1),
    "charges": ("e", 0.1),
    "dipole": ("e A", 1.0),
    "polarizability": ("", 1.0),
}
# Upstream may lack these: an old NequIP export computes no stress, and MACELES gives no dipole.
_OPTIONAL = ("stress", "charges", "dipole")


class Results(NamedTuple):
    maker: str
    is_double: bool
    values: dict[str, Any]


class Difference(NamedTuple):
    name: str
    unit: str
    size: float  # upstream's largest component
    difference: float  # the largest
    allowed: float


def differences(ours: Results, theirs: Results, count: int) -> list[Difference]:
    tolerance = _THEIRS_SINGLE if not theirs.is_double else _BOTH_DOUBLE if ours.is_double else _OURS_SINGLE
    # The smaller of the two sides' largest forces, so that a wrong result can't widen its own tolerance.
    force = min(np.abs(side.values.get("forces", 0.0)).max() for side in (ours, theirs))
    tolerance *= max(1.0, force / _ORDINARY_FORCE)
    rows = []
    for name, value in ours.values.items():
        if name in _OPTIONAL and name not in theirs.values:
            continue
        unit, share = _QUANTITIES[name]
        mine, reference = (np.ravel(each) / (count if name == "energy" else 1) for each in (value, theirs.values[name]))
        size = reference[np.abs(reference).argmax()]
        # Upstream's float32 also rounds the atoms' own energies, which may be thousands of eV.
        rounding = 0 if theirs.is_double else 2 * np.finfo(np.float32).eps.item() * np.abs(mine).max()
        if name in ("dipole", "polarizability"):  # sums over the atoms
            share *= max(1.0, min(np.abs(mine).max(), abs(size)) / _ORDINARY_FORCE, count**0.5 / 10)
        rows.append(Difference(name, unit, size, np.abs(mine - reference).max(), share * tolerance + rounding))
    return rows


def trial_structure(model: LoadedModel) -> Atoms:
    atoms = trial_crystal(model.core.elements, model.core.cutoff)
    atoms.info.update(model.states.example().as_info() if model.states else {})
    return atoms

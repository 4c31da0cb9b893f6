"""The strains along which a barostat moves a replica's cell."""

import itertools

import numpy as np
from numpy.typing import NDArray

from freshet.dynamics.replica import Origin
from freshet.dynamics.settings import Settings
from freshet.errors import StructureError

_ATOM_WIDTH = 3.0  # A
_ROUNDING = 1e-13


def strains_of(origin: Origin, settings: Settings) -> NDArray[np.float64] | None:
    """[strains, 3, 3], which act on rows; None for the core's own isotropic one. Raises StructureError.

    They leave alone the periodic vectors that are not among the axes, and they stay the same as the cell changes.
    """
    free = _free_axes(origin, settings)
    is_isotropic = settings.barostat == "iso" and free.all()
    if settings.ensemble != "npt" or is_isotropic or not (free.any() and np.isfinite(origin.start_cell).all()):
        return None
    stretches = _stretches(origin, free)
    if settings.barostat == "iso":
        strains = stretches.sum(axis=0, keepdims=True) / np.sqrt(len(stretches))
    elif settings.barostat == "aniso":
        strains = stretches
    else:
        basis = np.eye(3) if free.all() else np.linalg.qr(origin.start_cell[free].T)[0].T
        products = np.array([np.outer(*pair) for pair in itertools.combinations_with_replacement(basis, 2)])
        symmetric = products + products.swapaxes(1, 2)
        strains = stretches.sum(axis=0) @ (symmetric / np.linalg.norm(symmetric, axis=(1, 2), keepdims=True))
    # The core divides the mobility by a slab's area or a wire's length, which the atoms' own extent makes a volume.
    normals = np.linalg.svd(origin.start_cell[origin.pbc])[2][origin.pbc.sum() :]
    extents = np.ptp(origin.start_positions @ normals.T, axis=0) + _ATOM_WIDTH if len(origin.numbers) else 1
    return np.where(np.abs(strains) < _ROUNDING, 0, strains / np.sqrt(np.prod(np.nan_to_num(extents, nan=1))))


def pressure_weights(origin: Origin, settings: Settings) -> NDArray[np.float64]:
    """The pressure that the barostat controls is the sum of the tensor times these: its mean along the axes."""
    weights: NDArray[np.float64] = _stretches(origin, _free_axes(origin, settings)).mean(axis=0)
    return weights


def _free_axes(origin: Origin, settings: Settings) -> NDArray[np.bool_]:
    if settings.barostat_axes is None:
        return origin.pbc
    free = np.array([axis in settings.barostat_axes for axis in "abc"])
    if (not_periodic := free & ~origin.pbc).any():
        raise StructureError(
            f"The barostat's axes include {'abc'[not_periodic.argmax()]}, along which the structure is not periodic. "
            "Leave that axis out, or check the structure's pbc."
        )
    return free


def _stretches(origin: Origin, free: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Each lengthens one cell vector, and no other that is periodic."""
    reciprocal = np.linalg.pinv(origin.start_cell * origin.pbc[:, None])
    stretches: NDArray[np.float64] = np.einsum("ak,kb->kab", reciprocal, origin.start_cell)[free]
    return stretches

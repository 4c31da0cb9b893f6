"""From what the user calls a path to a band's first positions."""

import itertools

import numpy as np
from ase import Atoms
from ase.geometry import find_mic
from numpy.typing import NDArray

from freshet.batches.band import BandOptimizer, Floats, band_forces
from freshet.errors import StructureError
from freshet.structures.constraints import fixed_coordinates

Flags = NDArray[np.bool_]

# Distances in A.
_SAME_CELL = 1e-4
_SAME_PLACE = 0.02
_TIE = 0.1  # between two periodic images, of which the given one is then taken
_HOP = 0.5  # an atom that moves further takes part in the reaction
_FAR = 1e6

_SHORTER = 0.6  # another numbering is suggested if its squared displacements are below this share of the given ones
_SQUEEZED = 0.75  # the least that a straight path may leave of the distance to an atom's nearest neighbour
_PAIR_STEPS, _PAIR_SPRING, _PAIR_FMAX = 100, 0.1, 0.01


def check_alike(images: list[Atoms]) -> None:
    first = images[0]
    if not len(first):
        raise StructureError("The path has no atoms.")
    for index, image in enumerate(images):
        name = _name(index, len(images))
        if not (np.isfinite(image.positions).all() and np.isfinite(image.cell.array).all()):
            raise StructureError(f"A position or the cell of {name} is not finite. Correct it.")
        if not np.array_equal(image.numbers, first.numbers):
            if sorted(image.numbers) == sorted(first.numbers):
                raise StructureError(f"The elements of {name} are in another order than at the start. Use one order.")
            raise StructureError(
                f"The path starts as {first.get_chemical_formula()}, but {name} is {image.get_chemical_formula()}. "
                "All images need the same atoms."
            )
        if (image.pbc != first.pbc).any() or (
            np.abs(image.cell.array - first.cell.array)[first.pbc] > _SAME_CELL
        ).any():
            raise StructureError(
                f"The cell or pbc of {name} differs from that at the start, and a band has one cell. Use "
                "set_cell(first.cell, scale_atoms=True), and relax the ends with the cell fixed."
            )
    if np.linalg.matrix_rank(first.cell.array * first.pbc[:, None]) < first.pbc.sum():
        raise StructureError("The periodic cell vectors are not independent. Correct the cell or the pbc.")


def common_fixed(images: list[Atoms], positions: Floats) -> Flags | None:
    """[atoms, 3]: the coordinates that are held. An image with no constraints takes those of the others."""
    masks = [mask for image in images if (mask := fixed_coordinates(image.constraints, image)) is not None]
    if not masks:
        return None
    if any((mask != masks[0]).any() for mask in masks):
        raise StructureError("The images fix different atoms or directions. Give them the same constraints.")
    shifts = (np.ptp(positions, axis=0) * masks[0]).max(axis=1)
    if shifts.max() > _SAME_PLACE:
        raise StructureError(
            f"Atom {shifts.argmax()} is fixed, but its place differs by {shifts.max():.3g} A along the path. Free it, "
            "or give it one place."
        )
    return masks[0]


def unwrapped(images: list[Atoms]) -> Floats:
    """[images, atoms, 3], with each atom at its periodic image nearest to where it was before."""
    positions = np.array([image.positions for image in images])
    for before, after in itertools.pairwise(positions):
        given = after - before
        shortest = _shortest(given, images[0])
        crosses = _lengths(given) > _lengths(shortest) + _TIE
        after[crosses] = (before + shortest)[crosses]
    return positions


def check_distinct(positions: Floats, cause: str) -> None:
    if np.ptp(positions, axis=0).max() < _SAME_PLACE:
        raise StructureError(cause)


def check_one_way(positions: Floats) -> None:
    """The ends may be alike, as after a full turn of a methyl group."""
    is_at_start = np.abs(positions[:-1] - positions[0]).max(axis=(1, 2)) < _SAME_CELL
    if (returns := np.flatnonzero(is_at_start[1:] & ~is_at_start[:-1])).size:
        raise StructureError(
            f"Image {returns[0] + 1} is the first end again, so these are probably several paths, or all steps of "
            "ASE's NEB. Give each path alone (--frames N), or only the last step's images."
        )


def shortest_order(first: Atoms, last: Atoms, insist: bool) -> NDArray[np.int64]:
    """For each atom of the first end, the atom of the last that it should go to.

    Two vacancies made by deleting different atoms shift the numbers of all atoms between them, and the band would move
    them all. But a concerted move looks alike, so unless the user insists, that raises StructureError.
    """
    from scipy.optimize import linear_sum_assignment

    order = np.arange(len(first))
    given = _lengths(_shortest(last.positions - first.positions, first))
    movers = np.flatnonzero(given > _HOP)
    if len(movers) < 2:
        return order
    distances = _lengths(_shortest(last.positions[movers] - first.positions[movers, None], first))
    distances[first.numbers[movers, None] != first.numbers[movers]] = np.inf
    rows, columns = linear_sum_assignment(distances**2)
    best = distances[rows, columns]
    if insist:
        order[movers] = movers[columns]
    elif 0 < (fewer := (best > _HOP).sum()) < len(movers) and best @ best < _SHORTER * (given[movers] ** 2).sum():
        raise StructureError(
            f"As the ends are numbered, {len(movers)} atoms change places, although {fewer} would do, so they probably "
            "list their atoms in different orders. Give reorder=True (--reorder) for the shortest path, or "
            "reorder=False (--no-reorder) if all are meant to move."
        )
    return order


def interpolated(ends: Floats, count: int, first: Atoms, fixed: Flags | None) -> Floats:
    """Along straight lines, unless those squeeze atoms together."""
    positions: Floats = np.linspace(ends[0], ends[1], count)
    movers = np.flatnonzero(_lengths(ends[1] - ends[0]) > _HOP)
    if not len(movers) or len(first) < 2:
        return positions
    nearest = _pairs(positions, movers, first)[1].min(axis=2)  # [images, movers]
    if (nearest < _SQUEEZED * np.minimum(nearest[0], nearest[-1])).any():
        free = np.ones((len(movers), 3), bool) if fixed is None else ~fixed[movers]
        # Atoms that meet head-on have no side to pass on, so they are given one.
        positions[1:-1, movers] += free * np.random.default_rng(0).normal(0, _TIE, free.shape)
        _interpolate_distances(positions, movers, free, first)
    return positions


def _interpolate_distances(positions: Floats, movers: NDArray[np.int64], free: Flags, like: Atoms) -> None:
    """Relaxes the movers in the image-dependent pair potential (Smidstrup et al., J. Chem. Phys. 140, 214106).

    ASE's takes seconds for each periodic path, since it moves all atoms, and seeks their minimum images one by one.
    """
    first, last = _pairs(positions[[0, -1]], movers, like)[1]
    targets = np.linspace(first, last, len(positions))
    optimizer = BandOptimizer(positions[1:-1, movers])
    for _ in range(_PAIR_STEPS):
        vectors, distances = _pairs(positions, movers, like)
        distances = np.maximum(distances, _SAME_PLACE)
        misses = distances - targets
        slopes = 2 * misses * (1 - 2 * misses / distances) / distances**4
        forces = free * np.einsum("imj,imjk->imk", slopes / distances, vectors)[1:-1]
        energies = (misses**2 / distances**4).sum(axis=(1, 2))
        forces = free * band_forces(positions[:, movers], energies, forces, _PAIR_SPRING, climb=False)
        if _lengths(forces).max() < _PAIR_FMAX:
            return
        positions[1:-1, movers] = optimizer.step(forces)


def _pairs(positions: Floats, movers: NDArray[np.int64], like: Atoms) -> tuple[Floats, Floats]:
    """[images, movers, atoms]: the vectors from each mover, and their lengths. An atom is far from itself."""
    vectors = _shortest(positions[:, None] - positions[:, movers, None], like)
    distances = _lengths(vectors)
    distances[:, np.arange(len(movers)), movers] = _FAR
    return vectors, distances


def _name(index: int, count: int) -> str:
    return "the first end" if index == 0 else "the last end" if index == count - 1 else f"image {index}"


def _lengths(vectors: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    return lengths


def _shortest(vectors: Floats, like: Atoms) -> Floats:
    """Minimum images. ASE's search is slow, and rounding is right for a rectangular cell or a short result."""
    periodic = like.cell.array[like.pbc]
    if not len(periodic):
        return vectors
    metric = periodic @ periodic.T
    duals = np.linalg.solve(metric, periodic)
    shortest: Floats = vectors - (vectors @ duals.T).round() @ periodic
    if np.abs(metric - np.diag(metric.diagonal())).max() > 1e-9:
        doubtful = _lengths(shortest) > 0.5 / _lengths(duals).max()
        if doubtful.any():
            shortest[doubtful] = find_mic(shortest[doubtful], like.cell, like.pbc)[0]
    return shortest

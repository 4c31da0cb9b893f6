"""Feeds the core. Jobs and their endings are plain arrays, so that nothing of the user's need travel to a worker."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshet import _core
from freshet.graph import State


class Job(NamedTuple):
    """The arguments of `_core.Batch.add`, in its order."""

    label: int
    numbers: NDArray[Any]
    positions: NDArray[np.float64]
    cell: NDArray[np.float64]
    pbc: NDArray[np.bool_]
    relax_cell: bool = False
    fixed: NDArray[np.bool_] | None = None
    rotations: NDArray[np.float64] | None = None
    images: NDArray[Any] | None = None
    state: State | None = None
    pressure: float = 0.0  # eV/A^3
    single_point: bool = False
    springs: NDArray[np.float64] | None = None


class Values(NamedTuple):
    energy: float  # NaN if the model has none
    energies: NDArray[np.float64]
    forces: NDArray[np.float64]
    virial: NDArray[np.float64]
    outputs: dict[str, NDArray[np.float64]]  # the model's others, by name
    charge: float  # that the model was given
    born_charges: NDArray[np.float64] | None = None


class Ending(NamedTuple):
    """It has either an error or values. A job that never reached the core has no geometry."""

    label: int
    error: str | None
    converged: bool = False
    steps: int = 0
    geometry: tuple[NDArray[np.float64], NDArray[np.float64]] | None = None  # positions and cell
    values: Values | None = None
    trajectory: tuple["Ending", ...] = ()  # before the first step and after each, if the batch keeps them
    descriptors: NDArray[np.float64] | None = None


# Gives one ending for each job, in any order. An ending among the jobs is a refusal, and is passed on at once.
Runner = Callable[[Iterable[Job | Ending]], Iterator[Ending]]


def feed(batch: _core.Batch, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
    """Takes a job only when the batch has room for it, and leaves the batch empty."""
    for job in jobs:
        if isinstance(job, Ending):
            yield job
            continue
        batch.add(*job)
        while not batch.has_room:
            yield from advance(batch)
    while endings := advance(batch):
        yield from endings


def advance(batch: _core.Batch) -> list[Ending]:
    """Steps until some jobs end. There are none if the batch is empty."""
    return [_ending(*outcome.as_tuple()) for outcome in batch.advance()]


def _ending(
    label: int, error: str | None, converged: bool, steps: int, geometry: Any, values: Any, trajectory: list[Any]
) -> Ending:
    path = tuple(itertools.starmap(_ending, trajectory)) if trajectory else ()
    if error is not None or values is None:
        return Ending(label, error, False, steps, geometry, None, path)
    return Ending(label, None, converged, steps, geometry, Values(*values), path)

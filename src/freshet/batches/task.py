"""What is to be done with every structure of a run."""

import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from ase import units
from numpy.typing import ArrayLike

from freshet import _core
from freshet.core import jobs
from freshet.core.devices import EngineSettings

OPTIMIZERS = ("lbfgs", "fire")
_MOST_STEPS = 10**9
_FLOAT32_FMAX = 1e-3  # eV/A; below it, the rounding of float32 forces is a noticeable part of fmax
_VOIGT_PLACES = [[0, 5, 4], [5, 1, 3], [4, 3, 2]]

Mask = tuple[tuple[bool, ...], ...]


@dataclass(frozen=True)
class Relaxation:
    fmax: float
    cell: bool
    steps: int
    optimizer: str
    pressure: float  # GPa
    mask: Mask | None

    def __post_init__(self) -> None:
        if not (_is_finite(self.fmax) and self.fmax >= 0):
            raise ValueError(f"fmax must be a force in eV/A that is not negative, not {self.fmax!r}.")
        if not isinstance(self.cell, bool | np.bool_):
            raise ValueError(f"cell must be True or False, not {self.cell!r}.")
        if not (_is_finite(self.steps) and 0 <= self.steps <= _MOST_STEPS and self.steps == int(self.steps)):
            raise ValueError(f"steps must be a whole number from 0 to {_MOST_STEPS:,}, not {self.steps!r}.")
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(f"optimizer must be 'lbfgs' or 'fire', not {self.optimizer!r}.")
        if not _is_finite(self.pressure):
            raise ValueError(f"pressure must be a number in GPa, not {self.pressure!r}.")
        if not self.cell and (self.pressure or self.mask is not None):
            raise ValueError("pressure and mask act only on a cell that relaxes. Add cell=True, or leave them out.")


Task = Relaxation | None  # None for single points


def settings_for(task: Task, settings: EngineSettings) -> EngineSettings:
    """With the dtype "auto" replaced by the one that the task needs."""
    if settings.dtype != "auto":
        return settings
    return replace(settings, dtype="float64" if task and task.fmax < _FLOAT32_FMAX else "float32")


def strain_mask(mask: ArrayLike | None) -> Mask | None:
    """3 x 3 flags from either of ASE's forms."""
    if mask is None:
        return None
    flags = np.asarray(mask, object)
    if flags.shape not in ((6,), (3, 3)) or not all(flag in (0, 1) for flag in flags.flat):
        raise ValueError(f"mask must be six zeros and ones (xx, yy, zz, yz, xz, xy) or 3 x 3 of them, not {mask!r}.")
    square = flags if flags.ndim == 2 else flags[np.array(_VOIGT_PLACES)]
    return tuple(map(tuple, square.astype(bool).tolist()))


def run_jobs(engine: _core.Engine, task: Task, queue: Iterable[jobs.Job | jobs.Ending]) -> Iterator[jobs.Ending]:
    """The runner that all others come down to."""
    return jobs.feed(make_batch(engine, task), queue)


def make_batch(engine: _core.Engine, task: Task) -> _core.Batch:
    if task is None:
        return _core.Batch(engine)
    return _core.Batch(
        engine,
        optimizer=task.optimizer,
        steps=int(task.steps),
        fmax=float(task.fmax),
        pressure=float(task.pressure) * units.GPa,
        mask=None if task.mask is None else np.array(task.mask, float),
    )


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)

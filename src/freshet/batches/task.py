"""What is to be done with every structure of a run."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from freshet import _core
from freshet.core import jobs
from freshet.structures import electric

OPTIMIZERS = ("lbfgs", "fire")
# Defaults that the functions and the commands share.
SYMPREC = 0.01  # A, as in ASE and pymatgen
EQUILIBRIUM_FMAX, EQUILIBRIUM_STEPS = 1e-4, 1000  # before phonons and elastic constants
MIN_LENGTH, DISPLACEMENT = 15.0, 0.01  # A, for phonons
STRAIN = 0.005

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
    pressure: float | str | tuple[float, ...]  # in GPa: for all, under that key of each one's info, or by label
    mask: Mask | None
    constant_volume: bool = False
    constant_shape: bool = False
    symprec: float | None = None  # if the symmetry is to be found and kept
    trajectory: bool = False

    def __post_init__(self) -> None:
        if not (_is_finite(self.fmax) and self.fmax >= 0):
            raise ValueError(f"fmax must be a force in eV/A that is not negative, not {self.fmax!r}.")
        for name in ("cell", "constant_volume", "constant_shape", "trajectory"):
            check_flag(name, getattr(self, name))
        if not (_is_finite(self.steps) and 0 <= self.steps <= _MOST_STEPS and self.steps == int(self.steps)):
            raise ValueError(f"steps must be a whole number from 0 to {_MOST_STEPS:,}, not {self.steps!r}.")
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(f"optimizer must be 'lbfgs' or 'fire', not {self.optimizer!r}.")
        if self.symprec is not None:
            check_positive("symprec", self.symprec, "A")
        self._check_cell_options()

    def _check_cell_options(self) -> None:
        pressures = self.pressure if isinstance(self.pressure, tuple) else [self.pressure]
        for pressure in () if isinstance(self.pressure, str) else pressures:
            if not _is_finite(pressure):
                raise ValueError(f"pressure must be a number in GPa, not {pressure!r}.")
        has_pressure = isinstance(self.pressure, str) or any(pressures)
        if not self.cell and (has_pressure or self.mask is not None):
            raise ValueError("pressure and mask act only on a cell that relaxes. Add cell=True, or leave them out.")
        if not self.cell and (self.constant_volume or self.constant_shape):
            raise ValueError("constant_volume and constant_shape act only on a cell that relaxes. Add cell=True.")
        if self.constant_volume and self.constant_shape:
            raise ValueError("constant_volume and constant_shape together fix the cell. Use cell=False for that.")
        if self.constant_volume and has_pressure:
            raise ValueError("pressure does nothing at a constant volume. Leave one of them out.")


@dataclass(frozen=True, eq=False)
class Description:
    """Single points with descriptors."""

    model: bytes  # the .freshet file that gives the features
    columns: NDArray[np.int64]  # of the features
    mean: bool  # over each structure's atoms


@dataclass(frozen=True)
class Polarisation:
    """Single points with Born effective charges."""


Task = Relaxation | Description | Polarisation | None  # None for single points


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: float, unit: str) -> None:
    if not (_is_finite(value) and value > 0):
        raise ValueError(f"{name} must be a positive number{f' in {unit}' * bool(unit)}, not {value!r}.")


def needs_float64(task: Task) -> bool:
    return isinstance(task, Relaxation) and task.fmax < _FLOAT32_FMAX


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
    outputs = [name for name in electric.PROPERTIES if engine.output_width(name)]
    return jobs.feed(make_batch(engine, task, outputs), queue)


def make_batch(engine: _core.Engine, task: Task, outputs: Sequence[str] = ()) -> _core.Batch:
    if not isinstance(task, Relaxation):
        return _core.Batch(engine, outputs=outputs)
    return _core.Batch(
        engine,
        optimizer=task.optimizer,
        steps=int(task.steps),
        fmax=float(task.fmax),
        mask=None if task.mask is None else np.array(task.mask, float),
        constant_volume=bool(task.constant_volume),
        constant_shape=bool(task.constant_shape),
        trajectories=bool(task.trajectory),
        outputs=outputs,
    )


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)

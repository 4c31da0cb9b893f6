"""`freshet.relax` and `freshet.evaluate`."""

import functools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Literal

from ase import Atoms
from numpy.typing import ArrayLike

from freshet.batches.descriptors import single_point_task
from freshet.batches.result import Result
from freshet.batches.stream import make_runner, stream
from freshet.batches.task import SYMPREC, Relaxation, Task, check_flag, needs_float64, strain_mask
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Ending, Job, Runner
from freshet.errors import FreshetError
from freshet.models.potential import AnyModel, Potential, PotentialChoice
from freshet.structures.from_pymatgen import is_structure


def relax(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    fmax: float = 0.05,
    cell: bool = False,
    steps: int = 500,
    *,
    optimizer: str = "lbfgs",
    pressure: float | Sequence[float] | str = 0.0,
    mask: ArrayLike | None = None,
    constant_volume: bool = False,
    constant_shape: bool = False,
    symmetry: bool = False,
    symprec: float = SYMPREC,
    trajectory: bool = False,
    device: str = "auto",
    dtype: str = "auto",
    head: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    dispersion: str | None = None,
    xc: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
    executor: object = None,
) -> list[Result]:
    """Relax structures together, and return their results in the same order. One that fails has its own `error`.

    Args:
        structures: ASE's or pymatgen's. They are not changed. FixAtoms, FixCartesian, FixSymmetry and Hookean apply,
            and so does a FixScaled that fixes Cartesian coordinates.
        model: This and the arguments from `device` to `energy_unit` are as for FreshetCalculator. A calculator may
            stand for them. The dtype "auto" is float64 for an `fmax` below 1e-3, and otherwise float32.
        fmax: A structure has converged when every force is below this, in eV/A.
        cell: Also relax the periodic cell vectors, as ASE's FrechetCellFilter does.
        steps: The most steps for each structure.
        optimizer: "lbfgs" or "fire".
        pressure: On the cell, in GPa: one for all, one for each structure, or the key of each one's own in `info`.
        mask: The strains that may change, as six flags (xx, yy, zz, yz, xz, xy) or 3 x 3.
        constant_volume: Relax only the cell's shape.
        constant_shape: Relax only the cell's size.
        symmetry: Find the symmetry of each crystal or slab, make it exact, and keep it.
        symprec: How far an atom may lie from its symmetric place, in A.
        trajectory: Keep every step, in the result's `trajectory`.
        executor: A `concurrent.futures` executor or a Dask client, whose workers do the computing.
    """
    check_flag("symmetry", symmetry)
    if symprec != SYMPREC and not symmetry:
        raise ValueError("symprec acts only with symmetry=True. Add that, or leave it out.")
    given = checked_structures(structures)
    pressures = _pressures(pressure, given)
    task = Relaxation(
        fmax,
        cell,
        steps,
        optimizer,
        pressures,
        strain_mask(mask),
        constant_volume,
        constant_shape,
        symprec=symprec if symmetry else None,
        trajectory=trajectory,
    )
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    settings = choice.settings(EngineSettings(device, dtype, threads, deterministic))
    results = _run(given, choice.load_or_recall(), settings, task, executor)
    if isinstance(pressures, tuple) and len(pressures) > len(results):  # a generator's length shows only now
        warnings.warn(f"There were {len(pressures)} pressures for {len(results)} structures.", stacklevel=2)
    return results


def evaluate(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    *,
    descriptors: bool | Literal["mean"] = False,
    born_charges: bool = False,
    device: str = "auto",
    dtype: str = "auto",
    head: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    dispersion: str | None = None,
    xc: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
    executor: object = None,
) -> list[Result]:
    """Compute the energy, forces and stress of each structure as it is. The rest is as for `relax`.

    Args:
        descriptors: Also give each atom's invariant features, as the calculator's `get_descriptors` does; or with
            "mean", their mean over each structure.
        born_charges: Also give `born_effective_charges`, for a model that gives a dipole.
    """
    given = checked_structures(structures)
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    settings = choice.settings(EngineSettings(device, dtype, threads, deterministic))
    potential = choice.load_or_recall()
    return _run(given, potential, settings, single_point_task(potential, descriptors, born_charges), executor)


def _run(
    structures: Iterable[object], potential: Potential, settings: EngineSettings, task: Task, executor: object
) -> list[Result]:
    runner = make_runner(potential, potential.resolve_dtype(settings, needs_float64(task)), task, executor)
    results = dict(stream(enumerate(structures), task, functools.partial(_salvaging, runner), potential))
    return [results[label] for label in range(len(results))]


def checked_structures(structures: object) -> Iterable[object]:
    if is_structure(structures):
        return [structures]
    if isinstance(structures, str | bytes | dict) or not isinstance(structures, Iterable):
        raise TypeError(
            "structures must be an ase.Atoms, a pymatgen structure, or a list or generator of them, not a "
            f"{type(structures).__name__}. To read a file, use ase.io.iread."
        )
    # A list can be checked before any work is at stake.
    for index, item in enumerate(structures if isinstance(structures, list | tuple) else ()):
        if not is_structure(item):
            raise TypeError(
                f"structures[{index}] is a {type(item).__name__}, not an ase.Atoms or a pymatgen structure."
            )
    return structures


def _pressures(
    pressure: float | Sequence[float] | str, structures: Iterable[object]
) -> float | str | tuple[float, ...]:
    if isinstance(pressure, str):
        if re.fullmatch(r"[\d\s.+-]*", pressure):
            raise ValueError(f"pressure must be a number in GPa or the name of a key, not the text {pressure!r}.")
        return pressure
    if not isinstance(pressure, Iterable):
        return pressure
    pressures = tuple(pressure)
    if isinstance(structures, Sized) and len(structures) != len(pressures):
        raise ValueError(f"pressure has {len(pressures)} values for {len(structures)} structures. Give one for each.")
    return pressures


def _salvaging(runner: Runner, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
    """If the device or the cluster fails midway, what is done is kept and the rest get that error."""
    unfinished: set[int] = set()
    input_failed = any_done = False

    def noted() -> Iterator[Job | Ending]:
        nonlocal input_failed
        try:
            for job in jobs:
                unfinished.add(job.label)
                yield job
        except Exception:
            input_failed = True
            raise

    rest = noted()
    try:
        for ending in runner(rest):
            unfinished.remove(ending.label)
            any_done |= ending.error is None
            yield ending
    except (FreshetError, MemoryError) as error:
        if input_failed or not any_done:
            raise
        for label in unfinished | {job.label for job in rest}:
            yield Ending(label, f"The run stopped before this structure was done. {error}")

"""`freshet.relax` and `freshet.evaluate`."""

import functools
from collections.abc import Iterable, Iterator, Mapping

from ase import Atoms
from numpy.typing import ArrayLike

from freshet.batches.result import Result
from freshet.batches.stream import make_runner, stream
from freshet.batches.task import Relaxation, Task, strain_mask
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Ending, Job, Runner
from freshet.errors import FreshetError
from freshet.models.potential import AnyModel, PotentialChoice


def relax(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    fmax: float = 0.05,
    cell: bool = False,
    steps: int = 500,
    *,
    optimizer: str = "lbfgs",
    pressure: float = 0.0,
    mask: ArrayLike | None = None,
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
        structures: They are not changed. FixAtoms, FixCartesian and FixSymmetry apply, and so does a FixScaled that
            fixes Cartesian coordinates.
        model: This and the arguments from `device` to `energy_unit` are as for FreshetCalculator. A calculator may
            stand for them. The dtype "auto" is float64 for an `fmax` below 1e-3, and otherwise float32.
        fmax: A structure has converged when every force is below this, in eV/A.
        cell: Also relax the periodic cell vectors, as ASE's FrechetCellFilter does.
        steps: The most steps for each structure.
        optimizer: "lbfgs" or "fire".
        pressure: On the cell, in GPa.
        mask: The strains that may change, as six flags (xx, yy, zz, yz, xz, xy) or 3 x 3.
        executor: A `concurrent.futures` executor or a Dask client, whose workers do the computing.
    """
    task = Relaxation(fmax, cell, steps, optimizer, pressure, strain_mask(mask))
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    return _run(structures, choice, EngineSettings(device, dtype, threads, deterministic), task, executor)


def evaluate(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    *,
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
    """Compute the energy, forces and stress of each structure as it is. The rest is as for `relax`."""
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    return _run(structures, choice, EngineSettings(device, dtype, threads, deterministic), None, executor)


def _run(
    structures: Atoms | Iterable[Atoms],
    choice: PotentialChoice,
    settings: EngineSettings,
    task: Task,
    executor: object,
) -> list[Result]:
    labelled = enumerate(_checked(structures))
    potential = choice.load_or_recall()
    runner = make_runner(potential, choice.settings(settings), task, executor)
    results = dict(stream(labelled, task, functools.partial(_salvaging, runner), potential))
    return [results[label] for label in range(len(results))]


def _checked(structures: object) -> Iterable[object]:
    if isinstance(structures, Atoms):
        return [structures]
    if isinstance(structures, str | bytes | dict) or not isinstance(structures, Iterable):
        raise TypeError(
            f"structures must be an ase.Atoms or a list or generator of them, not a {type(structures).__name__}. "
            "To read a file, use ase.io.iread."
        )
    # A list can be checked before any work is at stake.
    for index, item in enumerate(structures if isinstance(structures, list | tuple) else ()):
        if not isinstance(item, Atoms):
            raise TypeError(f"structures[{index}] is a {type(item).__name__}, not an ase.Atoms.")
    return structures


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

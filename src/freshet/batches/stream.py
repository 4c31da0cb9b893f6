"""Structures in, results out as they end. The functions and the commands are both built on this."""

import functools
from collections.abc import Generator, Iterable, Iterator

from ase import Atoms

from freshet.batches.by_state import by_state
from freshet.batches.copies import full_copy
from freshet.batches.jobs import Ending, Job, Runner, run_jobs
from freshet.batches.preparation import make_job
from freshet.batches.result import Result, make_result
from freshet.batches.task import Task
from freshet.devices import EngineSettings, make_engine
from freshet.errors import StructureError
from freshet.input_values import keep_input_values
from freshet.loading import LoadedModel


def make_runner(model: LoadedModel, settings: EngineSettings, task: Task, executor: object = None) -> Runner:
    if model.states and not model.states.fixed:
        first = model.states.example()
        return by_state(lambda state: make_runner(model.in_state(state), settings, task, executor), first)
    if executor is None:
        return functools.partial(run_jobs, make_engine(model.core, settings), task)

    from freshet.batches.dispatch import dispatch
    from freshet.batches.pools import pool_for

    return functools.partial(dispatch, pool_for(executor, model, settings, task))


def stream(
    structures: Iterable[tuple[int, object]], task: Task, runner: Runner, model: LoadedModel
) -> Generator[tuple[int, Result], None, None]:
    """One result for each label. A StructureError may stand in for a structure that could not be read."""
    running: dict[int, Atoms] = {}

    def jobs() -> Iterator[Job | Ending]:
        for label, structure in structures:
            try:
                # Copied at once, because a generator may change one object and yield it again.
                atoms = running[label] = _own_copy(structure)
                job: Job | Ending = make_job(label, atoms, task)._replace(state=model.state_of(atoms))
            except StructureError as error:
                job = Ending(label, str(error))
            yield job

    for ending in runner(jobs()):
        atoms = running.pop(ending.label) if ending.label in running else Atoms()
        yield ending.label, make_result(atoms, ending, task)


def _own_copy(structure: object) -> Atoms:
    if isinstance(structure, StructureError):
        raise structure
    if not isinstance(structure, Atoms):
        raise StructureError(f"This is a {type(structure).__name__}, not an ase.Atoms.")
    try:
        copy = full_copy(structure)
        keep_input_values(structure, copy)
    except Exception as error:  # `info` and the calculator can be anything
        raise StructureError(f"The structure can't be copied: {error}. Look at its info and calculator.") from None
    return copy

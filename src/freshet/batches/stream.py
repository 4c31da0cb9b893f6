"""Structures in, results out as they end. The functions and the commands are both built on this."""

import functools
from collections.abc import Generator, Iterable, Iterator

from ase import Atoms

from freshet.batches.preparation import make_job
from freshet.batches.result import Result, make_result
from freshet.batches.task import Task, run_jobs, settings_for
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Ending, Job, Runner
from freshet.errors import StructureError
from freshet.models.potential import Potential
from freshet.structures.copies import full_copy
from freshet.structures.input_values import keep_input_values


def make_runner(potential: Potential, settings: EngineSettings, task: Task, executor: object = None) -> Runner:
    settings = settings_for(task, settings)
    if executor is not None:
        from freshet.batches.dispatch import dispatch
        from freshet.batches.pools import pool_for

        contents = tuple(member.content for member in potential.members)
        return functools.partial(dispatch, pool_for(executor, contents, settings, task))

    def run(jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
        with potential.engine(settings) as engine:
            yield from run_jobs(engine, task, jobs)

    with potential.engine(settings):  # a device that can't be used fails now
        return run


def stream(
    structures: Iterable[tuple[int, object]], task: Task, runner: Runner, potential: Potential
) -> Generator[tuple[int, Result], None, None]:
    """One result for each label. A StructureError may stand in for a structure that could not be read."""
    running: dict[int, Atoms] = {}

    def jobs() -> Iterator[Job | Ending]:
        for label, structure in structures:
            try:
                # Copied at once, because a generator may change one object and yield it again.
                atoms = running[label] = _own_copy(structure)
                job: Job | Ending = make_job(label, atoms, task)._replace(state=potential.state_of(atoms))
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

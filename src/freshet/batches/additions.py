"""Adds to single points what takes calls of its own, for one structure at a time."""

from collections.abc import Callable, Iterable, Iterator

from freshet import _core
from freshet.batches.task import run_jobs
from freshet.core.jobs import Ending, Job
from freshet.errors import StructureError
from freshet.models.born_charges import BornCharges
from freshet.structures.snapshot import Snapshot


def run_adding(
    engine: _core.Engine, add: Callable[[Job, Ending], Ending], jobs: Iterable[Job | Ending]
) -> Iterator[Ending]:
    running: dict[int, Job] = {}

    def noted() -> Iterator[Job | Ending]:
        for job in jobs:
            if isinstance(job, Job):
                running[job.label] = job
            yield job

    for ending in run_jobs(engine, None, noted()):
        job = running.pop(ending.label, None)
        yield ending if job is None or ending.error else add(job, ending)


def run_with_born_charges(engine: _core.Engine, charges: BornCharges, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
    def add(job: Job, ending: Ending) -> Ending:
        assert ending.values is not None
        try:
            tensors = charges.mean(Snapshot.of_arrays(job.numbers, job.positions, job.cell, job.pbc, job.state))
        except (StructureError, MemoryError) as error:
            return Ending(job.label, f"The Born charges can't be computed. {error}")
        return ending._replace(values=ending.values._replace(born_charges=tensors))

    return run_adding(engine, add, jobs)

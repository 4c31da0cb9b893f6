"""Runs calculations of several rounds, such as a band's steps, together in one batch.

A workflow is a generator. It yields the jobs of a round, is sent their endings in the same order, and returns its
result. So it reads like the serial calculation, while the device always has the jobs of many.
"""

import itertools
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from freshet import _core
from freshet.batches.task import Relaxation, make_batch
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Ending, Job, advance
from freshet.errors import FreshetError, StructureError
from freshet.models.potential import Potential

_Result = TypeVar("_Result")
_Outcome = TypeVar("_Outcome", covariant=True)

Workflow = Generator[list[Job], list[Ending], _Result]


class Study(Protocol[_Outcome]):
    """What is to be done with each input."""

    most_at_once: ClassVar[float]  # inputs under way, if the batch has room for more

    def relaxation(self) -> Relaxation:
        """How its jobs relax, unless they are single points."""

    def needs_float64(self) -> bool:
        """Whatever the model."""

    def workflow(self, given: Any, potential: Potential) -> Workflow[_Outcome]:
        """It must copy the input before it first yields, and may raise StructureError."""

    def failure(self, message: str) -> _Outcome: ...


def run_study(
    inputs: Iterable[tuple[int, object]], study: Study[_Result], potential: Potential, settings: EngineSettings
) -> Generator[tuple[int, _Result], None, None]:
    """One result for each label, as they end. An input is taken only when the batch has room for it."""
    with potential.engine(settings) as engine:
        scheduler = _Scheduler(make_batch(engine, study.relaxation()), study)
        for label, given in inputs:
            yield from scheduler.resume(_Running(label, study.workflow(given, potential), []))
            while not scheduler.has_room():
                yield from scheduler.advance()
        while scheduler.under_way:
            yield from scheduler.advance()


def collect(
    inputs: Iterable[object], study: Study[_Result], potential: Potential, settings: EngineSettings
) -> list[_Result]:
    """In input order. If the device fails midway, what is done is kept and the rest get that error."""
    results: dict[int, _Result] = {}
    count, input_failed = 0, False

    def counted() -> Iterator[tuple[int, object]]:
        nonlocal count, input_failed
        try:
            for count, given in enumerate(inputs, 1):
                yield count - 1, given
        except Exception:
            input_failed = True
            raise

    settings = potential.resolve_dtype(settings, study.needs_float64())
    rest, message = counted(), ""
    try:
        results.update(run_study(rest, study, potential, settings))
    except (FreshetError, MemoryError) as error:
        if input_failed or not results:
            raise
        message = f"The run stopped before this was done. {error}"
        for _ in rest:
            pass
    return [results[label] if label in results else study.failure(message) for label in range(count)]


def checked(ending: Ending, subject: str) -> Ending:
    """Raises StructureError if the job failed."""
    if ending.error is not None:
        raise StructureError(f"{subject} failed. {ending.error}")
    return ending


@dataclass
class _Running(Generic[_Result]):
    label: int
    workflow: Workflow[_Result]
    endings: list[Any]  # of the present round
    missing: int = 0


class _Scheduler(Generic[_Result]):
    def __init__(self, batch: _core.Batch, study: Study[_Result]) -> None:
        self._batch, self._study = batch, study
        self._waiting: dict[int, tuple[_Running[_Result], int]] = {}  # by a job's label: its place in whose round
        self.under_way: set[int] = set()  # the inputs' labels
        self._labels = itertools.count()

    def has_room(self) -> bool:
        return self._batch.has_room and len(self.under_way) < self._study.most_at_once

    def advance(self) -> Iterator[tuple[int, _Result]]:
        for ending in advance(self._batch):
            running, place = self._waiting.pop(ending.label)
            running.endings[place] = ending
            running.missing -= 1
            if not running.missing:
                yield from self.resume(running)

    def resume(self, running: _Running[_Result]) -> list[tuple[int, _Result]]:
        """Starts the next round, or returns the result."""
        self.under_way.discard(running.label)
        try:
            jobs = running.workflow.send(running.endings) if running.endings else next(running.workflow)
        except StopIteration as end:
            return [(running.label, end.value)]
        except StructureError as error:
            return [(running.label, self._study.failure(str(error)))]
        self.under_way.add(running.label)
        running.endings, running.missing = [None] * len(jobs), len(jobs)
        for place, job in enumerate(jobs):
            label = next(self._labels)
            self._waiting[label] = running, place
            self._batch.add(label, *job[1:])
        return []

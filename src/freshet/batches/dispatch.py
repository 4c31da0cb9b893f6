"""Deals jobs out to workers in chunks, and finds the structure to blame when workers die."""

import contextlib
import queue
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import NamedTuple

from freshet.batches.pools import Pending, Pool, is_worker_death
from freshet.core.jobs import Ending, Job
from freshet.errors import FreshetError

# A batch runs half empty at the end of each chunk, but an unfinished chunk is what a killed run loses.
_CHUNK_SECONDS = 20.0
_FIRST_ATOMS, _MOST_ATOMS = 128, 200_000
_GROWTH = 4
_CHUNKS_A_WORKER = 2  # one to work on, and the next
_PARTS = 8  # of a chunk that was lost
_WAIT_SECONDS = 5.0


class _Chunk(NamedTuple):
    jobs: list[Job]
    with_model: bool = False
    alone: bool = False  # nothing else runs meanwhile, so a death is its own


def dispatch(pool: Pool, jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
    """A runner on the pool's workers."""
    pool.open()
    with contextlib.closing(pool), contextlib.closing(_Dispatcher(pool, iter(jobs))) as dispatcher:
        yield from dispatcher.endings()


class _Dispatcher:
    def __init__(self, pool: Pool, jobs: Iterator[Job | Ending]) -> None:
        self._pool, self._jobs = pool, jobs
        self._atoms = _FIRST_ATOMS  # in a new chunk
        self._running: dict[Pending, _Chunk] = {}
        self._done: queue.SimpleQueue[Pending] = queue.SimpleQueue()
        self._again: deque[_Chunk] = deque()
        self._suspects: deque[_Chunk] = deque()

    def endings(self) -> Iterator[Ending]:
        while True:
            yield from self._fill()
            if not self._running:
                return
            try:
                pending = self._done.get(timeout=_WAIT_SECONDS)
            except queue.Empty:  # workers may have joined
                continue
            yield from self._collect(pending, self._running.pop(pending))

    def close(self) -> None:
        for pending in self._running:
            with contextlib.suppress(Exception):  # the error that brought us here matters more
                pending.cancel()

    def _fill(self) -> Iterator[Ending]:
        room = _CHUNKS_A_WORKER * self._pool.workers() - len(self._running)
        if self._suspects or any(chunk.alone for chunk in self._running.values()):
            if not self._running:
                self._submit(self._suspects.popleft())
            return
        for _ in range(room):
            if self._again:
                self._submit(self._again.popleft())
                continue
            jobs, atoms = [], 0
            while atoms < self._atoms and (job := next(self._jobs, None)) is not None:
                if isinstance(job, Ending):
                    yield job
                else:
                    jobs.append(job)
                    atoms += _weight(job)
            if not jobs:
                return
            self._submit(_Chunk(jobs))

    def _submit(self, chunk: _Chunk) -> None:
        pending = self._pool.submit(chunk.jobs, chunk.with_model)
        self._running[pending] = chunk
        pending.add_done_callback(self._done.put)

    def _collect(self, pending: Pending, chunk: _Chunk) -> list[Ending]:
        try:
            reply = pending.result()
        except FreshetError:
            raise
        except CancelledError as error:
            raise FreshetError("The work was cancelled, or the connection to the workers was lost.") from error
        except Exception as error:
            if isinstance(error, MemoryError) or is_worker_death(error):
                return self._lost(chunk, error)
            raise FreshetError(f"A worker failed with {type(error).__name__}: {error}") from error
        if reply is None:
            (self._suspects if chunk.alone else self._again).appendleft(chunk._replace(with_model=True))
            return []
        if chunk.jobs:
            fitting = sum(map(_weight, chunk.jobs)) * _CHUNK_SECONDS / max(reply.seconds, 1e-6)
            self._atoms = max(1, int(min(fitting, _GROWTH * self._atoms, _MOST_ATOMS)))
        return reply.endings

    def _lost(self, chunk: _Chunk, error: Exception) -> list[Ending]:
        """A death also takes innocent chunks with it, so a structure fails only once it has killed on its own."""
        jobs = chunk.jobs
        if not jobs:
            raise FreshetError(f"The workers die even with no structure to work on. See their logs. {error}") from error
        if chunk.alone:
            cause = "ran out of memory" if isinstance(error, MemoryError) else "died, perhaps for lack of memory"
            message = f"Each worker that took this structure {cause}. Run it without workers to learn more."
            return [Ending(jobs[0].label, message)]
        if len(jobs) == 1:
            # The empty chunk shows whether the workers can run anything.
            self._suspects += [_Chunk([], alone=True), _Chunk(jobs, alone=True)]
        else:
            self._again += [_Chunk(jobs[part::_PARTS]) for part in range(min(_PARTS, len(jobs)))]
        return []


def _weight(job: Job) -> int:
    return max(1, len(job.numbers))

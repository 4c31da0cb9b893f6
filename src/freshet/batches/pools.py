"""One way to talk to workers, over `concurrent.futures` executors here and Dask clients in dask_pool.py."""

import dataclasses
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, Protocol

from freshet.batches import worker
from freshet.batches.task import Task
from freshet.batches.worker import Contents
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Job
from freshet.errors import FreshetError


class Pending(Protocol):
    """What the two kinds of future share."""

    def add_done_callback(self, callback: Callable[[Any], object], /) -> None: ...
    def result(self) -> worker.Reply | None: ...
    def cancel(self) -> object: ...


class Pool:
    """The workers of one run."""

    def __init__(self, executor: Any, contents: Contents, settings: EngineSettings, task: Task) -> None:
        self._executor = self._given = executor
        self._contents = contents
        self._order = worker.Order(hashlib.sha256(b"".join(contents)).hexdigest(), settings, task, [])

    def open(self) -> None:
        settings = self._order.settings
        local = isinstance(self._executor, ProcessPoolExecutor | ThreadPoolExecutor)
        if local and settings.threads is None and not os.environ.get("OMP_NUM_THREADS"):
            # Each worker would otherwise take all cores.
            shared = dataclasses.replace(settings, threads=max(1, _cores() // self.workers()))
            self._order = self._order._replace(settings=shared)

    def close(self) -> None:
        if self._executor is not self._given:
            self._executor.shutdown(wait=False, cancel_futures=True)

    def workers(self) -> int:
        # Executors have no public way to tell.
        return int(getattr(self._executor, "_max_workers", None) or _cores())

    def submit(self, jobs: list[Job], with_model: bool) -> Pending:
        # Pickled here, or Dask would search every job for futures.
        order = pickle.dumps(self._order._replace(jobs=jobs), pickle.HIGHEST_PROTOCOL)
        try:
            return self._submit(order, self._contents if with_model else None)
        except Exception as error:
            raise FreshetError(f"The workers can't be given work: {error}") from error

    def _submit(self, order: bytes, contents: Contents | None) -> Pending:
        try:
            pending: Pending = self._executor.submit(worker.run_chunk, order, contents)
        except BrokenExecutor:
            if type(self._executor) is not ProcessPoolExecutor:
                raise
            self._replace_processes()
            pending = self._executor.submit(worker.run_chunk, order, contents)
        return pending

    def _replace_processes(self) -> None:
        """One death breaks a process pool for good, so the run goes on in a pool like it."""
        # The pool is the caller's, and only its private attributes tell how it was made. A library such as loky
        # would need the same four values to start another.
        old = self._executor
        self.close()
        self._executor = ProcessPoolExecutor(old._max_workers, old._mp_context, old._initializer, old._initargs)


def pool_for(executor: object, contents: Contents, settings: EngineSettings, task: Task) -> Pool:
    distributed = sys.modules.get("distributed")  # whoever has a client has imported it
    if distributed is not None and isinstance(executor, distributed.Client):
        from freshet.batches.dask_pool import DaskPool

        return DaskPool(executor, contents, settings, task)
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}.")
    return Pool(executor, contents, settings, task)


def is_worker_death(error: BaseException) -> bool:
    distributed = sys.modules.get("distributed")
    return isinstance(error, BrokenExecutor) or (
        distributed is not None and isinstance(error, distributed.KilledWorker)
    )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""What runs on a worker. It keeps its engine from one chunk of jobs to the next."""

import dataclasses
import functools
import os
import pickle
import threading
import time
import weakref
from typing import NamedTuple

from freshet import _core
from freshet.batches.additions import run_with_born_charges
from freshet.batches.descriptors import run_describing
from freshet.batches.gpu_claims import GpuClaim
from freshet.batches.task import Description, Polarisation, Task, run_jobs
from freshet.core.devices import EngineSettings, make_engine
from freshet.core.jobs import Ending, Job
from freshet.errors import DeviceError
from freshet.models.born_charges import BornCharges

Contents = tuple[bytes, ...]  # the .freshet file of each model in a mean, and then that of any descriptors


class Order(NamedTuple):
    model: str  # a digest of its content
    settings: EngineSettings
    task: Task
    jobs: list[Job]


class Reply(NamedTuple):
    endings: list[Ending]
    seconds: float


class _Station:
    def __init__(self, contents: Contents, task: Task, settings: EngineSettings, gpu: int) -> None:
        models = list(map(_core.Model, contents))
        self._features = make_engine(models.pop(), settings, gpu) if isinstance(task, Description) else None
        self._engine = make_engine(models, settings, gpu)
        self._born_charges = functools.cache(lambda: BornCharges(models, settings, gpu))
        self.lock = threading.Lock()

    def run(self, task: Task, jobs: list[Job]) -> list[Ending]:
        if isinstance(task, Description) and self._features is not None:
            return list(run_describing(self._engine, self._features, task, jobs))
        if isinstance(task, Polarisation):
            return list(run_with_born_charges(self._engine, self._born_charges(), jobs))
        return list(run_jobs(self._engine, task, jobs))


delivered_models: dict[str, Contents] = {}  # by digest; a Dask plugin fills this

_thread = threading.local()
# Threads on one GPU take turns with one engine, since a batch counts on all of the GPU's memory.
_stations: weakref.WeakValueDictionary[object, _Station] = weakref.WeakValueDictionary()
_stations_lock = threading.Lock()


def run_chunk(pickled_order: bytes, contents: Contents | None) -> Reply | None:
    """None asks for the same order again, with the models' contents."""
    order: Order = pickle.loads(pickled_order)
    station = _station(order, contents or delivered_models.get(order.model))
    if station is None:
        return None
    with station.lock:
        started = time.perf_counter()
        endings = station.run(order.task, order.jobs)
        return Reply(endings, time.perf_counter() - started)


def _station(order: Order, contents: Contents | None) -> _Station | None:
    settings, gpu = _placed(order.settings)
    on_gpu = settings.device.startswith("cuda") or (settings.device == "auto" and _gpu_count() > 0)
    key = (os.getpid(), None if on_gpu else threading.get_ident(), order.model, settings, gpu)
    with _stations_lock:
        station = _stations.get(key)
        if station is None and contents is not None:
            _thread.station = None  # frees the last model's memory first
            station = _stations[key] = _Station(contents, order.task, settings, gpu)
    _thread.station = station
    return station


def _placed(settings: EngineSettings) -> tuple[EngineSettings, int]:
    """With several GPUs and none named, this worker gets one of its own. "auto" tries that one first."""
    if settings.device not in ("auto", "cuda") or (count := _gpu_count()) < 2:
        return settings, 0
    if not hasattr(_thread, "claim"):
        _thread.claim = GpuClaim(count)
    gpu = _thread.claim.gpu
    return settings if settings.device == "auto" else dataclasses.replace(settings, device=f"cuda:{gpu}"), gpu


def _gpu_count() -> int:
    try:
        return len(_core.gpus())
    except DeviceError:  # making the engine will report it
        return 0

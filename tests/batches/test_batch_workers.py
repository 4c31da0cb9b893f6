"""Batches on threads, processes and a real Dask cluster on this machine."""

import functools
import itertools
import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import ase.io
import dask
import killers
import pytest
from ase import Atoms
from batch_helpers import EXACT, assert_same_frame, assert_same_results, numbered
from calculator_helpers import DEVICES, water
from distributed import Client, LocalCluster, WorkerPlugin

import freshet
from freshet import _core
from freshet.batches import dispatch, worker
from freshet.batches.gpu_claims import GpuClaim
from freshet.batches.stream import make_runner, stream
from freshet.cli import main
from freshet.core.devices import EngineSettings
from freshet.models.loading import load_model
from freshet.models.potential import PotentialChoice


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(dispatch, "_FIRST_ATOMS", 10)
    monkeypatch.setattr(dispatch, "_MOST_ATOMS", 20)


@pytest.fixture
def relax(small_model):
    return functools.partial(freshet.relax, model=small_model, cell=True, steps=2, **EXACT)


@pytest.fixture(scope="module")
def client():
    # With no retries a death costs one restart. The dashboard's server must not listen beyond this machine.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def processes(*arguments):
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), killers.arm, arguments)


class Watched(ThreadPoolExecutor):
    def __init__(self, workers):
        super().__init__(workers)
        self.carried_model = []

    def submit(self, function, order, content):
        self.carried_model.append(content is not None)
        return super().submit(function, order, content)


@pytest.mark.parametrize("device", DEVICES)
def test_threads_give_the_same_results(relax, device):
    structures = [*numbered(12), Atoms("U"), Atoms("H", pbc=True)]
    structures[0].info["unpicklable"] = lambda: None
    with ThreadPoolExecutor(2) as executor:
        assert_same_results(relax(structures, device=device, executor=executor), relax(structures, device=device))
        assert relax([], device=device, executor=executor) == []


def test_the_model_is_sent_only_until_a_worker_has_it(relax):
    with Watched(1) as executor:
        relax(numbered(30), executor=executor)
    assert len(executor.carried_model) > 10
    assert 1 <= sum(executor.carried_model) <= 2


def test_work_in_flight_is_bounded(small_model):
    labels = iter(range(1000))
    with ThreadPoolExecutor(2) as executor:
        model = PotentialChoice(small_model).load()
        runner = make_runner(model, EngineSettings(**EXACT), None, executor)
        results = stream(zip(labels, itertools.repeat(water())), None, runner, model)
        assert len(list(itertools.islice(results, 10))) == 10
        results.close()
    assert next(labels) < 50


def test_a_workers_error_is_raised(relax):
    with ThreadPoolExecutor(1) as executor, pytest.raises(freshet.DeviceError):
        relax(numbered(2), device="cuda:999", executor=executor)
    with pytest.raises(freshet.FreshetError, match="can't be given work"):
        relax(numbered(2), executor=executor)


def test_a_deadly_structure_fails_alone_in_a_process_pool(relax, tmp_path):
    structures = numbered(9)
    with processes(tmp_path) as executor:
        results = relax([*structures[:4], water(), *structures[4:]], executor=executor)
    assert "died" in results.pop(4).error
    assert_same_results(results, relax(structures))
    assert {marks.read_text() for marks in tmp_path.iterdir()} <= {"x", ""}


def test_workers_that_always_die_are_not_blamed_on_structures(relax, tmp_path):
    with processes(tmp_path, True) as executor, pytest.raises(freshet.FreshetError, match="even with no structure"):
        relax(numbered(1), executor=executor)


def test_a_dask_worker_is_killed_on_the_way(relax, client):
    def killing():
        yield from structures[:20]
        os.kill(victim, signal.SIGKILL)
        yield from structures[20:]

    structures = numbered(40)
    victim = min(client.run(os.getpid).values())
    assert_same_results(relax(killing(), executor=client), relax(structures))
    client.wait_for_workers(2)
    assert victim not in client.run(os.getpid).values()
    assert not any("freshet" in name for name in client.cluster.scheduler.worker_plugins)


def test_the_command_uses_a_scheduler(relax, client, small_model, tmp_path, monkeypatch):
    ase.io.write(tmp_path / "in.traj", numbered(6))
    monkeypatch.setattr(_core, "Engine", None)  # nothing may be computed in this process
    words = f"relax {tmp_path}/in.traj -o {tmp_path}/out.xyz --model {small_model} --cell --steps 2 --dtype float64"
    assert main([*words.split(), "--device", "cpu", "--scheduler", client.scheduler.address]) == 0
    monkeypatch.undo()
    for frame, result in zip(ase.io.read(tmp_path / "out.xyz", ":"), relax(numbered(6)), strict=True):
        assert_same_frame(frame, result.atoms)


def test_a_deadly_structure_fails_alone_on_dask(relax, client, tmp_path):
    class Armed(WorkerPlugin):
        def setup(self, worker):
            killers.arm(tmp_path)

    client.register_plugin(Armed(), name="armed")
    structures = numbered(8)
    deadly, *results = relax([water(), *structures], executor=client)
    client.unregister_worker_plugin("armed")
    assert "died" in deadly.error
    assert_same_results(results, relax(structures))


def test_claims_spread_over_the_gpus_and_end_with_their_owner(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    claims = [GpuClaim(3) for _ in range(4)]
    assert [claim.gpu for claim in claims] == [0, 1, 2, 0]
    del claims[1]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0,1")
    assert GpuClaim(3).gpu == 2


@pytest.mark.parametrize("workers", [2, 4])
def test_each_gpu_gets_one_engine(relax, tmp_path, monkeypatch, workers):
    def on_the_cpu(model, settings, first_gpu):
        devices.append(first_gpu)
        return make_engine(model, EngineSettings(**EXACT))

    devices, make_engine = [], worker.make_engine
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(_core, "gpus", lambda: ["first", "second"])
    monkeypatch.setattr(worker, "make_engine", on_the_cpu)
    run_chunk, everyone = worker.run_chunk, threading.Barrier(workers, timeout=60)
    turns = itertools.count()

    def together(order, content):
        if next(turns) < workers:
            everyone.wait()
        return run_chunk(order, content or (load_model(relax.keywords["model"]).content,))

    monkeypatch.setattr(worker, "run_chunk", together)
    with ThreadPoolExecutor(workers) as executor:
        relax(numbered(20), device="auto", executor=executor)
    assert sorted(devices) == [0, 1]

"""Threads, processes and Ctrl-C."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from calculator_helpers import DEVICES, assert_as_fresh, assert_close, exact, perovskite, run_python

from freshet import DeviceError, _core

# Python warns about any fork of a process that has threads, which is what these tests are about.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

_PATIENCE = 120  # seconds, only so that a deadlock fails rather than hangs


def forces_in_child(calculator, method):
    context = multiprocessing.get_context(method)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=send_forces, args=(calculator, sender))
    child.start()
    sender.close()
    try:
        assert receiver.poll(_PATIENCE)
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def send_forces(calculator, sender):
    try:
        sender.send(calculator.get_forces(perovskite(seed=1)))
    except DeviceError as error:
        sender.send(error)


@pytest.fixture
def while_computing(monkeypatch):
    """Arranges for another thread to act once the next computation lets go of the GIL.

    Returns a list that then says whether the computation was still running.
    """
    compute, threads, interval = _core.Engine.compute, [], sys.getswitchinterval()

    def arrange(action):
        entered, left, overlapped = threading.Event(), threading.Event(), []

        def watched(*arguments, **options):
            entered.set()
            try:
                return compute(*arguments, **options)
            finally:
                left.set()

        def act():
            entered.wait(_PATIENCE)
            overlapped.append(not left.is_set())
            action()

        monkeypatch.setattr(_core.Engine, "compute", watched)
        threads.append(threading.Thread(target=act))
        threads[-1].start()
        sys.setswitchinterval(_PATIENCE)  # so that the interpreter itself never switches threads
        return overlapped

    yield arrange
    sys.setswitchinterval(interval)
    for thread in threads:
        thread.join()


@pytest.mark.parametrize("device", DEVICES)
def test_other_threads_run_during_a_call(small_model, device, while_computing):
    calculator, atoms = exact(small_model, device), perovskite((16, 16, 16))
    overlapped = while_computing(lambda: None)
    calculator.get_forces(atoms)
    assert overlapped == [True]


@pytest.mark.parametrize("device", ["reference", *DEVICES])
def test_ctrl_c_leaves_nothing_stale_and_the_calculator_works(small_model, device, while_computing):
    calculator, atoms = exact(small_model, device), perovskite((16, 16, 16))
    calculator.get_forces(perovskite())
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        while_computing(lambda: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            calculator.get_forces(atoms)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert calculator.results == {}
    assert_as_fresh(calculator, perovskite(seed=1), small_model, device)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_signal_handlers_run_inside_a_long_call(small_model, device):
    # Signals that wait for the end of the call merge into one, so a third can only be handled inside it.
    code = """
        import signal, sys
        from calculator_helpers import exact, perovskite
        from freshet.structures.snapshot import Snapshot
        engine = exact(sys.argv[1], sys.argv[2], threads=1)._engines(True)[0]
        arrays = Snapshot.of(perovskite((36, 36, 36))).arrays()
        handled = []
        def handle(number, frame):
            handled.append(number)
            if len(handled) == 3:
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            engine.compute(*arrays)
        except KeyboardInterrupt:
            print("stopped")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert run_python(code, small_model, device) == "stopped"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shared", [True, False])
def test_each_thread_gets_its_own_structures_result(small_model, device, shared):
    structures = [perovskite((2, 2, 1 + seed % 2), seed=seed) for seed in range(4)]
    common = exact(small_model, device, threads=2)
    expected = [common.get_forces(atoms) for atoms in structures]

    def work(index):
        calculator = common if shared else exact(small_model, device, threads=2)
        for _ in range(10):
            calculator.reset()
            assert_close(calculator.get_forces(structures[index]), expected[index])

    with ThreadPoolExecutor(len(structures)) as pool:
        list(pool.map(work, range(len(structures))))


@pytest.mark.parametrize(
    ("device", "method"), [("cpu", "fork"), ("cpu", "spawn"), pytest.param("cuda", "spawn", marks=pytest.mark.gpu)]
)
def test_a_used_calculator_works_in_a_child_process(small_model, device, method):
    calculator = exact(small_model, device, threads=2)
    calculator.get_forces(perovskite((3, 3, 3)))
    assert_close(forces_in_child(calculator, method), calculator.get_forces(perovskite(seed=1)))


def test_a_fork_while_another_thread_computes(small_model, while_computing):
    calculator, results = exact(small_model, threads=2), []
    finished = threading.Event()
    overlapped = while_computing(lambda: (results.append(forces_in_child(calculator, "fork")), finished.set()))
    calculator.get_forces(perovskite((16, 16, 16)))
    assert finished.wait(_PATIENCE)
    assert overlapped == [True]
    assert_close(results[0], calculator.get_forces(perovskite(seed=1)))


@pytest.mark.gpu
def test_cuda_after_a_fork_is_a_clear_error(small_model):
    calculator = exact(small_model, "cuda")
    calculator.get_forces(perovskite())
    error = forces_in_child(calculator, "fork")
    assert isinstance(error, DeviceError)
    assert "fork" in str(error)
    assert_as_fresh(calculator, perovskite(seed=1), small_model, "cuda")

"""The choice of device and threads."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from calculator_helpers import perovskite, run_python

from freshet import DeviceError, FreshetCalculator, _core, evaluate
from freshet.batches import worker
from freshet.core.devices import nvrtc_libraries


def pretend_gpus(monkeypatch, *failures):
    """A machine with a GPU for each entry, which raises it or, for None, works. Returns the GPUs that were tried."""
    real_engine, tried = _core.Engine, []

    def engine(model, backend, gpu, **options):
        if backend != "cuda":
            return real_engine(model, backend, **options)
        tried.append(gpu)
        if failures[gpu]:
            raise failures[gpu]
        return real_engine(model, "reference")

    monkeypatch.setattr(_core, "gpus", lambda: ["a GPU"] * len(failures))
    monkeypatch.setattr(_core, "Engine", engine)
    return tried


def test_without_a_gpu_cuda_is_an_error_and_auto_is_silent(small_model):
    code = """
        import sys, warnings
        import pytest
        from calculator_helpers import perovskite
        from freshet import DeviceError, FreshetCalculator
        warnings.simplefilter("error", RuntimeWarning)
        with pytest.raises(DeviceError, match="GPU|CUDA"):
            FreshetCalculator(sys.argv[1], device="cuda")
        calculator = FreshetCalculator(sys.argv[1])
        calculator.get_forces(perovskite())
        print(calculator)
    """
    assert " on cpu" in run_python(code, small_model, CUDA_VISIBLE_DEVICES="")


def test_a_gpu_that_does_not_exist(small_model):
    with pytest.raises(DeviceError):
        FreshetCalculator(small_model, device="cuda:999")


@pytest.mark.gpu
def test_auto_takes_the_gpu(small_model):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        assert " on cuda" in repr(FreshetCalculator(small_model))


@pytest.mark.parametrize("failure", [DeviceError("NVRTC is missing."), MemoryError("The GPU is full.")])
def test_auto_warns_with_the_reason_and_uses_the_cpu(small_model, monkeypatch, failure):
    pretend_gpus(monkeypatch, failure)
    with pytest.warns(RuntimeWarning, match=str(failure)):
        calculator = FreshetCalculator(small_model)
    assert " on cpu" in repr(calculator)
    assert np.isfinite(calculator.get_forces(perovskite())).all()


def test_auto_warns_about_a_broken_driver(small_model, monkeypatch):
    def broken():
        raise DeviceError("The driver is too old.")

    monkeypatch.setattr(_core, "gpus", broken)
    with pytest.warns(RuntimeWarning, match="too old"):
        assert " on cpu" in repr(FreshetCalculator(small_model))


def test_auto_takes_the_first_gpu_that_works(small_model, monkeypatch):
    tried = pretend_gpus(monkeypatch, DeviceError("It is busy."), None, None)
    with pytest.warns(RuntimeWarning, match="GPU 0 .* busy"):
        FreshetCalculator(small_model)
    assert tried == [0, 1]


def test_a_named_gpu_has_no_fallback(small_model, monkeypatch):
    tried = pretend_gpus(monkeypatch, None, DeviceError("It is busy."))
    with pytest.raises(DeviceError, match="busy"):
        FreshetCalculator(small_model, device="cuda:1")
    assert tried == [1]


def test_nvrtc_is_found_in_either_wheel_without_an_import(tmp_path, monkeypatch):
    libraries = [tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", tmp_path / "nvidia/cu13/lib/libnvrtc.so.13"]
    for library in libraries:
        library.parent.mkdir(parents=True)
        library.touch()
    (tmp_path / "nvidia/__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(tmp_path / "absent"), str(tmp_path)])
    assert nvrtc_libraries() == list(map(str, libraries))


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
@pytest.mark.parametrize(
    ("argument", "variable", "cores", "expected"),
    [(None, None, 1, 1), (None, None, 2, 2), (None, "1", 2, 1), (None, "2", 2, 2), (3, "1", 2, 3)],
)
def test_threads_follow_the_argument_then_the_variable_then_the_mask(small_model, argument, variable, cores, expected):
    if len(os.sched_getaffinity(0)) < cores:
        pytest.skip(f"needs {cores} cores")
    code = f"""
        import os, sys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        from freshet import FreshetCalculator
        print(FreshetCalculator(sys.argv[1], device="cpu", threads={argument})._engines(False)[0].threads)
    """
    assert run_python(code, small_model, OMP_NUM_THREADS=variable) == str(expected)


@pytest.mark.parametrize(("failures", "expected"), [([None, None], [1]), ([None, MemoryError("Full.")], [1, 0])])
def test_a_worker_tries_its_own_gpu_first_and_then_the_others(small_model, monkeypatch, failures, expected):
    tried = pretend_gpus(monkeypatch, *failures)
    monkeypatch.setattr(worker, "GpuClaim", lambda count: SimpleNamespace(gpu=1))
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        assert evaluate(perovskite(), small_model, executor=pool)[0].error is None
    assert tried == expected


@pytest.mark.gpu
def test_a_gpu_that_fails_to_start_keeps_no_context(small_model):
    code = """
        import ctypes, sys, warnings
        from freshet import FreshetCalculator
        from freshet.core import devices
        # This is a library, but it lacks NVRTC's functions.
        devices.nvrtc_libraries = lambda: ["libm.so.6"]
        devices.cache_folder = lambda name: ""
        with warnings.catch_warnings(record=True):
            calculator = FreshetCalculator(sys.argv[1])
        flags, active = ctypes.c_uint(), ctypes.c_int()
        ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
        print(" on cpu" in repr(calculator), active.value)
    """
    assert run_python(code, small_model) == "True 0"

"""What the host asks of CUDA, checked by the emulator's driver with its kernels switched off. No GPU is needed."""

import textwrap

import gpu_emulator
import pytest
from calculator_helpers import run_python
from folders import IMPORT_PATH

pytestmark = pytest.mark.skipif(not gpu_emulator.SUPPORTED, reason="needs Linux on x86-64")

START = """
import ctypes
import numpy as np
from backends import Backend, compute
from test_compositions import alloy, alloys, model_of
from freshet import _core

driver = ctypes.CDLL("libcuda.so.1")
ctypes.c_int.in_dll(driver, "runs_kernels").value = 0
names = ("uploaded_bytes", "replays", "free_bytes")
uploaded_bytes, replays, free_bytes = (ctypes.c_long.in_dll(driver, name) for name in names)
engine = Backend("cuda", "float32").engine(model_of(512))

def uploaded_for(atoms):
    before = uploaded_bytes.value
    compute(engine, atoms)
    return uploaded_bytes.value - before
"""


def with_fake_driver(code):
    """Runs code after START, and returns the numbers that it prints. The driver aborts at any unsafe transfer."""
    return [
        int(word) for word in run_python(START + textwrap.dedent(code), **gpu_emulator.environment(IMPORT_PATH)).split()
    ]


def test_only_new_pairs_are_uploaded():
    sixteen_pairs, three_pairs, no_pair = with_fake_driver("""
        engine = Backend("cuda", "float32").engine(model_of(512), deterministic=True)
        print(uploaded_for(alloy(1, 2, 3, 4)), uploaded_for(alloy(4, 5)), uploaded_for(alloy(3, 1)))
    """)
    assert 2 / 16 < three_pairs / sixteen_pairs < 4.5 / 16
    assert no_pair < 2000


def test_whatever_fits_with_splines_still_fits():
    """Tiles of edges need memory too. An engine that is short of it does without them."""
    roomy, needed, cramped = with_fake_driver("""
        import re
        backend, atoms = Backend("cuda", "float32"), alloy(1, 2).repeat(10)
        engine = backend.engine(model_of("gate"))
        compute(engine, atoms)
        print(engine.memory)
        try:
            compute(backend.engine(model_of("gate"), megabytes=1), atoms)
        except MemoryError as error:
            megabytes = int(re.search(r"need (\\d+) MB", str(error))[1]) + 1
        engine = backend.engine(model_of("gate"), megabytes=megabytes)
        compute(engine, atoms)
        print(megabytes * 10**6, engine.memory)
    """)
    assert cramped <= needed < roomy


def test_no_queued_or_recorded_work_outlives_its_memory():
    """The last structure's arrays are too large for the stream's own buffer."""
    (replays,) = with_fake_driver("""
        for atoms in [*alloys(6), alloy(1, 2).repeat(33)]:
            for _ in range(3):
                compute(engine, atoms)
        del engine
        print(replays.value)
    """)
    assert replays == 6 * 2


def test_a_gpu_that_shares_the_hosts_memory_may_use_its_page_cache():
    assert with_fake_driver("""
        free_bytes.value = 70_000_000
        for integrated in (0, 1):
            ctypes.c_int.in_dll(driver, "integrated").value = integrated
            try:
                print(len(compute(engine, alloy(1).repeat(33)).energies))
            except MemoryError:
                print(0)
    """) == [0, 8 * 33**3]

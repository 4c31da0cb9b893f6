"""What the host asks of CUDA, checked by a stand-in for the driver that runs no kernels. None of this needs a GPU."""

import os
import subprocess
import textwrap

import pytest
from calculator_helpers import run_python
from folders import SUPPORT

from freshet.core.devices import nvrtc_libraries

pytestmark = pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")

START = """
import ctypes
import numpy as np
from backends import Backend, compute
from test_compositions import alloy, alloys, model_of
from freshet import _core

driver = ctypes.CDLL("libcuda.so.1")
names = ("uploaded_bytes", "replays", "free_bytes")
uploaded_bytes, replays, free_bytes = (ctypes.c_long.in_dll(driver, name) for name in names)
engine = Backend("cuda", "float32").engine(model_of(512))

def uploaded_for(atoms):
    before = uploaded_bytes.value
    compute(engine, atoms)
    return uploaded_bytes.value - before
"""


@pytest.fixture(scope="module")
def with_fake_driver(tmp_path_factory):
    """Runs code after START, and returns the numbers that it prints. The driver aborts at any unsafe transfer."""
    folder, source = tmp_path_factory.mktemp("driver"), SUPPORT / "fake_cuda.cpp"
    flags = ["-std=c++17", "-shared", "-fPIC", "-o", folder / "libcuda.so.1"]
    subprocess.run([os.environ.get("CXX", "c++"), source, *flags], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return lambda code: [int(word) for word in run_python(START + textwrap.dedent(code), LD_LIBRARY_PATH=path).split()]


def test_only_new_pairs_are_uploaded(with_fake_driver):
    sixteen_pairs, three_pairs, no_pair = with_fake_driver("""
        print(uploaded_for(alloy(1, 2, 3, 4)), uploaded_for(alloy(4, 5)), uploaded_for(alloy(3, 1)))
    """)
    assert 2 / 16 < three_pairs / sixteen_pairs < 4.5 / 16
    assert no_pair < 2000


def test_no_queued_or_recorded_work_outlives_its_memory(with_fake_driver):
    """The last structure's arrays are too large for the stream's own buffer."""
    (replays,) = with_fake_driver("""
        for atoms in [*alloys(6), alloy(1, 2).repeat(33)]:
            for _ in range(3):
                compute(engine, atoms)
        del engine
        print(replays.value)
    """)
    assert replays == 6 * 2


def test_a_gpu_that_shares_the_hosts_memory_may_use_its_page_cache(with_fake_driver):
    assert with_fake_driver("""
        free_bytes.value = 70_000_000
        for integrated in (0, 1):
            ctypes.c_int.in_dll(driver, "integrated").value = integrated
            try:
                print(len(compute(engine, alloy(1).repeat(33)).energies))
            except MemoryError:
                print(0)
    """) == [0, 8 * 33**3]

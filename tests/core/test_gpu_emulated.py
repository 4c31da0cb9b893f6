"""The CUDA back end's kernels against the CPU's, on the emulator. A process has one driver, so each test starts one."""

import ctypes
import functools
from pathlib import Path
from types import SimpleNamespace

import gpu_emulator
import numpy as np
import pytest
from backends import Backend, assert_same, compute, disordered, model_of
from calculator_helpers import run_python
from folders import IMPORT_PATH
from test_batch_core import assert_as_alone, run
from test_dynamics_core import NPT, assert_frame, by_hand, hot, start

from freshet import _core
from freshet.cache import cache_folder
from freshet.core.devices import nvrtc_libraries
from freshet.graph.tensor_product import describe

pytestmark = pytest.mark.skipif(not gpu_emulator.SUPPORTED, reason="needs Linux on x86-64")
GPU = Backend("cuda", "float32")


def emulated(test):
    @functools.wraps(test)
    def in_new_process():
        name = Path(__file__).stem
        run_python(f"import {name}; {name}.{test.__name__}.__wrapped__()", **gpu_emulator.environment(IMPORT_PATH))

    return in_new_process


@emulated
def test_forces_and_a_batch():
    engine, atoms = GPU.engine(model_of("contract")), disordered()
    expected = compute(Backend("cpu").engine(model_of("contract")), atoms)
    for _ in range(3):  # the last is a graph's replay
        assert_same(compute(engine, atoms), expected, GPU.tolerance)
    structures = [disordered((1, 1, 2), 1), disordered((2, 2, 1), 2, pbc=False), atoms]
    for outcome, each in zip(run(engine, structures), structures, strict=True):
        assert_as_alone(outcome, each, GPU.tolerance)


@emulated
def test_steps_of_dynamics():
    replicas = [hot(), hot((1, 1, 2), 1)]
    dynamics = start(Backend("cuda").engine(model_of("gate")), replicas, NPT)
    dynamics.run(3)
    for index, (frame, atoms) in enumerate(zip(dynamics.frames(), replicas, strict=True)):
        assert_frame(frame, *by_hand(atoms, index, 3, **NPT))


def derivatives(gpu, dtype):
    """The output and the four gradients of a convolution with both kinds of path."""
    product = describe("40x0e", "1o", "40x1o + 8x1o", [(0, 0, 0, "uvu", True), (0, 0, 1, "uvw", True)]).for_core()
    rng, nodes, edges, hidden = np.random.default_rng(0), 7, 50, 20
    shapes = [(nodes, 40), (edges, 3), (edges, hidden), (hidden, 40 + 40 * 8), (nodes, 144)]
    factors = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    results = [np.full_like(factor, np.nan) for factor in factors]
    senders, receivers = rng.integers(nodes, size=(2, edges))
    order = np.empty(2 * (nodes + 2) + 3 * (edges + 3 * nodes), np.int32)

    def allocate(words):
        space = np.full(words + 16, -1, np.int32)
        return SimpleNamespace(data_ptr=lambda: space.ctypes.data + -space.ctypes.data % 64)

    compiler = {"nvrtc": nvrtc_libraries(), "kernel_cache": str(cache_folder("kernels"))}
    core = _core.Convolution(product, gpu=gpu, float64=dtype == np.float64, **compiler)
    graph = edges, nodes, nodes, order.ctypes.data, 0
    core.order(graph, senders.ctypes.data, receivers.ctypes.data)
    given, places = ([array.ctypes.data for array in arrays] for arrays in (factors, results))
    core.derive(graph, hidden, given, [0] * 3, [0] * 4 + places[4:], allocate)
    core.derive(graph, hidden, given, [0] * 3, [*places[:4], 0], allocate)
    return results


@emulated
def test_the_training_operator_on_tensor_cores():
    for actual, expected in zip(derivatives(0, np.float32), derivatives(-1, np.float64), strict=True):
        assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


SMALL_KERNELS = r"""
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(64) name(float* x)
KERNEL(overrun) { x[threadIdx.x + 1] = 0; }
KERNEL(misaligned) { x[0] = reinterpret_cast<float2*>(x + 1)->y; }
KERNEL(deadlock) { if (threadIdx.x) __syncthreads(); else __syncwarp(); }
KERNEL(exited) { if (threadIdx.x) x[0] = __shfl_sync(~0u, 1.f, 0); }
KERNEL(greedy) { __shared__ float a[8192], b[4097]; x[0] = a[0] + b[0]; }
KERNEL(copy) {
  extern __shared__ float staged[];
  const unsigned to = __cvta_generic_to_shared(staged + threadIdx.x);
  x[threadIdx.x] = threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(to), "l"(x + threadIdx.x));
  const bool is_poison = isnan(staged[threadIdx.x]);
  asm volatile("cp.async.wait_group %0;" ::"n"(0) : "memory");
  __syncthreads();
  x[threadIdx.x] = is_poison * staged[63 - threadIdx.x];
}
// A[row][k] = row + 16 k, and B[k][column] = k - column.
KERNEL(products) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const auto bits = [](float value) { return __float_as_uint(value); };
  float d[4] = {};
  double e[2] = {};
  asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(bits(g + 16 * t)), "r"(bits(g + 8 + 16 * t)), "r"(bits(t - g)));
  asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
      : "+d"(e[0]), "+d"(e[1]) : "d"(double(g + 16 * t)), "d"(double(t - g)));
  for (int i = 0; i < 2; ++i) x[8 * g + 2 * t + i] = e[i] + d[2 + i];
}
"""


def compiled(source):
    """The binary and the log."""
    nvrtc, program = ctypes.CDLL("libnvrtc.so.12"), ctypes.c_void_p()
    binary, log = ctypes.create_string_buffer(1 << 20), ctypes.create_string_buffer(1 << 20)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"", 0, None, None)
    nvrtc.nvrtcCompileProgram(program, 2, (ctypes.c_char_p * 2)(b"--gpu-architecture=sm_90", b"--std=c++17"))
    nvrtc.nvrtcGetCUBIN(program, binary)
    nvrtc.nvrtcGetProgramLog(program, log)
    return binary, log.value.decode()


@emulated
def test_the_emulator_follows_ptx_and_names_each_fault():
    driver, module, array = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.POINTER(ctypes.c_float)()
    binary, log = compiled(SMALL_KERNELS)
    assert driver.cuModuleLoadData(ctypes.byref(module), binary) == 0, log
    driver.cuMemAlloc_v2(ctypes.byref(array), ctypes.c_size_t(256))

    def error_of(name, threads=64, shared=256, rows=1):
        function, message = ctypes.c_void_p(), ctypes.c_char_p()
        driver.cuModuleGetFunction(ctypes.byref(function), module, name.encode())
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(array))
        result = driver.cuLaunchKernel(function, 1, rows, 1, threads, 1, 1, shared, None, arguments, None)
        driver.cuGetErrorString(result, ctypes.byref(message))
        return message.value.decode() if result else ""

    assert np.isnan(array[:64]).all()
    assert "thread (63, 0, 0): illegal address at byte 256" in error_of("overrun")
    assert "misaligned" in error_of("misaligned")
    assert "deadlock" in error_of("deadlock")
    assert "lane 0, which has exited" in error_of("exited")
    assert "exceed 48 KB" in error_of("greedy")
    assert "__launch_bounds__" in error_of("copy", threads=96)
    assert "opted" in error_of("copy", shared=49 << 10)
    assert "out of bounds" in error_of("copy", shared=252)
    assert "too large a grid" in error_of("copy", rows=65536)
    assert not error_of("copy")
    assert array[:64] == list(range(63, -1, -1))
    assert not error_of("products")
    product = (np.arange(16)[:, None] + 16 * np.arange(4)) @ (np.arange(4)[:, None] - np.arange(8))
    assert array[:64] == list((product[:8] + product[8:]).flat)
    _, log = compiled('extern "C" __global__ void unknown() { asm volatile("pmevent 1;"); }')
    assert "does not know the PTX `pmevent 1`" in log

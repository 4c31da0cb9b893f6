"""Repeats some work, and prints as JSON how much more the process holds than before. It needs Linux and glibc 2.33.

    python tests/long/stress/leaks.py steps|dynamics|calculators COUNT DEVICE MODEL

The model needs oxygen. A GPU reports the free memory of the whole device, so nothing else may be using it.
"""

import contextlib
import ctypes
import gc
import json
import os
import resource
import sys

import numpy as np
from ase import Atoms

import freshet


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h")]


def _gpu_bytes():
    cuda = ctypes.CDLL("libcuda.so.1")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    return total.value - free.value


def holdings(device):
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _MallocInfo
    gpu = _gpu_bytes() if device == "cuda" else 0
    gc.collect()
    heap = mallinfo()
    with open("/proc/self/statm") as status:
        resident = int(status.read().split()[1]) * resource.getpagesize()
    return {
        "heap": heap.used + heap.mapped,
        "objects": sys.getallocatedblocks(),
        "resident": resident,
        "gpu": gpu,
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def crystal():
    atoms = Atoms("O", cell=[2.6] * 3, pbc=True).repeat(2)
    atoms.rattle(0.1)
    return atoms


def steps(count, options, mark):
    """The atoms swing far enough for new lists, and now and then a call fails."""
    atoms, calculator = crystal(), freshet.FreshetCalculator(**options)
    sites, phases = atoms.get_positions(), np.arange(24).reshape(8, 3) ** 2
    for step in range(-100, count):
        if step == 0:
            mark()
        atoms.positions = sites + 0.4 * np.sin(2 * np.pi * step / 25 + phases)
        if step % 50 == 25:
            atoms.positions[1] = atoms.positions[0]
        with contextlib.suppress(freshet.StructureError):
            calculator.get_forces(atoms)
    mark()


def dynamics(count, options, mark):
    def watch(step, atoms):
        if step in (100, count + 100):
            mark()

    thermostat = {"ensemble": "langevin", "temperature": 300, "seed": 0}
    freshet.md(crystal(), steps=count + 100, **thermostat, interval=50, callback=watch, **options)


def calculators(count, options, mark):
    for number in range(-5, count):
        if number == 0:
            mark()
        freshet.FreshetCalculator(**options).get_forces(crystal())
    mark()


def main(work, count, device, model):
    marks = [holdings(device)]  # the first such call allocates for itself
    options = {"model": model, "device": device, "threads": 2}
    {"steps": steps, "dynamics": dynamics, "calculators": calculators}[work](
        int(count), options, lambda: marks.append(holdings(device))
    )
    _, before, after = marks
    print(json.dumps({name: after[name] - before[name] for name in before}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 5 else __doc__)

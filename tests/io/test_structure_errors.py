"""Structures that the core refuses. Each error names its cause, and the calculator works after it."""

import sys

import numpy as np
import pytest
from ase import Atoms
from backends import disordered
from calculator_helpers import run_python

from freshet import FreshetCalculator, StructureError


def changed(**changes):
    """The sound structure with some entries of its arrays replaced, as name=(index, value)."""
    atoms = disordered()
    for name, (index, value) in changes.items():
        getattr(atoms, name)[index] = value
    return atoms


SOUND = disordered()
FAULTS = {
    "unknown element": (changed(numbers=(3, 79)), r"Atom 3 is Au.*lacks.*H, O, Ti, Sr"),
    "dummy element": (changed(numbers=(0, 0)), r"Atom 0 is X"),
    "NaN position": (changed(positions=((5, 1), np.nan)), r"atom 5 .*not finite"),
    "infinite position": (changed(positions=((2, 0), -np.inf)), r"atom 2 .*not finite"),
    "huge position": (changed(positions=((2, 0), 1e200)), r"atom 2 .*too large"),
    "NaN cell": (changed(cell=((1, 1), np.nan)), r"Cell vector 1 .*not finite"),
    "infinite cell": (changed(cell=((2, 0), np.inf)), r"Cell vector 2 .*not finite"),
    "coincident atoms": (changed(positions=(6, SOUND.positions[1])), r"Atoms 1 and 6 are at the same place"),
    "coincident images": (
        changed(positions=(2, SOUND.positions[7] + [3, -1, 40] @ SOUND.cell.array)),
        r"Atoms 2 and 7 are at the same place",
    ),
    "no cell vector": (changed(cell=(1, 0)), r"Direction 1 is periodic.*zero"),
    "no cell": (Atoms("H2", [[0, 0, 0], [0, 0, 1]], pbc=True), r"Direction 0 is periodic.*zero"),
    "flat cell": (changed(cell=(2, SOUND.cell[0] - SOUND.cell[1])), r"Direction 2 is periodic.*plane"),
    "tiny cell": (Atoms("H", cell=[0.01] * 3, pbc=True), r"only 0.01 A thick"),
    "collapsed cell": (Atoms("H", cell=[0.4] * 3, pbc=True).repeat(3), r"more than 4096 neighbours"),
}


@pytest.fixture(scope="module", params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def calculator(request, small_model):
    return FreshetCalculator(small_model, device=request.param)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named_and_the_calculator_still_works(calculator, fault):
    atoms, message = FAULTS[fault]
    expected = calculator.get_forces(SOUND)
    for _ in range(2):
        with pytest.raises(StructureError, match=message):
            calculator.get_potential_energy(atoms)
    np.testing.assert_allclose(calculator.get_forces(SOUND), expected, rtol=0, atol=1e-5)


def test_atoms_that_meet_while_the_list_is_reused(calculator):
    calculator.get_forces(Atoms("H2", [[0, 0, 0], [0, 0, 0.1]]))
    with pytest.raises(StructureError, match="Atoms 0 and 1 are at the same place"):
        calculator.get_forces(Atoms("H2"))


OUT_OF_MEMORY = """
import ctypes, resource, sys
import numpy as np
from backends import disordered
from freshet import FreshetCalculator

calculator = FreshetCalculator(sys.argv[1], device=sys.argv[2], threads=2)
small, large = disordered(), disordered((8, 8, 8)).repeat(8)
expected = calculator.get_forces(small)
room = 200 << 20
if sys.argv[2] == "cuda":
    cuda = ctypes.CDLL("libcuda.so.1")
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(free.value - room)) == 0
else:
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.getrlimit(resource.RLIMIT_AS)[1]))
try:
    calculator.get_forces(large)
except MemoryError as error:
    print(error)
np.testing.assert_allclose(calculator.get_forces(small), expected, rtol=0, atol=1e-5)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
@pytest.mark.parametrize("device", ["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_really_running_out_of_memory(small_model, device):
    message = run_python(OUT_OF_MEMORY, small_model, device)
    assert f"Out of memory for 262144 atoms on {device}" in message
    assert "fewer atoms" in message
    assert device == "reference" or "atoms would fit" in message

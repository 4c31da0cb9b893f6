"""With deterministic=True, a structure's results are the same to the last bit."""

import numpy as np
import pytest
from backends import FAST, REFERENCE, Backend, assert_same, compute, disordered, model_of, shared_engine
from calculator_helpers import DEVICES, run_python
from synthetic import STYLES
from test_batch_core import run

from freshet import FreshetCalculator


def bits(result):
    arrays = (result.energy, result.energies, result.forces, result.virial, result.virials)
    return b"".join(np.asarray(array).tobytes() for array in arrays)


@pytest.mark.parametrize("backend", FAST)
@pytest.mark.parametrize("style", STYLES)
def test_any_threads_and_any_earlier_calls_give_the_same_bits(backend, style):
    atoms = disordered((4, 4, 3))
    first = compute(backend.engine(model_of(style), threads=1, deterministic=True), atoms)
    assert_same(first, compute(shared_engine(REFERENCE, style), atoms), backend.tolerance)
    for threads in (2, 5):
        engine = backend.engine(model_of(style), threads, deterministic=True)
        nearby = atoms.copy()
        nearby.rattle(0.03, seed=threads)
        for earlier in (disordered(seed=threads), nearby, atoms):
            compute(engine, earlier)
            assert bits(compute(engine, atoms)) == bits(first)


@pytest.mark.gpu
def test_company_of_several_tiles_changes_no_bit():
    engine, atoms = Backend("cuda", "float32").engine(model_of("gate"), deterministic=True), disordered()
    first, _ = run(engine, [atoms, disordered().repeat(15)], atoms=30_000)
    assert first.results.forces.tobytes() == run(engine, [atoms])[0].results.forces.tobytes()


DIGEST = """
import hashlib, sys
from backends import disordered
from freshet import FreshetCalculator

atoms = disordered((21, 20, 20))
atoms.calc = FreshetCalculator(sys.argv[1], device=sys.argv[2], threads=int(sys.argv[3]), deterministic=True)
arrays = atoms.get_forces().tobytes() + atoms.get_stress().tobytes()
print(atoms.get_potential_energy().hex(), hashlib.sha256(arrays).hexdigest())
"""


@pytest.mark.parametrize("device", DEVICES)
def test_separate_processes_give_the_same_bits_for_many_tiles(small_model, device):
    assert run_python(DIGEST, small_model, device, 2) == run_python(DIGEST, small_model, device, 3)


def test_it_must_be_true_or_false(small_model):
    with pytest.raises(ValueError, match="deterministic must be True or False"):
        FreshetCalculator(small_model, deterministic="no")

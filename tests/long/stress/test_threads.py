"""Every use of threads gives one thread's results. `sanitize.py thread` runs these under ThreadSanitizer."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import Backend, assert_same, compute, disordered, model_of
from batch_helpers import assert_same_frame, assert_same_results, mixture
from calculator_helpers import assert_close, perovskite
from synthetic import STYLES
from tiny_models import write_tiny_model

import freshet

CPU = Backend("cpu", "float32")
EXACT = {"device": "cpu", "dtype": "float64"}


@pytest.fixture
def model(tmp_path):
    return write_tiny_model(tmp_path / "tiny.freshet")


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_all_kernels_and_a_call_that_fails_on_some_thread(style, deterministic):
    atoms, broken = disordered((3, 3, 2)), disordered((3, 3, 2))
    broken.positions[-1] = broken.positions[-2]
    engine = CPU.engine(model_of(style), threads=4, deterministic=deterministic)
    with pytest.raises(freshet.StructureError):
        compute(engine, broken)
    assert_same(compute(engine, atoms), compute(CPU.engine(model_of(style), threads=1), atoms), CPU.tolerance)


def test_lists_and_dispersion_of_many_atoms(model):
    atoms = disordered((9, 8, 8), pbc=False)
    one, four = (freshet.FreshetCalculator(model, dispersion="d3bj", xc="pbe", threads=n, **EXACT) for n in (1, 4))
    assert_close(four.get_forces(atoms), one.get_forces(atoms))


@pytest.mark.parametrize("optimizer", ["lbfgs", "fire"])
def test_a_batch(model, optimizer):
    options = {"fmax": 1e-4, "cell": True, "steps": 4, "optimizer": optimizer, **EXACT}
    assert_same_results(*(freshet.relax(mixture() * 8, model, threads=n, **options) for n in (4, 1)))


def test_a_batch_over_a_pool_of_threads(model):
    with ThreadPoolExecutor(3) as executor:
        pooled = freshet.relax(mixture() * 4, model, steps=3, executor=executor, **EXACT)
    assert_same_results(pooled, freshet.relax(mixture() * 4, model, steps=3, threads=1, **EXACT))


def test_a_committee_over_one_list(model):
    atoms = disordered((5, 5, 5))
    one, four = (freshet.FreshetCalculator([model, model], threads=n, **EXACT) for n in (1, 4))
    assert_close(four.get_forces(atoms), one.get_forces(atoms))


def test_replicas(model):
    replicas = [perovskite(seed=seed) for seed in range(8)]
    options = {"ensemble": "npt", "temperature": 300, "seed": 0, **EXACT}
    for frames in zip(*(freshet.md(replicas, model, 5, threads=n, **options) for n in (4, 1)), strict=True):
        assert_same_frame(*frames)


def test_callers_that_share_a_calculator_or_only_its_model(model):
    shared, structures = freshet.FreshetCalculator(model, threads=2, **EXACT), [perovskite(seed=n) for n in range(12)]

    def forces(number):
        calculator = shared if number % 2 else copy.deepcopy(shared)
        return calculator.get_forces(structures[number])

    with ThreadPoolExecutor(4) as callers:
        together = list(callers.map(forces, range(12)))
    assert_close(np.array(together), [shared.get_forces(atoms) for atoms in structures])

"""`freshet.relax` and `freshet.evaluate`: what goes in and what comes out."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from batch_helpers import EXACT, assert_same_results, mixture, numbered, sheared
from calculator_helpers import DEVICES, assert_close, exact, perovskite, run_python, water

import freshet
from freshet.batches.stream import make_runner, stream
from freshet.core import jobs
from freshet.core.devices import EngineSettings
from freshet.models.potential import PotentialChoice


@pytest.mark.parametrize("device", DEVICES)
def test_single_points_are_the_calculators(small_model, device):
    structures = [*mixture(), Atoms()]
    for atoms, result in zip(
        structures, freshet.evaluate(structures, small_model, device=device, dtype="float64", threads=1), strict=True
    ):
        atoms.calc = exact(small_model, device, threads=1)
        assert (result.error, result.converged, result.steps) == (None, True, 0)
        assert result.atoms == atoms
        assert_close(result.energy, atoms.get_potential_energy())
        assert result.atoms.calc.results.keys() == atoms.calc.results.keys()
        for name, value in atoms.calc.results.items():
            assert_close(result.atoms.calc.get_property(name, result.atoms), value)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["lbfgs", "fire"])
def test_each_relaxes_as_when_alone_and_keeps_its_place(small_model, device, optimizer):
    options = {"cell": True, "steps": 8, "optimizer": optimizer, "device": device, "dtype": "float64", "threads": 1}
    together = freshet.relax(mixture(), small_model, **options)
    assert_same_results(together, [freshet.relax(atoms, small_model, **options)[0] for atoms in mixture()])
    assert len({result.steps for result in together}) > 1
    for result in together:
        assert_close(result.atoms.get_forces(), exact(small_model, threads=1).get_forces(result.atoms))


def test_convergence_and_the_step_limit_are_reported(small_model):
    (stopped,) = freshet.relax(sheared(), small_model, fmax=1e-3, steps=2, **EXACT)
    assert (stopped.converged, stopped.steps, stopped.error) == (False, 2, None)
    (done,) = freshet.relax(sheared(), small_model, fmax=1e-3, **EXACT)
    assert done.converged
    assert np.linalg.norm(done.atoms.get_forces(), axis=1).max() < 1e-3
    (again,) = freshet.relax(done.atoms, small_model, fmax=1e-3, **EXACT)
    assert (again.converged, again.steps) == (True, 0)


def test_pressure_is_in_gigapascal_and_the_mask_in_voigt_order(small_model):
    mask = [1, 0, 1, 0, 0, 1]
    atoms = sheared()
    options = {"fmax": 0, "cell": True, "steps": 3, "optimizer": "fire", "pressure": 3.0, **EXACT}
    results = [
        freshet.relax(atoms, small_model, mask=form, **options) for form in (mask, [[1, 1, 0], [1, 0, 0], [0, 0, 1]])
    ]
    assert_same_results(*results)
    atoms.calc = exact(small_model, threads=1)
    FIRE(FrechetCellFilter(atoms, mask=mask, scalar_pressure=3.0 * units.GPa), logfile=None).run(fmax=0, steps=3)
    np.testing.assert_allclose(results[0][0].atoms.cell, atoms.cell, atol=1e-7)
    assert results[0][0].energy == pytest.approx(atoms.get_potential_energy(), abs=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_structure_fails_alone(small_model, device):
    overlapping, undefined = perovskite(), perovskite()
    overlapping.positions[1] = overlapping.positions[0]
    undefined.positions[3, 0] = np.nan
    unknown = Atoms("U", info={"name": "uranium"})
    options = {"steps": 3, "device": device, "dtype": "float64", "threads": 1}
    *bad, good = freshet.relax(iter([unknown, overlapping, undefined, None, sheared()]), small_model, **options)
    for result, cause in zip(bad, ["U", "0 and 1", "3", "NoneType"], strict=True):
        assert cause in result.error
        assert (result.energy, result.converged, result.atoms.calc) == (None, False, None)
    assert (bad[0].atoms, bad[0].atoms.info) == (unknown, unknown.info)
    assert_same_results([good], freshet.relax(sheared(), small_model, **options))


def test_inputs_are_unchanged_and_their_values_reach_the_results(small_model):
    atoms = perovskite()
    atoms.info = {"name": "007", "history": [1], "virial": np.eye(3), "input_energy": 1.0}
    atoms.arrays["charges"] = np.arange(10.0)
    atoms.set_tags(range(10))
    atoms.constraints = FixAtoms([0])
    atoms.calc = SinglePointCalculator(atoms, energy=123.0, forces=np.full((10, 3), 7.0))
    before = pickle.dumps(atoms)
    (result,) = freshet.relax(atoms, small_model, cell=True, steps=2, **EXACT)
    ours = result.atoms
    assert set(ours.info) == {"name", "history", "input_virial", "input_energy", "input_input_energy"}
    assert (ours.info["name"], ours.info["input_energy"], ours.info["input_input_energy"]) == ("007", 123, 1)
    assert set(ours.arrays) == {"numbers", "positions", "tags", "input_charges", "input_forces"}
    assert (ours.arrays["input_forces"] == 7).all()
    assert ours.get_potential_energy() == result.energy != 123
    ours.info["history"].append(2)
    for array in [*ours.arrays.values(), ours.pbc, ours.cell]:
        array[:] = 0
    ours.constraints[0].index[:] = 1
    assert set(ours.calc.check_state(ours)) == {"cell", "pbc", "positions", "numbers"}
    assert pickle.dumps(atoms) == before


def test_a_shared_calculator_lends_its_results_only_to_their_owner(small_model):
    first, second = numbered(3)[1:]
    first.calc = second.calc = exact(small_model, threads=1)
    energy = second.get_potential_energy()
    results = freshet.evaluate([first, second], small_model, **EXACT)
    assert [result.atoms.info.get("input_energy") for result in results] == [None, energy]


def test_an_empty_list_and_a_generator_that_reuses_one_object(small_model):
    def stretched():
        atoms = water()
        for _ in range(3):
            atoms.positions *= 1.05
            yield atoms

    assert freshet.relax([], small_model, **EXACT) == freshet.evaluate(iter([]), small_model, **EXACT) == []
    copies = list(map(copy.deepcopy, stretched()))
    assert_same_results(*(freshet.evaluate(each, small_model, **EXACT) for each in (stretched(), copies)))


@pytest.mark.parametrize("structure", [perovskite((3, 3, 3)), None])
def test_input_is_taken_only_as_there_is_room(small_model, structure):
    model = PotentialChoice(small_model).load()
    runner = make_runner(model, EngineSettings(**EXACT), None)
    labels = iter(range(1000))
    assert next(stream(zip(labels, itertools.repeat(structure)), None, runner, model))
    assert next(labels) < 500


def test_a_device_that_fails_midway_loses_nothing_that_is_done(small_model, monkeypatch):
    def failing(batch, source):
        yield from honest(batch, itertools.islice(source, done))
        raise freshet.DeviceError("The GPU fell off the bus.")

    honest, done = jobs.feed, 2
    monkeypatch.setattr(jobs, "feed", failing)
    results = freshet.evaluate(numbered(4), small_model, **EXACT)
    assert ["off the bus" in str(result.error) for result in results] == [False, False, True, True]
    assert [result.atoms.info["number"] for result in results] == [0, 1, 2, 3]
    done = 0
    with pytest.raises(freshet.DeviceError):
        freshet.evaluate(numbered(4), small_model, **EXACT)


def test_a_generators_own_error_is_raised(small_model):
    def faulty():
        yield from [perovskite((3, 3, 3))] * 20
        raise freshet.StructureError("mine")

    with pytest.raises(freshet.StructureError, match="mine"):
        freshet.evaluate(faulty(), small_model, **EXACT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fmax": -1}, "fmax"),
        ({"fmax": float("nan")}, "fmax"),
        ({"steps": 2.5}, "steps"),
        ({"cell": "no"}, "cell"),
        ({"optimizer": "bfgs"}, "'lbfgs' or 'fire'"),
        ({"pressure": 1.0}, "cell=True"),
        ({"mask": [1] * 6}, "cell=True"),
        ({"cell": True, "mask": [1, 1, 0]}, "six"),
        ({"cell": True, "mask": [2] * 6}, "zeros and ones"),
        ({"executor": 4}, "executor"),
        ({"structures": "in.xyz"}, "ase.io.iread"),
        ({"structures": [water(), "in.xyz"]}, r"structures\[1\]"),
    ],
)
def test_a_bad_argument_is_refused(small_model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        freshet.relax(**{"structures": [water()], "model": small_model, **options})


def test_the_command_starts_without_optional_packages():
    code = "import sys, freshet.cli; print({'distributed', 'matplotlib', 'torch'} & set(sys.modules))"
    assert run_python(code) == "set()"

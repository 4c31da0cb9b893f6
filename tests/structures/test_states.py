"""Every front end honours a structure's charge and spin, or refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ase.io
import numpy as np
import pytest
from ase.build import molecule
from calculator_helpers import assert_close, exact, water
from synthetic import STYLES, make_graph, write_charged_model

import freshet
from freshet import FreshetError, ModelError, StructureError, _core
from freshet.cli import main
from freshet.graph.model_file import deserialise, read_outline, serialise
from freshet.models.loading import load_model

EXACT = {"device": "cpu", "dtype": "float64"}
STATES = [(0, 1), (1, 2), (0, 3), (1, 2), (0, 1), (-1, 2)]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_charged_model(tmp_path / "charged.freshet")


def water_with(charge, spin):
    atoms = water()
    atoms.info.update(charge=charge, spin=spin)
    return atoms


def fresh_forces(model, atoms):
    return exact(model).get_forces(atoms)


def test_a_change_of_only_the_charge_or_spin_is_computed(model):
    atoms, seen = water(), []
    atoms.calc = exact(model)
    for change in ({}, {"spin": 3}, {"charge": np.int64(2)}, {"charge": -2.0}):
        atoms.info.update(change)
        forces = atoms.get_forces()
        assert_close(forces, fresh_forces(model, atoms))
        assert all(np.abs(forces - earlier).max() > 1e-4 for earlier in seen)
        seen.append(forces)
    atoms.info["label"] = "other"
    assert atoms.calc.check_state(atoms) == []


def test_a_copy_of_the_calculator_keeps_the_state(model):
    calculator = exact(model)
    forces = calculator.get_forces(water_with(1, 2))
    copy = pickle.loads(pickle.dumps(calculator))
    copy.calculate()
    assert_close(copy.results["forces"], forces)
    assert copy.atoms.info == {"charge": 1, "spin": 2}


@pytest.mark.parametrize(
    ("info", "arrays", "message"),
    [
        ({"charge": 3, "spin": 2}, {}, "charge is 3.*from -2 to 2"),
        ({"charge": -3, "spin": 2}, {}, "charge is -3.*from -2 to 2"),
        ({"spin": 1.5}, {}, "spin is 1.5.*whole numbers"),
        ({"charge": "+1"}, {}, "finite number"),
        ({"charge": np.nan}, {}, "finite number"),
        ({"charge": 1}, {}, r"9 electrons.*info\['spin'\]"),
        ({"total_charge": 2}, {}, r"total_charge = 2.*info\['charge'\]"),
        ({"multiplicity": 3}, {}, "multiplicity = 3"),
        ({}, {"initial_charges": [-2.0, 0, 0]}, "initial charges add up to -2"),
        ({}, {"initial_magmoms": [2.0, 0, 0]}, "multiplicity 3"),
    ],
)
def test_a_state_that_is_unknown_or_contradicts_the_default(model, info, arrays, message):
    atoms = water()
    atoms.calc = exact(model)
    atoms.get_forces()
    atoms.info.update(info)
    atoms.arrays.update({name: np.array(values) for name, values in arrays.items()})
    with pytest.raises(StructureError, match=message):
        atoms.get_forces()
    assert atoms.calc.results == {}


def test_what_is_stated_overrules_the_evidence(model):
    oxygen = molecule("O2")  # with the moments of a triplet
    oxygen.info["spin"] = 1
    bare = oxygen.copy()
    del bare.info["spin"], bare.arrays["initial_magmoms"]
    assert_close(fresh_forces(model, oxygen), fresh_forces(model, bare))


def test_dispersion_committees_and_hessians_follow_the_state(model, small_model):
    assert main(["convert", str(model), "--charge", "1", "--spin", "2", "-o", "cation.freshet"]) == 0
    cation, d3 = water_with(1, 2), {"dispersion": "d3bj", "xc": "pbe"}
    correction = exact(small_model, **d3).get_forces(water()) - fresh_forces(small_model, water())
    assert_close(exact(model, **d3).get_forces(cation), fresh_forces(model, cation) + correction)
    assert_close(exact([model, "cation.freshet"]).get_forces(cation), fresh_forces(model, cation))
    mean = (fresh_forces(model, water()) + fresh_forces(small_model, water())) / 2
    assert_close(exact([small_model, model]).get_forces(water()), mean)
    with pytest.raises(StructureError, match="no input for the charge"):
        exact([small_model, model]).get_forces(cation)
    for dtype in ("float32", "float64"):
        hessian = freshet.FreshetCalculator(model, "cpu", dtype).get_hessian(cation)
        np.testing.assert_allclose(hessian, exact("cation.freshet").get_hessian(water()), rtol=0, atol=1e-8)
    with pytest.raises(StructureError, match="committee's models take different"):
        exact([model, "cation.freshet"]).get_forces(water())


@pytest.mark.parametrize(
    ("info", "arrays", "remedy"),
    [
        ({"charge": -1}, {}, r"delete atoms.info\['charge'\]"),
        ({"charge": "+2"}, {}, "charge = "),
        ({"total_charge": np.array([1.0])}, {}, "total_charge"),
        ({"charge": 0, "spin": 3}, {}, r"delete atoms.info\['spin'\]"),
        ({"multiplicity": np.int64(2)}, {}, "multiplicity"),
        ({}, {"initial_charges": np.array([-1.4, 0.2, 0.2])}, "set_initial_charges"),
    ],
)
def test_a_state_that_the_model_has_no_input_for_is_refused(small_model, info, arrays, remedy):
    atoms = water()
    atoms.calc = exact(small_model)
    atoms.get_forces()
    atoms.info |= info
    atoms.arrays |= arrays
    for run in (atoms.get_forces, lambda: freshet.md(atoms, small_model, 0, temperature=300)):
        with pytest.raises(StructureError, match=remedy):
            run()
    refused, fine = freshet.evaluate([atoms, water()], small_model)
    assert "no input for" in refused.error
    assert fine.error is None


@pytest.mark.parametrize("spin", [0, 1, 1.0, None, "unknown"])
def test_a_neutral_singlet_or_a_spin_that_is_not_stated_runs(small_model, spin):
    atoms = water_with(0, spin)
    atoms.set_initial_charges([-0.83, 0.41, 0.41])
    atoms.set_initial_magnetic_moments([0.6, 0.6, 0.6])
    assert_close(fresh_forces(small_model, atoms), fresh_forces(small_model, water()))


def test_a_spin_of_zero_is_not_stated_unless_the_model_has_it(model):
    assert main(["convert", str(model), "--charge", "0", "--spin", "1", "-o", "singlet.freshet"]) == 0
    assert_close(fresh_forces("singlet.freshet", water_with(0, 0)), fresh_forces(model, water()))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_of_mixed_states(model, workers):
    structures = [water_with(*state) for state in STATES]
    with ThreadPoolExecutor(2) as pool:
        bad, *results = freshet.evaluate(
            [water_with(9, 1), *structures], model, executor=pool if workers else None, **EXACT
        )
    assert "charge is 9" in bad.error
    for atoms, result in zip(structures, results, strict=True):
        assert_close(result.atoms.get_forces(), fresh_forces(model, atoms))


def test_relaxation(model):
    for state, result in zip(
        STATES, freshet.relax([water_with(*each) for each in STATES], model, steps=2, **EXACT), strict=True
    ):
        assert (result.atoms.info["charge"], result.atoms.info["spin"]) == state
        assert_close(result.atoms.get_forces(), fresh_forces(model, result.atoms))


def test_the_eval_command_reads_the_comment_line(model):
    structures = [water_with(*state) for state in STATES]
    ase.io.write("in.extxyz", structures)
    assert main(["eval", "in.extxyz", "--model", str(model), "-o", "out.extxyz", "--device", "cpu"]) == 0
    for atoms, written in zip(structures, ase.io.read("out.extxyz", ":"), strict=True):
        np.testing.assert_allclose(written.get_forces(), fresh_forces(model, atoms), atol=2e-5)


def test_dynamics_and_its_restart(model):
    last = freshet.md(water_with(1, 2), model, 3, temperature=300, output="run", **EXACT)
    assert (last.info["charge"], last.info["spin"]) == (1, 2)
    assert_close(last.get_forces(), fresh_forces(model, last))
    with pytest.raises(FreshetError, match="another charge or spin"):
        freshet.md(water_with(-1, 2), model, 6, output="run", resume=True, **EXACT)
    last = freshet.md(water_with(1, 2), model, 6, output="run", resume=True, **EXACT)
    assert_close(last.get_forces(), fresh_forces(model, last))


def test_replicas_that_differ(model):
    states = [(0, 1), (0, 3), (-1, 2)]
    run = {"temperature": 300, "output": "run", **EXACT}
    freshet.md([water_with(*state) for state in states], model, 2, **run)
    with pytest.raises(FreshetError, match="another charge or spin"):
        freshet.md([water_with(*state) for state in [*states[:2], (1, 2)]], model, 4, resume=True, **run)
    replicas = freshet.md([water_with(*state) for state in states], model, 4, resume=True, **run)
    for state, last in zip(states, replicas, strict=True):
        assert (last.info["charge"], last.info["spin"]) == state
        assert_close(last.get_forces(), fresh_forces(model, last))


def test_a_fixed_file_runs_its_own_state_only(model, capsys):
    assert main(["convert", str(model), "--charge", "-1", "--spin", "2", "-o", "anion.freshet"]) == 0
    for atoms in (water(), water_with(-1, 2)):
        assert_close(fresh_forces("anion.freshet", atoms), fresh_forces(model, water_with(-1, 2)))
    with pytest.raises(StructureError, match=r"charge is 1.*fixed at -1"):
        fresh_forces("anion.freshet", water_with(1, 2))
    assert "fixed at -1" in freshet.evaluate(water_with(1, 2), "anion.freshet", **EXACT)[0].error
    assert main(["info", "anion.freshet"]) == 0
    report = capsys.readouterr().out
    assert "charge -1, spin 2" in report
    assert "version 2" in report


def test_convert_needs_just_what_the_model_reads(model, small_model, tmp_path, capsys):
    charge_only = write_charged_model(tmp_path / "charge.freshet", spin=False)
    for source, options, message in [
        (model, ["--charge", "1"], "Add --spin"),
        (model, ["--charge", "5", "--spin", "2"], "from -2 to 2"),
        (charge_only, ["--charge", "1", "--spin", "2"], "Leave --spin out"),
        (small_model, ["--charge", "0"], "does not depend on charge or spin"),
    ]:
        assert main(["convert", str(source), *options, "-o", "out.freshet"]) == 1
        assert message in capsys.readouterr().err


def test_nothing_runs_an_open_model_in_a_state_of_its_own_choosing(model):
    assert main(["convert", str(model), "-o", "copy.freshet"]) == 0
    engine, atoms = _core.Engine(load_model("copy.freshet").core, "cpu"), water()
    with pytest.raises(StructureError, match="--charge Q --spin S"):
        engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    assert read_outline(model.read_bytes())["version"] == 2


@pytest.mark.parametrize("damage", [lambda good: good[:99], lambda good: good[:-9], lambda good: good[:-1] + b"\1"])
def test_a_damaged_open_file(model, damage):
    model.write_bytes(damage(model.read_bytes()))
    with pytest.raises(ModelError, match="damaged"):
        exact(model)


@pytest.mark.parametrize("style", STYLES)
def test_a_graph_is_read_back_as_it_was_written(style):
    content = serialise(make_graph(style))
    graph = deserialise(content)
    assert serialise(graph) == content
    assert all(layer.ndim == 2 for op in graph.operators if hasattr(op, "radial") for layer in op.radial.layers)


def test_replicas_that_differ_only_in_their_spin_are_not_identical(model):
    starts = [water_with(0, spin) for spin in (1, 3)]
    for atoms in starts:
        atoms.set_momenta([[0, 0, 0], [0.1, 0, 0], [-0.1, 0, 0]])
    singlet, triplet = freshet.md(starts, model, 2, **EXACT)
    assert np.abs(singlet.positions - triplet.positions).max() > 1e-8

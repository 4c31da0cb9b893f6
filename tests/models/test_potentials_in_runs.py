"""What `evaluate`, `relax` and `md` take as the model, and what they keep from one call to the next."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import ase.io
import numpy as np
import pytest
from ase import units
from ase.md.verlet import VelocityVerlet
from ase.optimize import FIRE
from batch_helpers import EXACT, assert_same_results, mixture
from calculator_helpers import DEVICES, assert_close, exact, perovskite, water
from synthetic import STYLES, make_graph, write_model

import freshet
from freshet import FreshetCalculator, _core
from freshet.cli import main
from freshet.graph.model_file import serialise


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """They differ in their cutoffs, and in the order of their elements."""
    paths = [tmp_path_factory.mktemp("committee") / "member.freshet" for _ in STYLES[:2]]
    for path, style, cutoff, elements in zip(paths, STYLES, (3.6, 4.4), ([38, 1, 22, 8], [1, 8, 22, 38]), strict=False):
        graph = make_graph(style)
        graph.cutoff, graph.elements = cutoff, elements
        path.write_bytes(serialise(graph))
    return paths


@pytest.fixture
def set_ups(monkeypatch):
    """What the core has been asked to make: "Model", or an engine's precision."""
    made, model, engine = [], _core.Model, _core.Engine

    def new_model(content):
        made.append("Model")
        return model(content)

    def new_engine(*arguments, **options):
        made.append("float64" if options["float64"] else "float32")
        return engine(*arguments, **options)

    monkeypatch.setattr(_core, "Model", new_model)
    monkeypatch.setattr(_core, "Engine", new_engine)
    return made


@pytest.mark.parametrize("device", DEVICES)
def test_a_committee_evaluates_relaxes_and_moves_on_its_mean(members, device):
    options = {**EXACT, "device": device}
    for atoms, result in zip(mixture(), freshet.evaluate(mixture(), members, **options), strict=True):
        for name, value in result.atoms.calc.results.items():
            assert_close(value, np.mean([exact(member).get_property(name, atoms) for member in members], axis=0))
    atoms = perovskite()
    [result] = freshet.relax(atoms, members, steps=4, optimizer="fire", **options)
    atoms.calc = exact(members)
    FIRE(atoms, logfile=None).run(steps=4)
    np.testing.assert_allclose(result.atoms.positions, atoms.positions, atol=1e-8)
    atoms.set_momenta(np.outer(np.linspace(-1, 1, len(atoms)), [1, 0, 0]))
    last = freshet.md(atoms, members, 4, **options)
    VelocityVerlet(atoms, units.fs).run(4)
    np.testing.assert_allclose(last.positions, atoms.positions, atol=1e-8)
    assert last.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), abs=1e-7)


def test_a_committee_on_workers(members):
    with ThreadPoolExecutor(2) as pool:
        results = freshet.evaluate(mixture(), members, executor=pool, **EXACT)
    assert_same_results(results, freshet.evaluate(mixture(), members, **EXACT))


def test_a_committees_run_resumes_only_with_that_committee(members, tmp_path):
    options = {"temperature": 300, "output": tmp_path / "md", "resume": True, **EXACT}
    freshet.md(water(), members, 2, **options)
    with pytest.raises(freshet.FreshetError, match="another model"):
        freshet.md(water(), members[0], 4, **options)
    freshet.md(water(), exact(members), 4, **options)


@pytest.mark.parametrize("command", ["eval -o out.xyz", "relax --steps 2 -o out.xyz", "md --temperature 9 --steps 2"])
def test_a_repeated_model_option_makes_a_committee(members, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("in.xyz", perovskite())
    assert main([*command.split(), "in.xyz", "--dtype=float64", *(f"--model={path}" for path in members)]) == 0
    last = ase.io.read("md.traj" if command.startswith("md") else "out.xyz")
    assert last.get_potential_energy() == pytest.approx(exact(members).get_potential_energy(last), abs=1e-6)


def test_ase_asks_a_committee_for_several_properties(members):
    atoms = perovskite()
    atoms.calc = exact(members)
    assert_close(atoms.get_properties(["energy", "forces"])["forces"], atoms.get_forces())


RUNS = {
    "evaluate": lambda model, **options: freshet.evaluate(perovskite(), model, **options)[0].atoms,
    "relax": lambda model, **options: freshet.relax(perovskite(), model, steps=2, **options)[0].atoms,
    "md": lambda model, **options: freshet.md(perovskite(), model, 2, temperature=300, seed=0, **options),
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_a_calculator_stands_for_the_model_and_its_options(small_model, run):
    d3 = {"dispersion": "d3bj", "xc": "pbe"}
    calculator = FreshetCalculator(small_model, **EXACT, **d3)
    assert_close(run(calculator).get_forces(), run(small_model, **EXACT, **d3).get_forces())
    with pytest.raises(ValueError, match="head can't be given beside a calculator"):
        run(calculator, head="other")


@pytest.mark.parametrize("as_calculator", [False, True])
@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_a_repeated_call_sets_nothing_up(small_model, set_ups, run, as_calculator):
    model = FreshetCalculator(small_model) if as_calculator else small_model
    first = run(model)
    set_ups.clear()
    np.testing.assert_allclose(run(model).get_forces(), first.get_forces(), atol=1e-4)
    assert set_ups == []


def test_a_model_that_is_replaced_at_once_is_loaded_again(tmp_path):
    versions = [write_model(tmp_path / f"{seed}.freshet", seed=seed) for seed in range(3)]
    energies = [exact(version).get_potential_energy(water()) for version in versions]
    for version, energy in zip(versions, energies, strict=True):
        path = shutil.copyfile(version, tmp_path / "model.freshet")
        assert freshet.evaluate(water(), path, **EXACT)[0].energy == pytest.approx(energy, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, "float32"), ({"fmax": 1e-5}, "float64"), ({"fmax": 1e-5, "dtype": "float32"}, "float32")],
)
def test_a_tight_relaxation_takes_float64_unless_told_otherwise(small_model, set_ups, options, dtype):
    freshet.relax(water(), small_model, steps=1, **options)
    assert set_ups == ["Model", dtype]

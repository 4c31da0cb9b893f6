"""`freshet.md`. test_md_restarts.py has resuming, and test_md_ensembles.py the statistics."""

import os
import pickle

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian, FixSubsetCom
from ase.md.verlet import VelocityVerlet
from calculator_helpers import DEVICES, assert_as_fresh, assert_close, exact, perovskite, run_python, water
from md_helpers import KINETIC, TEMPERATURE, argon, frames, log, write_pair_model

import freshet

NVT = {"ensemble": "nvt", "temperature": 300}
NPT = {"ensemble": "npt", "temperature": 300}


@pytest.fixture
def md(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(structures, steps=4, **options):
        common = {"device": "cpu", "dtype": "float64", "threads": 1, "seed": 1}
        return freshet.md(structures, small_model, steps, **common | options)

    return run


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_replicas_follow_ases_verlet_with_their_constraints(md, small_model, device):
    replicas = [perovskite(), water(), perovskite(seed=1)]
    for atoms in replicas:
        atoms.set_momenta(np.random.default_rng(0).normal(size=(len(atoms), 3)))
    replicas[2].set_constraint([FixAtoms([1]), FixCartesian([2, 3], (True, False, True))])
    for last, atoms in zip(md(iter(replicas), 10, timestep=0.5, device=device), replicas, strict=True):
        atoms.calc = exact(small_model)
        atoms.set_momenta(atoms.get_momenta())
        VelocityVerlet(atoms, 0.5 * units.fs).run(10)
        assert_close(last.positions, atoms.positions)
        assert_close(last.get_momenta(), atoms.get_momenta())
        assert_as_fresh(last.calc, last, small_model)
    assert os.listdir() == []


def test_the_input_is_untouched_and_its_data_reach_the_result(md):
    atoms = perovskite()
    atoms.info.update(label="mine", nested={"a": [1]})
    atoms.new_array("site", np.arange(10))
    atoms.calc = SinglePointCalculator(atoms, energy=123.0)
    before = pickle.dumps(atoms)
    last = md(atoms, ensemble="npt", temperature=300, output="md")
    assert last.info == {"label": "mine", "nested": {"a": [1]}, "input_energy": 123}
    assert list(last.arrays["site"]) == list(range(10))
    assert last.get_potential_energy() != 123
    assert md(last).info == last.info  # a loop of runs piles nothing up
    last.info["nested"]["a"].append(2)
    assert pickle.dumps(atoms) == before


def test_labels_of_the_old_positions_are_set_aside(md):
    atoms, forces, seen = perovskite(), np.arange(30.0).reshape(10, 3), []
    atoms.info.update(REF_energy=-31.5, virial=np.ones(6), config_type="bulk")
    atoms.new_array("dft_forces", forces)
    last = md(atoms, temperature=300, output="md", callback=lambda _, frame: seen.append(frame))
    for frame in (last, *seen, *frames()):
        assert {"REF_energy", "virial", "dft_forces"}.isdisjoint([*frame.info, *frame.arrays])
        assert (frame.info["input_REF_energy"], frame.info["config_type"]) == (-31.5, "bulk")
        assert_close(frame.info["input_virial"], 1)
    assert_close(last.arrays["input_dft_forces"], forces)
    assert_close(frames()[0].info["input_dft_forces"], forces)
    again = md(last)
    assert (set(again.info), set(again.arrays)) == (set(last.info), set(last.arrays))


def test_the_callback_sees_the_frames_of_the_trajectory_and_cannot_disturb_them(md):
    atoms, seen = perovskite(), {}
    atoms.set_tags(range(10))
    atoms.set_masses(np.linspace(10, 20, 10))
    atoms.set_initial_magnetic_moments(np.ones(10))
    atoms.set_initial_charges(np.linspace(-1, 1, 10))
    atoms.set_constraint([FixAtoms([0]), FixCartesian([0, 1], (True, False, False))])
    atoms.info.update({"note": 'é "1"\n', "odd": object})

    def note(step, frame):
        seen[step] = pickle.loads(pickle.dumps(frame))
        frame.positions[:] = np.nan

    with pytest.warns(UserWarning, match="'odd'.* left out"):
        last = md(atoms, 5, temperature=300, interval=2, callback=note, output="md")
    assert list(seen) == [0, 2, 4, 5]
    assert last == seen[5]
    for stored, shown in zip(frames(), seen.values(), strict=True):
        assert stored.info == {"note": 'é "1"\n'}
        assert [each.todict() for each in stored.constraints] == [each.todict() for each in atoms.constraints]
        np.testing.assert_equal(stored.arrays, shown.arrays)
        np.testing.assert_equal(stored.calc.results, shown.calc.results)
    # The coordinate that is fixed twice counts once.
    np.testing.assert_allclose(log()[:, TEMPERATURE], 2 * log()[:, KINETIC] / (26 * units.kB), atol=0.02)


def test_ase_reads_and_extends_a_long_trajectory(tmp_path):
    model, name = write_pair_model(tmp_path / "pair.freshet", 1), tmp_path / "md"
    steps = 42**2 + 1  # the table of frames grows three times
    last = freshet.md(argon(), model, steps, temperature=300, interval=1, output=name, device="cpu")
    with ase.io.Trajectory(f"{name}.traj", "a") as trajectory:
        trajectory.write(argon())
    with ase.io.Trajectory(f"{name}.traj") as trajectory:
        assert len(trajectory) == 42**2 + 3
        assert [trajectory[0], trajectory[-2], trajectory[-1]] == [argon(), last, argon()]
        for index in (1, 41, 42, 43, 42**2 - 1, 42**2):
            assert trajectory[index].get_kinetic_energy() == pytest.approx(log(name)[index, KINETIC], abs=1e-6)


def test_more_replicas_than_open_files(small_model, tmp_path):
    code = """
        import resource, sys, freshet
        from calculator_helpers import water
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        freshet.md([water()] * 60, sys.argv[1], 1, temperature=300, output=sys.argv[2], device="cpu")
    """
    run_python(code, small_model, tmp_path / "md")
    assert len(frames(tmp_path / "md.59")) == 2


def test_nothing_to_move(md):
    assert md([]) == []
    assert md(Atoms(), output="empty").get_potential_energy() == 0
    atoms = water()
    atoms.set_constraint(FixAtoms(range(3)))
    assert md(atoms, ensemble="langevin", temperature=300, output="md") == atoms
    assert not log()[:, TEMPERATURE].any()


@pytest.mark.parametrize(
    ("structures", "options", "error", "message"),
    [
        ([water(), Atoms(water(), constraint=FixSubsetCom([0, 1]))], {}, ValueError, "Replica 1: .*FixSubsetCom"),
        ([perovskite(), water()], NPT, ValueError, "Replica 1: .*periodic in all three"),
        (Atoms(perovskite(), constraint=FixAtoms([0])), NPT, ValueError, "fixed atoms"),
        (Atoms(water(), masses=[16, -1, 1]), {}, ValueError, "Atom 1 needs a positive mass"),
        (Atoms(water(), masses=[16, -1, 1]), {"temperature": 300}, ValueError, "Atom 1 needs a positive mass"),
        (Atoms(perovskite(), momenta=np.pad([[np.nan] * 3], [(9, 0), (0, 0)])), NPT, ValueError, "Atom 9 needs"),
        ([water(), Atoms("Au")], {}, ValueError, "Replica 1: .*Au"),
        ([water()] * 2, {"temperature": [1, 2, 3]}, ValueError, "one for each of 2"),
        (water(), {"temperature": "300"}, ValueError, "temperature must be"),
        (water(), {"timestep": np.inf}, ValueError, "timestep must be"),
        (water(), {"steps": 1e3}, ValueError, "steps must be"),
        (water(), {"ensemble": "nph"}, ValueError, "'langevin'"),
        (water(), {"thermostat_time": 1}, ValueError, "nve has no thermostat"),
        (water(), {"temperature": {0: 1, 5: 2}}, ValueError, "nve has no thermostat.*ramp"),
        (water(), NVT | {"friction": 1}, ValueError, "has no friction"),
        (water(), NVT | {"barostat": "tri"}, ValueError, "Choose npt, or leave out the barostat"),
        (water(), NVT | {"ensemble": "langevin", "thermostat": "bussi"}, ValueError, "choose the ensemble nvt"),
        (water(), NVT | {"temperature": {0: 0, 5: 300}}, ValueError, "only scales velocities"),
        (water(), NVT | {"temperature": {300: 3000}}, ValueError, "needs its values at step 0"),
        (water(), NVT | {"temperature": {0: 300, 0.5: 3000}}, ValueError, "whole numbers"),
        (water(), NVT | {"temperature": {0: 300, 5: -1}}, ValueError, "temperature must be"),
        (water(), NVT | {"temperature": (300, 3000)}, ValueError, "A ramp is a dictionary"),
        (water(), NVT | {"max_force_deviation": 1}, ValueError, "needs a committee"),
        (perovskite(), NPT | {"thermostat_time": 1}, ValueError, "choose the thermostat bussi"),
        (perovskite(), NPT | {"barostat_axes": "xy"}, ValueError, "letters a, b and c"),
        (Atoms(perovskite(), pbc=(1, 1, 0)), NPT | {"barostat_axes": "bc"}, ValueError, "include c"),
        (Atoms(perovskite(), pbc=(1, 1, 0)), NPT | {"pressure": {0: 0, 9: 1}}, ValueError, "can't act on a slab"),
        (water(), {"ensemble": "langevin", "pressure": 1}, ValueError, "Choose npt"),
        (water(), {"resume": True, "output": None}, ValueError, "resume needs"),
        (water(), {"callback": []}, TypeError, "callback must be"),
        ("POSCAR", {}, TypeError, "ase.io.read"),
        ([water(), None], {}, TypeError, r"structures\[1\]"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_writes_nothing(md, structures, options, error, message):
    with pytest.raises(error, match=message):
        md(structures, **{"output": "md"} | options)
    assert os.listdir() == []


def test_files_are_replaced_only_when_told(md):
    md(water(), interval=1, output="md")
    with pytest.raises(freshet.FreshetError, match="overwrite=True"):
        md(perovskite(), output="md")
    assert len(frames()) == 5
    md(perovskite(), output="md", overwrite=True)
    assert [len(frame) for frame in frames()] == [10, 10]
    assert len(log()) == 2

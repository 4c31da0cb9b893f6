"""The velocities that a run starts with, and its centre of mass."""

import warnings

import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixCartesian
from calculator_helpers import DEVICES, assert_close
from md_helpers import KINETIC, TEMPERATURE, argon, frames, log, write_pair_model

import freshet

THERMOSTATS = ["langevin", "npt"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair_model("pair.freshet", 1)


def md(structures, steps=20, **options):
    common = {"device": "cpu", "dtype": "float64", "threads": 1, "seed": 1}
    return freshet.md(structures, "pair.freshet", steps, **common | options)


def isotopes():
    atoms = argon(5.5)
    atoms.set_masses(np.geomspace(4, 200, 8))
    atoms.rattle(0.1)
    return atoms


def moving(drift=0.0):
    """`drift` is the velocity of the centre of mass."""
    atoms, velocities = isotopes(), np.random.default_rng(0).normal(0, 0.03, (8, 3))
    atoms.set_velocities(velocities - np.average(velocities, axis=0, weights=atoms.get_masses()) + drift)
    return atoms


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ensemble", ["nve", *THERMOSTATS])
def test_the_centre_of_mass_stays_at_rest(ensemble, device):
    atoms = isotopes()
    md(atoms, 100, ensemble=ensemble, temperature=900, device=device, output="md")
    assert np.abs(frames()[-1].positions - atoms.positions).max() > 0.1
    for frame, row in zip(frames(), log(), strict=True):
        assert_close(frame.get_momenta().sum(axis=0), 0)
        assert_close(frame.get_center_of_mass(scaled=True), atoms.get_center_of_mass(scaled=True))
        assert row[TEMPERATURE] == pytest.approx(2 * frame.get_kinetic_energy() / (21 * units.kB), abs=0.01)


@pytest.mark.parametrize(("mask", "count"), [((0, 0, 0), 21), ((0, 0, 1), 20), ((1, 0, 1), 19), ((1, 1, 1), 18)])
def test_new_velocities_have_the_temperature_in_the_degrees_of_freedom_that_are_left(mask, count):
    atoms, is_free = isotopes(), np.logical_not(mask)
    atoms.set_constraint(FixCartesian([2, 5], mask))
    last = md(atoms, ensemble="langevin", temperature=700, output="md")
    assert frames()[0].get_kinetic_energy() == pytest.approx(count * units.kB * 700 / 2)
    assert log()[0, TEMPERATURE] == 700
    assert_close((last.get_center_of_mass() - atoms.get_center_of_mass())[is_free], 0)
    assert (np.abs(last.get_momenta().sum(axis=0)[~is_free]) > 1e-3).all()  # the fixed atoms take it up


def test_new_velocities_give_light_and_heavy_atoms_the_same_energy():
    first = md(isotopes().repeat(8), 0, temperature=800)
    energies = (first.get_momenta() ** 2 / first.get_masses()[:, None]).reshape(-1, 8, 3).mean(axis=(0, 2))
    np.testing.assert_allclose(energies, units.kB * 800, rtol=0.11)  # three standard deviations


@pytest.mark.parametrize("ensemble", THERMOSTATS)
@pytest.mark.parametrize("drift", [0, 0.05])
def test_a_thermostat_keeps_a_frames_velocities_less_their_drift(ensemble, drift):
    last = md(moving(drift), ensemble=ensemble, temperature=2000, output="md")
    assert_close(frames()[0].get_momenta(), moving().get_momenta())
    assert_close(last.get_center_of_mass(scaled=True), moving().get_center_of_mass(scaled=True))


def test_nve_keeps_a_total_momentum_and_does_not_take_it_for_heat():
    atoms = moving(0.2)
    with pytest.warns(UserWarning, match="will carry its centre of mass"):
        last = md(atoms, output="md")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        still = md(moving(), output="still")
    assert_close(last.positions, still.positions + 0.2 * 20 * units.fs)
    assert_close(last.get_velocities(), still.get_velocities() + 0.2)
    assert_close(log()[:, TEMPERATURE], log("still")[:, TEMPERATURE])
    assert log()[0, KINETIC] == pytest.approx(atoms.get_kinetic_energy(), abs=1e-6)


@pytest.mark.parametrize("ensemble", ["nve", *THERMOSTATS])
def test_velocities_are_drawn_when_asked_for(ensemble):
    options = {"ensemble": ensemble, "temperature": 500}
    drawn = md(moving(), 0, draw_velocities=True, **options)
    assert_close(drawn.get_momenta(), md(isotopes(), 0, **options).get_momenta())


def test_with_no_temperature_a_structure_starts_at_rest():
    with pytest.warns(UserWarning, match="starts at rest"):
        md(isotopes(), output="md")
    assert not frames()[0].get_momenta().any()
    assert frames()[-1].get_momenta().any()


@pytest.mark.parametrize("ensemble", ["nve", *THERMOSTATS])
def test_one_atom_stays_at_rest(ensemble):
    with pytest.warns(UserWarning, match="make a supercell"):
        last = md(Atoms("Ar", cell=[2.8] * 3, pbc=True), ensemble=ensemble, temperature=500, output="md")
    assert_close(last.positions, 0)
    assert_close(last.get_momenta(), 0)
    assert not log()[:, TEMPERATURE].any()


@pytest.mark.parametrize(
    ("structures", "options", "message"),
    [
        (moving(), {"ensemble": "langevin"}, "needs a temperature"),
        (isotopes(), {"ensemble": "npt"}, "needs a temperature"),
        (moving(), {"draw_velocities": True}, "need a temperature"),
        (moving(), {"temperature": 300}, "has velocities.*draw_velocities=True"),
        ([isotopes(), moving()], {"temperature": 300}, "Replica 1 has velocities"),
        ([moving(), isotopes(), moving()], {}, "Replicas 0 and 2 would be identical"),
        ([isotopes()] * 2, {"temperature": 0}, "would be identical"),
        ([moving()] * 2, {"ensemble": "langevin", "temperature": 0}, "would be identical"),
    ],
)
def test_nothing_is_guessed(structures, options, message):
    with pytest.raises(ValueError, match=message):
        md(structures, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 300, "draw_velocities": True},
        {"ensemble": "langevin", "temperature": 300},
        {"ensemble": "npt", "temperature": 0, "pressure": [0, 5]},
    ],
)
def test_replicas_of_one_frame_part(options):
    first, second = md([moving()] * 2, **options)
    assert np.abs(first.positions - second.positions).max() > 1e-3

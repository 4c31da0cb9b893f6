"""The thermostat and the barostat give the right means and fluctuations.

Replicas are independent, so the scatter between them gives a standard error however their frames are correlated.
"""

import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixCartesian
from calculator_helpers import DEVICES, exact
from md_helpers import PRESSURE, REACH, TEMPERATURE, VOLUME, argon, log, write_pair_model

import freshet

on_each_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(scope="module")
def gas(tmp_path_factory):
    return write_pair_model(tmp_path_factory.mktemp("gas") / "gas.freshet", 0)


@pytest.fixture(scope="module")
def spheres(tmp_path_factory):
    return write_pair_model(tmp_path_factory.mktemp("spheres") / "spheres.freshet", 1)


def sample(replicas, model, measure, after=0, **options):
    """[quantities, frames, replicas], from the frames at step `after` and later."""
    rows = []

    def note(step, frame):
        if step >= after:
            rows.append([np.atleast_1d(measure(atoms)) for atoms in frame])

    freshet.md(replicas, model, callback=note, seed=1, threads=1, **options)
    return np.moveaxis(rows, 2, 0)


def assert_mean(samples, expected, precision):
    """Within four standard errors. One must be below `precision` times the value, or the check would be weak."""
    means = np.atleast_2d(samples).mean(axis=0)
    error = means.std(ddof=1) / np.sqrt(len(means))
    assert error < precision * abs(expected)
    assert abs(means.mean() - expected) < 4 * error


@on_each_device
def test_each_replica_has_the_kinetic_energy_and_its_spread_for_its_own_temperature(spheres, device):
    atoms = argon()
    atoms.set_masses(np.geomspace(4, 200, 8))
    temperatures, shares = np.array([300, 1200] * 40), atoms.get_masses() / atoms.get_masses().sum()
    options = {"ensemble": "langevin", "friction": 50, "timestep": 2, "steps": 700, "interval": 20, "device": device}

    def measure(atoms):
        each = (atoms.get_momenta() ** 2).sum(axis=1) / (2 * atoms.get_masses())
        return each.sum(), each[0], each[-1]

    energies = sample([atoms] * 80, spheres, measure, 100, temperature=temperatures, **options)
    for temperature in (300, 1200):
        total, lightest, heaviest = energies[..., temperatures == temperature] / (units.kB * temperature)
        assert_mean(total, 10.5, 0.012)  # a gamma distribution, for 24 momenta less the centre of mass's three
        assert_mean((total - 10.5) ** 2, 10.5, 0.06)
        # Each atom lacks its own share of the centre of mass's energy.
        assert_mean(lightest, 1.5 * (1 - shares[0]), 0.04)
        assert_mean(heaviest, 1.5 * (1 - shares[-1]), 0.04)


@on_each_device
@pytest.mark.parametrize("mask", [(0, 0, 0), (0, 0, 1), (1, 1, 1)], ids=["free", "z fixed", "atom fixed"])
def test_the_log_of_three_atoms_has_the_thermostats_temperature(gas, device, mask, tmp_path):
    atoms = argon()[:3]
    atoms.set_masses([4, 40, 200])
    atoms.set_constraint(FixCartesian([1], mask))
    options = {"ensemble": "langevin", "friction": 1000, "interval": 2, "seed": 1, "threads": 1, "device": device}
    freshet.md([atoms] * 12, gas, 300, temperature=500, output=tmp_path / "md", **options)
    temperatures = np.transpose([log(tmp_path / f"md.{index}")[1:, TEMPERATURE] for index in range(12)])
    assert_mean(temperatures, 500, 0.025)  # one degree of freedom more or fewer is 14% or more


@on_each_device
def test_a_pair_has_the_potential_energy_and_its_spread_from_boltzmanns_weights(spheres, device):
    side, temperature, calculator = 2 * REACH, 6000, exact(spheres)
    distances = (np.arange(300) + 0.5) * REACH / 300
    energies = np.array([calculator.get_potential_energy(Atoms("Ar2", [(0, 0, 0), (r, 0, 0)])) for r in distances])
    shells = 4 * np.pi * distances**2 * REACH / 300
    weights = shells * np.exp(-energies / (units.kB * temperature))
    weights /= weights.sum() + side**3 - shells.sum()  # in the rest of the cell, the energy is zero

    pair = Atoms("Ar2", [(0, 0, 0), (3, 1, 1)], cell=[side] * 3, pbc=True)
    options = {"ensemble": "langevin", "friction": 5, "timestep": 8, "steps": 1400, "interval": 40, "device": device}
    (sampled,) = sample([pair] * 200, spheres, Atoms.get_potential_energy, 200, temperature=temperature, **options)
    assert_mean(sampled, weights @ energies, 0.05)
    assert_mean(sampled**2, weights @ energies**2, 0.1)


@pytest.mark.parametrize(("options", "friction"), [({"friction": 25}, 25), ({}, 1)], ids=["given", "default"])
def test_friction_is_in_inverse_picoseconds(gas, options, friction):
    atoms, signs = argon().repeat(10), np.resize([1, -1], (8000, 1))
    atoms.set_velocities(signs * np.full(3, 0.1))
    last = freshet.md(atoms, gas, 20, ensemble="langevin", temperature=300, timestep=2, seed=1, device="cpu", **options)
    assert_mean((signs * last.get_velocities()).ravel(), 0.1 * np.exp(-friction * 0.04), 0.005)


@on_each_device
def test_an_ideal_gas_has_the_exact_volume_distribution(gas, device):
    # With the centre of mass held, the density goes as V^(N-1) exp(-P V / kT), so mean and variance are N kT / P.
    pressure, unit = 0.005, units.kB * 300 / (0.005 * units.GPa)
    options = {"ensemble": "npt", "temperature": 300, "friction": 10, "barostat_time": 1e-4, "device": device}
    options |= {"steps": 4000, "interval": 200, "pressure": pressure}

    def measure(atoms):
        return atoms.get_volume(), -atoms.get_stress(include_ideal_gas=True)[:3].mean() / units.GPa

    nine = argon((9 * unit) ** (1 / 3)) + Atoms("Ar", [(4, 4, 4)])
    volumes, pressures = sample([nine] * 120, gas, measure, 800, **options)
    assert_mean(volumes / unit, 9, 0.02)  # so N - 1 or N + 1 would be over five standard errors away
    assert_mean((volumes / unit - 9) ** 2, 9, 0.09)
    assert_mean(pressures, pressure, 0.02)  # the atoms' own motion gives what the barostat takes for it


@on_each_device
def test_soft_spheres_have_the_pressure_and_the_ratio_of_volume_distributions(spheres, device, tmp_path):
    pressures, thermal_energy = np.array([0.9, 1.2] * 40), units.kB * 600
    options = {"ensemble": "npt", "temperature": 600, "friction": 20, "timestep": 4, "barostat_time": 0.025}
    options |= {"steps": 3000, "interval": 30, "seed": 1, "threads": 1, "device": device}
    freshet.md([argon(5.9)] * 80, spheres, pressure=pressures, output=tmp_path / "md", **options)
    rows = np.array([log(tmp_path / f"md.{index}")[15:] for index in range(80)]).T
    for pressure in (0.9, 1.2):
        assert_mean(rows[PRESSURE][:, pressures == pressure], pressure, 0.025)
    assert (8 * thermal_energy / rows[VOLUME]).mean() < 0.45 * units.GPa  # most of it comes from the forces

    # Whatever the model, log(p_high(V) / p_low(V)) is a line of slope -(P_high - P_low) / kT (Shirts, 2013).
    groups = np.split(rows[VOLUME], 10, axis=1)
    slopes = [logistic_slope(group[:, 0::2].ravel(), group[:, 1::2].ravel()) for group in groups]
    assert_mean(slopes, -0.3 * units.GPa / thermal_energy, 0.12)


def logistic_slope(low, high):
    """The most likely slope of the log of the ratio of two samples' densities, by Newton's method."""
    values, is_high = np.concatenate([low, high]), np.repeat([0, 1], [len(low), len(high)])
    design, line = np.stack([np.ones_like(values), values - values.mean()], axis=1), np.zeros(2)
    for _ in range(20):
        chance = 1 / (1 + np.exp(-design @ line))
        line += np.linalg.solve(design.T * chance * (1 - chance) @ design, design.T @ (is_high - chance))
    return line[1]


def test_the_barostats_time_is_the_relaxation_time_for_a_bulk_modulus_of_20_gpa(spheres):
    def pressure(side):
        return -exact(spheres).get_stress(argon(side))[0] / units.GPa

    side, strain = 4.0, 1e-4
    modulus = (pressure(side * (1 - strain)) - pressure(side * (1 + strain))) / (6 * strain)
    # A cold lattice feels no forces, so only its volume moves. This makes its time 0.1 ps.
    options = {"ensemble": "npt", "temperature": 0, "pressure": pressure(side), "barostat_time": 0.1 * modulus / 20}
    last = freshet.md(argon(side * (1 + strain)), spheres, 100, dtype="float64", device="cpu", **options)
    assert last.cell[0, 0] / side - 1 == pytest.approx(strain * 0.99**100, rel=2e-3)

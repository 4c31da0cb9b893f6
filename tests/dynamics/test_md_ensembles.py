"""The thermostat and the barostat give the right means and fluctuations.

Replicas are independent, so the scatter between them gives a standard error however their frames are correlated.
FRESHET_LONG_TESTS=1 gives some tests more replicas, and `-s` shows the figures.
"""

import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixBondLengths, FixCartesian, FixedLine, FixedPlane, Hookean
from calculator_helpers import DEVICES, exact
from md_helpers import (
    PRESSURE,
    REACH,
    RUNS,
    TEMPERATURE,
    VOLUME,
    argon,
    column,
    constrained,
    log,
    rigid_waters,
    sheared,
    write_pair_model,
)
from stress.lengths import length

import freshet

pytestmark = pytest.mark.filterwarnings("error:.*broke down", "ignore:A single atom")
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
    print(f"{means.mean():.5g} +- {error:.2g}, expected {expected:.5g}")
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


def kinetic_energies(replicas, model, **options):
    """[frames, replicas], in units of kT."""
    common = {"temperature": 600, "timestep": 2, "steps": 300, "interval": 5}
    return sample(replicas, model, Atoms.get_kinetic_energy, 50, **common | options)[0] / (units.kB * 600)


BUSSI, LANGEVIN = {"ensemble": "nvt", "thermostat_time": 0.01}, {"ensemble": "langevin", "friction": 100}


@on_each_device
@pytest.mark.parametrize(
    ("atoms", "thermostat", "freedom"),
    [
        (argon(5.5), BUSSI, 21),
        (constrained(argon(5.5)[:1], FixedLine(0, (1, 2, 3)), Hookean(0, (0, 0, 0), 1, 0)), BUSSI, 1),
        (constrained(argon(5.5)[:2], FixBondLengths([(0, 1)])), BUSSI, 2),
        (rigid_waters(3.5, 1), LANGEVIN, 3),
        (constrained(argon(5.5)[:3], FixedLine(0, (1, 1, 0)), FixedPlane(1, (1, -1, 2))), LANGEVIN, 5),
        (RUNS["everything"][0], LANGEVIN | {"friction": 400}, 6),
    ],
    ids=["free", "one", "two", "water", "line and plane", "everything"],
)
def test_the_kinetic_energy_has_the_gamma_distribution_of_the_degrees_of_freedom(
    spheres, device, atoms, thermostat, freedom
):
    energies = kinetic_energies(
        [atoms] * length(16, 160) * (2 if freedom < 3 else 1), spheres, device=device, **thermostat
    )
    assert_mean(energies, freedom / 2, length(0.4, 0.12) / np.sqrt(10 * freedom))
    assert_mean((energies - freedom / 2) ** 2, freedom / 2, length(0.3, 0.1))


def test_the_thermostat_time_is_that_in_which_the_kinetic_energy_relaxes(gas):
    options = {"ensemble": "nvt", "timestep": 2, "seed": 1, "device": "cpu", "dtype": "float64"}
    warm = freshet.md(argon(), gas, 0, temperature=300, **options)
    for given, picoseconds in [({}, 0.1), ({"thermostat_time": 0.03}, 0.03)]:
        cold = freshet.md(warm, gas, 20, temperature=0, **options, **given)
        assert cold.get_kinetic_energy() / warm.get_kinetic_energy() == pytest.approx(np.exp(-0.04 / picoseconds))
        # Rescaling turns no atom, which is why it leaves diffusion alone.
        np.testing.assert_allclose(cold.get_momenta(), warm.get_momenta() * np.exp(-0.02 / picoseconds), atol=1e-12)


@on_each_device
@pytest.mark.parametrize(
    ("atoms", "options"),
    [
        (argon(), {"barostat": "aniso", "thermostat": "bussi"}),
        (sheared(argon()), {"barostat": "tri"}),
        (sheared(argon()), {"barostat": "tri", "barostat_axes": "ab"}),
        (constrained(argon(), FixCartesian([0], (1, 1, 0))), {"barostat_axes": "c"}),
    ],
    ids=["aniso", "tri", "plane", "one axis"],
)
def test_every_barostat_gives_an_ideal_gas_the_exact_volume_distribution(gas, device, atoms, options):
    atoms, pressure = atoms.copy(), 0.005
    unit = units.kB * 300 / (pressure * units.GPa)
    atoms.set_cell(atoms.cell * (8 * unit / atoms.get_volume()) ** (1 / 3), scale_atoms=True)
    # The cell's shape has no restoring force in a gas, so the run is kept short.
    settings = {"ensemble": "npt", "temperature": 300, "pressure": pressure, "steps": 1800, "interval": 300}
    settings |= {"barostat_time": 1.25e-4 * len(options.get("barostat_axes", "abc")) / 3, "device": device}
    (volumes,) = sample([atoms] * length(50, 400), gas, Atoms.get_volume, 900, **settings, **options)
    assert_mean(volumes / unit, 8, length(0.05, 0.02))
    assert_mean((volumes / unit - 8) ** 2, 8, length(0.3, 0.1))


@pytest.mark.parametrize("barostat", ["iso", "tri"])
def test_the_cell_of_an_ideal_gas_moves_alike_for_atoms_and_for_as_many_rigid_molecules(gas, barostat):
    options = {"ensemble": "npt", "barostat": barostat, "temperature": 300, "barostat_time": 0.1, "seed": 1}
    atoms, molecules = (freshet.md(start, gas, 50, device="cpu", **options) for start in (argon(), rigid_waters()))
    assert abs(atoms.get_volume() - 216) > 1
    np.testing.assert_allclose(molecules.cell, atoms.cell, atol=1e-12)


@on_each_device
def test_rigid_molecules_have_the_pressure_that_their_bonds_forces_give_too(spheres, device, tmp_path):
    """The barostat uses the molecular virial. The check uses the atoms', with the bonds' forces worked out here."""
    start = rigid_waters(7.0)
    first, second = start.constraints[0].pairs.T
    incidence = np.eye(24)[second] - np.eye(24)[first]

    def atomic_pressure(atoms):
        masses, forces = atoms.get_masses(), atoms.get_forces(apply_constraint=False)
        bonds = incidence @ atoms.positions
        bonds -= (bonds / atoms.cell.lengths()).round() * atoms.cell.lengths()
        pushed = (bonds * (incidence @ (forces / masses[:, None]))).sum(axis=1)
        swung = ((incidence @ atoms.get_velocities()) ** 2).sum(axis=1)
        tensions = np.linalg.solve(incidence / masses @ incidence.T * (bonds @ bonds.T), pushed + swung)
        virial = 2 * atoms.get_kinetic_energy() - tensions @ (bonds**2).sum(axis=1)
        return (virial / (3 * atoms.get_volume()) - atoms.get_stress()[:3].mean()) / units.GPa

    options = {"ensemble": "npt", "temperature": 600, "pressure": 1.5, "friction": 20, "barostat_time": 0.02}
    options |= {"steps": 900, "interval": 25, "timestep": 2, "device": device, "output": tmp_path / "md"}
    (pressures,) = sample([start] * length(12, 48), spheres, atomic_pressure, 200, **options)
    assert_mean(pressures, 1.5, length(0.05, 0.02))
    assert_mean(
        np.transpose([log(tmp_path / f"md.{index}")[8:, PRESSURE] for index in range(length(12, 48))]),
        1.5,
        length(0.05, 0.02),
    )


@on_each_device
def test_a_tethered_atom_has_boltzmanns_distribution(gas, device):
    atom = Atoms("Ar", [(1, 2, 3)], masses=[4], constraint=Hookean(0, (1, 2, 3), 2, 0))
    options = {"temperature": 600, "timestep": 4, "steps": 400, "interval": 10, "device": device, **LANGEVIN}
    (energies,) = sample([atom] * 40, gas, Atoms.get_potential_energy, 50, **options)
    assert_mean(energies / (units.kB * 600), 1.5, 0.03)


@pytest.mark.parametrize("name", RUNS)
def test_the_conserved_energy_has_only_the_integrators_error(spheres, name, tmp_path):
    atoms, options = RUNS[name]
    errors = []
    for timestep in (1, 0.25):
        settings = {"temperature": 900, "timestep": timestep, "seed": 1, "device": "cpu", "dtype": "float64"} | options
        freshet.md(atoms, spheres, round(200 / timestep), output=tmp_path / "md", overwrite=True, threads=1, **settings)
        total = column("total[eV]", tmp_path / "md")
        errors.append(np.ptp(column("conserved[eV]", tmp_path / "md") if options else total))
        assert not options or errors[-1] < 0.02 * np.ptp(total)
    # It falls with the square of the step, but the barostat's noise grows as the root. The log has six decimals.
    assert errors[1] < max(errors[0] / (3 if "barostat_time" in options else 8), 3e-6)


@on_each_device
@pytest.mark.parametrize("thermostat", [{"ensemble": "nvt", "thermostat_time": 1e-5}, LANGEVIN | {"friction": 1e5}])
def test_each_replica_follows_its_own_ramp_of_several_segments(gas, device, thermostat):
    ramps = [{0: 300, 10: 3000, 14: 3000, 30: 100}, {0: 1000, 20: 2000}, 500]
    options = {"temperature": ramps, "interval": 1, "device": device, **thermostat}
    (temperatures,) = sample([argon(20).repeat(4)] * 3, gas, Atoms.get_temperature, **options)
    assert len(temperatures) == 31  # the run ends with the longest ramp
    for found, ramp in zip(temperatures.T, [*ramps[:2], {0: 500}], strict=True):
        shares = found / np.interp(range(31), list(ramp), list(ramp.values())) * 512 / 511
        assert np.abs(shares - 1).max() < 4 * np.sqrt(2 / 1533)
        assert_mean(shares[1:], 1, 0.01)


@pytest.mark.parametrize("barostat", ["iso", "aniso", "tri"])
def test_a_cold_lattice_follows_a_ramp_of_the_pressure(spheres, barostat, tmp_path):
    ramp, start = {0: 3, 300: 6, 400: 6, 600: 4}, argon(4.4)[:1]
    start.cell = np.eye(3) * 2.2
    options = {"ensemble": "npt", "temperature": 0, "pressure": ramp, "barostat": barostat, "barostat_time": 0.002}
    freshet.md(start, spheres, output=tmp_path / "md", device="cpu", dtype="float64", **options)
    steps, pressures = (column(title, tmp_path / "md")[3:] for title in ("step", "P[GPa]"))
    np.testing.assert_allclose(pressures, np.interp(steps, list(ramp), list(ramp.values())), atol=0.05)

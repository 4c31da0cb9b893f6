"""The core's integrators, step for step against ones written with the calculator's forces and numpy's Philox."""

import numpy as np
import pytest
from ase import Atoms, units
from backends import ONE_OF_EACH, Backend, compute, disordered, model_of, shared_engine
from synthetic import CUTOFF

from freshet import StructureError, _core
from freshet.core.devices import nvrtc_libraries

TIMESTEP, SEED, THERMAL_ENERGY, PRESSURE = 2 * units.fs, 2**63 + 5, 0.3, 0.02
NVE, LANGEVIN = {}, {"friction": 0.02 / units.fs}
NPT = LANGEVIN | {"cell_mobility": 0.02}
WANDERING = NPT | {"free_centre_of_mass": True}
on_each_device = pytest.mark.parametrize("backend", ONE_OF_EACH)


def hot(repeats=(2, 2, 2), seed=0, pbc=True):
    atoms = disordered(repeats, seed, pbc)
    atoms.set_masses(np.linspace(10, 30, len(atoms)))
    atoms.set_momenta(np.random.default_rng(seed).normal(0, 2.5, (len(atoms), 3)))
    return atoms


def start(engine, replicas, ensemble, **each):
    dynamics = _core.Dynamics(engine, timestep=TIMESTEP, seed=SEED, **ensemble)
    for atoms in replicas:
        arrays = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
        state = {"masses": atoms.get_masses(), "momenta": atoms.get_momenta()}
        dynamics.add(*arrays, **state, thermal_energy=THERMAL_ENERGY, pressure=PRESSURE, **each)
    return dynamics


def normals(replica, step, item):
    # numpy counts up before it draws.
    generator = np.random.Philox(key=SEED + (replica << 64), counter=(item + (step << 64) - 1) % 2**256)
    first, second = np.random.Generator(generator).random(4).reshape(2, 2).T
    return (np.sqrt(-2 * np.log(1 - first)) * np.exp(2j * np.pi * second)).view(float)


def by_hand(atoms, replica, steps, friction=0, cell_mobility=0, fixed=False, free_centre_of_mass=False):
    engine, atoms = shared_engine(Backend("cpu"), "gate"), atoms.copy()
    masses, free, damping = atoms.get_masses()[:, None], np.logical_not(fixed), np.exp(-friction * TIMESTEP)
    momenta, results = free * atoms.get_momenta(), compute(engine, atoms)
    held = np.broadcast_to(free, momenta.shape).all(axis=0) & (friction > 0 and not free_centre_of_mass)
    gas_atoms = len(atoms) if free_centre_of_mass else len(atoms) - 1
    for step in range(steps):
        if cell_mobility:
            volume, rate = atoms.get_volume(), cell_mobility * TIMESTEP
            pressure = (gas_atoms * THERMAL_ENERGY - results.virial[:3].sum() / 3) / volume
            growth = (
                rate * (pressure - PRESSURE)
                + np.sqrt(2 * rate * THERMAL_ENERGY / volume) * normals(replica, step, 0)[0]
            )
            atoms.set_cell(atoms.cell * np.exp(growth / 3), scale_atoms=True)
        momenta += free * TIMESTEP / 2 * results.forces
        momenta -= held * masses * momenta.sum(axis=0) / masses.sum()
        atoms.positions += TIMESTEP / 2 * momenta / masses
        noise = np.array([normals(replica, step, atom + 1)[:3] for atom in range(len(atoms))]) if friction else 0
        momenta = damping * momenta + free * np.sqrt((1 - damping**2) * masses * THERMAL_ENERGY) * noise
        momenta -= held * masses * momenta.sum(axis=0) / masses.sum()
        atoms.positions += TIMESTEP / 2 * momenta / masses
        results = compute(engine, atoms)
        momenta += free * TIMESTEP / 2 * results.forces
    atoms.set_momenta(momenta)
    return atoms, results


def assert_frame(frame, atoms, results):
    pairs = [(frame.positions, atoms.positions), (frame.cell, atoms.cell), (frame.momenta, atoms.get_momenta())]
    pairs += [
        (getattr(frame.results, name), getattr(results, name)) for name in ("energy", "energies", "forces", "virial")
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@on_each_device
@pytest.mark.parametrize("ensemble", [NVE, LANGEVIN, NPT, WANDERING], ids=["nve", "langevin", "npt", "free centre"])
def test_replicas_follow_the_equations_through_several_lists(backend, ensemble):
    replicas = [hot(), hot((1, 1, 2), 1), hot((3, 2, 2), 2, pbc="cell_mobility" in ensemble or (True, False, True))]
    dynamics = start(shared_engine(backend, "gate"), replicas, ensemble)
    for until in (0, 1, 7, 40):
        dynamics.run(until)
    for index, (frame, atoms) in enumerate(zip(dynamics.frames(), replicas, strict=True)):
        assert frame.step == 40
        assert np.abs(frame.positions - atoms.positions).max() > 0.5
        assert_frame(frame, *by_hand(atoms, index, 40, **ensemble))


@pytest.mark.parametrize("backend", ONE_OF_EACH[1:])
def test_a_system_of_several_tiles(backend):
    cell = hot()
    dynamics = start(shared_engine(backend, "gate"), [cell.repeat((4, 4, 70 if backend.device == "cuda" else 5))], NVE)
    dynamics.run(12)
    expected, _ = by_hand(cell, 0, 12)
    assert np.abs(dynamics.frames()[0].momenta.reshape(-1, 8, 3) - expected.get_momenta()).max() < 1e-7


@on_each_device
@pytest.mark.parametrize("axes", [(True, True, True), (False, False, True)], ids=["xyz", "z"])
def test_fixed_coordinates_stay(backend, axes):
    atoms, fixed = hot(), (np.random.default_rng(0).random((8, 3)) < 0.4) & axes
    dynamics = start(shared_engine(backend, "gate"), [atoms], LANGEVIN, fixed=fixed)
    dynamics.run(10)
    (frame,) = dynamics.frames()
    np.testing.assert_array_equal(frame.positions[fixed], atoms.positions[fixed])
    assert_frame(frame, *by_hand(atoms, 0, 10, **LANGEVIN, fixed=fixed))


@pytest.mark.parametrize("backend", ONE_OF_EACH[1:])
@pytest.mark.parametrize("ensemble", [LANGEVIN, NPT], ids=["langevin", "npt"])
def test_a_thermostat_stops_the_centre_of_mass_of_replicas_of_any_size(backend, ensemble):
    # One atom, part of a warp, several warps, and more atoms than a block has threads.
    replicas = [hot()[:1], hot((1, 1, 2)), hot((5, 3, 3)), hot((7, 7, 7))]
    dynamics = start(shared_engine(backend, "gate"), replicas, ensemble)
    dynamics.run(5)
    for frame, atoms in zip(dynamics.frames(), replicas, strict=True):
        assert np.abs(atoms.get_momenta().sum(axis=0)).max() > 0.1
        np.testing.assert_allclose(frame.momenta.sum(axis=0), 0, atol=1e-10)
        moved = Atoms(positions=frame.positions, cell=frame.cell, masses=atoms.get_masses())
        np.testing.assert_allclose(
            moved.get_center_of_mass(scaled=True), atoms.get_center_of_mass(scaled=True), rtol=0, atol=1e-12
        )


@on_each_device
def test_a_frame_is_all_that_a_restart_needs_and_the_engine_may_serve_others_between_runs(backend):
    engine, atoms = shared_engine(backend, "gate"), hot()
    first = start(engine, [atoms], NPT)
    first.run(6)
    (frame,) = first.frames()
    saved = Atoms(atoms, cell=frame.cell)
    saved.positions, saved.arrays["momenta"] = frame.positions, frame.momenta
    second = start(engine, [saved], NPT, step=frame.step)
    for until in (9, 15):
        for dynamics in (first, second):
            dynamics.run(until)
            compute(engine, disordered((3, 1, 1)))
    for dynamics in (first, second):
        assert_frame(dynamics.frames()[0], *by_hand(atoms, 0, 15, **NPT))


@on_each_device
def test_a_step_that_is_too_long_is_not_taken(backend):
    atoms = hot()
    atoms.set_masses([0.01] * len(atoms))
    atoms.set_momenta(np.zeros((8, 3)))
    dynamics = start(shared_engine(backend, "gate"), [hot(), atoms], NVE)
    with pytest.raises(StructureError, match=r"Replica 1: The run broke down in step (\d+).*shorter steps") as raised:
        dynamics.run(1000)
    _, frame = dynamics.frames()
    assert f"in step {frame.step + 1}." in str(raised.value)
    assert_frame(frame, *by_hand(atoms, 1, frame.step))


@on_each_device
def test_atoms_that_meet_leave_the_step_before(backend):
    # So heavy that no force deflects them.
    pair = Atoms(
        "O2", [(0, 0, 0), (2, 0, 0)], masses=[1e15] * 2, momenta=[(0.2e15 / TIMESTEP, 0, 0), (-0.2e15 / TIMESTEP, 0, 0)]
    )
    dynamics = start(shared_engine(backend, "gate"), [hot(), pair], NVE)
    with pytest.raises(
        StructureError, match=r"Replica 1: The run broke down in step 5\. Atoms 0 and 1 are at the same"
    ):
        dynamics.run(10)
    bystander, frame = dynamics.frames()
    assert frame.step == 4
    np.testing.assert_allclose(frame.positions[:, 0], [0.8, 1.2])
    assert_frame(bystander, *by_hand(hot(), 0, 4))


@on_each_device
def test_a_surprise_stops_steps_that_were_queued_ahead(backend):
    """A heavy atom creeps into the range of a very light one, which then shoots off."""
    pair = Atoms("O2", [(0, 0, 0), (CUTOFF + 0.0065, 0, 0)], masses=[1e15, 1e-9])
    pair.set_momenta([(1e12 / TIMESTEP, 0, 0), (0, 0, 0)])
    slow = hot((1, 1, 2))
    slow.set_masses([1e6] * 2)

    def run_to(stops):
        dynamics = start(shared_engine(backend, "gate"), [slow, pair], NVE)
        with pytest.raises(StructureError, match="Replica 1: The run broke down") as raised:
            for until in stops:
                dynamics.run(until)
        return str(raised.value), dynamics.frames()

    (message, frames), (expected_message, expected_frames) = run_to([300]), run_to(range(301))
    assert message == expected_message
    for frame, expected in zip(frames, expected_frames, strict=True):
        assert frame.step == expected.step > 6
        np.testing.assert_allclose(frame.positions, expected.positions, rtol=0, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_deterministic_run_repeats_its_bits(device):
    def momenta(threads, stops):
        engine = Backend(device, "float32").engine(model_of("gate"), threads, deterministic=True)
        dynamics = start(engine, [hot((3, 3, 3))], NPT)
        for until in stops:
            dynamics.run(until)
        return dynamics.frames()[0].momenta

    np.testing.assert_array_equal(momenta(1, [20]), momenta(3, [3, 20]))


@pytest.mark.parametrize(
    ("atoms", "each", "cause"),
    [
        (hot(pbc=(True, True, False)), {}, "periodic in all three"),
        (hot(), {"fixed": np.eye(8, 3)}, "would move the fixed atoms"),
        (Atoms(hot(), masses=[1, 0] * 4), {}, "Atom 1 needs a positive mass"),
    ],
)
def test_refusals(atoms, each, cause):
    with pytest.raises(StructureError, match=cause):
        start(shared_engine(Backend("cpu"), "gate"), [atoms], NPT, **each)


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
def test_the_gpus_kernels_compile():
    assert _core.compile_kernels(None, 90, nvrtc=nvrtc_libraries()) > 100_000

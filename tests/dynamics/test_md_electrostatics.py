"""Dynamics with Coulomb sums, whose frames carry the calculator's charges and dipoles."""

import ase.io
import numpy as np
import pytest
from ase import units
from backends import disordered
from batch_helpers import EXACT, sheared, slab
from calculator_helpers import DEVICES, water
from electrostatic import assert_has_electric_results, wide_graph, write_electrostatic_model, write_model_without_energy

import freshet
from freshet.errors import FreshetError
from freshet.graph.model_file import serialise

NAMES = ("energy", "forces", "charges", "dipole")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_electrostatic_model(tmp_path_factory.mktemp("electric") / "charged.freshet", conserves=True)


@pytest.mark.parametrize("device", DEVICES)
def test_a_cell_that_changes(model, device, tmp_path):
    atoms = sheared()
    atoms.info["charge"] = 1
    options = {"ensemble": "npt", "barostat": "tri", "temperature": 600, "seed": 0, "interval": 4}
    last = freshet.md(atoms, model, 9, output=tmp_path / "run", **options, **EXACT | {"device": device})
    frames = ase.io.read(tmp_path / "run.traj", ":")
    assert len(frames) == 4 and last.get_volume() != atoms.get_volume()
    assert_has_electric_results([*frames, last], model, *NAMES, "stress")


@pytest.mark.parametrize("device", DEVICES)
def test_replicas_with_born_charges_move_as_without_frames(model, device, tmp_path):
    replicas = [water(), slab()]
    replicas[0].info["charge"] = -1
    options = {"temperature": 600, "seed": 0, **EXACT, "device": device}
    lasts = freshet.md(replicas, model, 4, interval=2, born_charges=True, output=tmp_path / "run", **options)
    frames = [*lasts, *ase.io.read(tmp_path / "run.0.traj", ":"), *ase.io.read(tmp_path / "run.1.traj", ":")]
    assert_has_electric_results(frames, model, *NAMES, "born_effective_charges")
    for last, unwatched in zip(lasts, freshet.md(replicas, model, 4, **options), strict=True):
        np.testing.assert_allclose(last.positions, unwatched.positions, rtol=0, atol=1e-10)


@pytest.mark.gpu
def test_a_droplet_outgrows_its_mesh(tmp_path):
    """The host sees no frame between the first and the last."""
    (model := tmp_path / "wide.freshet").write_bytes(serialise(wide_graph("dipoles")))
    atoms = disordered((15, 14, 15), pbc=False)
    atoms.set_masses(np.full(len(atoms), 1e6))  # so that they fly straight
    atoms.set_velocities((atoms.positions - atoms.get_center_of_mass()) * [0.045, 0, 0.02] / units.fs)
    last = freshet.md(atoms, model, 24, timestep=1, **EXACT | {"device": "cuda"})
    assert np.ptp(last.positions[:, 0]) > 2 * np.ptp(atoms.positions[:, 0])
    assert_has_electric_results([last], model, "forces")


def test_a_model_with_no_energy_is_refused(tmp_path):
    with pytest.raises(FreshetError, match="no energy or forces"):
        freshet.md(water(), write_model_without_energy(tmp_path / "dipoles.freshet"), 1, **EXACT)


@pytest.mark.parametrize("responds", [False, True])
@pytest.mark.parametrize("pbc", [False, True])
@pytest.mark.parametrize("is_long", [False, True])
def test_chained_sums_make_float64_the_default_for_long_structures(responds, pbc, is_long, tmp_path):
    model, atoms = write_electrostatic_model(tmp_path / "model.freshet", responds=responds), sheared()
    atoms = atoms.repeat((1, int(36 / atoms.cell.lengths()[1]) + 2 if is_long else 1, 1))
    atoms.pbc = pbc
    exact = freshet.FreshetCalculator(model, "cpu", "float64")

    def is_exact(calculator, name="forces"):
        expected = exact.get_property(name, atoms)
        return np.abs(calculator.get_property(name, atoms) - expected).max() < 1e-11 * np.abs(expected).max()

    for dtype, is_needed in (("auto", responds), ("float32", False)):
        calculator = freshet.FreshetCalculator(model, "cpu", dtype)
        calculator.get_property("born_effective_charges", water())
        assert is_exact(calculator) == is_exact(calculator, "born_effective_charges") == (is_needed and is_long)
        last = freshet.md(atoms, calculator, 0)
        assert is_exact(last.calc) == (is_needed and is_long)
        # A batch can't know what structures are to come.
        assert is_exact(freshet.evaluate([atoms], calculator)[0].atoms.calc) == is_needed

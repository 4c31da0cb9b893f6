"""Dynamics with Coulomb sums, whose frames carry the calculator's charges and dipoles."""

import ase.io
import numpy as np
import pytest
from batch_helpers import EXACT, sheared, slab
from calculator_helpers import DEVICES, water
from electrostatic import assert_has_electric_results, write_electrostatic_model, write_model_without_energy

import freshet
from freshet.errors import FreshetError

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


def test_a_model_with_no_energy_is_refused(tmp_path):
    with pytest.raises(FreshetError, match="no energy or forces"):
        freshet.md(water(), write_model_without_energy(tmp_path / "dipoles.freshet"), 1, **EXACT)


@pytest.mark.parametrize("responds", [False, True])
def test_only_chained_sums_make_float64_the_default(responds, tmp_path):
    model, atoms = write_electrostatic_model(tmp_path / "model.freshet", responds=responds), sheared()
    exact = freshet.FreshetCalculator(model, "cpu", "float64").get_forces(atoms)

    def are_exact(**options):
        options["device"] = "cpu"
        found = [
            freshet.FreshetCalculator(model, **options).get_forces(atoms),
            freshet.evaluate([atoms], model, **options)[0].atoms.get_forces(),
            freshet.md(atoms, model, 0, **options).get_forces(),
        ]
        return {bool(np.abs(forces - exact).max() < 1e-11 * np.abs(exact).max()) for forces in found}

    assert are_exact() == {responds}
    assert are_exact(dtype="float32") == {False}

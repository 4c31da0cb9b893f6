"""Labels that were computed for the input's positions don't stay on atoms that have moved."""

import numpy as np
import pytest
from calculator_helpers import water

import freshet

LABELS = {"REF_energy": -1.0, "TotEnergy": -2.0, "dft_virial": np.ones(9), "e_above_hull": 0.1, "E": 3.0, "gap": 1.1}
COLUMNS = ["REF_forces", "force", "DFT_charges", "MACE_forces"]
OTHERS = {"config_type": "bulk", "config_energy_weight": 2.0, "energy_unit": "eV", "charge": 0, "ref_id": "mp-1"}


def labelled():
    atoms = water()
    atoms.info |= LABELS | OTHERS
    for name in COLUMNS:
        atoms.arrays[name] = np.full((3, 3), 0.5)
    atoms.set_initial_magnetic_moments([0, 0, 0])
    return atoms


@pytest.mark.parametrize("moved", [False, True])
def test_relax_renames_them_once_it_moves(small_model, moved):
    [result] = freshet.relax(labelled(), small_model, fmax=1e-2 if moved else 1e6, steps=1)
    prefix = "input_" * moved
    np.testing.assert_equal(result.atoms.info, {prefix + name: value for name, value in LABELS.items()} | OTHERS)
    assert set(result.atoms.arrays) == {"numbers", "positions", "initial_magmoms", *(prefix + name for name in COLUMNS)}


def test_a_single_point_keeps_them(small_model):
    np.testing.assert_equal(freshet.evaluate(labelled(), small_model)[0].atoms.info, LABELS | OTHERS)

"""Phonons and elastic constants agree with matcalc's, which takes one structure at a time through the calculator."""

import os
import subprocess
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from batch_helpers import write_soft_spheres
from upstream import environments

import freshet

pytestmark = pytest.mark.upstream

POINTS = [[0, 0, 0], [0.5, 0, 0.5], [0.1, 0.2, 0.3]]
SCRIPT = f"""
import ase.io, matcalc, numpy as np, freshet

atoms, calculator = ase.io.read("in.traj"), freshet.FreshetCalculator("7net-0", "cpu", "float64")
found = matcalc.PhononCalc(calculator, min_length=7, write_phonon=False).calc(atoms.copy())
found["phonon"].run_qpoints({POINTS})
results = {{"frequencies": found["phonon"].qpoints.frequencies}}
# matcalc's shear strains are half the engineering ones.
strains = {{"norm_strains": (-0.005, 0.005), "shear_strains": (-0.0025, 0.0025)}}
for name, ions in (("clamped", False), ("relaxed", True)):
    elasticity = matcalc.ElasticityCalc(
        calculator, fmax=1e-4, relax_structure=False, relax_deformed_structures=ions, units_GPa=True, **strains
    )
    results[name] = elasticity.calc(found["final_structure"])["elastic_tensor"].voigt
np.savez("out.npz", **results)
"""


@pytest.mark.parametrize("atoms", [bulk("Si", a=5.4), bulk("AlN", "wurtzite", a=3.1, c=5.0, u=0.38)], ids=["Si", "AlN"])
def test_an_unrelaxed_crystal(atoms, tmp_path):
    ase.io.write(tmp_path / "in.traj", atoms)
    script = f"import sys; sys.path.append({str(Path(freshet.__file__).parents[1])!r})\n{SCRIPT}"
    command, environment = [environments.interpreter("programs"), "-c", script], os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    expected = np.load(tmp_path / "out.npz")

    phonons = freshet.phonons(atoms, "7net-0", min_length=7, displacement=0.015)
    phonons.run_qpoints(POINTS)
    # matcalc leaves the acoustic modes at Gamma as the differences give them.
    np.testing.assert_allclose(phonons.qpoints.frequencies.flat[3:], expected["frequencies"].flat[3:], atol=0.005)
    for name in ("clamped", "relaxed"):
        [result] = freshet.elastic(atoms, "7net-0", relax_ions=name == "relaxed")
        np.testing.assert_allclose(result.tensor, expected[name], atol=0.5)


def test_the_moduli_are_pymatgens(tmp_path):
    elasticity = pytest.importorskip("pymatgen.core.elasticity")
    [result] = freshet.elastic(bulk("Ar", "hcp", a=2.6), write_soft_spheres(tmp_path / "spheres.freshet"), pressure=10)
    theirs = elasticity.ElasticTensor.from_voigt(result.tensor)
    ours = result.bulk_modulus, result.shear_modulus, result.youngs_modulus, result.poisson_ratio
    assert ours == pytest.approx((theirs.k_vrh, theirs.g_vrh, theirs.y_mod / 1e9, theirs.homogeneous_poisson))

"""What each barostat changes of a cell, and what it keeps."""

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms, FixedPlane, Hookean
from calculator_helpers import assert_close
from md_helpers import RUNS, argon, column, constrained, sheared, slab, write_pair_model

import freshet


@pytest.fixture
def md(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair_model("pair.freshet", 1)

    def run(atoms, steps=20, model="pair.freshet", **options):
        common = {"ensemble": "npt", "temperature": 600, "seed": 1, "device": "cpu", "dtype": "float64", "threads": 1}
        return freshet.md(atoms, model, steps, **common | options)

    return run


@pytest.mark.parametrize("axes", ["abc", "ab", "b"])
@pytest.mark.parametrize("barostat", ["iso", "aniso", "tri"])
def test_a_barostat_changes_only_what_it_may(md, barostat, axes):
    start, free = sheared(argon(5.5)), np.array([axis in axes for axis in "abc"])
    last = md(start, barostat=barostat, barostat_axes=axes, output="md")
    change = last.cell @ np.linalg.inv(start.cell) - np.eye(3)
    allowed = np.outer(free, free) if barostat == "tri" else np.diag(free)
    assert np.abs(change[~allowed]).max(initial=0) < 1e-14
    assert np.abs(change[allowed]).min() > 1e-5
    assert (np.ptp(change.diagonal()[free]) < 1e-14) == (barostat == "iso" or axes == "b")
    if barostat != "iso" or axes != "abc":
        logged = [column(title)[-1] for title in ("a[A]", "b[A]", "c[A]", "alpha[deg]", "beta[deg]", "gamma[deg]")]
        np.testing.assert_allclose(logged, last.cell.cellpar(), atol=1e-5)


def test_the_logged_pressure_is_that_along_the_axes(md):
    last = md(argon(5.5), barostat_axes="ac", output="md")
    stress = last.get_stress(include_ideal_gas=True)
    assert column("P[GPa]")[-1] == pytest.approx(-stress[[0, 2]].mean() * 160.21766, abs=1e-4)
    assert last.cell.orthorhombic


@pytest.mark.parametrize("barostat", ["iso", "aniso", "tri"])
def test_a_slab_strains_in_its_plane_whatever_its_third_vector(md, barostat):
    bare, boxed = slab(), slab()
    boxed.cell[2] = (3, 1, 40)
    last, other = (md(atoms, barostat=barostat, output="md", overwrite=True) for atoms in (bare, boxed))
    assert_close(last.positions, other.positions)
    assert (other.cell[2] == (3, 1, 40)).all() and not last.cell[2].any()
    assert_close(last.cell[:2] @ np.cross(*bare.cell[:2]), 0)
    assert np.abs(last.cell - bare.cell).max() > 1e-3


def test_a_slabs_barostat_allows_what_holds_atoms_along_its_normal(md):
    flat = Atoms(argon(5.5), pbc=(True, True, False))
    last = md(constrained(flat.copy(), FixedPlane([0, 2], (0, 0, 1)), Hookean(1, (0, 0, 1, -2), 1)))
    assert not last.positions[[0, 2], 2].any()
    for constraint, cause in [
        (FixAtoms([0]), "fixed atoms"),
        (FixedPlane([0], (0, 1, 1)), "lines or planes"),
        (Hookean(1, (1, 0, 1, -2), 1), "Hookean"),
        (Hookean(1, (1, 0, 1), 1, 0), "Hookean"),
    ]:
        with pytest.raises(freshet.StructureError, match=cause):
            md(constrained(flat.copy(), constraint))


@pytest.mark.gpu
@pytest.mark.parametrize("committee", [False, True], ids=["one model", "committee"])
@pytest.mark.parametrize("name", RUNS)
def test_a_gpu_takes_the_cpus_steps(md, name, committee):
    atoms, options = RUNS[name]
    model = ["pair.freshet", write_pair_model("stiff.freshet", 2), write_pair_model("soft.freshet", 0.4)]
    settings = {"ensemble": "nve", "timestep": 2, "model": model if committee else model[0]} | options
    runs = [md([argon(7), atoms], 40, device=device, output=device, **settings) for device in ("cuda", "cpu")]
    for on_gpu, on_cpu in zip(*runs, strict=True):
        assert_close(on_gpu.cell, on_cpu.cell)
        for key in on_cpu.arrays:
            np.testing.assert_allclose(on_gpu.arrays[key], on_cpu.arrays[key], atol=1e-7)
    np.testing.assert_allclose(np.loadtxt("cuda.1.log"), np.loadtxt("cpu.1.log"), rtol=1e-5, atol=2e-5)

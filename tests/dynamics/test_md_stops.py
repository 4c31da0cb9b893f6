"""A replica stops alone, when it breaks down or when its committee disagrees."""

from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import Hookean
from calculator_helpers import DEVICES, assert_close, exact, perovskite, water
from md_helpers import STEP, column, doomed, frames, log
from synthetic import write_model

import freshet
from freshet.cli import main

on_each_device = pytest.mark.parametrize("device", DEVICES)
EXACT = {"dtype": "float64", "threads": 1, "seed": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def committee(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("committee")
    return [small_model, *(write_model(folder / f"{style}.freshet", style) for style in ("contract", "exotic"))]


def deviations(committee, atoms):
    return np.sqrt(exact(committee).get_property("forces_var", atoms).sum(axis=1))


@on_each_device
@pytest.mark.filterwarnings("ignore:.*single atom")
def test_the_others_finish_as_if_none_had_broken_down(small_model, device):
    light = Atoms(water(), masses=[1e-6] * 3)
    options = {"ensemble": "langevin", "friction": 1e-6, "temperature": 300, "interval": 3, "device": device, **EXACT}
    with pytest.warns(UserWarning, match="The other replicas go on") as warned:
        last = freshet.md([light, water(), doomed(), perovskite()], small_model, 12, output="md", **options)
    assert [str(each.message)[:40] for each in warned] == [
        "Replica 0: The run broke down in step 1.",
        "Replica 2: The run broke down in step 5.",
    ]
    expected = freshet.md([Atoms("O"), water(), Atoms("O"), perovskite()], small_model, 12, **options)
    for index in (1, 3):
        assert_close(last[index].positions, expected[index].positions)
        assert "freshet_status" not in last[index].info
        assert list(log(f"md.{index}")[:, STEP]) == [0, 3, 6, 9, 12]
    assert (last[2].info["freshet_status"], last[2].info["freshet_steps"]) == ("failed", 4)
    assert "same place" in last[2].info["freshet_error"]
    assert last[2].info["freshet_error"] in Path("md.2.log").read_text()
    assert (list(log("md.0")[:, STEP]), list(log("md.2")[:, STEP])) == ([0], [0, 3, 4])
    assert frames("md.2")[-1] == last[2]


@pytest.mark.filterwarnings("ignore:.*broke down")
def test_it_is_an_error_if_all_break_down(small_model):
    later = doomed()
    later.positions[1, 0] = 4
    with pytest.raises(freshet.StructureError, match=r"All replicas broke down\. Replica 0: .* step 5") as raised:
        freshet.md([doomed(), later], small_model, 20, device="cpu", **EXACT)
    assert [atoms.info["freshet_steps"] for atoms in raised.value.atoms] == [4, 9]
    assert_close(raised.value.atoms[0].positions[:, 0], [0.8, 1.2])


def test_the_command_finishes_the_others_and_then_fails(small_model, capsys):
    Atoms("O", masses=[1], momenta=[(1, 0, 0)], constraint=Hookean(0, (0, 0, 0), 1e-9, 0)).write("atom.traj")
    options = "--ensemble langevin --temperature 300000 --friction 1000 --replicas 6 --steps 10 --seed 1 --device cpu"
    for again in ("", "--resume"):
        assert main(["md", "atom.traj", "--model", str(small_model), *f"{options} {again}".split()]) == 1
        assert " of 6 replicas broke down" in capsys.readouterr().err
        ends = [log(f"md.{index}")[-1, STEP] for index in range(6)]
        assert min(ends) < max(ends) == 10


@on_each_device
def test_every_frame_has_the_committees_deviation(committee, device):
    seen, options = [], {"temperature": 300, "timestep": 0.5, "interval": 2, "device": device, **EXACT}
    _, last = freshet.md(
        [water(), perovskite()], committee, 6, callback=lambda _, f: seen.append(f[1]), output="md", **options
    )
    for shown, stored, logged in zip(seen, frames("md.1"), column("deviation[eV/A]", "md.1"), strict=True):
        expected = deviations(committee, shown)
        assert_close(shown.arrays["force_deviations"], expected)
        assert_close(shown.get_forces(), exact(committee).get_forces(shown))
        assert shown.info["force_deviation"] == stored.info["force_deviation"] == pytest.approx(expected.max())
        assert logged == pytest.approx(expected.max(), abs=1e-6)
    for start in (last, frames("md.1")[-1]):  # a later run shows no stale value
        alone = freshet.md(start, committee[0], 1, device="cpu")
        assert {"force_deviation", "force_deviations"}.isdisjoint([*alone.info, *alone.arrays])


@on_each_device
def test_a_replica_stops_at_the_first_step_past_the_bound_even_between_frames(committee, device):
    closing, apart, history = doomed(4), doomed(4), []
    closing.positions[1, 0], apart.positions[1, 1] = 3.5, 20
    options = {"device": device, **EXACT}
    freshet.md(closing, committee, 17, interval=1, callback=lambda _, frame: history.append(frame), **options)
    values = [frame.info["force_deviation"] for frame in history]
    bound = (max(values[:13]) + max(values)) / 2
    step = int(np.argmax(np.array(values) > bound))
    assert 12 < step < 20

    options["max_force_deviation"] = bound
    stopped, other = freshet.md([closing, apart], committee, 25, output="md", **options)
    assert (stopped.info["freshet_status"], stopped.info["freshet_steps"]) == ("uncertain", step)
    assert_close(stopped.positions, history[step].positions)
    assert frames("md.0")[-1] == stopped
    assert (list(log("md.0")[:, STEP]), list(log("md.1")[:, STEP])) == ([0, 10, step], [0, 10, 20, 25])
    assert "freshet_status" not in other.info

    steps = []
    alone = freshet.md(closing, committee, 10**9, callback=lambda step, _: steps.append(step), **options)
    assert steps == [0, 10, step]
    assert freshet.md(alone, committee, 5, **options).info["freshet_steps"] == 0


def test_the_command_says_where_a_replica_passed_the_bound(committee, capsys):
    perovskite().write("start.xyz")
    options = ["--temperature", "300", "--max-force-deviation", "1e-3", "--device", "cpu", "--plot", "md.svg"]
    assert main(["md", "start.xyz", *(f"--model={path}" for path in committee), *options]) == 0
    assert "md.traj ends at step 0" in capsys.readouterr().out
    assert "force deviation" in Path("md.svg").read_text()
    assert len(frames()) == 1


@pytest.mark.gpu
def test_a_committee_with_dispersion_takes_the_cpus_steps_through_several_lists(committee):
    options = {"ensemble": "npt", "temperature": 9000, "dispersion": "d3bj", "xc": "pbe", "barostat_time": 10, **EXACT}
    on_gpu, on_cpu = (freshet.md(perovskite(), committee[:2], 20, device=each, **options) for each in ("cuda", "cpu"))
    assert np.abs(on_cpu.positions - perovskite().positions).max() > 0.5
    for name in ("positions", "force_deviations"):
        np.testing.assert_allclose(on_gpu.arrays[name], on_cpu.arrays[name], atol=1e-7)

"""`freshet md`."""

import os
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from calculator_helpers import DEVICES, assert_close, exact, perovskite, water
from md_helpers import KINETIC, POTENTIAL, PRESSURE, STEP, TEMPERATURE, TIME, TOTAL, VOLUME, doomed, frames, log

import freshet
from freshet.cli import main
from freshet.cli.examples import hafnia


@pytest.fixture
def md(small_model, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns its status."""
    monkeypatch.chdir(tmp_path)
    perovskite().write("start.xyz")

    def run(options="", structure="start.xyz"):
        common = ["--model", str(small_model), "--device", "cpu", "--dtype", "float64", "--threads", "1"]
        return main(["md", structure, *common, "--steps", "4", "--seed", "1", *options.split()])

    return run


def test_the_trajectory_and_the_log_agree_with_the_model(md, small_model, capsys):
    assert md("--steps 5 --interval 2 --timestep 0.5 --repeat 1 2 1 --temperature 300") == 0
    assert "ns/day" in capsys.readouterr().out
    assert list(log()[:, STEP]) == [0, 2, 4, 5]
    assert_close(log()[:, TIME], log()[:, STEP] * 0.0005)
    for frame, row in zip(frames(), log(), strict=True):
        assert len(frame) == 20
        assert_close(frame.get_forces(), exact(small_model).get_forces(frame))
        assert row[TOTAL] == pytest.approx(frame.get_total_energy(), abs=1e-6)
        assert row[TEMPERATURE] == pytest.approx(frame.get_temperature() * 60 / 57, abs=0.01)


def test_the_time_step_is_in_femtoseconds(md):
    assert md("--steps 1 --timestep 0.001 --temperature 300") == 0
    first, second = frames()
    speed = first.get_velocities() * ase.units.fs
    np.testing.assert_allclose(second.positions - first.positions, speed * 0.001, atol=1e-7)


def test_langevin_holds_the_temperature(md):
    assert md("--ensemble langevin --temperature 2000 --friction 2000 --timestep 0.05 --steps 1000") == 0
    assert log()[:, TEMPERATURE].mean() == pytest.approx(2000, rel=0.1)  # four standard errors
    assert log()[:, TOTAL].std() == pytest.approx(log()[:, KINETIC].mean() / np.sqrt(13.5), rel=0.3)  # 27 momenta


def test_a_seed_repeats_a_run(md):
    for name, seed in [("first", 7), ("again", 7), ("other", 8)]:
        assert md(f"--ensemble langevin --temperature 300 --seed {seed} -o {name}") == 0
    assert np.array_equal(frames("first")[-1].positions, frames("again")[-1].positions)
    assert not np.allclose(frames("first")[-1].positions, frames("other")[-1].positions)
    assert "seed 7" in Path("first.log").read_text()


def test_a_run_continues_from_a_trajectory(md):
    assert (
        md("--steps 8 --temperature 300 -o whole") == md("--temperature 300 -o half") == md("-o rest", "half.traj") == 0
    )
    assert_close(frames("rest")[-1].positions, frames("whole")[-1].positions)
    assert md("--temperature 0 --draw-velocities -o cold", "half.traj") == 0
    assert not frames("cold")[0].get_momenta().any()


def test_fixed_atoms_stay(md):
    atoms = perovskite()
    atoms.set_constraint(FixAtoms([0]))
    atoms.write("POSCAR")
    assert md("--ensemble langevin --temperature 300", "POSCAR") == 0
    moved = np.abs(frames()[-1].positions - frames()[0].positions).max(axis=1)
    assert moved[0] == 0
    assert moved[1:].all()


def test_a_molecule(md, capsys):
    water().write("water.xyz")
    assert md("", "water.xyz") == 0
    assert "not periodic" in capsys.readouterr().out
    assert md("--repeat 2 1 1 -o two", "water.xyz") == 1
    assert "--repeat" in capsys.readouterr().err


def test_results_in_the_input_are_kept_apart_from_ours(md, small_model):
    atoms = perovskite()
    atoms.calc = SinglePointCalculator(atoms, energy=123.0, forces=np.full((10, 3), 7.0))
    atoms.new_array("REF_forces", np.full((10, 3), 8.0))
    atoms.info.update(label="mine", REF_energy=9.0, input_energy=45.0)
    atoms.write("labelled.xyz")
    assert md("", "labelled.xyz") == 0
    first, last = frames()
    assert_close(first.get_potential_energy(), exact(small_model).get_potential_energy(first))
    assert first.info["input_energy"] == 123
    assert (first.info["input_forces"] == 7).all()
    assert (first.info["input_REF_forces"] == 8).all()
    assert first.info["input_input_energy"] == 45
    assert "REF_energy" not in first.info
    assert last.info == {"label": "mine", "input_REF_energy": 9, "input_energy": 45}


@pytest.mark.parametrize("name", ["md.traj", "md.log", "md.restart"])
def test_nothing_is_overwritten_unless_told(md, name, capsys):
    Path(name).write_text("precious")
    assert md() == 1
    assert "--overwrite" in capsys.readouterr().err
    assert sorted(os.listdir()) == [name, "start.xyz"]
    assert Path(name).read_text() == "precious"
    assert md("--overwrite") == 0
    assert md("--overwrite", "md.traj") == 1
    assert len(frames()) == 2


@pytest.mark.parametrize(
    ("options", "structure", "message"),
    [
        ("", "absent.xyz", "example:HfO2"),
        ("", "example:HfO2", "Hf"),
        ("--model absent.pt", "start.xyz", "7net-0"),
        ("--device gpu", "start.xyz", "--device must be"),
        ("-o start.xyz/md", "start.xyz", "start.xyz"),
        ("-o folder/", "start.xyz", "--output needs a name"),
        ("--ensemble langevin", "start.xyz", "needs a temperature"),
        ("--draw-velocities", "start.xyz", "need a temperature"),
        ("--replicas 2", "start.xyz", "would be identical"),
        ("--friction 5", "start.xyz", "has no thermostat"),
        ("--max-force-deviation 1", "start.xyz", "needs a committee"),
        ("--pressure 1", "start.xyz", "Choose npt"),
        ("--ensemble npt --temperature 300 --pressure nan", "start.xyz", "pressure must be a finite number"),
        (f"--seed {2**64}", "start.xyz", "below 2^64"),
        ("--plot md.txt", "start.xyz", "--plot needs"),
        ("", "old.restart", "--resume"),
    ],
)
def test_a_run_that_cannot_start_writes_nothing(md, capsys, options, structure, message):
    assert md(options, structure) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["start.xyz"]


@pytest.mark.parametrize(
    "option",
    [
        "--timestep 0",
        "--timestep nan",
        "--temperature -1",
        "--steps 1.5",
        "--interval 0",
        "--seed -1",
        "--temperature 300:3000",
        "--temperature 0:1,5:-1",
        "--pressure 0:1,9:2,5:3",
        "--pressure 0:1;5:2",
    ],
)
def test_a_bad_number_is_named(md, capsys, option):
    with pytest.raises(SystemExit, match="2"):
        md(option)
    assert f"{option.split()[0]}: must be" in capsys.readouterr().err


def test_a_run_that_breaks_down_ends_with_the_last_good_frame(md, capsys):
    doomed().write("doomed.traj")
    assert md("--steps 20 --interval 3 --plot", "doomed.traj") == 1
    assert "broke down in step 5" in capsys.readouterr().err
    assert list(log()[:, STEP]) == [0, 3, 4]
    assert_close(frames()[-1].positions[:, 0], [0.8, 1.2])
    assert np.isfinite(frames()[-1].get_forces()).all()
    assert Path("md.png").exists()
    assert md("--steps 20 --resume", "doomed.traj") == 1
    assert list(log()[:, STEP]) == [0, 3, 4]
    assert len(frames()) == 3


def test_ctrl_c_in_the_middle_of_a_frame_keeps_whole_frames_and_can_be_resumed(md, monkeypatch, capsys):
    options, write = "--ensemble langevin --temperature 300 --interval 1 --deterministic", os.pwrite
    assert md(f"{options} -o whole") == 0

    def interrupted(descriptor, content, offset):
        if content.split()[:1] == [b"3"]:  # the log's line, after the trajectory's frame
            write(descriptor, content[:20], offset)
            raise KeyboardInterrupt
        return write(descriptor, content, offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", interrupted)
        assert md(options) == 130
    assert "--resume" in capsys.readouterr().err
    assert len(frames()) == len(log()) == 3
    assert md(options) == 1
    assert "--resume" in capsys.readouterr().err
    assert md("--resume --deterministic") == 0
    assert "Ran 2 steps" in capsys.readouterr().out
    assert Path("md.traj").read_bytes() == Path("whole.traj").read_bytes()
    assert np.array_equal(log(), log("whole"))


def test_npt_logs_the_volume_and_the_pressure(md):
    assert md("--ensemble npt --temperature 300 --pressure -0.5 --barostat-time 2 --interval 1") == 0
    assert "NPT at -0.5 GPa with barostat time 2 ps" in Path("md.log").read_text()
    assert len(set(log()[:, VOLUME])) == 5
    for frame, row in zip(frames(), log(), strict=True):
        assert row[VOLUME] == pytest.approx(frame.get_volume(), abs=1e-4)
        stress = frame.get_stress(include_ideal_gas=True)
        assert row[PRESSURE] == pytest.approx(-stress[:3].mean() / ase.units.GPa, abs=1e-5)


def test_replicas_have_their_own_files_and_random_numbers(md):
    assert (
        md("--ensemble langevin --temperature 300 --replicas 3 --plot many.svg")
        == md("--ensemble langevin --temperature 300 -o one")
        == 0
    )
    assert_close(frames("md.0")[-1].positions, frames("one")[-1].positions)
    assert len({frames(f"md.{index}")[-1].get_potential_energy() for index in range(3)}) == 3
    assert all(label in Path("many.svg").read_text() for label in ("replica 2", "temperature (K)", "total energy"))
    assert md("--replicas 3 --plot many.svg --resume --steps 20") == 0
    assert list(log("md.2")[:, STEP]) == [0, 4, 10, 20]


def test_a_start_at_rest_is_announced(md, capsys):
    assert md() == 0
    assert "starting at rest" in capsys.readouterr().out


def test_the_thermostat_the_barostat_and_their_ramps_reach_the_run(md, small_model):
    options = "--ensemble npt --thermostat bussi --thermostat-time 0.01 --barostat aniso --barostat-axes ac"
    assert md(f"{options} --temperature 0:300,2:900,4:100 --pressure 0:-1,3:5 --plot md.svg") == 0
    settings = {"ensemble": "npt", "thermostat": "bussi", "thermostat_time": 0.01, "barostat": "aniso"}
    settings |= {"barostat_axes": "ac", "temperature": {0: 300, 2: 900, 4: 100}, "pressure": {0: -1, 3: 5}}
    expected = freshet.md(ase.io.read("start.xyz"), exact(small_model), seed=1, **settings)
    assert_close(frames()[-1].positions, expected.positions)
    assert "NPT (aniso along a c) at -1 GPa (step 0) to 5 GPa (step 3)" in Path("md.log").read_text()
    assert all(label in Path("md.svg").read_text() for label in ("volume", "conserved"))


def test_the_files_and_the_plot_are_claimed_before_the_first_line_is_printed(md, monkeypatch, capsys):
    def intrude(*_lines, **_options):
        monkeypatch.delattr("freshet.cli.md.print")
        for options in ("", "--overwrite", "--resume", "-o other --plot md.png --overwrite"):
            assert md(f"--steps 20 {options}") == 1

    monkeypatch.setattr("freshet.cli.md.print", intrude, raising=False)
    assert md("--plot") == 0
    assert capsys.readouterr().err.count("Another run is writing") == 4
    assert list(log()[:, STEP]) == [0, 4]
    assert sorted(os.listdir()) == ["md.log", "md.png", "md.restart", "md.traj", "start.xyz"]


def test_the_example_is_monoclinic_hafnia():
    atoms = hafnia()
    assert atoms.get_chemical_formula() == "Hf32O64"
    bonds = atoms.get_all_distances(mic=True)[atoms.symbols == "Hf"][:, atoms.symbols == "O"]
    assert bonds.min() > 2.0
    assert ((bonds < 2.4).sum(axis=1) == 7).all()


@pytest.mark.upstream
@pytest.mark.parametrize("device", DEVICES)
def test_nve_with_sevennet_conserves_energy(tmp_path, device):
    name = tmp_path / "hafnia"
    options = f"--model 7net-0 --device {device} --temperature 1000 --steps 200 --interval 1 --seed 0"
    assert main(["md", "example:HfO2", *options.split(), "-o", str(name)]) == 0
    per_atom = log(name) / 96
    assert np.ptp(per_atom[:, POTENTIAL]) > 0.05
    # Verlet's own error at 1 fs is 1.5e-4 eV/atom here. It follows the potential energy, and does not grow.
    assert np.ptp(per_atom[:, TOTAL]) < 2e-4
    assert abs(per_atom[50:125, TOTAL].mean() - per_atom[125:, TOTAL].mean()) < 1e-5

"""A resumed run is the run that was never stopped."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from calculator_helpers import DEVICES, assert_close, environment_with
from folders import DATA
from md_helpers import RUNS, STEP, argon, doomed, frames, log, write_pair_model

import freshet
from freshet import FreshetError
from freshet.dynamics import recorder

STORED = DATA / "restart_v1"
NPT = {"ensemble": "npt", "temperature": 900, "pressure": 1, "timestep": 4, "interval": 2, "seed": 3}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pair_model("pair.freshet", 1)


def md(steps=None, structures=None, model="pair.freshet", **options):
    common = {"output": "md", "device": "cpu", "threads": 1, "deterministic": True}
    return freshet.md(argon() if structures is None else structures, model, steps, **common | options)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def assert_same_files(name="md", whole="whole"):
    np.testing.assert_array_equal(log(name), log(whole))
    for frame, expected in zip(frames(name), frames(whole), strict=True):
        assert frame == expected
        np.testing.assert_equal(frame.arrays, expected.arrays)
        np.testing.assert_equal(frame.calc.results, expected.calc.results)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ensemble", ["nve", "langevin", "npt"])
def test_replicas_go_on_bit_for_bit_with_the_saved_settings(ensemble, device):
    options = {"structures": [argon(), argon(5.5).repeat((2, 1, 1))], "device": device}
    settings = {"ensemble": ensemble, "temperature": [300, 900], "timestep": 4, "interval": 2, "seed": 2**64 - 1}
    if ensemble == "npt":
        settings |= {"pressure": [1, 2], "barostat_time": 0.1, "friction": 30}
    else:
        options["structures"][1].set_constraint(FixAtoms([3]))
    whole, seen = md(12, output="whole", **options, **settings), []
    md(4, resume=True, **options, **settings)
    md(8, resume=True, overwrite=True, **options, **settings)
    assert md(12, resume=True, callback=lambda step, _: seen.append(step), **options) == whole
    assert md(resume=True, callback=lambda step, _: seen.append(step), **options) == whole
    assert seen == [10, 12]
    for index in range(2):
        assert_same_files(f"md.{index}", f"whole.{index}")


@pytest.mark.parametrize("device", DEVICES)
def test_a_run_that_is_not_deterministic_goes_on_within_rounding(device):
    options = {"deterministic": False, "dtype": "float64", "device": device, **NPT}
    md(7, **options)
    assert_close(md(20, resume=True, **options).positions, md(20, output=None, **options).positions)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_run_may_be_cut_off_in_any_write(monkeypatch, fault):
    md(6, output="whole", **NPT)
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_SAVES", (0, 0))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    real = {name: getattr(os, name) for name in ("pwrite", "fsync", "ftruncate")}

    def failing(name):
        def call(descriptor, *arguments):
            if (count := next(calls)) < failure:
                return real[name](descriptor, *arguments)
            if count == failure and name == "pwrite" and len(arguments[0]) > 16:
                return real[name](descriptor, arguments[0][:11], arguments[1])
            if fault == "kill":  # nothing later reaches the disk
                raise Killed
            if name == "ftruncate":
                return real[name](descriptor, *arguments)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return call

    for failure in itertools.count():
        calls, name = itertools.count(), f"md{failure}"
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for function in real:
                patch.setattr(os, function, failing(function))
            try:
                md(6, output=name, **NPT)
                break
            except FreshetError as error:
                assert "No space left" in str(error)
        md(6, output=name, resume=True, **NPT)
        assert_same_files(name)
    assert failure > 30


def test_kill_9_long_after_the_restart_file():
    code = """
import os, signal, freshet
from md_helpers import argon
def die(step, atoms):
    if step == 100:  # the trajectory's table has moved by now
        os.kill(os.getpid(), signal.SIGKILL)
freshet.md(argon(), "pair.freshet", 120, output="md", resume=True, callback=die, device="cpu", deterministic=True)
"""
    md(20, **NPT)
    assert subprocess.run([sys.executable, "-c", code], env=environment_with()).returncode == -signal.SIGKILL
    assert len(frames()) == len(log()) == 51
    assert md(resume=True) == md(120, output="whole", **NPT)
    assert_same_files()


def varied_runs():
    """Each run's arguments. One replica of the last breaks down early, and one passes its bound after the kill."""
    common = {"temperature": 900, "timestep": 2, "interval": 2, "seed": 3, "model": "pair.freshet"}
    runs = {name: common | options | {"structures": atoms} for name, (atoms, options) in RUNS.items()}
    flying, closing = doomed(2), doomed(2)
    flying.numbers[:] = closing.numbers[:] = 18
    flying.positions[1, 0], flying.arrays["momenta"] = 20, flying.get_momenta() * 6
    closing.positions[1, 0] = 5.3
    structures = [flying, closing, Atoms("Ar", momenta=[(1, 0, 0)])]
    committee = {"model": ["pair.freshet", "stiff.freshet"], "max_force_deviation": 0.01, "temperature": None}
    return runs | {"stops": common | committee | {"structures": structures}}


@pytest.mark.filterwarnings("ignore:.*(broke down|centre of mass)")
def test_every_kind_of_run_survives_kill_9():
    """The runs go side by side on threads, so that one process's end cuts all off, between two restart files."""
    write_pair_model("stiff.freshet", 2)
    code = """
import os, signal, threading
from freshet.dynamics import recorder
from test_md_restarts import md, varied_runs
recorder._SECONDS_BETWEEN_SAVES = (0, 0)
runs, save = varied_runs(), recorder.write_restart
recorder.write_restart = lambda path, run: run.step > 5 or save(path, run)
all_there = threading.Barrier(len(runs), lambda: os.kill(os.getpid(), signal.SIGKILL), timeout=60)
for name, options in runs.items():
    options |= {"output": name, "callback": lambda step, _: step == 10 and all_there.wait()}
    threading.Thread(target=md, args=[14], kwargs=options).start()
"""
    environment = environment_with()
    environment["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent)
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == -signal.SIGKILL
    for name, options in varied_runs().items():
        assert json.loads(np.load(f"{name}.restart")["run.json"])["step"] in (4, 5)
        given = {key: options[key] for key in ("structures", "model")}
        last, whole = md(output=name, resume=True, **given), md(14, output=f"whole {name}", **options)
        assert last == whole
        for suffix in (".0", ".1", ".2") if name == "stops" else [""]:
            assert_same_files(f"{name}{suffix}", f"whole {name}{suffix}")
    assert [atoms.info for atoms in last] == [atoms.info for atoms in whole]
    assert [atoms.info.get("freshet_steps") for atoms in last] == [0, 7, None]


@pytest.mark.parametrize("name", ["water in nve", "springs", "everything"])
def test_a_run_does_not_resume_with_other_constraints(name):
    options = varied_runs()[name]
    md(2, **options)
    fewer = options["structures"].copy()
    del fewer.constraints[-1]
    with pytest.raises(FreshetError, match="another structure"):
        md(4, fewer, resume=True)


@pytest.mark.parametrize(
    ("name", "structures", "model"),
    [
        ("nve", argon(5.5), "pair.freshet"),
        ("langevin", [argon(5.5), Atoms(argon(5.5), constraint=FixCartesian([1], (0, 0, 1)))], "pair.freshet"),
        ("npt", argon(5.5), ["pair.freshet", "stiff.freshet"]),
    ],
    ids=["nve", "langevin", "npt"],
)
def test_a_run_of_version_2_keeps_its_equations_and_its_columns(name, structures, model):
    """Never write these files again. They have 4 steps, and the same call went on to 12 as `NAME-whole`."""
    shutil.copytree(DATA / "restart_v2", ".", dirs_exist_ok=True)
    for steps in (8, 12):  # the second time, from the present version
        md(steps, structures, model, output=name, resume=True)
    for suffix in (".0", ".1") if name == "langevin" else [""]:
        assert_close(log(f"{name}{suffix}"), log(f"{name}-whole{suffix}"))
        assert len(frames(f"{name}{suffix}")) == 4


def test_a_restart_file_is_written_between_frames_too(monkeypatch):
    monkeypatch.setattr(recorder, "_SECONDS_BETWEEN_SAVES", (0, 0))
    monkeypatch.setattr("freshet.dynamics.run._SECONDS_A_STRETCH", 0)
    write, saved = recorder.write_restart, []
    monkeypatch.setattr(recorder, "write_restart", lambda path, run: (saved.append(run.step), write(path, run)))
    md(5, interval=100)
    assert set(saved) == set(range(6))
    assert list(log()[:, STEP]) == [0, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "other.freshet"}, "another model"),
        ({"dispersion": "d3bj", "xc": "pbe"}, "another model, head or dispersion"),
        ({"structures": argon(6.1)}, "another structure"),
        ({"structures": [argon()] * 2}, "1 replica, not 2"),
        ({"ensemble": "langevin"}, "ensemble npt, not langevin"),
        ({"temperature": 300}, "temperature 900.0, not 300.0"),
        ({"barostat_time": 2, "seed": 4}, "barostat time 1.0, not 2.0; and seed 3, not 4"),
        ({"dtype": "float64"}, "dtype float32"),
        ({"steps": 3}, "at step 4"),
    ],
)
def test_a_contradiction_is_refused_and_changes_nothing(change, message):
    write_pair_model("other.freshet", 1.001)
    md(4, **NPT)
    before = contents()
    with pytest.raises(FreshetError, match=message):
        md(resume=True, **change)
    assert contents() == before


def test_the_model_and_the_files_may_be_renamed():
    md(4, output="old", **NPT)
    for suffix in ("traj", "log", "restart"):
        os.rename(f"old.{suffix}", f"new é.{suffix}")
    shutil.copy("pair.freshet", "renamed")
    assert md(8, model="renamed", output="new é", resume=True) == md(8, output=None, **NPT)


@pytest.mark.parametrize("suffix", ["traj", "log"])
def test_a_foreign_file_is_not_cut_and_a_missing_one_starts_anew(suffix):
    md(4, **NPT)
    md(8, output="other", **NPT | {"seed": 4})
    shutil.copy(f"other.{suffix}", f"md.{suffix}")
    before = contents()
    with pytest.raises(FreshetError, match=f"md.{suffix} is not as md.restart left it"):
        md(8, resume=True)
    assert contents() == before
    os.remove(f"md.{suffix}")
    with pytest.warns(UserWarning, match="goes on from step 4"):
        assert md(8, resume=True) == frames()[-1] == md(8, output=None, **NPT)
    assert (len(frames()), len(log())) == ((2, 5) if suffix == "traj" else (5, 2))


def test_a_damaged_later_or_missing_restart_file_is_named():
    last = md(4, **NPT)
    path, trajectory = Path("md.restart"), Path("md.traj").read_bytes()
    good = path.read_bytes()
    for damaged in (b"", good[:-30], trajectory, good.replace(last.positions[3].tobytes(), bytes(24))):
        path.write_bytes(damaged)
        with pytest.raises(FreshetError, match=r"md\.restart is damaged"):
            md(8, resume=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("run.json", json.dumps({"format": "freshet-restart", "version": 4}))
    with pytest.raises(FreshetError, match="Upgrade Freshet"):
        md(8, resume=True)
    path.unlink()
    with pytest.raises(FreshetError, match=r"no md\.restart to resume from"):
        md(8, resume=True)
    assert Path("md.traj").read_bytes() == trajectory


def test_a_stored_run_of_version_1_goes_on():
    """Never write these files again: users hold files like them. The same run went on to `step-8.traj`."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    last, (expected,) = md(8, frames()[0], resume=True), frames("step-8")
    assert list(log()[:, STEP]) == [0, 2, 4, 6, 8]
    assert frames()[-1] == last
    assert_close(last.cell, expected.cell)
    assert_close(last.positions, expected.positions)
    assert_close(last.get_momenta(), expected.get_momenta())


def test_a_run_of_version_1_goes_on_although_its_file_is_now_read_with_snapped_sites_and_masses():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    start = frames()[0]
    start.positions[1] += start.cell[0] + 0.003
    start.set_masses(start.get_masses() + 1)
    assert_close(md(8, start, resume=True).positions, frames("step-8")[0].positions)
    start.positions[1] += 0.5
    with pytest.raises(FreshetError, match="another structure"):
        md(10, start, resume=True)


@pytest.mark.parametrize("ensemble", ["nve", "langevin", "npt"])
def test_a_run_of_version_1_keeps_the_defaults_and_the_equations_that_it_began_with(ensemble):
    """That release wrote these files with the call below: 4 steps, and then 12 as `ENSEMBLE-whole`."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    for steps in (8, 12):  # the second time, from the present version
        md(steps, argon(5.5), ensemble=ensemble, interval=4, dtype="float64", output=ensemble, resume=True)
    assert json.loads(np.load(f"{ensemble}.restart")["run.json"])["version"] == 3
    assert_close(log(ensemble), log(f"{ensemble}-whole"))

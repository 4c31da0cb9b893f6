"""`freshet convert`, `info` and `doctor`, and what all commands share. test_md.py has `freshet md`."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from calculator_helpers import water

from freshet import DeviceError, FreshetCalculator, _core
from freshet.cli import _COMMANDS, _parser, doctor, main
from freshet.cli.examples import hafnia
from freshet.cli.options import chosen_model


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_error_is_one_line_and_a_failing_status():
    done = subprocess.run([sys.executable, "-m", "freshet", "info", "absent.pt"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("freshet: error: ")
    assert "absent.pt" in line


@pytest.mark.parametrize("command", [[], ["md"], ["convert"], ["info"], ["doctor"]])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    assert capsys.readouterr().out.startswith(" ".join(["usage: freshet", *command]))


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("md in.xyz --model a --head x --model b --head y", "--head"),
        ("convert a -o b --types O=oxide --types H=hydride", "--types"),
    ],
)
def test_an_option_with_two_values_is_refused(words, flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert f"{flag}: is given twice" in capsys.readouterr().err


def test_a_later_setting_overrides_an_earlier_one():
    words = "relax in.xyz --model a -o a.xyz --fmax 0.5 --cell --fmax 1e-1 --cell"
    assert _parser().parse_args(words.split()).fmax == 0.1


@pytest.mark.parametrize("command", ["md", "relax", "eval"])
def test_the_types_and_the_unit_reach_the_model(command):
    words = f"{command} in.xyz --model a -o a.xyz --types O=oxide,H=hydride --energy-unit kcal/mol"
    choice = chosen_model(_parser().parse_args(words.split()))
    assert (choice.types, choice.energy_unit) == ({"O": "oxide", "H": "hydride"}, "kcal/mol")


def test_sigterm_unwinds_a_command_and_its_handler_is_put_back(monkeypatch):
    def run(_options):
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        except KeyboardInterrupt:
            os.kill(os.getpid(), signal.SIGTERM)
            cleaned.append(True)
            raise

    cleaned = []
    monkeypatch.setattr(_COMMANDS["doctor"], "run", run)
    assert (main(["doctor"]), cleaned) == (143, [True])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_md_keeps_its_run_after_sigterm(small_model):
    water().write("in.xyz")
    words = ["md", "in.xyz", f"--model={small_model}", "--device=cpu", "--timestep=0.001", "--temperature=1"]
    command = [sys.executable, "-m", "freshet", *words, "--steps=1000000000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not os.path.exists("md.restart"):
                time.sleep(0.02)
            process.terminate()
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 143, said
    assert "--resume" in said
    assert sorted(os.listdir()) == ["in.xyz", "md.log", "md.restart", "md.traj"]


def test_info(small_model, capsys):
    assert main(["info", str(small_model)]) == 0
    report = capsys.readouterr().out
    assert "4: H O Ti Sr" in report
    assert "4 A" in report


def test_a_foreign_file_is_an_error_and_nothing_is_written(tmp_path, capsys):
    (tmp_path / "page.pt").write_text("<!DOCTYPE html><html>404</html>")
    assert main(["convert", "page.pt", "-o", "out.freshet"]) == 1
    assert "page.pt" in capsys.readouterr().err
    assert not (tmp_path / "out.freshet").exists()


def test_convert_overwrites_only_when_told_and_never_its_input(small_model, tmp_path, capsys):
    shutil.copy(small_model, "in.freshet")
    (tmp_path / "out").write_text("precious")
    assert main(["convert", "in.freshet", "-o", "out"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "out").read_text() == "precious"
    assert main(["convert", "in.freshet", "-o", "out", "--overwrite"]) == 0
    assert (tmp_path / "out").read_bytes() == small_model.read_bytes()
    assert main(["convert", "in.freshet", "-o", "./in.freshet", "--overwrite"]) == 1


@pytest.mark.upstream
def test_a_converted_model_gives_the_originals_forces():
    assert main(["convert", "7net-0", "-o", "sevennet.freshet"]) == 0
    atoms = hafnia()[:24]
    forces = [FreshetCalculator(model, "cpu", threads=1).get_forces(atoms) for model in ("7net-0", "sevennet.freshet")]
    assert np.array_equal(*forces)


def test_doctor_computes_on_every_device(capsys):
    assert main(["doctor"]) == 0
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert rows["CPU"] == ", ".join(_core.instruction_sets())
    for device in ["cpu", *(f"cuda:{index}" for index in range(len(_core.gpus())))]:
        assert rows[device].startswith("ok")


def test_doctor_notices_wrong_forces(monkeypatch, capsys):
    honest = doctor.probe_forces
    monkeypatch.setattr(
        doctor, "probe_forces", lambda engine: honest(engine) * (1 + ("cpu" in engine.description) / 100)
    )
    assert main(["doctor"]) == 1
    assert "FAILED: cpu" in capsys.readouterr().out


def test_doctor_goes_on_after_a_broken_driver_and_cache(monkeypatch, capsys, small_model):
    def broken():
        raise DeviceError("The driver is too old.")

    monkeypatch.setattr(_core, "gpus", broken)
    monkeypatch.setenv("FRESHET_CACHE", str(small_model / "below a file"))
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert all(text in report for text in ["too old", "can't be written", "ok: cpu"])

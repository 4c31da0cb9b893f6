"""The benchmarks run. Their times are not judged here."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from freshet.models.loading import load_model

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
pytestmark = pytest.mark.usefixtures("lammps")


def rows_of(script, model, folder, *options):
    command = [sys.executable, BENCHMARKS / script, "--model", model, "--device", "cpu", "--atoms", "320", *options]
    done = subprocess.run([*command, "--steps", "4", "--skin", "0.2"], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.splitlines() if line.split()[0].isdigit()]


def test_the_step_is_timed_with_a_halo_on_all_sides(small_model, tmp_path):
    (row,) = rows_of("lammps_step.py", small_model, tmp_path, "--springs")
    assert int(row[2]) > 0
    # One layer's features go out and their adjoints come back: 40 channels of degrees 0 and 1, in float32.
    # About 690 images lie within 4.2 A of the cube.
    assert float(row[9]) == pytest.approx(690 * 2 * 40 * 4 * 4 / 1e6, rel=0.25)


def test_scaling_is_measured_with_one_command(small_model, tmp_path):
    one, two = rows_of("lammps_scaling.py", small_model, tmp_path, "--ranks", "2")
    assert (one[:2], two[:2]) == (["1", "320"], ["2", "640"])
    assert two[-2:] == ["shared", "memory"]
    assert not list(tmp_path.glob("lammps-scaling-*"))


def test_the_prediction_falls_with_more_ranks_and_a_slower_network(monkeypatch, synthetic_models):
    monkeypatch.syspath_prepend(BENCHMARKS)
    prediction = importlib.import_module("scaling_prediction")
    assert prediction.count_exchanges(load_model(synthetic_models["gate"])) == 3
    domain = prediction.Domain(40_000, 78, 6, 4, 0.030, 0.031, 300e6)
    assert 30 / 31 > domain.efficiency(8, 400) > domain.efficiency(64, 400) > domain.efficiency(64, 100) > 0

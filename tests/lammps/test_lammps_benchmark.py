"""The benchmark runs. Its times are not judged here."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "lammps_step.py"


@pytest.mark.usefixtures("lammps")
@pytest.mark.parametrize("motion", [[], ["--springs"]], ids=["model", "springs"])
def test_the_benchmark_measures_and_predicts(small_model, motion):
    options = ["--model", small_model, "--atoms", "320", "--steps", "4", "--skin", "0.2", *motion]
    done = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    measured, predicted = (line.split() for line in done.stdout.splitlines() if line.split()[:1] == ["320"])
    assert int(measured[2]) > 0
    # One layer's features go out and their adjoints come back: 40 channels of degrees 0 and 1, in float32.
    assert float(measured[-1]) == pytest.approx(2 * 40 * 4 * 4, rel=0.25)
    assert "PREDICTION" in done.stdout
    assert all(0 < float(efficiency.rstrip("%")) < 100 for efficiency in predicted[2:])

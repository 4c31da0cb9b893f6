"""examples/infrared_water.py"""

import runpy

import numpy as np
import pytest
from ase import units
from electrostatic import write_electrostatic_model
from folders import ROOT

from freshet import FreshetCalculator


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(ROOT / "examples" / "infrared_water.py")


def test_an_oscillator_s_line_has_its_place_and_obeys_the_sum_rule(example):
    """Unit charges of 1 u at equipartition: the line's area is e^2 / (4 epsilon_0 c^2 m V) for each."""
    volume, wave_number = 30.0, 1650.0
    times = np.arange(2000) * example["INTERVAL"] * example["TIMESTEP"]
    speed = np.sqrt(2 * units.kB * example["TEMPERATURE"]) * units.fs
    currents = speed * np.cos(2 * np.pi * wave_number * 100 * units._c * 1e-15 * times[:, None] + [0, 1, 2])
    wave_numbers, intensities = example["absorption"](currents, volume, 250)
    assert wave_numbers[intensities.argmax()] == pytest.approx(wave_number, abs=wave_numbers[1] / 2)
    per_square_metre = units._e**2 / (4 * units._eps0 * units._c**2 * units._amu * volume * 1e-30)
    assert intensities.sum() * wave_numbers[1] == pytest.approx(per_square_metre * 1e-4, rel=1e-3)


def test_a_short_run_gives_a_spectrum(example, tmp_path):
    calculator = FreshetCalculator(write_electrostatic_model(tmp_path / "latent.freshet", "charges"), device="cpu")
    wave_numbers, intensities = example["spectrum"](calculator, calculator, side=2, equilibration=4, steps=28, window=8)
    assert len(wave_numbers) == 5 and (intensities > 0).all()

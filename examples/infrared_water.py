"""The infrared spectrum of liquid water, from molecular dynamics: `python infrared_water.py [MODEL [DIPOLE_MODEL]]`.

It needs a model that gives Born effective charges. If MODEL has none, give a second one, such as mace-mdp.
"""

import sys

import numpy as np
from ase import Atoms, units
from ase.build import molecule

import freshet

TEMPERATURE = 300  # K
TIMESTEP = 0.5  # fs
INTERVAL = 4  # steps between frames, which then resolve up to 8,300 1/cm
# For a smooth spectrum, take ten times the steps.
SIDE, EQUILIBRATION, STEPS, WINDOW = 4, 4000, 10_000, 250


def water_box(side):
    """side^3 molecules at 1 g/cm3."""
    rng, spacing = np.random.default_rng(0), 3.104
    box = Atoms(cell=[side * spacing] * 3, pbc=True)
    for site in np.ndindex(side, side, side):
        water = molecule("H2O")
        water.euler_rotate(*rng.uniform(0, 360, 3))
        water.translate(np.multiply(site, spacing))
        box += water
    return box


def currents_of(atoms, potential, dipoles, steps):
    """The dipole's rate of change in each frame of a run at constant energy, in e A / fs.

    A periodic cell's dipole depends on the images of the atoms between which charge flows. Its rate of change does not.
    """
    currents = []

    def record(_step, frame):
        born_charges = dipoles.get_property("born_effective_charges", frame)
        currents.append(np.einsum("iab,ib->a", born_charges, frame.get_velocities()) * units.fs)

    freshet.md(atoms, potential, steps, timestep=TIMESTEP, interval=INTERVAL, callback=record)
    return np.array(currents)


def absorption(currents, volume, window):
    """Wave numbers, and the absorption coefficient times the refractive index, both in 1/cm.

    It is the power spectrum of the current over 6 epsilon_0 c V k T, averaged over overlapping windows.
    """
    seconds = INTERVAL * TIMESTEP * 1e-15
    taper = np.hanning(window)[:, None]
    pieces = [taper * currents[start : start + window] for start in range(0, len(currents) - window + 1, window // 2)]
    squares = np.square(np.abs(np.fft.rfft(pieces, axis=1))).sum(axis=2).mean(axis=0)
    power = squares * (units._e * 1e5) ** 2 * seconds / np.square(taper).sum()
    per_metre = power / (6 * units._eps0 * units._c * volume * 1e-30 * units._k * TEMPERATURE)
    return np.fft.rfftfreq(window, seconds) / (100 * units._c), per_metre / 100


def spectrum(potential, dipoles, side=SIDE, equilibration=EQUILIBRATION, steps=STEPS, window=WINDOW):
    atoms = freshet.relax([water_box(side)], potential, fmax=0.5, steps=50)[0].atoms
    options = {"temperature": TEMPERATURE, "friction": 10, "timestep": TIMESTEP, "seed": 0}
    atoms = freshet.md(atoms, potential, equilibration, ensemble="langevin", **options)
    return absorption(currents_of(atoms, potential, dipoles, steps), atoms.get_volume(), window)


if __name__ == "__main__":
    calculators = [freshet.FreshetCalculator(model) for model in sys.argv[1:3] or ["mace-polar-1-s"]]
    wave_numbers, intensities = spectrum(calculators[0], calculators[-1])
    np.savetxt("infrared.dat", np.column_stack([wave_numbers, intensities]), "%.1f", header="1/cm  n alpha in 1/cm")
    for band, low, high in (("Libration", 300, 1100), ("Bend", 1400, 2000), ("Stretch", 2800, 4200)):
        peak = np.argmax(intensities * (wave_numbers > low) * (wave_numbers < high))
        print(f"{band}: {intensities[peak]:.0f} 1/cm at {wave_numbers[peak]:.0f} 1/cm")
    print("Wrote infrared.dat")

"""Measure the drift of the total energy in NVE dynamics of hot monoclinic HfO2 (96 atoms)."""

import argparse

import numpy as np
from ase import units
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from tqdm import trange

from freshet import FreshetCalculator
from freshet.cli.examples import hafnia
from freshet.cli.md import draw_velocities

_FRICTION = 0.02 / units.fs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="7net-0", help="a file or a name")
    parser.add_argument("--device", default="auto", help="as for the calculator")
    parser.add_argument("--dtype", default="float32", help="as for the calculator")
    parser.add_argument("--temperature", type=float, default=1000, help="in K")
    parser.add_argument("--timestep", type=float, default=1, help="in fs")
    parser.add_argument("--equilibration", type=int, default=1000, help="Langevin steps")
    parser.add_argument("--steps", type=int, default=10000, help="NVE steps")
    parser.add_argument("--seed", type=int, default=0, help="of the velocities and the thermostat")
    options = parser.parse_args()

    atoms = hafnia()
    atoms.calc = FreshetCalculator(options.model, options.device, options.dtype)
    rng = np.random.default_rng(options.seed)
    timestep = options.timestep * units.fs
    draw_velocities(atoms, options.temperature, rng)
    langevin = Langevin(atoms, timestep, temperature_K=options.temperature, friction=_FRICTION, fixcm=False, rng=rng)
    for _ in trange(options.equilibration, desc="Langevin", disable=None):
        langevin.step()

    verlet = VelocityVerlet(atoms, timestep)
    energies, temperatures = [], []
    for _ in trange(options.steps, desc="NVE", disable=None):
        verlet.step()
        energies.append(atoms.get_total_energy() / len(atoms))
        temperatures.append(atoms.get_temperature())

    picoseconds = np.arange(1, options.steps + 1) * options.timestep / 1000
    line = np.polyfit(picoseconds, energies, 1)
    print(atoms.calc)
    print(f"{len(atoms)} atoms, {picoseconds[-1]:g} ps at {options.timestep:g} fs, {np.mean(temperatures):.0f} K")
    print(f"drift:       {line[0]:.2e} eV/atom/ps")
    print(f"fluctuation: {np.std(energies - np.polyval(line, picoseconds)):.2e} eV/atom (rms about the fitted line)")


if __name__ == "__main__":
    main()

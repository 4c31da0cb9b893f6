"""Measure the drift of the total energy in NVE dynamics of hot monoclinic HfO2 (96 atoms)."""

import argparse

import numpy as np
from ase import Atoms, units
from tqdm import tqdm

import freshet
from freshet.cli.examples import hafnia

_FRICTION = 20  # 1/ps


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

    common = {"timestep": options.timestep, "device": options.device, "dtype": options.dtype, "seed": options.seed}
    thermostat = {"ensemble": "langevin", "temperature": options.temperature, "friction": _FRICTION}
    atoms = freshet.md(hafnia(), options.model, options.equilibration, **thermostat, **common)

    energies, temperatures = [], []
    with tqdm(total=options.steps, desc="NVE", disable=None) as bar:

        def note(step: int, frame: Atoms) -> None:
            energies.append(frame.get_total_energy() / len(frame))
            temperatures.append(2 * frame.get_kinetic_energy() / ((3 * len(frame) - 3) * units.kB))
            bar.update(step - bar.n)

        freshet.md(atoms, options.model, options.steps, interval=1, callback=note, **common)

    picoseconds = np.arange(options.steps + 1) * options.timestep / 1000
    line = np.polyfit(picoseconds, energies, 1)
    print(freshet.FreshetCalculator(options.model, options.device, options.dtype))
    print(f"{len(atoms)} atoms, {picoseconds[-1]:g} ps at {options.timestep:g} fs, {np.mean(temperatures):.0f} K")
    print(f"drift:       {line[0]:.2e} eV/atom/ps")
    print(f"fluctuation: {np.std(energies - np.polyval(line, picoseconds)):.2e} eV/atom (rms about the fitted line)")


if __name__ == "__main__":
    main()

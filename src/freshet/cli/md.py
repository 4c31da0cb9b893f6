"""Run molecular dynamics."""

import argparse
import contextlib
import secrets
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms, units
from tqdm import tqdm

from freshet.calculator import FreshetCalculator
from freshet.cli.examples import EXAMPLES
from freshet.cli.options import MODEL_HELP, add_head, add_overwrite, check_output, real_number, user_path, whole_number
from freshet.cli.recorder import Recorder
from freshet.cli.structure_files import read_structure
from freshet.devices import EngineSettings
from freshet.errors import FreshetError, StructureError
from freshet.input_values import take_input_values

if TYPE_CHECKING:
    from ase.md.langevin import Langevin
    from ase.md.verlet import VelocityVerlet

_ROOM_TEMPERATURE = 300.0  # K
_SECONDS_A_DAY = 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    positive, count = real_number(allow_zero=False), whole_number(1)
    add = parser.add_argument
    add("structure", metavar="STRUCTURE", help=f"a file that ASE reads (its last frame), or {' or '.join(EXAMPLES)}")
    add("--model", required=True, help=MODEL_HELP)
    add_head(parser)
    add("--ensemble", choices=["nve", "langevin"], type=str.lower, default="nve", help="default: nve")
    add(
        "--temperature",
        metavar="K",
        type=real_number(allow_zero=True),
        help="of new velocities and the thermostat (default: 300, but keep the file's velocities if it has any)",
    )
    add("--friction", metavar="PER_PS", type=positive, default=10.0, help="of the thermostat, in 1/ps (default: 10)")
    add("--timestep", metavar="FS", type=positive, default=1.0, help="in fs (default: 1)")
    add("--steps", metavar="N", type=whole_number(0), default=1000, help="default: 1000")
    add("--repeat", metavar=("A", "B", "C"), type=count, nargs=3, help="make a supercell")
    add("--seed", metavar="N", type=whole_number(0), help="default: a new one, which the log records")
    add("-o", "--output", metavar="NAME", default="md", help="write NAME.traj and NAME.log (default: md)")
    add("--interval", metavar="N", type=count, default=10, help="steps between frames and log lines (default: 10)")
    add_overwrite(parser)
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["float32", "float64"], default="float32", help="default: float32")
    add("--threads", metavar="N", type=count, help="default: OMP_NUM_THREADS, or else all cores")


def run(options: argparse.Namespace) -> None:
    try:
        EngineSettings(options.device, options.dtype, options.threads)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    trajectory, log = _output_paths(options)
    atoms = _structure(options.structure)
    input_values = take_input_values(atoms)
    if options.repeat:
        atoms = _supercell(atoms, options.repeat)
    atoms.calc = FreshetCalculator(options.model, options.device, options.dtype, options.head, options.threads)
    atoms.get_forces()  # a structure that can't be evaluated fails before any file is touched

    dynamics, conditions = _dynamics(atoms, options)
    heading = [
        f"structure: {options.structure}, {atoms.get_chemical_formula()}, {_periodicity(atoms)}",
        f"model: {options.model} on {atoms.calc._engine().description}",
        f"dynamics: {options.steps} steps of {options.timestep:g} fs, {conditions}",
    ]
    print(*heading, sep="\n", flush=True)
    with contextlib.closing(Recorder(trajectory, log, heading, input_values)) as recorder:
        try:
            speed = _integrate(atoms, dynamics, recorder, options)
        except KeyboardInterrupt:
            print(f"{trajectory} and {log} hold the run so far.", file=sys.stderr)
            raise
        except StructureError as error:
            raise StructureError(
                f"The run broke down in step {dynamics.nsteps + 1}; try a shorter --timestep. {error} "
                f"{trajectory} and {log} hold the run so far."
            ) from None
    print(f"Ran {options.steps} steps at {speed:.3g} ns/day. Wrote {trajectory} and {log}.")


def draw_velocities(atoms: Atoms, temperature: float, rng: np.random.Generator) -> None:
    """Maxwell-Boltzmann velocities at `temperature` in K, with the centre of mass at rest."""
    masses = atoms.get_masses()[:, None]
    momenta = rng.standard_normal((len(atoms), 3)) * np.sqrt(masses * units.kB * temperature)
    atoms.set_momenta(momenta - masses * momenta.sum(axis=0) / masses.sum())


def _output_paths(options: argparse.Namespace) -> tuple[Path, Path]:
    name = options.output.removesuffix(".traj")
    if not name or name.endswith("/"):
        raise FreshetError(f"--output needs a name for the files, such as {name}md.")
    trajectory, log = user_path(f"{name}.traj"), user_path(f"{name}.log")
    for path in (trajectory, log):
        check_output(path, [options.structure, options.model], options.overwrite)
    return trajectory, log


def _structure(name: str) -> Atoms:
    path = user_path(name)
    if path.exists():
        return read_structure(path)
    for example, build in EXAMPLES.items():
        if example.lower() == name.lower():
            return build()
    raise StructureError(f"There is no file {name}. Give a structure file, or {' or '.join(EXAMPLES)}.")


def _supercell(atoms: Atoms, repeats: list[int]) -> Atoms:
    try:
        supercell: Atoms = atoms.repeat(repeats)
    except (ValueError, NotImplementedError) as error:
        raise StructureError(f"--repeat can't be applied to this structure: {error}.") from None
    return supercell


def _periodicity(atoms: Atoms) -> str:
    axes = [axis for axis, periodic in zip("abc", atoms.pbc, strict=True) if periodic]
    return f"periodic along {' '.join(axes)}" if axes else "not periodic"


def _dynamics(atoms: Atoms, options: argparse.Namespace) -> "tuple[Langevin | VelocityVerlet, str]":
    """Start the atoms moving, and return the integrator with its description."""
    # These take a second to import, which the other commands need not wait for.
    from ase.md.langevin import Langevin
    from ase.md.verlet import VelocityVerlet

    seed = secrets.randbits(32) if options.seed is None else options.seed
    rng = np.random.default_rng(seed)
    temperature = _ROOM_TEMPERATURE if options.temperature is None else options.temperature
    if options.temperature is None and atoms.get_momenta().any():
        start = f"velocities from the file, seed {seed}"
    else:
        draw_velocities(atoms, temperature, rng)
        start = f"velocities drawn at {temperature:g} K, seed {seed}"
    timestep = options.timestep * units.fs
    if options.ensemble == "nve":
        return VelocityVerlet(atoms, timestep), f"NVE, {start}"
    friction = options.friction / (1000 * units.fs)
    # ASE's `fixcm` biases the temperature of small systems.
    langevin = Langevin(atoms, timestep, temperature_K=temperature, friction=friction, fixcm=False, rng=rng)
    return langevin, f"Langevin at {temperature:g} K with friction {options.friction:g}/ps, {start}"


def _integrate(
    atoms: Atoms, dynamics: "Langevin | VelocityVerlet", recorder: Recorder, options: argparse.Namespace
) -> float:
    """Run all steps, and return the speed in ns/day."""
    recorder.record(atoms, 0, 0.0)
    speed, started = 0.0, time.perf_counter()
    # A batch job's error file should not fill up with bars.
    with tqdm(total=options.steps, unit="step", mininterval=0.2 if sys.stderr.isatty() else 30) as bar:
        for step in range(1, options.steps + 1):
            dynamics.step()  # type: ignore[no-untyped-call]
            dynamics.nsteps = step
            picoseconds = step * options.timestep / 1000
            if step % options.interval == 0 or step == options.steps:
                recorder.record(atoms, step, picoseconds)
            speed = picoseconds / 1000 * _SECONDS_A_DAY / (time.perf_counter() - started)
            bar.set_postfix_str(f"{speed:.3g} ns/day", refresh=False)
            bar.update()
    return speed

"""Run molecular dynamics."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ase import Atoms
from tqdm import tqdm

from freshet.cli.examples import EXAMPLES, structure_named
from freshet.cli.md_plot import draw_logs
from freshet.cli.options import (
    add_models,
    add_overwrite,
    check_output,
    chosen_model,
    real_number,
    user_path,
    whole_number,
)
from freshet.cli.plots import plot_path
from freshet.core.devices import EngineSettings
from freshet.dynamics.constraints import supercell
from freshet.dynamics.output import Output
from freshet.dynamics.replica import Replica
from freshet.dynamics.run import BreakdownError, Run
from freshet.dynamics.settings import BAROSTATS, ENSEMBLES, THERMOSTATS, Request
from freshet.errors import FreshetError, StructureError
from freshet.io.lock_file import claiming
from freshet.structures.input_values import take_input_values

_SECONDS_A_DAY = 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The settings have no defaults here, because a resumed run takes those that are left out from its restart file.
    positive, count = real_number(allow_zero=False), whole_number(1)
    add = parser.add_argument
    add("structure", metavar="STRUCTURE", help=f"a file that ASE reads (its last frame), or {' or '.join(EXAMPLES)}")
    add_models(parser)
    add("--ensemble", choices=ENSEMBLES, type=str.lower, help="default: nve")
    add(
        "--temperature",
        metavar="K",
        type=_number_or_ramp(real_number(allow_zero=True)),
        help="of the thermostat, and of new velocities if the file has none; or a ramp STEP:K,STEP:K,...",
    )
    add("--draw-velocities", action="store_true", help="replace the file's velocities with new ones at --temperature")
    add("--born-charges", action="store_true", help="give each frame the Born effective charges")
    add("--thermostat", choices=THERMOSTATS, type=str.lower, help="default: bussi in nvt, and langevin in npt")
    add("--friction", metavar="PER_PS", type=positive, help="of Langevin dynamics, in 1/ps (default: 1)")
    add("--thermostat-time", metavar="PS", type=positive, help="of Bussi's thermostat, in ps (default: 0.1)")
    add("--pressure", metavar="GPA", type=_number_or_ramp(float), help="for npt, in GPa, or a ramp (default: 0)")
    add(
        "--barostat",
        choices=BAROSTATS,
        type=str.lower,
        help="keep the cell's shape (iso, the default), only its angles (aniso), or neither (tri)",
    )
    add("--barostat-axes", metavar="AXES", help="the cell vectors that change, such as ab (default: the periodic ones)")
    add("--barostat-time", metavar="PS", type=positive, help="in ps, for a bulk modulus of 20 GPa (default: 1)")
    add(
        "--max-force-deviation",
        metavar="EV_PER_A",
        type=positive,
        help="stop a replica once a committee's forces differ by more than this",
    )
    add("--timestep", metavar="FS", type=positive, help="in fs (default: 1)")
    add("--steps", metavar="N", type=whole_number(0), help="the length of the whole run (default: a ramp's, or 1000)")
    add("--repeat", metavar=("A", "B", "C"), type=count, nargs=3, help="make a supercell")
    add("--replicas", metavar="N", type=count, default=1, help="run N copies, each with its own random numbers")
    add("--seed", metavar="N", type=whole_number(0), help="default: a new one, which the log records")
    add("-o", "--output", metavar="NAME", default="md", help="write NAME.traj, NAME.log and NAME.restart (default: md)")
    add("--interval", metavar="N", type=count, help="steps between frames and log lines (default: 10)")
    add("--plot", metavar="FILE", nargs="?", const="", help="draw the energy and temperature (default: NAME.png)")
    add("--resume", action="store_true", help="go on from NAME.restart, if there is one")
    add("--quiet", action="store_true", help="do not print the description of the run, which the log also has")
    add_overwrite(parser)
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or reference")
    add("--dtype", choices=["float32", "float64"], help="default: float32, or float64 for a model that needs it")
    add("--threads", metavar="N", type=count, help="default: OMP_NUM_THREADS, or else all cores")
    add("--deterministic", action="store_true", help="give the same bits in every run, at some cost in time")


def _number_or_ramp(number: Callable[[str], float]) -> Callable[[str], float | dict[int, float]]:
    def parse(text: str) -> float | dict[int, float]:
        try:
            if ":" not in text:
                return number(text)
            points = [(int(step), number(value)) for step, value in (point.split(":") for point in text.split(","))]
        except ValueError:
            points = []
        steps = [step for step, _ in points]
        if len(steps) < 2 or steps[0] != 0 or steps != sorted(set(steps)):
            raise argparse.ArgumentTypeError(
                f"must be a number, or a ramp STEP:VALUE,STEP:VALUE,... whose steps rise from 0, not {text!r}"
            )
        return dict(points)

    return parse


def run(options: argparse.Namespace) -> None:
    try:
        device = EngineSettings(options.device, threads=options.threads, deterministic=options.deterministic)
        output = Output.named(options.output, options.replicas, options.resume, options.overwrite)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    plot = plot_path(options.plot, output.restart, overwrite=True)  # checked again below, once it is locked
    with output.claimed(), claiming(plot) if plot else contextlib.nullcontext():
        _check_files(output, options)
        plot_path(options.plot, output.restart, options.overwrite or output.continues())
        _run(options, device, output, plot)


def _run(options: argparse.Namespace, device: EngineSettings, output: Output, plot: Path | None) -> None:
    replica = _replica(options)
    request = Request(*(getattr(options, name) for name in Request._fields))
    try:
        dynamics = Run(
            [replica] * options.replicas,
            chosen_model(options).load(),
            request,
            device,
            output,
            options.draw_velocities,
            options.born_charges,
        )
    except ValueError as error:
        raise FreshetError(str(error)) from None
    if not options.quiet:
        print(*dynamics.heading(0, options.structure), sep="\n", flush=True)
    try:
        speed = _complete(dynamics, options.structure)
    except KeyboardInterrupt:
        if output.restart.exists():
            print(f"{output} hold the run so far. To go on, repeat the command with --resume.", file=sys.stderr)
        raise
    except BreakdownError:
        _draw(output, plot)
        raise
    print(f"Ran {dynamics.step - dynamics.first_step} steps at {speed:.3g} ns/day. Wrote {output}.")
    for trajectory, stop in zip(output.trajectories, dynamics.stops, strict=True):
        if stop and not stop.error:
            print(f"{trajectory} ends at step {stop.step}, where the force deviation passed its bound.")
    _draw(output, plot)
    if errors := dynamics.errors():
        raise StructureError(f"{len(errors)} of {options.replicas} replicas broke down. {errors[0]}")


def _check_files(output: Output, options: argparse.Namespace) -> None:
    if output.restart.is_file() and not (options.resume or options.overwrite):
        raise FreshetError(
            f"{output.restart} exists already. Add --resume to go on with that run, choose another name with --output, "
            "or add --overwrite."
        )
    for path in output.paths():
        # With --resume, the run itself refuses files that are not its own.
        check_output(path, [options.structure, *options.model], options.overwrite or options.resume)


def _replica(options: argparse.Namespace) -> Replica:
    atoms = _structure(options.structure)
    input_values = take_input_values(atoms)  # a supercell would lose them
    replica = Replica(_supercell(atoms, options.repeat) if options.repeat else atoms)
    replica.input_values = input_values
    return replica


def _structure(name: str) -> Atoms:
    if user_path(name).suffix == ".restart":
        raise StructureError(f"{name} is not a structure. To go on with its run, repeat that command with --resume.")
    return structure_named(name)


def _supercell(atoms: Atoms, repeats: list[int]) -> Atoms:
    try:
        return supercell(atoms, repeats)
    except (ValueError, NotImplementedError) as error:
        raise StructureError(f"--repeat can't be applied to this structure: {error}.") from None


def _complete(dynamics: Run, source: str) -> float:
    """Run all steps, and return the speed in ns/day."""
    settings, first = dynamics.settings, dynamics.first_step
    speed, started = 0.0, time.perf_counter()
    seconds = 0.5 if sys.stderr.isatty() else 120  # a batch job's error file should not fill up with bars
    # The delay keeps the bar out of short runs, and from coming before an error about the files.
    bar = tqdm(total=settings.steps, initial=first, unit="step", mininterval=seconds, delay=seconds, leave=False)

    def show(step: int, _is_frame: bool) -> None:
        nonlocal speed
        speed = (step - first) * settings.timestep / 1e6 * _SECONDS_A_DAY / (time.perf_counter() - started)
        bar.set_postfix_str(f"{speed:.3g} ns/day", refresh=False)
        bar.update(step - bar.n)

    with bar:
        dynamics.complete(show, source)
    return speed


def _draw(output: Output, plot: Path | None) -> None:
    if plot is not None:
        draw_logs(output.logs, plot)
        print(f"Wrote {plot}.")

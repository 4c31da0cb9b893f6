"""Time MD of hot SrTiO3 in LAMMPS, on one rank and on two, beside the core alone on the same trajectory."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from hot_crystal import HotCrystal, nearest_size
from numpy.typing import NDArray
from scaling_prediction import ASSUMPTIONS, RANKS, Domain

from freshet.core.devices import EngineSettings, make_engine
from freshet.lammps import plugin_path
from freshet.models.loaded import LoadedModel
from freshet.models.loading import load_model

_TIMESTEP = 2.0  # fs
_SPRING = 2.0  # eV/A^2: lists expire about as often as in the real crystal
_HOTTEST = 10_000  # K
_ELEMENTS = ["O", "Ti", "Sr"]
# The default run's length, in atoms times steps, and its least number of steps.
_WORK = {"cpu": 100_000, "cuda": 1_000_000}
_FEWEST_STEPS = 20
_ROW = "{:>7} {:>6} {:>9} {:>9} {:>9} {:>7} {:>8} {:>9} {:>9} {:>10} {:>10}"

_DECK = """\
plugin load "{plugin}"
units metal
processors * 1 1
read_data start.data
pair_style freshet device {device} threads {threads}
pair_coeff * * model.freshet {elements}
neighbor {skin} bin
neigh_modify every 1 delay 0 check yes
timestep {timestep}
fix motion all nve
{fixes}
run {steps}
"""
_SPRING_FIXES = f"fix discard all setforce 0 0 0\nfix springs all spring/self {_SPRING}"


@dataclass(frozen=True)
class LammpsRun:
    step_seconds: float
    share_in_core: float  # by the pair style's own clock
    rebuilds: int
    halo_bytes: int  # a step, from all ranks


def _hot_start(size: int) -> Atoms:
    crystal, instant = HotCrystal(size), 1e-3
    crystal.move_to(instant)
    later = crystal.atoms.get_positions()
    crystal.move_to(0)
    crystal.atoms.set_velocities((later - crystal.atoms.positions) / (instant * units.fs))
    crystal.atoms.wrap()
    return crystal.atoms


def _core_step_seconds(model: LoadedModel, atoms: Atoms, steps: int, options: argparse.Namespace) -> float:
    """Verlet's steps, as in LAMMPS, with only the engine's calls on the clock. Like LAMMPS, it omits the first."""
    engine = make_engine(model.core, EngineSettings(options.device, "float32", options.threads))
    moving, timestep = atoms.copy(), _TIMESTEP * units.fs
    call_seconds = []

    def forces() -> NDArray[np.float64]:
        start = time.perf_counter()
        results = engine.compute(moving.numbers, moving.positions, moving.cell.array, moving.pbc)
        call_seconds.append(time.perf_counter() - start)
        return _SPRING * (atoms.positions - moving.positions) if options.springs else results.forces

    momenta, masses = atoms.get_momenta() + timestep / 2 * forces(), atoms.get_masses()[:, None]
    for _ in range(steps):
        moving.positions += timestep * momenta / masses
        momenta += timestep * forces()
        if np.mean(momenta**2 / masses) > units.kB * _HOTTEST:
            raise SystemExit("The crystal explodes under this model. If its weights are random, add --springs.")
    return sum(call_seconds[1:]) / steps


def _program(name: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if not found:
        raise SystemExit(f'There is no {name}. Run `pip install ".[lammps]"`.')
    return found


def _run_lammps(folder: Path, ranks: int, steps: int) -> LammpsRun:
    command = [_program("mpirun"), "-np", str(ranks), _program("lmp"), "-in", "in.lmp"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"LAMMPS failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    patterns = (
        r"Loop time of (\S+)",
        r"(\S+) s in the core",
        r"Neighbor list builds = (\d+)",
        r"(\d+) halo bytes a step",
    )
    seconds, in_core, rebuilds, halo_bytes = (re.findall(pattern, done.stdout)[-1] for pattern in patterns)
    return LammpsRun(float(seconds) / steps, float(in_core) / float(seconds), int(rebuilds), int(halo_bytes))


def _halo_atoms_of_two_ranks(atoms: Atoms, reach: float) -> int:
    """The box is cut in half along x. An atom is sent once if it is within reach of the other half's atoms."""
    x, edge = atoms.positions[:, 0], atoms.cell[0, 0]
    count = 0
    for own in (x < edge / 2, x >= edge / 2):
        gaps = np.minimum((x[~own] - x[own].max()) % edge, (x[own].min() - x[~own]) % edge)
        count += int((gaps <= reach).sum())
    return count


def _measure(model: LoadedModel, size: int, options: argparse.Namespace) -> Domain:
    """Prints a row."""
    atoms = _hot_start(size)
    steps = options.steps or max(_FEWEST_STEPS, _WORK[options.device] // size)
    core = _core_step_seconds(model, atoms, steps, options)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "model.freshet").write_bytes(model.content)
        ase.io.write(folder / "start.data", atoms, "lammps-data", specorder=_ELEMENTS, masses=True, velocities=True)
        fields = {"plugin": plugin_path(), "elements": " ".join(_ELEMENTS), "timestep": _TIMESTEP / 1000}
        fields |= {"steps": steps, "fixes": _SPRING_FIXES if options.springs else ""}
        (folder / "in.lmp").write_text(_DECK.format_map(vars(options) | fields))
        one, two = (_run_lammps(folder, ranks, steps) for ranks in (1, 2))
    reach = model.core.cutoff + options.skin
    bytes_an_atom = two.halo_bytes / _halo_atoms_of_two_ranks(atoms, reach)
    of_one = (f"{1000 * one.step_seconds:.2f}", f"{one.step_seconds / core:.3f}", f"{one.share_in_core:.1%}")
    of_two = (f"{1000 * two.step_seconds:.2f}", f"{one.step_seconds / two.step_seconds:.2f}", two.halo_bytes)
    cells = (size, steps, one.rebuilds, f"{1000 * core:.2f}", *of_one, *of_two, f"{bytes_an_atom:.0f}")
    print(_ROW.format(*cells), flush=True)
    return Domain(size, atoms.cell[0, 0], reach, one.step_seconds, bytes_an_atom, options.device == "cuda")


def _print_prediction(domains: list[Domain], devices: str) -> None:
    print(f"\nA PREDICTION, not a measurement: the efficiency of weak scaling, by the number of {devices}")
    print(f"{'atoms a rank':>12} {'MB sent a step':>15}", *(f"{ranks:>6}" for ranks in RANKS))
    for domain in domains:
        efficiencies = (f"{domain.efficiency(ranks):>6.1%}" for ranks in RANKS)
        print(f"{domain.atoms:>12} {domain.halo_bytes / 1e6:>15.1f}", *efficiencies)
    print(f"It assumes:\n{ASSUMPTIONS}")


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name (default: 7net-0)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="with one GPU, two ranks share it (default: cpu)")
    add("--atoms", type=int, nargs="+", default=[5000], help="sizes, rounded to a cubic supercell (default: 5000)")
    add("--steps", type=int, help=f"of {_TIMESTEP:g} fs (default: fewer for more atoms, and more on a GPU)")
    add("--threads", type=int, default=1, help="for the core alone, and for each rank (default: 1)")
    add("--skin", type=float, default=1.0, help="of LAMMPS's neighbour lists, in A (default: 1)")
    add("--springs", action="store_true", help="move atoms by springs, not by the model's forces: for random weights")
    options = parser.parse_args()
    if options.threads < 1 or (options.steps is not None and options.steps < 1) or options.skin < 0:
        parser.error("--steps and --threads must be at least 1, and --skin at least 0")
    return options


def main() -> None:
    options = _parse_options()
    model, mover = load_model(options.model), "springs" if options.springs else "the model"
    print(f"{options.model} on {options.device}, float32, threads a rank: {options.threads}, atoms moved by {mover}")
    print(_ROW.format("", "", "", "core", "1 rank", "over", "spent", "2 ranks", "", "halo", "bytes a"))
    print(
        _ROW.format("atoms", "steps", "rebuilds", "ms", "ms", "core", "in core", "ms", "speed-up", "bytes", "halo atom")
    )
    domains = [_measure(model, size, options) for size in sorted(set(map(nearest_size, options.atoms)))]
    _print_prediction(domains, "GPUs" if options.device == "cuda" else "CPU ranks")


if __name__ == "__main__":
    main()

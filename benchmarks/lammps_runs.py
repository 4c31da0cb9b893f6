"""Times MD of hot SrTiO3 in LAMMPS, for lammps_step.py and lammps_scaling.py."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import ase.io
from ase import Atoms, units
from hot_crystal import HotCrystal
from scaling_prediction import Domain, count_exchanges

from freshet.cache import write_atomically
from freshet.graph.content import pieces_of
from freshet.lammps import plugin_path
from freshet.models.loaded import LoadedModel

TIMESTEP = 2.0  # fs
SPRING = 2.0  # eV/A^2: lists expire about as often as in the real crystal
WARM_STEPS = 3
_ELEMENTS = ["O", "Ti", "Sr"]
# The default run's length, in atoms times steps, and its least number of steps.
_WORK = {"cpu": 100_000, "cuda": 4_000_000}
_FEWEST_STEPS = 20

_DECK = """\
plugin load "{plugin}"
units metal
processors {grid}
read_data start.data
replicate {copies}
pair_style freshet device {device} threads {threads}
pair_coeff * * model.freshet {elements}
neighbor {skin} bin
neigh_modify every 1 delay 0 check yes
timestep {timestep}
fix motion all nve
{fixes}
run {warm_steps} post no
run {steps}
"""
_SPRING_FIXES = f"fix discard all setforce 0 0 0\nfix springs all spring/self {SPRING}"

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class LammpsRun:
    step_seconds: float
    share_in_core: float  # by the pair style's own clock
    rebuilds: int
    halo_bytes: int  # a step, from all ranks
    route: str
    warnings: tuple[str, ...]


def add_options(parser: argparse.ArgumentParser, device: str) -> None:
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name (default: 7net-0)")
    add("--device", choices=["cpu", "cuda"], default=device, help=f"(default: {device})")
    add("--steps", type=int, help=f"of {TIMESTEP:g} fs (default: fewer for more atoms, and more on a GPU)")
    add("--threads", type=int, default=1, help="for each rank (default: 1)")
    add("--skin", type=float, default=1.0, help="of LAMMPS's neighbour lists, in A (default: 1)")
    add("--springs", action="store_true", help="move atoms by springs, not by the model's forces: for random weights")
    add("--launcher", default="mpirun -np {ranks}", help="starts the ranks (default: '%(default)s')")
    add("--lammps", default="lmp", help="the program (default: lmp)")


def parse_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.threads < 1 or (options.steps is not None and options.steps < 1) or options.skin < 0:
        parser.error("--steps and --threads must be at least 1, and --skin at least 0")
    if "{ranks}" not in options.launcher:
        parser.error("--launcher needs {ranks} where the number of ranks goes, as in 'srun -n {ranks}'")
    return options


def hot_start(size: int) -> Atoms:
    crystal, instant = HotCrystal(size), 1e-3
    crystal.move_to(instant)
    later = crystal.atoms.get_positions()
    crystal.move_to(0)
    crystal.atoms.set_velocities((later - crystal.atoms.positions) / (instant * units.fs))
    crystal.atoms.wrap()
    return crystal.atoms


class Bench:
    """A cube of atoms and a model, in a folder that all ranks can read."""

    def __init__(self, folder: Path, model: LoadedModel, atoms: Atoms, options: argparse.Namespace) -> None:
        self._folder, self._model, self._atoms, self._options = folder, model, atoms, options
        self.steps: int = options.steps or max(_FEWEST_STEPS, _WORK[options.device] // len(atoms))
        write_atomically(folder / "model.freshet", pieces_of(model.content))
        ase.io.write(folder / "start.data", atoms, "lammps-data", specorder=_ELEMENTS, masses=True, velocities=True)

    def run(self, grid: Grid = (1, 1, 1), copies: Grid | None = None, halo: str = "") -> LammpsRun:
        """Each rank of the grid has one cube, unless `copies` counts them. `halo` adds to FRESHET_HALO."""
        options = self._options
        fields = {"plugin": plugin_path(), "elements": " ".join(_ELEMENTS), "timestep": TIMESTEP / 1000}
        fields |= {"steps": self.steps, "warm_steps": WARM_STEPS, "fixes": _SPRING_FIXES if options.springs else ""}
        fields |= {"grid": " ".join(map(str, grid)), "copies": " ".join(map(str, copies or grid))}
        (self._folder / "in.lmp").write_text(_DECK.format_map(vars(options) | fields))
        launcher = shlex.split(options.launcher.replace("{ranks}", str(grid[0] * grid[1] * grid[2])))
        variables = {"PATH": os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])}
        variables["FRESHET_HALO"] = ",".join(filter(None, [os.environ.get("FRESHET_HALO"), halo]))
        try:
            done = subprocess.run(
                [*launcher, options.lammps, "-in", "in.lmp", "-log", "none"],
                cwd=self._folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        except FileNotFoundError:
            raise SystemExit(f'There is no {launcher[0]}. Give --launcher, or run `pip install ".[lammps]"`.') from None
        if done.returncode:
            raise SystemExit(f"LAMMPS failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return self._read(done.stdout)

    def domain(self, one: LammpsRun, with_images: LammpsRun) -> Domain:
        """What a prediction needs, from two runs on one rank."""
        cube = (len(self._atoms), self._atoms.cell[0, 0], self._model.core.cutoff + self._options.skin)
        seconds = (one.step_seconds, with_images.step_seconds)
        return Domain(*cube, count_exchanges(self._model), *seconds, with_images.halo_bytes)

    def _read(self, log: str) -> LammpsRun:
        patterns = (r"Loop time of (\S+)", r"(\S+) s in the core", r"list builds = (\d+)", r"(\d+) halo bytes a step")
        seconds, in_core, rebuilds, halo_bytes = (re.findall(pattern, log)[-1] for pattern in patterns)
        return LammpsRun(
            float(seconds) / self.steps,
            float(in_core) / float(seconds),
            int(rebuilds),
            int(halo_bytes),
            ["", *re.findall("^Freshet halos: through (.*)", log, re.MULTILINE)][-1],
            tuple(re.findall("^WARNING: Pair style freshet: (.*)", log, re.MULTILINE)),
        )

"""Shared by the tests of molecular dynamics."""

from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixCom, FixedLine, FixedPlane, Hookean

from freshet import graph as g
from freshet.graph.model_file import serialise

STEP, TIME, TOTAL, POTENTIAL, KINETIC, TEMPERATURE, VOLUME, PRESSURE = range(8)
REACH = 3.0


def frames(name="md"):
    return ase.io.read(f"{name}.traj", ":")


def log(name="md"):
    return np.loadtxt(f"{name}.log", ndmin=2, encoding="utf-8")


def write_pair_model(path, strength):
    """Soft spheres of argon that repel each other up to REACH; with no strength, an ideal gas. It is very cheap."""
    graph = g.Graph(REACH, [18], np.zeros(1))
    pair = np.ones((1, 1))
    graph.energy = graph.add_value([g.Block(1, 0)])
    graph.operators.append(
        g.Repulsion(graph.energy, strength * pair, pair, REACH * pair, np.full(4, 0.25), np.full(4, 0.5), 5)
    )
    Path(path).write_bytes(serialise(graph))
    return path


def argon(side=6.0):
    """Eight atoms on a cubic lattice."""
    return Atoms("Ar", cell=[side / 2] * 3, pbc=True).repeat(2)


def doomed(timestep=1.0):
    """Two atoms that are too heavy to be deflected, and so are at one place in step 5."""
    speed = 0.2 / (timestep * units.fs)
    return Atoms("O2", [(0, 0, 0), (2, 0, 0)], masses=[1e15] * 2, velocities=[(speed, 0, 0), (-speed, 0, 0)])


def write_mixture_model(path):
    """As `write_pair_model`, with krypton too, which is larger."""
    graph = g.Graph(1.1 * REACH, [18, 36], np.zeros(2))
    pairs, reaches = np.ones((2, 2)), REACH * np.array([[1, 1.05], [1.05, 1.1]])
    graph.energy = graph.add_value([g.Block(1, 0)])
    graph.operators.append(g.Repulsion(graph.energy, 30 * pairs, pairs, reaches, np.full(4, 0.25), np.full(4, 0.5), 5))
    Path(path).write_bytes(serialise(graph))
    return path


def rigid_waters(side=6.0, repeats=2, pbc=True):
    """Argon atoms with the masses and the shape of water, turned at random. Bonds cross the cell's faces."""
    rng, positions = np.random.default_rng(0), []
    for site in np.ndindex(repeats, repeats, repeats):
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        positions.extend(np.multiply(site, side / repeats) + [[0, 0, 0], [0.76, 0.59, 0], [-0.76, 0.59, 0]] @ rotation)
    count = len(positions)
    atoms = Atoms(f"Ar{count}", positions, masses=np.resize([16, 1, 1], count), cell=[side] * 3, pbc=pbc)
    atoms.wrap()
    atoms.constraints = [
        FixBondLengths([(o + a, o + b) for o in range(0, count, 3) for a, b in [(0, 1), (2, 0), (1, 2)]])
    ]
    return atoms


def constrained(atoms, *constraints):
    atoms.constraints = [*atoms.constraints, *constraints]
    return atoms


def sheared(atoms):
    atoms.set_cell(atoms.cell @ np.array([[1, 0.1, 0.05], [0.2, 1, -0.1], [0.05, 0.15, 1]]), scale_atoms=True)
    return atoms


def slab():
    """Tilted against the axes, with no third vector."""
    atoms = Atoms(argon(5.5), pbc=(True, True, False))
    atoms.cell[2] = 0
    return sheared(atoms)


_NPT = {"ensemble": "npt", "pressure": 1, "barostat_time": 0.2}
_CHAIN = FixBondLengths([(0, 1), (1, 3), (3, 7), (7, 6), (6, 4)])
_SPRINGS = [Hookean(0, 7, 2, 4.0), Hookean(1, (5.2, 0.3, 2), 3, 0.1), Hookean(2, (1, 2, 0, -4), 2)]
_GUIDES = [FixAtoms([0]), FixedLine([1, 2], (1, 2, 3)), FixedPlane([3, 4], (1, -1, 2)), FixCartesian([4], (1, 0, 0))]
# A structure and the options for it, which between them reach every part of the integrator.
RUNS = {
    "nvt with a ramp": (argon(5.5), {"ensemble": "nvt", "temperature": {0: 900, 5: 2000, 9: 300}}),
    "aniso with a ramp": (sheared(argon(5.5)), _NPT | {"barostat": "aniso", "pressure": {0: 0, 20: 3}}),
    "tri with bussi": (argon(5.5), _NPT | {"barostat": "tri", "thermostat": "bussi"}),
    "slab": (slab(), _NPT | {"barostat": "tri", "pressure": 0}),
    "water in nve": (rigid_waters(), {}),
    "water in npt": (constrained(rigid_waters(), FixCom(), Hookean(19, 23, 2, 1.0)), _NPT | {"barostat": "tri"}),
    "chain in npt": (constrained(argon(5.8), _CHAIN), _NPT | {"thermostat": "bussi"}),
    "springs": (constrained(Atoms(argon(5.5), cell=[7] * 3), *_SPRINGS), {"ensemble": "nvt"}),
    "everything": (
        constrained(Atoms(argon(5.8), cell=[7] * 3), _CHAIN, FixCom(), *_SPRINGS, *_GUIDES),
        {"ensemble": "langevin"},
    ),
}


def column(title, name="md"):
    """Of a log, by its heading."""
    lines = Path(f"{name}.log").read_text().splitlines()
    return log(name)[:, next(line.split() for line in lines if "time[ps]" in line).index(title) - 1]

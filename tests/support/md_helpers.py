"""Shared by the tests of molecular dynamics."""

from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units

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

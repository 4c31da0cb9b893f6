"""Every way to run a model, for tests whose body is the same for all of them."""

import os
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np
import pytest
from ase import Atoms
from synthetic import ELEMENTS, make_graph

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.graph.model_file import serialise


@dataclass(frozen=True)
class Backend:
    device: str
    dtype: str = "float64"
    instruction_set: str = ""

    @property
    def tolerance(self):
        """For energies in eV and forces in eV/A, where those are of order 1."""
        return 2e-5 if self.dtype == "float32" else 1e-8

    def engine(self, model, threads=2, deterministic=False, megabytes=""):
        if self.instruction_set and self.instruction_set not in _core.instruction_sets():
            pytest.skip(f"this CPU lacks {self.instruction_set}")
        with mock.patch.dict(os.environ, FRESHET_ISA=self.instruction_set, FRESHET_MAX_MEMORY_MB=str(megabytes)):
            return make_engine(model, EngineSettings(self.device, self.dtype, threads, deterministic))


def _cases(backends):
    return [
        pytest.param(b, id=f"{b.instruction_set or b.device}-{b.dtype}", marks=[pytest.mark.gpu] * (b.device == "cuda"))
        for b in backends
    ]


REFERENCE = Backend("reference")
_TARGETS = [("cpu", "avx512"), ("cpu", "avx2"), ("cpu", "baseline"), ("cuda", "")]
FAST = _cases(Backend(device, dtype, isa) for device, isa in _TARGETS for dtype in ("float32", "float64"))
ALL = _cases([REFERENCE]) + FAST
EACH_DEVICE = _cases([Backend("cpu", "float32"), Backend("cuda", "float32")])
ONE_OF_EACH = _cases([REFERENCE, Backend("cpu"), Backend("cuda")])


def load(graph):
    return _core.Model(serialise(graph))


@cache
def model_of(style):
    return load(make_graph(style))


@cache
def shared_engine(backend, style):
    """One engine serves test after test, as in a user's loop."""
    return backend.engine(model_of(style))


def compute(engine, atoms):
    return engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, virials=True)


def assert_same(actual, expected, tolerance):
    for name in ("energies", "forces", "virials", "virial"):
        wanted = getattr(expected, name)
        scale = max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(getattr(actual, name), wanted, rtol=0, atol=tolerance * scale, err_msg=name)


def assert_repeats(result, of_unit_cell, tolerance):
    """Each copy of the cell in a supercell has the cell's own results."""
    for name in ("energies", "forces", "virials"):
        wanted = getattr(of_unit_cell, name)
        assert np.abs(getattr(result, name).reshape(-1, *wanted.shape) - wanted).max() < tolerance, name


def disordered(repeats=(2, 2, 2), seed=0, pbc=True):
    """Random elements on a rattled, sheared lattice with about 30 neighbours an atom."""
    rng = np.random.default_rng(seed)
    lattice = 2.1 * np.eye(3) + rng.normal(0, 0.1, (3, 3))
    sites = np.array(list(np.ndindex(*repeats))) @ lattice
    positions = sites + rng.normal(0, 0.2, sites.shape)
    return Atoms(rng.choice(ELEMENTS, len(sites)), positions, cell=np.diag(repeats) @ lattice, pbc=pbc)

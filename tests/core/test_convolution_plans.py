"""Each way to get a convolution's radial weights gives the reference's results: a folded first layer, and on a GPU
piecewise low-rank products. These networks are wide enough that their rank has to be cut."""

import itertools
from functools import cache
from unittest import mock

import numpy as np
import pytest
import synthetic
from ase import Atoms
from backends import EACH_DEVICE, FAST, REFERENCE, assert_same, compute, disordered, load
from synthetic import natural

from freshet import graph as g

ELEMENTS = list(range(1, 8))
HIDDEN = 40
on_each_device = pytest.mark.parametrize("backend", EACH_DEVICE)


class WideBuilder(synthetic.Builder):
    def radial(self, outputs, envelope, scale, **options):
        widths = itertools.pairwise([6, HIDDEN, HIDDEN, outputs])
        layers = [self.rng.normal(0, 1.5 * rows**-0.5, (rows, columns)) for rows, columns in widths]
        layers[-1] *= scale
        return g.Radial(np.arange(1, 7) * np.pi / synthetic.CUTOFF, envelope, layers, "silu", **options)


def graph_of(kind):
    """All pairs share their functions; or each has its own; or it has, and a division follows the first layer."""
    with mock.patch.object(synthetic, "ELEMENTS", ELEMENTS):
        b = WideBuilder(0)
        radial = {"envelope": g.XplorEnvelope(3.5), "scale": 0.2}
        if kind != "shared":
            radii = np.linspace(1.5, 1.9, len(ELEMENTS))
            agnesi = g.Agnesi(1.08, 0.92, 4.58, (radii + radii[:, None]) / 2)
            radial = {"envelope": g.PolynomialEnvelope(5), "transform": agnesi, "scale": 0.2}
        message = b.convolve(b.linear(natural(64, 0), biased=True), 3, natural(0, 3), **radial)
        if kind == "divided":
            density = b.add(natural(1, 0), g.Density, b.radial(1, **radial))
            message = b.add(b.irreps[message], g.Normalise, message, density, 1.0, 0.3)
        hidden = [(40, 0, 1), (33, 1, -1), (8, 2, 1), (4, 3, -1)]
        inputs = {"per_element" if kind == "agnesi" else "shared": [message]}
        features = b.gated(hidden, ["silu"], biased=True, **inputs)
        wanted = [(4, degree, parity) for degree in range(4) for parity in (1, -1)]
        message = b.convolve(features, 3, wanted, **radial)
        b.graph.energy = b.linear(
            natural(1, 0), shared=[b.gated(natural(8, 0), ["silu"], shared=[squares(b, message)])]
        )
    return b.graph


def squares(b, value):
    """Scalars that every block of the value reaches."""
    sums = []
    for parity in (1, -1):
        mixed = b.linear([(4, degree, parity * (-1) ** degree) for degree in range(4)], shared=[value])
        b.irreps[mixed] = natural(4, 3)
        sums.append(b.contract(mixed, 0))
    return b.linear(natural(8, 0), shared=sums)


def convolutions(graph):
    return [op for op in graph.operators if isinstance(op, g.Convolve)]


@cache
def model_of(kind):
    return load(graph_of(kind))


def alloy(*elements, **options):
    atoms = disordered(seed=sum(elements), **options)
    atoms.numbers = np.resize(elements, len(atoms))
    return atoms


def assert_right(backend, model, *structures):
    engine, reference = backend.engine(model), REFERENCE.engine(model)
    for atoms in structures:
        assert_same(compute(engine, atoms), compute(reference, atoms), backend.tolerance)


@pytest.mark.parametrize("backend", [case for case in FAST if "float32" in case.id])
@pytest.mark.parametrize("kind", ["shared", "agnesi", "divided"])
def test_elements_may_come_and_go(backend, kind):
    """One fold serves fewer elements too. All seven are too many for it, and share their pieces."""
    sets = [(5, 2), (2,), (7, 1, 2), ELEMENTS, (5, 2)]
    assert_right(backend, model_of(kind), *(alloy(*elements) for elements in sets))


@on_each_device
@pytest.mark.parametrize("kind", ["shared", "agnesi"])
def test_pairs_at_every_distance_and_lone_atoms(backend, kind):
    distances = [*np.linspace(0.02, synthetic.CUTOFF - 1e-7, 16), synthetic.CUTOFF + 1]
    directions = np.random.default_rng(0).normal(size=(len(distances), 3))
    engine, reference = backend.engine(model_of(kind)), REFERENCE.engine(model_of(kind))
    for distance, direction in zip(distances, directions, strict=True):
        pair = Atoms([3, 6], [(0, 0, 0), distance * direction / np.linalg.norm(direction)])
        assert_same(compute(engine, pair), compute(reference, pair), backend.tolerance)


@on_each_device
def test_atoms_with_many_edges_beside_atoms_with_none(backend):
    atoms = alloy(1, 4, repeats=(4, 4, 3), pbc=False)
    atoms.positions *= 0.6
    atoms.positions[[0, 1, 2, 20, 47]] += 30 * np.arange(1, 6)[:, None]
    assert_right(backend, model_of("shared"), atoms)


@on_each_device
def test_the_scale_of_a_radial_weight_costs_no_precision(backend):
    graph, rng = graph_of("shared"), np.random.default_rng(0)
    for convolution in convolutions(graph):
        scales = [10 ** rng.uniform(-8, 8, block.channels) for block in graph.values[convolution.output]]
        convolution.radial.layers[-1] *= np.concatenate(scales)
        for op in graph.operators:
            for term in op.terms if isinstance(op, g.Linear) else []:
                if term.input == convolution.output:
                    term.weight /= scales[term.source][:, None]
    assert_right(backend, load(graph), alloy(5, 2))


@on_each_device
def test_a_models_own_coupling_tensors_are_used(backend):
    """Paths share their work only where their tensors allow it."""
    graph, rng = graph_of("shared"), np.random.default_rng(0)
    for convolution in convolutions(graph):
        for path in convolution.paths[1::5]:
            path.coupling = path.coupling * rng.uniform(0.5, 1.5, path.coupling.shape)
    assert_right(backend, load(graph), alloy(5, 2))


@on_each_device
@pytest.mark.parametrize("kind", ["shared", "agnesi"])
def test_the_energy_has_no_steps_where_pieces_meet(backend, kind):
    """Pairs are moved across all distances. A step would show as a change in the error, beyond float32's rounding."""
    distances = np.linspace(0.7, synthetic.CUTOFF + 0.01, 120)
    positions = [(10 * i + offset, 0, 0) for i, distance in enumerate(distances) for offset in (0, distance)]
    atoms = Atoms([3, 6] * len(distances), positions)
    found, exact = (compute(each.engine(model_of(kind)), atoms).energies for each in (backend, REFERENCE))
    assert np.abs(found - exact).max() < 2e-6 * max(1, np.ptp(exact[::2]))

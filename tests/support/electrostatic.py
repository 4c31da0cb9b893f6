"""Small random graphs with Coulomb sums."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
from backends import load
from synthetic import Builder, natural

from freshet import FreshetCalculator
from freshet import graph as g
from freshet.graph.model_file import serialise
from freshet.graph.simplify import simplify
from freshet.importers import algebra

WIDTH, WAVE_CUTOFF, SELF_TERMS = 1.0, np.pi, np.array([0.7, 0.3, 2.0])
# The degree, the channels, and the operator's options.
SUMS = {
    "charges": (0, 1, {}),
    "dipoles": (1, 2, {"corrects_slabs": True, "point_charges": g.PointCharges(0.1, 1e-3)}),
    "quadrupoles": (2, 3, {"corrects_slabs": True}),
}


def electrostatic_graph(kind, conserves=False, responds=False):
    """Its energy is not symmetric in the sources and the fields, which would hide faults in the backward sweep.

    With `conserves`, it reads the structure's charge. With `responds`, the fields are the sources of a second sum.
    """
    degree, channels, options = SUMS[kind]
    b = Builder(0)
    graph, blocks = b.graph, natural(channels, degree)
    radial = {"envelope": g.PolynomialEnvelope(5), "scale": 0.1}
    message = b.convolve(b.linear(natural(4, 0), biased=True), degree, blocks, **radial)
    sent = b.gated(natural(4, 0), ["tanh"], shared=[message], biased=True)
    moments = b.linear(blocks, shared=[message, b.convolve(sent, 0, natural(0, 0), **radial)], biased=True)
    sources = [each * 0.4 for each in algebra.quantities(graph, moments)]
    if conserves:
        totals = algebra.add_state(graph, with_spin=False) @ np.full((1, channels), 1 / channels)
        sources[0] = algebra.add_conservation(graph, sources[0], algebra.constant(np.ones(channels)), totals)
    value, fields = algebra.store(graph, sources), graph.add_value(graph.values[moments])
    graph.operators.append(g.Coulomb(fields, value, WIDTH, WAVE_CUTOFF, SELF_TERMS[: degree + 1], **options))
    if responds:
        value, fields = fields, graph.add_value(graph.values[moments])
        graph.operators.append(g.Coulomb(fields, value, WIDTH, WAVE_CUTOFF, SELF_TERMS[: degree + 1], **options))
    pairs = list(zip(algebra.quantities(graph, value), algebra.quantities(graph, fields), strict=True))
    products = [
        algebra.dot(source @ b.rng.normal(size=(channels, channels)), field, scale=3) for source, field in pairs
    ]
    (energy,) = algebra.add_products(graph, [*products, algebra.dot(pairs[-1][1], pairs[-1][1])])
    graph.energy = algebra.store(graph, [energy.summed()])
    multipoles = [each.summed() for each in sources[:2]]
    graph.outputs |= {"sources": value, "fields": fields, "multipoles": algebra.store(graph, multipoles)}
    graph.outputs["charges"] = algebra.store(graph, multipoles[:1])
    return simplify(graph)


def wide_graph(kind):
    """Its Gaussians are so wide that an open structure's mesh pays with few atoms."""
    graph, changes = electrostatic_graph(kind), {"width": 3.0}
    if kind == "dipoles":
        changes["point_charges"] = g.PointCharges(0.1, 1e-12)
    graph.operators = [replace(each, **changes) if isinstance(each, g.Coulomb) else each for each in graph.operators]
    return graph


@cache
def electrostatic_model(kind, conserves=False):
    return load(electrostatic_graph(kind, conserves))


def write_electrostatic_model(path, kind="dipoles", conserves=False, responds=False):
    path.write_bytes(serialise(electrostatic_graph(kind, conserves, responds)))
    return path


def write_model_without_energy(path):
    graph = electrostatic_graph("quadrupoles", conserves=True)
    scalars, _, tensors = algebra.quantities(graph, graph.outputs["sources"])
    polarizabilities = algebra.store(graph, [scalars[:1], tensors[:1]])
    outputs = {"multipoles": graph.outputs["multipoles"], "polarizabilities": polarizabilities}
    path.write_bytes(serialise(simplify(replace(graph, outputs=outputs))))
    return path


def assert_has_electric_results(frames, model, *names):
    """Each frame holds what the calculator gives for it."""
    calculator = FreshetCalculator(model, device="cpu", dtype="float64")
    for atoms, name in itertools.product(frames, names):
        expected = calculator.get_property(name, atoms)
        np.testing.assert_allclose(np.ravel(atoms.calc.results[name]), np.ravel(expected), atol=1e-8, err_msg=name)

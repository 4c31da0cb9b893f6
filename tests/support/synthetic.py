"""Small random models that are exactly equivariant and need no upstream package.

"contract" is shaped like MACE, "gate" like SevenNet, and "exotic" holds every option that those two leave out.
"edges" has values of edges, like Allegro. "mixed" has every domain, and needs a charge and spin.
Channel counts are deliberately not multiples of any vector width.
"""

import itertools
from functools import cache
from math import factorial

import numpy as np
from numpy.polynomial import Legendre

from freshet import graph as g
from freshet.graph.model_file import serialise

STYLES = ("contract", "gate", "exotic", "edges")
ELEMENTS = [1, 8, 22, 38]
CUTOFF = 4.0
# They differ between the two directions of a pair. Some are the model's, and one is a hair short of it.
PAIR_CUTOFFS = np.array([[1.9, 3.1, 4.0, 2.6], [2.8, 3.5, 3.5, 4.0], [4.0, 4.0, 3.0, 4.0], [2.2, 4.0 - 1e-9, 4.0, 3.7]])


def harmonics(degree, directions):
    x, y, z = directions.T
    columns = []
    for m in range(-degree, degree + 1):
        norm = np.sqrt((2 * degree + 1) * (2 if m else 1) * factorial(degree - abs(m)) / factorial(degree + abs(m)))
        azimuthal = (z + 1j * x) ** abs(m)
        columns.append(norm * Legendre.basis(degree).deriv(abs(m))(y) * (azimuthal.imag if m < 0 else azimuthal.real))
    return np.stack(columns, axis=1)


def random_rotation(rng):
    matrix = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    return matrix * np.linalg.det(matrix)


@cache
def coupling(*degrees):
    """The one tensor with indices of these three degrees that no rotation changes."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    rotations = [
        [np.linalg.lstsq(harmonics(d, points), harmonics(d, points @ rotation), None)[0] for d in degrees]
        for rotation in (random_rotation(rng) for _ in range(6))
    ]
    # Averaging with rotated copies wears away all else.
    tensor = rng.normal(size=[2 * degree + 1 for degree in degrees])
    for a, b, c in rotations * 40:
        tensor = (tensor + (a @ (b @ tensor @ c.T).swapaxes(0, 1)).swapaxes(0, 1)) / 2
    tensor /= np.linalg.norm(tensor)
    tensor[abs(tensor) < 1e-10] = 0
    return tensor * np.sign(tensor[tensor != 0][0]) * np.sqrt(2 * degrees[2] + 1)


class Builder:
    """Values are described by (channels, degree, parity) for each block; the graph itself records no parity."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.graph = g.Graph(CUTOFF, ELEMENTS, self.rng.normal(-5, 2, len(ELEMENTS)), about={"family": "synthetic"})
        self.irreps = []

    def add(self, irreps, kind, *fields, domain="atom"):
        self.irreps.append(irreps)
        output = self.graph.add_value([g.Block(channels, degree) for channels, degree, _ in irreps], domain)
        self.graph.operators.append(kind(output, *fields))
        return output

    def pair_table(self, low, high):
        table = self.rng.uniform(low, high, (len(ELEMENTS),) * 2)
        return (table + table.T) / 2

    def linear(self, irreps, shared=(), per_element=(), biased=False):
        terms, biases = [], []
        domain = self.graph.domains[shared[0]] if shared else "atom"
        for target, (channels, *kind) in enumerate(irreps):
            sources = [
                (value, source, block[0], 1 if value in shared else len(ELEMENTS))
                for value in (*shared, *per_element)
                for source, block in enumerate(self.irreps[value])
                if list(block[1:]) == kind
            ]
            fan_in = sum(source[2] for source in sources)
            for value, source, inputs, copies in sources:
                terms.append(
                    g.Term(value, source, target, self.rng.normal(0, fan_in**-0.5, (copies, inputs, channels)))
                )
            if biased and kind == [0, 1]:
                biases.append(
                    g.Bias(target, self.rng.normal(size=(len(ELEMENTS) if domain == "atom" else 1, channels)))
                )
        return self.add(irreps, g.Linear, terms, biases, domain=domain)

    def radial(self, outputs, envelope, scale, activation="silu", **options):
        widths = [6, 12, 12, outputs] if outputs > 1 else [6, 1]
        layers = [self.rng.normal(0, 1.3 * rows**-0.5, (rows, columns)) for rows, columns in itertools.pairwise(widths)]
        layers[-1] *= scale
        return g.Radial(np.arange(1, 7) * np.pi / CUTOFF, envelope, layers, activation, **options)

    def with_elements(self, radial):
        widths = [layer.shape[1] for layer in radial.layers]
        receivers, senders = self.rng.normal(size=(2, len(ELEMENTS), widths[0]))
        norms = [g.LayerNorm(*self.rng.normal(0, 0.7, (3, width)), 1e-2) for width in widths[:-1]]
        last_bias = self.rng.normal(0, 0.05, widths[-1])
        return g.PairRadial(**vars(radial), receivers=receivers, senders=senders, norms=norms, last_bias=last_bias)

    def convolve(self, value, edge_degree, wanted, solid=False, **radial):
        paths, irreps = [], []
        for source, (channels, degree, parity) in enumerate(self.irreps[value]):
            for edge in range(edge_degree + 1):
                for out in range(abs(degree - edge), degree + edge + 1):
                    if (out, parity * (-1) ** edge) in [block[1:] for block in wanted]:
                        paths.append(g.Path(source, coupling(degree, edge, out) / (3**edge if solid else 1)))
                        irreps.append((channels, out, parity * (-1) ** edge))
        network = self.radial(sum(block[0] for block in irreps), **radial)
        return self.add(irreps, g.Convolve, value, network, paths, solid)

    def gated(self, irreps, activations, **inputs):
        """A linear map of the inputs, and then a gate that gives `irreps`."""
        tensors = [block for block in irreps if block[1] > 0]
        value = self.linear([(block[0], 0, 1) for block in irreps] + tensors, **inputs)
        sources = itertools.count(len(irreps))
        parts = [
            g.GatePart(gate, next(sources) if block[1] > 0 else None, activation, 1.4)
            for (gate, block), activation in zip(enumerate(irreps), itertools.cycle(activations))
        ]
        return self.add(irreps, g.Gate, value, parts, domain=self.graph.domains[value])

    def contract(self, value, highest_degree):
        """Each component itself, all pairs, and the pairs times one or two scalars."""
        channels = self.irreps[value][0][0]
        degrees = range(len(self.irreps[value]))
        polynomials = []
        for out in range(highest_degree + 1):
            polynomials.append([([out * out + k], out * out + k, 1) for k in range(2 * out + 1)])
            for a, b in itertools.combinations_with_replacement(degrees, 2):
                if b - a <= out <= a + b and (a + b + out) % 2 == 0:
                    tensor = coupling(a, b, out)
                    for scalars in range(3 if a == 1 else 2):
                        polynomials.append(
                            [
                                ([a * a + i, b * b + j] + [0] * scalars, out * out + k, tensor[i, j, k])
                                for i, j, k in np.argwhere(tensor)
                            ]
                        )
        terms = [(*term, column) for column, polynomial in enumerate(polynomials) for term in polynomial]
        monomials = np.array([factors + [-1] * (4 - len(factors)) for factors, *_ in terms], dtype=np.int32)
        basis = np.array([factor * np.eye(len(polynomials))[column] for *_, factor, column in terms])
        weights = self.rng.normal(0, 0.3, (len(ELEMENTS), len(polynomials), channels))
        targets = np.array([term[1] for term in terms], dtype=np.int32)
        return self.add(natural(channels, highest_degree), g.Contract, value, monomials, targets, basis, weights)

    def on_edges(self, channels, kind, *fields):
        return self.add([(channels, 0, 1)], kind, *fields, domain="edge")

    def from_pair_basis(self, columns):
        functions = self.graph.pair_basis.layers[-1].shape[1]
        return self.rng.normal(0, functions**-0.5, (functions, columns))

    def edge_layer(self, channels, activation, inputs=(), tabulated=True):
        mixed = self.linear(natural(channels, 0), shared=inputs) if inputs else None
        weight = self.from_pair_basis(channels) if tabulated else None
        return self.on_edges(channels, g.EdgeLayer, mixed, weight, activation)

    def gather(self, value, channels, degree, scale):
        """The sums over edges, mapped to these channels."""
        sums = self.add(natural(self.irreps[value][0][0], degree), g.Gather, value)
        output = self.linear(natural(channels, degree), per_element=[sums])
        for term in self.graph.operators[-1].terms:
            term.weight *= scale
        return output

    def project(self, value):
        channels = self.irreps[value][0][0]
        return self.on_edges(channels, g.Project, value, self.from_pair_basis(channels * len(self.irreps[value])))


def natural(channels, highest_degree):
    return [(channels, degree, (-1) ** degree) for degree in range(highest_degree + 1)]


def contract_layers(b):
    radial = {"envelope": g.PolynomialEnvelope(5), "transform": g.Agnesi(1.08, 0.92, 4.58, b.pair_table(1.2, 2.4))}
    screening = np.array([0.18, 0.51, 0.28, 0.03]), np.array([3.2, 0.94, 0.4, 0.2])
    pairs = b.pair_table(50, 100), b.pair_table(0.2, 0.4), b.pair_table(2, 3)
    readouts = [b.add(natural(1, 0), g.Repulsion, *pairs, *screening, 5)]
    features = b.linear(natural(40, 0), biased=True)
    for highest_degree in (1, 0):
        message = b.convolve(features, 3, natural(0, 3), scale=0.15, **radial)
        density = b.add(natural(1, 0), g.Density, b.radial(1, scale=0.2, **radial))
        mixed = b.linear(natural(40, 3), per_element=[message])
        products = b.contract(b.add(natural(40, 3), g.Normalise, mixed, density, 1.5, 0.8), highest_degree)
        features = b.linear(natural(40, highest_degree), shared=[products], per_element=[features])
        readouts.append(features)
    return [*readouts[:-1], b.gated(natural(7, 0), ["silu"], shared=[features])]


def gate_layers(b):
    hidden = [(72, 0, 1), (36, 1, -1), (6, 1, 1), (10, 2, 1)]
    features = b.linear(natural(72, 0), biased=True)
    for irreps in (hidden[:2] + hidden[3:], hidden, hidden[:1]):
        sent = b.linear(b.irreps[features], shared=[features])
        message = b.convolve(sent, 2, irreps, envelope=g.XplorEnvelope(3.5), scale=0.4)
        features = b.gated(irreps, ["silu"], shared=[message, features])
    return [features]


def exotic_layers(b):
    radial = {"envelope": g.PolynomialEnvelope(6), "envelope_last": True, "scale": 0.1}
    lopsided = g.Agnesi(1.08, 0.92, 4.58, b.rng.uniform(1.2, 2.4, (len(ELEMENTS),) * 2))
    density = b.add(natural(1, 0), g.Density, b.radial(1, transform=lopsided, **radial))
    features = b.linear(natural(3, 0), shared=[density], biased=True)
    message = b.convolve(features, 4, natural(0, 4), solid=True, activation="tanh", **radial)
    features = b.gated([(130, 0, 1), (3, 2, 1), (2, 4, 1)], ["ssp", "sigmoid", "tanh"], shared=[message], biased=True)
    wanted = [(5, 0, 1), (2, 3, -1), (2, 4, 1)]
    message = b.convolve(features, 4, wanted, activation="ssp", transform=lopsided, **radial)
    later = b.gated(wanted, ["identity", "silu", "sigmoid"], per_element=[message])
    later = b.add(wanted, g.Normalise, later, density, 1.0, 1.0)
    # `features` feeds two convolutions and a linear map, so its adjoint has several writers.
    messages = [b.convolve(value, 4, wanted[:1], **radial) for value in (features, later)]
    cutoffs = g.PairCutoffs(PAIR_CUTOFFS)
    messages.append(b.convolve(later, 2, wanted[:1], activation="sigmoid", transform=cutoffs, **radial))
    positive = b.gated(natural(4, 0), ["sigmoid"], shared=messages)
    magnitudes = b.add(natural(4, 0), g.Gate, positive, [g.GatePart(0, None, "abs", 2.0)])
    # A network that reads the elements, and a division straight after the convolution.
    message = b.convolve(later, 2, wanted[:1], **radial)
    b.graph.operators[-1].radial = b.with_elements(b.graph.operators[-1].radial)
    return [features, magnitudes, b.add(b.irreps[message], g.Normalise, message, density, 2.0, 0.5)]


def bessel_pairs(b):
    receivers, senders = b.rng.normal(0, 0.1, (2, len(ELEMENTS), 5, 9))
    return g.BesselPairs(np.arange(1, 6) * np.pi, 5, receivers, senders)


def edge_layers(b, embedding=bessel_pairs):
    b.graph.pair_basis = g.PairBasis(PAIR_CUTOFFS, embedding(b), [b.rng.normal(0, 0.4, (9, 11))], "silu")
    two_body = b.edge_layer(10, "identity")
    environment = b.gather(two_body, 37, 2, 0.8)
    # `environment`, `projected` and `hidden` have several readers, so their adjoints have several writers.
    projected = b.project(environment)
    hidden = b.edge_layer(70, "silu", [projected, b.project(b.contract(environment, 1))])
    deeper = b.edge_layer(5, "gelu", [hidden], tabulated=False)
    last = b.edge_layer(33, "mish", [hidden, b.project(b.gather(deeper, 3, 4, 0.6))])
    direct = b.on_edges(37, g.EdgeLayer, projected, None, "tanh")
    return [b.gather(value, 4, 0, 0.5) for value in (last, hidden, direct)]


def mixed_layers(b):
    """Every domain. Values of edges are read in three stages, and a norm over the structure lies between two."""
    b.graph.pair_basis = g.PairBasis(PAIR_CUTOFFS, bessel_pairs(b), [b.rng.normal(0, 0.4, (9, 11))], "silu")
    radial = {"envelope": g.PolynomialEnvelope(5), "scale": 0.3}
    two_body = b.edge_layer(10, "identity")
    first = b.gather(two_body, 35, 1, 0.8)
    early = b.edge_layer(6, "silu", [b.project(first)])
    second = b.gated(natural(7, 1), ["silu"], shared=[b.convolve(first, 1, natural(0, 1), **radial), first])
    # Made from a value of edges of the first stage, and one of atoms of the second.
    normed = b.add(natural(6, 0), g.RmsNorm, early, np.ones(1), 0.3, domain="edge")
    late = b.gated(natural(34, 0), ["silu"], shared=[normed, b.project(b.linear(natural(5, 1), shared=[second]))])
    third = b.gather(late, 40, 1, 0.5)

    ones = b.add(natural(1, 0), g.Linear, [], [g.Bias(0, np.ones((1, 1)))])
    count, total = (b.add(b.irreps[value], g.StructureSum, value, domain="structure") for value in (ones, third))
    mean = b.add(b.irreps[total], g.Normalise, total, count, 0.0, 1.0, domain="structure")
    response = g.Response(*b.rng.normal(size=(2, 3)), b.rng.normal(size=(3, 4)), b.rng.normal(size=4))
    state = b.add(natural(4, 0), g.ChargeAndSpin, response, g.Lookup(1, b.rng.normal(size=(3, 4))), domain="structure")
    whole = b.gated(natural(3, 1), ["tanh"], shared=[mean, state], biased=True)
    fourth = b.linear(natural(4, 1), shared=[b.add(b.irreps[whole], g.Broadcast, whole), second])
    last = b.edge_layer(3, "tanh", [early, b.project(fourth)])
    return [b.gather(last, 2, 0, 0.5), b.convolve(fourth, 1, natural(0, 0), **radial), third]


def make_graph(style="contract", seed=0):
    builder = Builder(seed)
    layers = {"contract": contract_layers, "gate": gate_layers, "exotic": exotic_layers, "edges": edge_layers}
    readouts = (layers | {"mixed": mixed_layers})[style](builder)
    builder.graph.energy = builder.linear(natural(1, 0), per_element=readouts, biased=True)
    return builder.graph


def write_charged_model(path, spin=True):
    """Reads the charges -2 to 2 and, with `spin`, the multiplicities 0 to 4."""
    b = Builder(0)
    tables = [g.Lookup(first, b.rng.normal(size=(5, 6))) for first in (-2, 0)]
    state = b.add(natural(6, 0), g.ChargeAndSpin, tables[0], tables[1] if spin else None)
    features = b.linear(natural(6, 0), shared=[state], biased=True)
    message = b.convolve(features, 0, natural(0, 0), envelope=g.PolynomialEnvelope(5), scale=0.3)
    b.graph.energy = b.linear(natural(1, 0), shared=[b.gated(natural(6, 0), ["silu"], shared=[message]), state])
    path.write_bytes(serialise(b.graph))
    return path


def write_model(path, style="contract", seed=0):
    path.write_bytes(serialise(make_graph(style, seed)))
    return path

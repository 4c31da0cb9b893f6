"""Checks a graph against the export that it was recovered from, stage by stage, on a random structure."""

import numpy as np

from freshet.graph import Convolve, Floats, Gate, Graph, Linear, PolynomialEnvelope, Radial, angular
from freshet.importers.sevennet.activations import FUNCTIONS
from freshet.importers.sevennet.operations import Tensor
from freshet.importers.sevennet.program import Program, Stage

# Both sides are float64 with the same weights, so they differ only by rounding.
TOLERANCE = 1e-9

_Value = list[Floats]  # each block as [atoms, channels, components]


class Sample:
    """Atoms of every element, joined at random by edges that run through all lengths."""

    def __init__(self, elements: int, cutoff: float, seed: int) -> None:
        random = np.random.default_rng(seed)
        atoms = max(elements, 64)
        self.elements = random.permutation(atoms) % elements
        self.receivers = np.tile(np.arange(atoms), 2)
        self.senders = random.permutation(self.receivers)
        self.lengths = cutoff * random.permutation(np.linspace(0.1, 0.999, 2 * atoms))
        directions = random.normal(size=(2 * atoms, 3))
        self.directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self._positions = random.normal(size=(atoms, 3))

    @property
    def inputs(self) -> dict[str, Tensor]:
        """As SevenNet's pair style passes them: edge vectors, or for older exports positions and shifts."""
        vectors = self.lengths[:, None] * self.directions
        return {
            "x": self.elements,
            "edge_index": np.stack([self.receivers, self.senders]),
            "edge_vec": vectors,
            "pos": self._positions,
            "cell_lattice_vectors": np.eye(3),
            "pbc_shift": vectors - self._positions[self.senders] + self._positions[self.receivers],
            "batch": np.zeros_like(self.elements),
        }


def verify(graph: Graph, program: Program, claims: list[tuple[Stage, str, int]]) -> None:
    """Each claim is a stage, what it was taken for, and the value that must equal its result."""
    sample = Sample(len(graph.elements), graph.cutoff, seed=1)
    program.run(sample.inputs)
    with np.errstate(all="ignore"):
        values = _evaluate(graph, sample)
    energies = values[graph.energy][0] = values[graph.energy][0] + graph.offsets[sample.elements, None, None]
    for stage, role, value in claims:
        ours = np.hstack([block.reshape(len(block), -1) for block in values[value]])
        # Atom by atom, since a very short edge can make one atom's features dwarf all others.
        sizes = np.abs(ours).max(axis=1, keepdims=True)
        allowed = TOLERANCE * (sizes + np.median(sizes))
        if ours.shape != stage.result.shape or not (np.abs(ours - stage.result) <= allowed).all():
            raise stage.unexpected(role)
    total = program.stages[-1]
    if total.result.size != 1 or not abs(total.result.sum() - energies.sum()) <= TOLERANCE * np.abs(energies).sum():
        raise total.unexpected("the sum of the atoms' energies")


def _evaluate(graph: Graph, sample: Sample) -> list[_Value]:
    atoms = len(sample.elements)
    values = [[np.zeros((atoms, block.channels, 2 * block.degree + 1)) for block in blocks] for blocks in graph.values]
    for operator in graph.operators:
        output = values[operator.output]
        if isinstance(operator, Linear):
            for term in operator.terms:
                output[term.target] += _rows(term.weight, sample).swapaxes(1, 2) @ values[term.input][term.source]
            for bias in operator.biases:
                output[bias.target] += _rows(bias.weight, sample)[..., None]
        elif isinstance(operator, Convolve):
            _convolve(operator, graph.cutoff, sample, values[operator.input], output)
        elif isinstance(operator, Gate):
            inputs = values[operator.input]
            for block, part in zip(output, operator.parts, strict=True):
                gated = 1.0 if part.source is None else inputs[part.source]
                block += part.scale * FUNCTIONS[part.activation](inputs[part.gate]) * gated
    return values


def _rows(table: Floats, sample: Sample) -> Floats:
    return table if len(table) == 1 else table[sample.elements]


def _convolve(operator: Convolve, cutoff: float, sample: Sample, inputs: _Value, output: _Value) -> None:
    weights = _radial_weights(operator.radial, cutoff, sample.lengths[:, None])
    vectors = sample.directions * (sample.lengths[:, None] if operator.solid_harmonics else 1.0)
    for block, path in zip(output, operator.paths, strict=True):
        own, weights = np.split(weights, [block.shape[1]], axis=1)
        harmonics = angular.harmonics(path.coupling.shape[1] // 2, vectors)
        coupled = inputs[path.source][sample.senders] @ np.einsum("abk,eb->eak", path.coupling, harmonics)
        np.add.at(block, sample.receivers, own[..., None] * coupled)


def _radial_weights(radial: Radial, cutoff: float, r: Floats) -> Floats:
    if isinstance(radial.envelope, PolynomialEnvelope):
        p, x = radial.envelope.power, r / cutoff
        envelope = 1 - x**p * ((p + 1) * (p + 2) / 2 - p * (p + 2) * x + p * (p + 1) / 2 * x**2)
    else:
        end, onset = cutoff**2, radial.envelope.onset**2
        envelope = np.where(r**2 < onset, 1.0, (end - r**2) ** 2 * (end + 2 * r**2 - 3 * onset) / (end - onset) ** 3)
    hidden = np.sin(radial.frequencies * r) / r * envelope
    for layer in radial.layers[:-1]:
        hidden = FUNCTIONS[radial.activation](hidden @ layer)
    return np.asarray(hidden @ radial.layers[-1])

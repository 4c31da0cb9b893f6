"""Give a seeded model the 89 elements of the foundation models, for timing. The new ones are perturbed copies."""

import argparse
from pathlib import Path

import numpy as np
from ase.data import covalent_radii

from freshet import graph as g
from freshet.graph.model_file import deserialise, serialise

ELEMENTS = [*range(1, 84), *range(89, 95)]


def widen(graph: g.Graph, pair_cutoffs: bool) -> None:
    rng, count, old = np.random.default_rng(0), len(ELEMENTS), len(graph.elements)
    copied = np.arange(count) % old
    bonds = covalent_radii[ELEMENTS] + covalent_radii[ELEMENTS][:, None]
    cutoffs = graph.cutoff * (0.75 + 0.25 * bonds / bonds.max())

    def perturbed(array: g.Floats) -> g.Floats:
        return (array * rng.uniform(0.8, 1.2, array.shape)).astype(np.float32).astype(np.float64)

    def by_element(owner: object, *names: str) -> None:
        for name in names:
            if len(array := getattr(owner, name)) > 1:
                setattr(owner, name, perturbed(array[copied]))

    for op in graph.operators:
        if isinstance(op, g.Linear):
            for part in [*op.terms, *op.biases]:
                by_element(part, "weight")
        elif isinstance(op, g.Contract):
            by_element(op, "weights")
        elif isinstance(op, g.Repulsion):
            op.strength, op.length, op.reach = (a[copied][:, copied] for a in (op.strength, op.length, op.reach))
        elif isinstance(op, g.Convolve | g.Density):
            if isinstance(op.radial, g.PairRadial):
                by_element(op.radial, "receivers", "senders")
            if isinstance(op.radial.transform, g.Agnesi):
                op.radial.transform.lengths = bonds / 2
            elif op.radial.transform:
                op.radial.transform.lengths = cutoffs
            elif pair_cutoffs:
                op.radial.transform = g.PairCutoffs(cutoffs)
                op.radial.frequencies = op.radial.frequencies * graph.cutoff
                op.radial.layers[0] = op.radial.layers[0] / graph.cutoff
    if basis := graph.pair_basis:
        basis.cutoffs = cutoffs if pair_cutoffs else np.full_like(cutoffs, graph.cutoff)
        if isinstance(basis.embedding, g.BesselPairs):
            by_element(basis.embedding, "receivers", "senders")
        else:
            basis.embedding.weights = perturbed(basis.embedding.weights[(old * copied[:, None] + copied).ravel()])
    graph.elements, graph.offsets = ELEMENTS, graph.offsets[copied]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .freshet file")
    parser.add_argument("output", type=Path)
    parser.add_argument("--pair-cutoffs", action="store_true", help="give each pair a cutoff, in NequIP or Allegro")
    options = parser.parse_args()
    graph = deserialise(options.model.read_bytes())
    widen(graph, options.pair_cutoffs)
    options.output.write_bytes(serialise(graph))


if __name__ == "__main__":
    main()

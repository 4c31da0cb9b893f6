"""Linear maps keep their precision at any scale and shape. A GPU's tensor cores take float32 as pairs of float16."""

import numpy as np
import pytest
from backends import EACH_DEVICE, REFERENCE, assert_same, compute, disordered, load
from synthetic import Builder, natural

from freshet import graph as g

pytestmark = pytest.mark.parametrize("backend", EACH_DEVICE)


def wide_model(scale_channels=lambda rng, count: np.ones(count)):
    """Its maps have whole and partial tiles, several sources, biases, and shared weights and those of each element.

    Each channel between two of them is scaled, and the second map undoes that. So all scales give the same results.
    """
    b, rng = Builder(0), np.random.default_rng(1)
    features = b.linear(natural(20, 0), biased=True)
    message = b.convolve(features, 2, natural(0, 2), envelope=g.PolynomialEnvelope(5), scale=0.4)
    first = b.linear([(250, 0, 1), (70, 0, 1), (330, 1, -1), (10, 2, 1)], shared=[message], biased=True)
    makes = b.graph.operators[-1]
    second = b.linear([(280, 0, 1), (250, 1, -1), (40, 2, 1)], shared=[first])
    undoes = b.graph.operators[-1]
    scales = [scale_channels(rng, block[0]) for block in b.irreps[first]]
    for term in (*makes.terms, *makes.biases):
        term.weight *= scales[term.target]
    for term in undoes.terms:
        term.weight /= scales[term.source][:, None]
    hidden = b.gated([(130, 0, 1), (100, 1, -1), (6, 2, 1)], ["silu"], per_element=[second], shared=[message])
    products = b.contract(b.linear(natural(8, 2), shared=[hidden]), 0)
    b.graph.energy = b.linear(natural(1, 0), shared=[products, hidden])
    return load(b.graph)


SCALES = {
    "plain": lambda rng, count: np.ones(count),
    "huge features and tiny adjoints": lambda rng, count: np.full(count, 1e28),
    "tiny features and huge adjoints": lambda rng, count: np.full(count, 1e-28),
    "each channel its own": lambda rng, count: 10 ** rng.uniform(-25, 25, count),
}


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("scale", SCALES)
def test_the_scale_of_a_channel_costs_no_precision(backend, scale, deterministic):
    """So few atoms get a GPU's spread maps, unless they must have the bits of the tiled ones."""
    atoms = disordered((3, 2, 2))
    expected = compute(REFERENCE.engine(wide_model()), atoms)
    assert np.abs(expected.forces).max() > 0.1
    engine = backend.engine(wide_model(SCALES[scale]), deterministic=deterministic)
    assert_same(compute(engine, atoms), expected, backend.tolerance)


@pytest.mark.parametrize("repeats", [(2, 1, 1), (3, 2, 2), (5, 4, 3)])
def test_a_map_with_more_slices_than_a_block_has_warps(backend, repeats):
    b = Builder(0)
    features = b.linear(natural(8, 0), biased=True)
    message = b.convolve(features, 1, natural(0, 1), envelope=g.PolynomialEnvelope(5), scale=0.4)
    deep = b.linear([(1100, 0, 1), (530, 1, -1)], shared=[message], biased=True)
    narrow = b.linear([(90, 0, 1), (90, 1, -1)], per_element=[deep], biased=True)
    b.graph.energy = b.linear(natural(1, 0), shared=[b.contract(narrow, 0)])
    model, atoms = load(b.graph), disordered(repeats)
    assert_same(compute(backend.engine(model), atoms), compute(REFERENCE.engine(model), atoms), backend.tolerance)


def test_weights_beyond_float32_give_no_finite_result(backend):
    model = wide_model(lambda rng, count: np.where(np.arange(count) == 3, 1e45, 1))
    with pytest.raises(Exception, match="finite"):
        compute(backend.engine(model), disordered())


def test_a_structure_has_the_same_bits_alone_and_in_a_full_tile(backend):
    """More rows get larger blocks."""
    engine = backend.engine(wide_model(), deterministic=True)
    molecule = disordered(pbc=False)
    crowd = molecule.copy()
    for seed in range(1, 40):
        other = disordered(seed=seed, pbc=False)
        other.translate([20 * seed, 0, 0])
        crowd += other
    alone, together = compute(engine, molecule), compute(engine, crowd)
    np.testing.assert_array_equal(together.energies[: len(molecule)], alone.energies)
    np.testing.assert_array_equal(together.forces[: len(molecule)], alone.forces)
    assert_same(together, compute(REFERENCE.engine(wide_model()), crowd), backend.tolerance)

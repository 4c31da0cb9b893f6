"""The core's run of a graph of features. with_torch/test_live_*.py compare real models' with upstream."""

import numpy as np
import pytest
from backends import ONE_OF_EACH, REFERENCE, Backend, compute, disordered, load, model_of
from calculator_helpers import exact, water
from synthetic import STYLES, make_graph

from freshet import ModelError, _core
from freshet.graph import Contract, Gate, Term
from freshet.graph.features import feature_graph


def with_layers(style):
    graph = make_graph(style)
    graph.layers = [operator.output for operator in graph.operators if isinstance(operator, Gate | Contract)]
    return graph


def features(engine, atoms):
    return engine.compute_output("features", atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)


@pytest.mark.parametrize("backend", ONE_OF_EACH[1:])
@pytest.mark.parametrize("style", STYLES)
def test_features_are_the_reference_back_ends(style, backend):
    model, atoms = load(feature_graph(with_layers(style))), disordered((2, 2, 1))
    expected, engine = features(REFERENCE.engine(model), atoms), backend.engine(model)
    assert np.abs(expected).max() > 0.5
    for _ in range(3):  # a GPU replays the later ones
        np.testing.assert_allclose(features(engine, atoms), expected, rtol=0, atol=1e-8 * np.abs(expected).max())
    copies = 13 if backend.device == "cuda" else 1  # several tiles
    repeated = features(engine, atoms.repeat(copies)).reshape(-1, *expected.shape)
    assert np.abs(repeated - expected).max() < 1e-8 * np.abs(expected).max()


def test_a_feature_is_the_energy_of_a_model_that_reads_only_it():
    graph, atoms = with_layers("gate"), disordered((8, 8, 8))  # enough atoms to be put in another order
    rows = features(Backend("cpu").engine(load(feature_graph(graph))), atoms)
    readout = graph.operators[-1]
    readout.terms, readout.biases = [Term(graph.layers[-1], 0, 0, np.eye(72)[None, :, -1:])], []
    graph.offsets *= 0
    np.testing.assert_allclose(rows[:, -1], compute(Backend("cpu").engine(load(graph)), atoms).energies, atol=1e-9)


def test_features_and_energies_are_not_mistaken_for_each_other(small_model):
    engine = REFERENCE.engine(load(feature_graph(with_layers("gate"))))
    for use in (lambda: compute(engine, water()), lambda: _core.Batch(engine).advance()):
        with pytest.raises(ModelError, match="descriptors, not an energy"):
            use()
    with pytest.raises(ModelError, match="no output 'features'"):
        features(REFERENCE.engine(model_of("gate")), water())
    with pytest.raises(ModelError, match=r"gives no descriptors.*converted from"):
        exact(small_model).get_descriptors(water())

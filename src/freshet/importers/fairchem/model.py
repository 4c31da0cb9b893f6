"""The forward pass of UMA and eSEN, as a graph."""

import re

import numpy as np
from ase.data import chemical_symbols

from freshet.errors import ModelError
from freshet.graph import Block, ChargeAndSpin, Floats, Graph, Limits, Lookup, Routing, State
from freshet.importers.algebra import Quantity, add_conservation, constant, quantities, store
from freshet.importers.fairchem.configuration import REMEDY
from freshet.importers.fairchem.layers import Features, Layers
from freshet.importers.fairchem.settings import Settings
from freshet.importers.fairchem.tasks import Task
from freshet.importers.fairchem.weights import EXPERT_FLOOR, Weights

# These are fixed in upstream's code.
_CHARGES, _SPINS = np.arange(-100, 101), np.arange(101)
_MOLECULES = "omol"  # the one task whose default spin is 1, and not the 0 that stands for none


def build_graph(settings: Settings, task: Task, weights: Weights) -> Graph:
    offsets = np.zeros(settings.elements) if task.offsets is None else task.offsets
    elements = list(range(1, min(settings.elements, len(offsets), len(chemical_symbols))))
    graph = Graph(settings.cutoff, elements, offsets[elements], energy_scale=task.scale)
    # Upstream keeps all neighbours that are no farther than the one after its limit.
    most_neighbours = settings.max_neighbors + 1 if settings.max_neighbors > 0 else None
    graph.limits = Limits(most_neighbours, settings.supports_single_atoms)
    graph.default_state = None if task.dataset == _MOLECULES else State(0.0, 0.0)

    state, totals = _add_state(graph, settings, task.dataset, weights)
    if settings.experts:
        graph.routing = _read_routing(graph, settings, state, weights)
    layers = Layers(graph, settings, weights)
    embedding = weights.take("sphere_embedding.weight", settings.elements, settings.channels)[elements]
    features = _with_scalars(layers.edge_degree_embedding("edge_degree_embedding"), constant(embedding) + state)
    for index in range(settings.layers):
        path = f"blocks.{index}"
        normed = _with_scalars(layers.norm(f"{path}.norm_1", features), state)
        features = _add_residual(graph, features, layers.edgewise(f"{path}.edge_wise", normed))
        normed = layers.norm(f"{path}.norm_2", features)
        features = _add_residual(graph, features, layers.atomwise(f"{path}.atom_wise", normed))
        for channels, total in totals:
            features = _with_scalars(features, _balancing_shift(graph, features[0], channels, total))
    energy = _add_readout(layers, settings, task, layers.norm("norm", features)[0], weights)
    graph.energy = store(graph, [energy * task.scale])
    weights.require_all_read()
    return graph


def _with_scalars(features: Features, scalars: Quantity) -> Features:
    return [features[0] + scalars, *features[1:]]


def _add_residual(graph: Graph, features: Features, update: Features) -> Features:
    return quantities(graph, store(graph, [old + new for old, new in zip(features, update, strict=True)]))


def _add_state(
    graph: Graph, settings: Settings, dataset: str, weights: Weights
) -> tuple[Quantity, list[tuple[range, Quantity]]]:
    """The embedding of the charge, spin and data set; and the channels that are balanced, with their totals."""
    channels = settings.channels
    matrix, bias = weights.layer("mix_csd", channels * (3 if settings.datasets else 2), channels)
    if settings.datasets:
        if dataset not in settings.datasets:
            raise ModelError(f"The checkpoint's backbone has no embedding for its task {dataset!r}. {REMEDY}")
        rows = {
            name: weights.take(f"dataset_embedding.dataset_emb_dict.{name}.weight", 1, channels)[0]
            for name in settings.datasets
        }
        bias = bias + rows[settings.datasets[dataset]] @ matrix[2 * channels :]
    tables = [
        _embedding_table(settings, "charge", _CHARGES, weights) @ matrix[:channels] + bias,
        _embedding_table(settings, "spin", _SPINS, weights) @ matrix[channels : 2 * channels],
    ]
    # Two more channels carry each total, since silu(x) - silu(-x) is x.
    signs, spans = np.array([1.0, -1.0]), []
    for source, (span, totals) in enumerate(
        [(settings.charge_channels, _CHARGES), (settings.spin_channels, _SPINS - 1)]
    ):
        if span:
            spans.append(span)
            tables = [
                np.hstack([table, np.outer(totals, signs) if index == source else np.zeros((len(table), 2))])
                for index, table in enumerate(tables)
            ]
    output = graph.add_value([Block(tables[0].shape[1], 0)])
    graph.operators.append(ChargeAndSpin(output, Lookup(int(_CHARGES[0]), tables[0]), Lookup(0, tables[1])))
    (both,) = quantities(graph, output)
    pairs = [both[start : start + 2] for start in range(channels, both.block.channels, 2)]
    return both[:channels], [
        (span, pair @ np.outer(signs, np.ones(len(span)))) for span, pair in zip(spans, pairs, strict=True)
    ]


def _embedding_table(settings: Settings, name: str, numbers: np.typing.NDArray[np.int64], weights: Weights) -> Floats:
    if settings.state_embedding == "rand_emb":
        return weights.take(f"{name}_embedding.rand_emb.weight", len(numbers), settings.channels)
    angles = 2 * np.pi * np.outer(numbers, weights.take(f"{name}_embedding.W", settings.channels // 2))
    table = np.hstack([np.sin(angles), np.cos(angles)])
    if name == "spin":
        table[0] = 0
    return table


def _read_routing(graph: Graph, settings: Settings, state: Quantity, weights: Weights) -> Routing:
    channels, hidden = settings.channels, 2 * settings.experts
    first, first_bias = weights.layer("routing_mlp.0", channels * (1 + settings.routes_by_composition), hidden)
    second, second_bias = weights.layer("routing_mlp.2", hidden, hidden)
    last, last_bias = weights.layer("routing_mlp.4", hidden, settings.experts)
    by_element = np.zeros((settings.elements, hidden))
    if settings.routes_by_composition:
        by_element = weights.take("composition_embedding.weight", settings.elements, channels) @ first[:channels]
    ((_, _, by_state),) = (state @ first[-channels:]).parts
    return Routing(
        by_element[graph.elements],
        float(settings.counts_extra_atom),
        by_state[0],
        [second, last],
        [first_bias, second_bias, last_bias],
        EXPERT_FLOOR,
    )


def _balancing_shift(graph: Graph, scalars: Quantity, channels: range, totals: Quantity) -> Quantity:
    """What all atoms' scalars gain alike, so that each of these channels sums to its total."""
    span = slice(channels.start, channels.stop)
    balanced = add_conservation(graph, scalars[span], constant(np.ones(len(channels))), totals)
    return (balanced - scalars[span]) @ np.eye(scalars.block.channels)[span]


def _add_readout(layers: Layers, settings: Settings, task: Task, scalars: Quantity, weights: Weights) -> Quantity:
    for index, outputs in ((0, settings.hidden_channels), (2, settings.hidden_channels), (4, 1)):
        scalars, path = layers.silu(scalars) if index else scalars, f"{task.readout.path}.{index}"
        if task.readout.expert is None:
            scalars = layers.linear(path, scalars, outputs)
            continue
        expert, experts = task.readout.expert
        matrix = weights.take(f"{path}.weights", experts, outputs, scalars.block.channels)[expert]
        scalars = scalars @ matrix.T + constant(weights.take(f"{path}.bias", outputs))
    for path in task.all_readouts - {task.readout.path}:
        weights.ignore(rf"{re.escape(path)}\.[024]\.(weights?|bias)")
    return scalars

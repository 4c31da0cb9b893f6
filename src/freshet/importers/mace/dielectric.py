"""AtomicDielectricMACE: charges, dipoles and polarizabilities, and no energy."""

import numpy as np

from freshet.graph import Block, Graph
from freshet.graph.angular import SYMMETRIC_TENSORS, symmetric_components
from freshet.importers.algebra import Quantity, add_conservation, add_state, constant, quantities, store, total
from freshet.importers.mace.gate import add_gate
from freshet.importers.mace.layers import add_linear
from freshet.importers.module import Module, require


def add_dielectric_outputs(graph: Graph, model: Module) -> None:
    require(model, use_polarizability=True)
    model.ignore("dipole_mean", "dipole_std", "polarizability_mean", "polarizability_std")  # only training reads them
    readouts = model.members("readouts", "mace.LinearDipolePolarReadoutBlock", "mace.NonLinearDipolePolarReadoutBlock")
    layers = [_add_readout(graph, readout, layer) for readout, layer in zip(readouts, graph.layers, strict=True)]
    scalars, dipole, anisotropy = map(total, zip(*layers, strict=True))
    charge = add_conservation(graph, scalars[:1], constant(np.ones(1)), add_state(graph, with_spin=False))
    graph.outputs = {
        "charges": store(graph, [charge]),
        "multipoles": store(graph, [charge, dipole]),
        "polarizabilities": store(graph, in_graph_basis(model, "change_of_basis", [scalars[1:], anisotropy])),
    }


def in_graph_basis(module: Module, name: str, blocks: list[Quantity]) -> list[Quantity]:
    """The blocks of a symmetric tensor, from those that the module's tensor `name` turns into a matrix."""
    given = module.tensor(name).reshape(-1, 3, 3)
    expected = SYMMETRIC_TENSORS[-len(given) :]
    factors = np.diag(symmetric_components(given)[:, -len(given) :])
    by_block = np.split(factors, np.cumsum([2 * each.block.degree + 1 for each in blocks])[:-1])
    uniform = np.concatenate([np.full_like(each, each.mean()) for each in by_block])
    if not np.allclose(given, uniform[:, None, None] * expected, atol=1e-6):
        raise module.refusal(f"has a {name} that is not e3nn's")
    return [block * float(each.mean()) for block, each in zip(blocks, by_block, strict=True)]


def _add_readout(graph: Graph, module: Module, value: int) -> list[Quantity]:
    if "linear" in module:
        value = add_linear(graph, module.child("linear"), value)
    else:
        hidden = add_gate(graph, module.child("equivariant_nonlin"), add_linear(graph, module.child("linear_1"), value))
        value = add_linear(graph, module.child("linear_2"), hidden)
    if graph.values[value] != [Block(2, 0), Block(1, 1), Block(1, 2)]:
        raise module.refusal("does not give a charge, a dipole and a polarizability")
    return quantities(graph, value)

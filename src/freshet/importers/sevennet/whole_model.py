"""SevenNet's own modules to a graph. Unlike a checkpoint, a model in memory has no configuration."""

from typing import Any

import numpy as np

from freshet.graph import Bias, Block, Floats, Graph, PolynomialEnvelope, Term, XplorEnvelope
from freshet.importers import e3nn_layers
from freshet.importers.archive import Archive
from freshet.importers.assembly import Affine, Perceptron, add_linear, add_perceptron, add_sum
from freshet.importers.e3nn_convolution import add_convolution
from freshet.importers.e3nn_gate import add_gate
from freshet.importers.module import Module, require
from freshet.importers.sevennet import assembly
from freshet.importers.sevennet.architecture import Heads
from freshet.importers.sevennet.assembly import EdgeBasis
from freshet.importers.sevennet.checkpoint import choose_head

# The fields that layers read and write, if they are wired as SevenNet wires them.
_WIRING = {
    "key_x": "x",
    "key_filter": "edge_attr",
    "key_weight_input": "edge_embedding",
    "key_edge_idx": "edge_index",
    "key_operand": "node_attr",
    "is_parallel": False,
}


class _SevenNetModule(Module):
    family = "SevenNet"
    upstream = "sevenn"


def import_whole_model(archive: Archive, head: str | None) -> Graph:
    model = _SevenNetModule(archive.data, archive)
    model.expect("sevenn.AtomGraphSequential").ignore("z_to_onehot_tensor", "eval_type_map")
    heads = model.setting("modal_map", {})
    head = choose_head(Heads(heads), head)
    types = model.setting("type_map")
    if sorted(types.values()) != list(range(len(types))):
        raise model.refusal("does not have one type for each element")
    graph = Graph(model.number("cutoff"), sorted(types, key=types.get), np.zeros(len(types)))
    _Builder(graph, model, heads.get(head, 0)).build()
    model.require_all_read()
    graph.about = {"family": "SevenNet", "source": "module"} | ({} if head is None else {"head": head})
    return graph


class _Builder:
    """Takes the layers in the one order that SevenNet builds them in."""

    def __init__(self, graph: Graph, model: Module, head: int) -> None:
        self._graph, self._model, self._head = graph, model, head
        self._layers = [model.child(name) for name in model.child_names()]

    def build(self) -> None:
        graph = self._graph
        basis = self._edge_basis(self._take("EdgeEmbedding"))
        self._take("OnehotEmbedding", key_output="x", key_additional_output="node_attr", key_save="atom_type")
        if self._next_is("OnehotEmbedding"):
            self._take("OnehotEmbedding", key_x="modal_type", key_output="modal_attr")
        one_hot = np.eye(len(graph.elements))
        value = self._add_linear(add_linear(graph, [Block(len(one_hot), 0)], Affine([], [Bias(0, one_hot)])))
        while self._next_is("SelfConnectionIntro", "SelfConnectionLinearIntro"):
            value = self._add_layer(basis, value)
            graph.layers.append(value)
        self._add_rescaling(self._add_readout(value))
        self._take("AtomReduce", key_input="atomic_energy", constant=1.0)
        while self._layers:
            self._take("ForceStressOutputFromEdge", "ForceStressOutput", "ForceOutput")

    def _next_is(self, *names: str) -> bool:
        return bool(self._layers) and self._layers[0].saved.name in names

    def _take(self, *names: str, **settings: Any) -> Module:
        if not self._layers:
            raise self._model.refusal(f"ends before its {names[0]}")
        layer = self._layers.pop(0).expect(*(f"sevenn.{name}" for name in names))
        require(layer, **_WIRING | settings)
        return layer

    def _edge_basis(self, module: Module) -> EdgeBasis:
        cutoff = self._graph.cutoff
        bessel = module.child("basis_function", "sevenn.BesselBasis")
        switch = module.child("cutoff_function", "sevenn.PolynomialCutoff", "sevenn.XPLORCutoff")
        is_xplor = switch.saved.name == "XPLORCutoff"
        end = switch.number("r_cut" if is_xplor else "cutoff_length")
        if end != cutoff or bessel.number("prefactor") != 2 / cutoff:
            raise module.refusal("does not end at the model's cutoff")
        envelope = XplorEnvelope(switch.number("r_on")) if is_xplor else PolynomialEnvelope(switch.number("p"))
        spherical = module.child("spherical", "sevenn.SphericalEncoding")
        harmonics = spherical.child("sph", "e3nn.SphericalHarmonics")
        if harmonics.setting("normalization") != "component":
            raise harmonics.refusal("is not normalised by component")
        solid = not harmonics.setting("normalize")
        return EdgeBasis(cutoff, bessel.tensor("coeffs"), envelope, spherical.setting("lmax"), solid)

    def _add_layer(self, basis: EdgeBasis, value: int) -> int:
        graph = self._graph
        connection = self._take("SelfConnectionIntro", "SelfConnectionLinearIntro")
        if connection.saved.name == "SelfConnectionIntro":
            skip = e3nn_layers.add_element_linear(graph, connection.child("fc_tensor_product"), value)
        else:
            skip = e3nn_layers.add_linear(graph, connection.child("linear"), value)
        update = self._add_linear(self._add_convolution(basis, self._add_linear(value)))
        self._take("SelfConnectionOutro")
        return add_gate(graph, self._take("EquivariantGate").child("gate"), add_sum(graph, [update, skip]))

    def _add_convolution(self, basis: EdgeBasis, value: int) -> int:
        graph, module = self._graph, self._take("IrrepsConvolution")
        product = module.child("convolution")
        network = Perceptron(*e3nn_layers.network(module.child("weight_nn")))
        network.layers[-1] /= module.number("denominator")
        return add_convolution(graph, module, product, value, basis.radial(network), solid=basis.solid_harmonics)

    def _add_linear(self, value: int, writes: str = "x") -> int:
        graph, module = self._graph, self._take("IrrepsLinear", key_input="x", key_output=writes)
        if (heads := module.setting("num_modalities", 0)) > 1:  # it also reads the head, as one-hot scalars
            blocks = graph.values[value]
            terms = [Term(value, index, index, np.eye(block.channels)[None]) for index, block in enumerate(blocks)]
            one_hot = Bias(len(blocks), np.eye(heads)[[self._head]])
            value = add_linear(graph, [*blocks, Block(heads, 0)], Affine(terms, [one_hot]))
        return e3nn_layers.add_linear(graph, module.child("linear"), value)

    def _add_readout(self, value: int) -> int:
        if not self._next_is("FCN_e3nn"):
            return self._add_linear(self._add_linear(value), "scaled_atomic_energy")
        module = self._take("FCN_e3nn", key_input="x", key_output="scaled_atomic_energy")
        return add_perceptron(self._graph, value, Perceptron(*e3nn_layers.readout_network(module.child("fcn"))))

    def _add_rescaling(self, value: int) -> None:
        kinds = "Rescale", "SpeciesWiseRescale", "ModalWiseRescale"
        module = self._take(*kinds, key_input="scaled_atomic_energy", key_output="atomic_energy")

        def per_element(name: str) -> Floats:
            table = module.tensor(name)
            return np.broadcast_to(table[self._head] if table.ndim == 2 else table, len(self._graph.elements)).copy()

        assembly.add_rescaling(self._graph, value, per_element("scale"), per_element("shift"))

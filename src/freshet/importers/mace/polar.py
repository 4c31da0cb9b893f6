"""PolarMACE: Gaussian charges and dipoles of two spins, which are updated in their own fields.

Upstream takes vectors in the order y, z, x. That is a rotation of the whole model, so the graph leaves it out.
A density here is a list of blocks by degree, whose two channels are the spins.
"""

import math

import numpy as np

from freshet.graph import Block, Coulomb, Floats, Gate, GatePart, Graph, PointCharges, RmsNorm
from freshet.importers.algebra import (
    Product,
    Quantity,
    add_conservation,
    add_products,
    add_state,
    constant,
    dot,
    joined,
    quantities,
    scaled,
    store,
    total,
)
from freshet.importers.e3nn_layers import blocks, channelwise_weights
from freshet.importers.mace.gate import add_gate
from freshet.importers.mace.layers import add_linear
from freshet.importers.mace.readouts import add_one_hot, add_readout
from freshet.importers.mace.torch_layers import dense, layer_norm, sequence
from freshet.importers.module import Module, require

# These are in graph-longrange's code, not in the files.
_COULOMB_CONSTANT = 1 / (4 * math.pi * 5.526349406e-3)  # eV A
_SOFTENING = 1e-6  # A


def add_polar(graph: Graph, model: Module) -> None:
    model.ignore("external_field_contribution")  # a structure with such a field is refused
    sources = model.members("lr_source_maps", "mace.EnvironmentDependentSpinSourceBlock")
    mixers = model.child("layer_feature_mixer", "mace.MultiLayerFeatureMixer").members("linears")
    for source in sources:
        require(source, zero_charges=False)
    density = _density(_add_mapped(graph, [source.child("linear") for source in sources], graph.layers))
    features = store(graph, _add_mapped(graph, mixers, graph.layers))

    totals = add_state(graph, with_spin=True) @ np.array([[0.5, 0.5], [0.5, -0.5]]) + constant(np.array([-0.5, 0.5]))
    (weights,) = quantities(graph, add_readout(graph, model.child("fukui_source_map"), graph.layers[-1], None))
    first = density = _add_conserved(graph, density, weights, totals)
    potential = _Potential(graph, model)
    fields = potential.zero()
    updates = model.members("field_dependent_charges_maps", "mace.AgnosticEmbeddedOneBodyVariableUpdate")
    require(model, num_recursion_steps=len(updates))
    for update in updates:
        fields = potential.add(density)
        *change, weights = _add_update(graph, update, features, fields, density)
        density = _add_conserved(graph, _plus(density, _density(change)), weights, totals)

    multipoles = [each.summed() for each in density]
    energies = [*quantities(graph, graph.energy), _add_coulomb_energy(graph, model, multipoles)]
    model.ignore("local_electron_energy")
    if model.setting("add_local_electron_energy", False):
        readout = model.child("local_electron_energy", "mace.OneBodyMLPFieldReadout")
        energies.append(_add_local_energy(graph, readout, fields, _plus(first, density)))
    graph.energy = store(graph, [total(energies)])
    graph.outputs |= {"charges": store(graph, multipoles[:1]), "multipoles": store(graph, multipoles)}


def _add_mapped(graph: Graph, maps: list[Module], values: list[int]) -> list[Quantity]:
    """The sum of each linear map of its value."""
    mapped = [quantities(graph, add_linear(graph, each, value)) for each, value in zip(maps, values, strict=True)]
    return list(map(total, zip(*mapped, strict=True)))


def _plus(first: list[Quantity], second: list[Quantity]) -> list[Quantity]:
    return [a + b for a, b in zip(first, second, strict=True)]


def _density(by_spin: list[Quantity]) -> list[Quantity]:
    """From upstream's order: the blocks of one spin, and then those of the other."""
    degrees = len(by_spin) // 2
    return [joined(by_spin[degree::degrees]) for degree in range(degrees)]


def _add_by_spin(graph: Graph, density: list[Quantity]) -> int:
    return store(graph, [each[spin : spin + 1] for spin in (0, 1) for each in density])


def _add_conserved(graph: Graph, density: list[Quantity], weights: Quantity, totals: Quantity) -> list[Quantity]:
    return quantities(graph, store(graph, [add_conservation(graph, density[0], weights, totals), *density[1:]]))


def _add_coulomb(
    graph: Graph, model: Module, sources: list[Quantity], width: float, self_terms: Floats, open_sum: Module
) -> list[Quantity]:
    """Potentials in V, without the atom's own. `open_sum` is the module that sums an open structure."""
    step = open_sum.number("offset")
    if not np.allclose([open_sum.tensor(axis) for axis in "xyz"], step * np.eye(3), rtol=1e-6, atol=0):
        raise open_sum.refusal("does not displace its charges along the axes")
    value, output = store(graph, sources), graph.add_value([each.block for each in sources])
    cutoff, charges = model.number("kspace_cutoff"), PointCharges(step, _SOFTENING)
    graph.operators.append(Coulomb(output, value, width, cutoff, self_terms / _COULOMB_CONSTANT, True, charges))
    return [each * _COULOMB_CONSTANT for each in quantities(graph, output)]


def _overlaps(module: Module, degrees: int, widths: int) -> Floats:
    """[degree, width]: what an atom's own density adds to its field. Upstream has integrated these numerically."""
    module.expect("graph_longrange.GTOSelfInteractionBlock").ignore("select_indices")
    return _by_degree(module, "overlap_constants", degrees, widths)


def _by_degree(module: Module, name: str, degrees: int, widths: int) -> Floats:
    """[degree, width], from a tensor with an entry for each component. Degrees that it lacks are zero."""
    given = module.tensor(name)
    table = np.zeros((2, widths))
    table[0], vectors = given[:widths], given[widths:].reshape(-1, 3)
    if (vectors != vectors[:, :1]).any():
        raise module.refusal(f"has a {name} that depends on the direction")
    table[1, : len(vectors)] = vectors[:, 0]
    return table[:degrees]


class _Potential:
    """The potential of each spin's density, and its gradient, averaged over Gaussians of several widths."""

    def __init__(self, graph: Graph, model: Module) -> None:
        self._graph, self._model = graph, model
        module = model.child("electric_potential_descriptor", "graph_longrange.GTOElectrostaticFeatures")
        # These follow from the widths and the degrees.
        module.ignore("output_permutation", "non_periodic_correction_terms", "density_basis", "feature_basis")
        self._open_sum = module.child("realspace_features")
        self._open_sum.ignore("self_interaction", "total_width_factors", "l0_factors", "l1_factors")
        self._degrees = int(model.setting("field_feature_max_l")) + 1
        source_degrees = int(model.setting("atomic_multipoles_max_l")) + 1
        self._summed_degrees = max(self._degrees, source_degrees)
        if self._summed_degrees > 2:
            raise model.refusal("has multipoles or fields beyond l = 1")
        own = np.array(model.setting("field_feature_widths"), float)
        self._widths = np.hypot(own, model.number("atomic_multipoles_smearing_width"))
        # Upstream normalises the Gaussians otherwise than to a charge or a dipole of 1.
        receivers = np.array([np.full_like(own, math.sqrt(4 * math.pi)), math.pi * math.sqrt(1.5) * own])
        self._scales = receivers[: self._degrees] / _by_degree(model, "field_feature_norms", self._degrees, len(own))
        overlaps = _overlaps(module.child("self_interaction_terms"), self._summed_degrees, len(own))
        self._self_terms = overlaps / receivers[: self._summed_degrees]
        self._includes_self = module.setting("include_self_interaction")

    def zero(self) -> int:
        self._open_sum.ignore("x", "y", "z")  # a model with no updates never sums its fields
        return store(self._graph, [Quantity(Block(len(self._widths), degree)) for degree in range(self._degrees)] * 2)

    def add(self, density: list[Quantity]) -> int:
        """A value in upstream's order: by spin and then by degree, with a channel for each width."""
        sources = density + [Quantity(Block(2, 1))] * (self._summed_degrees - len(density))
        by_width = []
        for width, terms in zip(self._widths, self._self_terms.T, strict=True):
            fields = _add_coulomb(self._graph, self._model, sources, width, terms, self._open_sum)
            own = [source * term for source, term in zip(sources, terms, strict=True)]
            by_width.append(_plus(fields, own) if self._includes_self else fields)
        return store(
            self._graph,
            [
                joined([fields[degree][spin : spin + 1] for fields in by_width]) * self._scales[degree]
                for spin in (0, 1)
                for degree in range(self._degrees)
            ],
        )


def _add_coulomb_energy(graph: Graph, model: Module, multipoles: list[Quantity]) -> Quantity:
    module = model.child("coulomb_energy", "graph_longrange.GTOElectrostaticEnergy")
    module.ignore("density_basis", "monopole_dipole_correction")  # the second is for molecules in a periodic box
    open_sum = module.child("realspace_energy")
    open_sum.ignore("self_interaction")
    terms = _overlaps(module.child("self_interaction_terms"), len(multipoles), 1)[:, 0]
    width = math.sqrt(2) * module.number("density_smearing_width")
    fields = _add_coulomb(graph, model, multipoles, width, terms, open_sum)
    if module.setting("include_self_interaction"):
        fields = _plus(fields, [each * term for each, term in zip(multipoles, terms, strict=True)])
    return add_products(graph, [dot(*pair, scale=0.5) for pair in zip(multipoles, fields, strict=True)])[0]


def _add_update(graph: Graph, module: Module, features: int, fields: int, density: list[Quantity]) -> list[Quantity]:
    """The density's change in upstream's order, and then the weights with which the total charge is restored."""
    module.ignore("field_norm_factor")
    embedding = module.child("potential_embedding", "mace.AgnosticChargeBiasedLinearPotentialEmbedding")
    maps = [embedding.child(name) for name in ("potential_linear", "node_feats_linear", "charge_embedding")]
    mixed = _add_mapped(graph, maps, [fields, features, _add_by_spin(graph, density)])
    own = quantities(graph, features)
    products = add_products(graph, *_products(module.child("dot_products"), own, mixed))
    element = quantities(graph, add_linear(graph, module.child("source_embedding"), add_one_hot(graph)))
    scalars = _add_network(graph, module.child("nonlinearity"), joined(products + element))
    value = store(graph, add_products(graph, *_products(module.child("tp_out"), own, [scalars])))
    readout = module.child("readout", "mace.GeneralNonLinearBiasReadoutBlock")
    for name in ("linear_1", "linear_mid"):
        value = add_gate(graph, readout.child("equivariant_nonlin"), add_linear(graph, readout.child(name), value))
    return quantities(graph, add_linear(graph, readout.child("linear_2"), value))


def _add_local_energy(graph: Graph, module: Module, fields: int, density: list[Quantity]) -> Quantity:
    own, sums = quantities(graph, graph.layers[-1]), []
    for name, value in (("q", _add_by_spin(graph, density)), ("v", fields)):
        raised = quantities(graph, add_linear(graph, module.child(f"linear_up_{name}"), value))
        sums += _products(module.child(f"dot_products_{name}"), own, raised)
    return _add_network(graph, module.child("mlp"), joined(add_products(graph, *sums)))


def _products(module: Module, first: list[Quantity], second: list[Quantity]) -> list[list[Product]]:
    """For each output of a "uvu" product whose paths are dot products, or tensors times scalars."""
    module.expect("mace.SparseUvuTensorProduct", "e3nn.TensorProduct")
    require(module, layout="mul_ir")
    if [blocks(module, name) for name in ("irreps_in1", "irreps_in2")] != [
        [each.block for each in factors] for factors in (first, second)
    ]:
        raise module.refusal("does not fit its inputs")
    outputs = blocks(module, "irreps_out")
    sums: list[list[Product]] = [[] for _ in outputs]
    for (source, other, target), weight in channelwise_weights(module):
        left, right = first[source], second[other] @ weight.T
        degrees = left.block.degree, right.block.degree, outputs[target].degree
        if degrees[1:] not in ((degrees[0], 0), (0, degrees[0])):
            raise module.refusal("has a path that is neither a dot product nor a scaling")
        product = scaled if right.block.degree == 0 else dot
        sums[target].append(product(left, right, scale=1 / math.sqrt(2 * left.block.degree + 1)))
    return sums


def _add_network(graph: Graph, module: Module, scalars: Quantity) -> Quantity:
    net = module.expect("mace.RadialMLP").child("net")
    members = sequence(net, *["Linear", "LayerNorm", "SiLU"] * (len(net.child_names()) // 3), "Linear")
    for layer, norm_module in zip(members[::3], members[1::3], strict=False):
        matrix, bias = dense(layer)
        norm, size = layer_norm(norm_module, bias), len(bias)
        centred = store(graph, [(scalars @ matrix + constant(bias)) @ (np.eye(size) - 1 / size)])
        normalised, activated = (graph.add_value([Block(size, 0)]) for _ in range(2))
        graph.operators.append(RmsNorm(normalised, centred, np.array([1 / size]), norm.epsilon))
        shifted = store(graph, [quantities(graph, normalised)[0] * norm.gain + constant(norm.shift)])
        graph.operators.append(Gate(activated, shifted, [GatePart(0, None, "silu", 1.0)]))
        (scalars,) = quantities(graph, activated)
    matrix, bias = dense(members[-1])
    return scalars @ matrix + constant(bias)

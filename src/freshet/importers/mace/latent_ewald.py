"""MACELES: MACE with latent Ewald summation (Cheng, npj Comput. Mater. 11, 80).

Each atom has a Gaussian charge q, and may have a dipole u and a traceless quadrupole Q. With their potential P, the
energy is half the sum of (q + u . grad + Q : grad grad / 2) P. Induced charges -kappa P and dipoles -alpha grad P add
half of their own such terms, and act on nothing else. The `les` package is not free, and none of this is from its code.
"""

import math

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Block, Coulomb, Gate, GatePart, Graph
from freshet.graph.angular import SYMMETRIC_TENSORS, symmetric_components
from freshet.importers.algebra import (
    Product,
    Quantity,
    add_products,
    constant,
    dot,
    joined,
    quantities,
    scaled,
    store,
    total,
)
from freshet.importers.e3nn_layers import irreps
from freshet.importers.mace.dielectric import in_graph_basis
from freshet.importers.mace.layers import add_linear
from freshet.importers.mace.readouts import Head, add_readout, layers_read
from freshet.importers.mace.torch_layers import dense, sequence
from freshet.importers.module import Module

_MOST_CHANNELS = 4096  # in one of the core's blocks
# Of a symmetric tensor's scalar and its five other components.
_PARTS = slice(0, 1), slice(1, 6)
# [3, 3, 6]: the components of the symmetric part of u v^T.
_OUTER = symmetric_components(np.eye(9).reshape(3, 3, 3, 3))


def add_latent_ewald(graph: Graph, model: Module, head: Head) -> None:
    if ".extensions." not in model.saved.kind:
        raise ModelError(
            "It is a MACELES model from the fork ChengUCB/mace, which Freshet is not checked against. Use a file that "
            "mace-torch loads, such as MACELES-OFF_small_converted.model."
        )
    les = model.child("les", "les.Les")
    les.ignore("atomwise")  # a network for the charges, which MACE gives itself
    readouts = _Readouts(graph, model, head)
    moments = readouts.moments(_by_element(graph, les, "use_fixed_atomic_charges", "fixed_charges", "charge_dict"))
    kappa = readouts.kappa()
    alpha = readouts.alpha(_by_element(graph, les, "use_atomic_alpha", "atomic_alpha", "alpha_dict"))
    if alpha and len(moments) == 1:
        moments.append(Quantity(Block(1, 1)))
    moments = quantities(graph, store(graph, moments))
    fields = _add_fields(graph, les.child("ewald", "les.Ewald"), moments)

    sources = list(moments)
    induced = {0: [scaled(fields[0], kappa, scale=-1.0)]} if kappa else {}
    if alpha:
        induced[1] = [
            Product((each, fields[1]), -SYMMETRIC_TENSORS[part]) for each, part in zip(alpha, _PARTS, strict=False)
        ]
    for degree, change in zip(induced, add_products(graph, *induced.values()) if induced else (), strict=True):
        sources[degree] += change
    (energy,) = add_products(graph, [dot(*pair, scale=0.5) for pair in zip(sources, fields, strict=True)])
    graph.energy = store(graph, [quantities(graph, graph.energy)[0] + energy])

    graph.outputs["charges"] = store(graph, sources[:1])
    # Latent charges are screened by the electrons. With this option the screening depends on the structure.
    screening = les.child("bec", "les.BEC").setting("normalization_factor")
    if not les.setting("use_epsilon_r_scaling", False):
        same = screening == 1 and len(sources) == 1
        graph.outputs["multipoles"] = (
            graph.outputs["charges"] if same else store(graph, [each * screening for each in sources[:2]])
        )


def _add_fields(graph: Graph, ewald: Module, moments: list[Quantity]) -> list[Quantity]:
    width, coulomb_constant = ewald.number("sigma"), ewald.number("norm_factor") / (2 * math.pi)
    if not math.isclose(ewald.number("sigma_sq_half"), width**2 / 2):
        raise ewald.refusal("has two different widths")
    # Each multipole's field at its own centre.
    self_terms = math.sqrt(2 / math.pi) / width * np.array([1, 1 / (3 * width**2), 3 / width**4])[: len(moments)]
    value, output = store(graph, moments), graph.add_value([each.block for each in moments])
    graph.operators.append(Coulomb(output, value, width, math.sqrt(ewald.number("k_sq_max")), self_terms))
    fields = quantities(graph, output)
    if not ewald.setting("remove_self_interaction"):
        fields = [field + moment * term for field, moment, term in zip(fields, moments, self_terms, strict=True)]
    return [field * coulomb_constant for field in fields]


def _by_element(graph: Graph, les: Module, option: str, name: str, table: str) -> Quantity:
    """A scalar for each element, from a table in the file. It is zero without the option."""
    if not les.setting(option, False):
        return Quantity(Block(1, 0))
    module = les.child(name)
    if missing := set(graph.elements) - set(module.setting(table)):
        raise module.refusal(f"has no entry for element {min(missing)}")
    values = np.array([[float(module.setting(table)[number])] for number in graph.elements])
    return constant(values * module.number("normalization_factor"))


class _Readouts:
    """The latent quantities, each summed over the layers. A symmetric tensor has one block, or two."""

    def __init__(self, graph: Graph, model: Module, head: Head) -> None:
        self._graph, self._model, self._head = graph, model, head

    def moments(self, fixed_charges: Quantity) -> list[Quantity]:
        scale = self._model.setting("les_output_scale", 1.0)
        (charge,), dipole = self._sum("les_readouts", self._head), self._sum("les_u_readouts")
        quadrupoles = self._sum("les_quad_1o_readouts")[1:]
        if direct := self._sum("les_quad_2e_readouts"):
            quadrupoles += in_graph_basis(self._model, "change_of_basis_quads", direct)
        moments = [charge * scale + fixed_charges, *(each * scale for each in dipole)]
        if quadrupoles:
            moments += [Quantity(Block(1, 1))] * (not dipole) + [total(quadrupoles) * (scale / 2)]
        return moments

    def kappa(self) -> Quantity | None:
        if not (found := self._sum("les_kappa_readouts", self._head)):
            return None
        kappa = found[0] * self._model.setting("les_kappa_scale", 1.0)
        is_squared = self._model.setting("make_kappa_positive", False)
        return add_products(self._graph, [scaled(kappa, kappa)])[0] if is_squared else kappa

    def alpha(self, of_free_atoms: Quantity) -> list[Quantity]:
        terms = self._sum("les_alpha_readouts", self._head) + self._sum("les_alpha_1o_readouts")
        if direct := self._sum("les_alpha_2e_readouts"):
            terms += in_graph_basis(self._model, "change_of_basis", direct)
        by_degree = ([term for term in terms if term.block.degree == degree] for degree in (0, 2))
        alpha = [total(each) * self._model.setting("les_alpha_scale", 1.0) for each in by_degree if each]
        if alpha and self._model.setting("make_alpha_positive", False):
            square = symmetric_components(np.einsum("iab,jbc->ijac", SYMMETRIC_TENSORS, SYMMETRIC_TENSORS))
            blocks = list(zip(alpha, _PARTS, strict=False))
            sums = ([Product((a, b), square[i, j, part]) for a, i in blocks for b, j in blocks] for _, part in blocks)
            alpha = add_products(self._graph, *sums)
        return [alpha[0] + of_free_atoms, *alpha[1:]] if alpha else []

    def _sum(self, name: str, head: Head | None = None) -> list[Quantity]:
        readouts = self._model.members(name) if name in self._model else []
        layers = layers_read(self._graph, readouts) if readouts else []
        found = [self._add(readout, layer, head) for readout, layer in zip(readouts, layers, strict=True)]
        return list(map(total, zip(*found, strict=True)))

    def _add(self, module: Module, value: int, head: Head | None) -> list[Quantity]:
        graph = self._graph
        if module.kind not in ("mace.LinearLesReadoutBlock", "mace.NonLinearLesReadoutBlock"):
            return quantities(graph, add_readout(graph, module, value, head))
        blocks = quantities(graph, add_linear(graph, module.child("linear"), value))
        kinds: dict[tuple[int, int], list[Quantity]] = {}
        for quantity, (block, parity) in zip(blocks, irreps(module, "irreps_in"), strict=True):
            kinds.setdefault((block.degree, parity), []).append(quantity)
        scalars = joined(kinds[0, 1])
        if "mlp" in module:
            return _add_mixed_dyads(graph, module.child("mlp"), scalars, joined(kinds[1, -1]))
        sums = []
        for name, parity in (("scalar_to_weight_1o", -1), ("scalar_to_weight_1e", 1)):
            if name in module:
                matrix, bias = dense(module.child(name, "torch.Linear"))
                weights, vectors = scalars @ matrix + constant(bias), joined(kinds[1, parity])
                is_squared = parity < 0 and module.setting("make_w_pos")
                sums.append(_add_dyads(graph, vectors, vectors, *[weights] * (1 + is_squared)))
        return list(map(total, zip(*sums, strict=True)))


def _add_dyads(graph: Graph, left: Quantity, right: Quantity, *weights: Quantity) -> list[Quantity]:
    """The symmetric part of the sum over channels of the weights times left right^T."""
    outer = _OUTER.reshape(3, 3, *[1] * len(weights), 6)
    sums = add_products(graph, *([Product((left, right, *weights), outer[..., part])] for part in _PARTS))
    return [each.summed() for each in sums]


def _add_mixed_dyads(graph: Graph, network: Module, scalars: Quantity, vectors: Quantity) -> list[Quantity]:
    """The network gives a weight for each pair of channels, which is linear in its hidden units."""
    first, _, last = sequence(network, "Linear", "SiLU", "Linear")
    (matrix, bias), (mixing, last_bias) = dense(first), dense(last)
    value, activated = store(graph, [scalars @ matrix + constant(bias)]), graph.add_value([Block(len(bias), 0)])
    graph.operators.append(Gate(activated, value, [GatePart(0, None, "silu", 1.0)]))
    channels = vectors.block.channels
    hidden = joined([*quantities(graph, activated), constant(np.ones(1))])
    matrices = np.vstack([mixing, last_bias]).reshape(-1, channels, channels)
    step, sums = max(_MOST_CHANNELS // channels, 1), []
    for start in range(0, len(matrices), step):
        some = matrices[start : start + step]
        weights = hidden[start : start + step] @ np.eye(len(some)).repeat(channels, axis=1)
        sums.append(
            _add_dyads(graph, vectors @ np.hstack(list(some)), vectors @ np.tile(np.eye(channels), len(some)), weights)
        )
    return list(map(total, zip(*sums, strict=True)))

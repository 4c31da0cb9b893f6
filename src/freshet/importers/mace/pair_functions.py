"""MACE's functions of an edge's length: the radial embedding and the ZBL repulsion."""

import math
from dataclasses import dataclass

import numpy as np

from freshet.graph import Agnesi, Block, Floats, Graph, PairRadial, PolynomialEnvelope, Radial, Repulsion
from freshet.importers.e3nn_layers import network
from freshet.importers.mace.torch_layers import dense, layer_norm, sequence
from freshet.importers.module import Module

# These are in MACE's code, not in its files, and are rounded as they are there.
_COULOMB_CONSTANT = 14.3996  # eV A
_BOHR_RADIUS = 0.529  # A
_SCREENING_EXPONENTS = (3.2, 0.9423, 0.4028, 0.2016)


@dataclass
class RadialEmbedding:
    """The radial basis and envelope, which all of a model's radial networks share."""

    frequencies: Floats
    prefactor: float
    envelope: PolynomialEnvelope
    transform: Agnesi | None
    envelope_last: bool

    def followed_by(self, module: Module) -> Radial:
        layers, activation = network(module)
        layers[0] *= self.prefactor
        return Radial(self.frequencies, self.envelope, layers, activation, self.transform, self.envelope_last)

    def with_elements(self, module: Module, senders: Floats, receivers: Floats) -> PairRadial:
        """A RadialMLP, which reads the basis and then a row of each of these [E, features]."""
        net = module.expect("mace.RadialMLP").child("net")
        hidden_layers = max(len(net.child_names()) // 3, 1)
        members = sequence(net, *["Linear", "LayerNorm", "SiLU"] * hidden_layers, "Linear")
        matrices, biases = zip(*map(dense, members[::3]), strict=True)
        of_basis, of_sender, of_receiver = np.split(matrices[0], np.cumsum([len(self.frequencies), senders.shape[1]]))
        return PairRadial(
            self.frequencies,
            self.envelope,
            [self.prefactor * of_basis, *matrices[1:]],
            "silu",
            self.transform,
            self.envelope_last,
            receivers=receivers @ of_receiver,
            senders=senders @ of_sender,
            norms=list(map(layer_norm, members[1::3], biases)),
            last_bias=biases[-1],
        )


def read_radial_embedding(module: Module, graph: Graph) -> RadialEmbedding:
    module.expect("mace.RadialEmbeddingBlock")
    bessel = module.child("bessel_fn", "mace.BesselBasis")
    bessel.ignore("r_max")  # already in the frequencies and the prefactor
    envelope = module.child("cutoff_fn", "mace.PolynomialCutoff")
    if not math.isclose(envelope.number("r_max"), graph.cutoff, rel_tol=1e-7):
        raise envelope.refusal("does not end at the model's cutoff")
    transform = None
    if "distance_transform" in module:
        agnesi = module.child("distance_transform", "mace.AgnesiTransform")
        transform = Agnesi(agnesi.number("a"), agnesi.number("q"), agnesi.number("p"), _bond_lengths(agnesi, graph) / 2)
    return RadialEmbedding(
        frequencies=bessel.tensor("bessel_weights"),
        prefactor=bessel.number("prefactor"),
        envelope=PolynomialEnvelope(envelope.number("p")),
        transform=transform,
        envelope_last=not module.setting("apply_cutoff", True),
    )


def add_repulsion(graph: Graph, module: Module) -> int:
    module.expect("mace.ZBLBasis")
    module.ignore("r_max", "cutoff")  # older files have these, but each pair's reach comes from its radii
    charges = np.array(graph.elements, dtype=np.float64)
    screening = charges ** module.number("a_exp")
    repulsion = Repulsion(
        output=graph.add_value([Block(1, 0)]),
        strength=_COULOMB_CONSTANT * np.outer(charges, charges) / 2,  # each pair is two edges
        length=module.number("a_prefactor") * _BOHR_RADIUS / np.add.outer(screening, screening),
        reach=_bond_lengths(module, graph),
        coefficients=module.tensor("c"),
        exponents=np.array(_SCREENING_EXPONENTS),
        power=module.number("p"),
    )
    graph.operators.append(repulsion)
    return repulsion.output


def _bond_lengths(module: Module, graph: Graph) -> Floats:
    radii = module.tensor("covalent_radii")[graph.elements]
    return radii[:, None] + radii

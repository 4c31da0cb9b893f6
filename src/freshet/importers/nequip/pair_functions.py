"""NequIP's functions of an edge's length: the radial basis and the ZBL repulsion."""

import math
from dataclasses import dataclass, replace

import numpy as np

from freshet.graph import Block, Floats, Graph, PairCutoffs, PolynomialEnvelope, Radial, Repulsion
from freshet.importers.assembly import Perceptron, in_graph
from freshet.importers.module import Module, require
from freshet.importers.nequip.species import Species

# These are in NequIP's code, not in its files, and are those of LAMMPS's pair_style zbl.
_SCREENING_POWER = 0.23
_SCREENING_LENGTH = 0.4685  # A
_COEFFICIENTS = (0.02817, 0.28022, 0.50986, 0.18175)
_EXPONENTS = (0.20162, 0.4029, 0.94229, 3.1998)
_COULOMB_CONSTANTS = {"eV": 14.399645, "kcal/mol": 332.06371}  # times A


@dataclass(frozen=True)
class EdgeBasis:
    """prefactor * sin(f x) / x * envelope(x), where x is the distance over the pair's cutoff."""

    cutoffs: Floats  # [E, E]
    frequencies: Floats
    prefactor: float
    power: float

    def scaled(self, factor: float) -> "EdgeBasis":
        return replace(self, prefactor=self.prefactor * factor)

    def radial(self, network: Perceptron) -> Radial:
        first, *others = network.layers
        envelope, activation = PolynomialEnvelope(self.power), in_graph(network.activation, "a radial network")
        cutoff = self.cutoffs.max()
        if self.cutoffs.min() == cutoff:  # then one table serves all pairs
            return Radial(self.frequencies / cutoff, envelope, [self.prefactor * cutoff * first, *others], activation)
        layers = [self.prefactor * first, *others]
        return Radial(self.frequencies, envelope, layers, activation, PairCutoffs(self.cutoffs))


def read_cutoffs(module: Module, species: Species) -> Floats:
    """An EdgeLengthNormalizer's cutoffs, as [receiver's element, sender's element]."""
    require(module, norm_length_field="normed_edge_lengths", num_types=species.type_count)
    shape = (species.type_count,) * 2 if module.setting("_per_edge_type") else (1, 1)
    reciprocals = module.tensor("_rmax_recip").reshape(shape)
    if reciprocals.min() * module.number("r_max") < 1 - 1e-12:
        raise module.refusal("has a cutoff beyond r_max")
    # Rounding removes the error of the two divisions, which would turn 4.6 into 4.6000000000000005.
    return species.rows(species.rows(np.round(1 / reciprocals, 13)).T).T


def read_basis(module: Module, cutoffs: Floats) -> EdgeBasis:
    require(module, norm_length_field="normed_edge_lengths", edge_invariant_field="edge_embedding")
    return EdgeBasis(cutoffs, math.pi * module.tensor("bessel_weights").ravel(), 1 / math.pi, envelope_power(module))


def read_old_basis(module: Module, species: Species) -> EdgeBasis:
    """Before release 0.7, one module had the cutoff and the basis."""
    require(module, out_field="edge_embedding")
    bessel = module.child("basis", "nequip.BesselBasis")
    cutoff, power = bessel.number("r_max"), envelope_power(module)
    if not math.isclose(cutoff * module.child("cutoff").number("_factor"), 1, rel_tol=1e-12):
        raise module.refusal("has an envelope that does not end at its cutoff")
    cutoffs = np.full((len(species.elements),) * 2, cutoff)
    return EdgeBasis(cutoffs, bessel.tensor("bessel_weights"), bessel.number("prefactor") / cutoff, power)


def add_repulsion(graph: Graph, module: Module, cutoffs: Floats, power: float, species: Species) -> int:
    require(module, per_atom_energy_field="atomic_energy")
    if "_zbl" in module:
        module.child("_zbl", "nequip._ZBL")
    charges = species.rows(module.tensor("atomic_numbers"))
    screening = charges**_SCREENING_POWER
    repulsion = Repulsion(
        output=graph.add_value([Block(1, 0)]),
        strength=module.number("_qqr2exesquare") * np.outer(charges, charges),
        length=_SCREENING_LENGTH / np.add.outer(screening, screening),
        reach=cutoffs,
        coefficients=np.array(_COEFFICIENTS),
        exponents=np.array(_EXPONENTS),
        power=power,
    )
    graph.operators.append(repulsion)
    return repulsion.output


def energy_unit(repulsion: Module, scale: float) -> float:
    """In eV. A model's unit shows only in its Coulomb constant, which is stored halved and over the model's scale."""
    constant = 2 * scale * repulsion.number("_qqr2exesquare")
    for known in _COULOMB_CONSTANTS.values():
        if math.isclose(constant, known, rel_tol=1e-6):
            return _COULOMB_CONSTANTS["eV"] / known
    raise repulsion.refusal(f"has a Coulomb constant in neither {' nor '.join(_COULOMB_CONSTANTS)}")


def envelope_power(module: Module) -> float:
    return module.child("cutoff", "nequip.PolynomialCutoff").number("p")

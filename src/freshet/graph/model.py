"""The whole graph, and the parts of a model that stand beside its operators."""

from dataclasses import dataclass, field
from typing import ClassVar

from freshet.errors import ModelError
from freshet.graph.operators import Operator
from freshet.graph.radial import PairBasis
from freshet.graph.state import State
from freshet.graph.values import Block, Domain, Floats

# The key in a graph's `about` that lists the source files which are in no known release.
OWN_CODE = "own code"

# Importers size their arrays by a block. The core's own limit is lower, but simplifying may split a block.
_MOST_CHANNELS = 8192


@dataclass
class Routing:
    """The weights of a structure's experts: softmax(h) + floor, where h is a network's output.

    Its first layer is the sum over atoms of elements[element] / (atoms + extra_atoms), plus the output of the graph's
    ChargeAndSpin times `state`. Every layer has a bias, and SiLU follows each, even the last.
    """

    first_version: ClassVar = 5
    elements: Floats  # [E, outputs]
    extra_atoms: float
    state: Floats | None  # [channels, outputs]
    layers: list[Floats]  # the further ones, each [inputs, outputs]
    biases: list[Floats]  # of all layers
    floor: float


@dataclass
class Limits:
    """Structures beyond these are refused, since upstream does something else for them than to run the graph."""

    first_version: ClassVar = 5
    most_neighbours: int | None  # of an atom, within the cutoff
    lone_atoms: bool  # whether it takes a structure of one atom with no periodic direction


@dataclass
class Dispersion:
    """Two-body D3, a term of the atoms' energies beside the graph. cpp/engine has the formulas."""

    zero_damping: bool  # or else Becke and Johnson's
    cutoff: float
    coordination_cutoff: float
    bonds: Floats  # [E, E]: sums of scaled covalent radii
    references: Floats  # [E, 7]: the coordination numbers of the reference systems, and then -1
    c6: Floats  # [E, E, 7 * 7]: between their reference systems
    weights: Floats  # [E, E, 2]: of the terms in r^-6 and r^-8, over C6
    radii: Floats  # [E, E, 2]: of their damping


@dataclass
class Graph:
    """Its outputs are values of atoms.

    An atom's energy is the one scalar of the output "energy", plus `offsets[element]`, which is added in float64, plus
    its dispersion. These other outputs have a meaning, and one channel in each block:

    - "charges": a scalar, in e.
    - "multipoles": a charge and perhaps a vector, which make up the structure's dipole in e A. For that, all of these
      charges are shifted alike, so that they sum to the structure's charge, or to zero if the model reads none.
    - "polarizabilities": the degrees 0 and 2, which are the factors of angular.SYMMETRIC_TENSORS.
    """

    cutoff: float
    elements: list[int]  # atomic numbers
    offsets: Floats  # [E]
    values: list[list[Block]] = field(default_factory=list)
    domains: list[Domain] = field(default_factory=list)  # of the values
    operators: list[Operator] = field(default_factory=list)
    outputs: dict[str, int] = field(default_factory=dict)
    about: dict[str, str] = field(default_factory=dict)  # family, source, head and unit; none changes a result
    state: State | None = None  # if the weights hold for this one only
    layers: list[int] = field(default_factory=list)  # the node features after each layer; simplifying forgets them
    pair_basis: PairBasis | None = None
    routing: Routing | None = None
    limits: Limits | None = None
    default_state: State | None = None  # for a structure that states none; without it, that is the neutral singlet
    dispersion: Dispersion | None = None
    unit_is_assumed: bool = False  # the upstream file does not record its unit of energy, and nobody has stated it
    energy_scale: float = 1.0  # what the upstream model typically multiplies its network's output by; not stored

    @property
    def energy(self) -> int:
        return self.outputs["energy"]

    @energy.setter
    def energy(self, value: int) -> None:
        self.outputs = self.outputs | {"energy": value}  # a copy of the graph may share the dictionary

    def add_value(self, blocks: list[Block], domain: Domain = "atom") -> int:
        if (channels := max((block.channels for block in blocks), default=0)) > _MOST_CHANNELS:
            raise ModelError(
                f"The model has a feature of {channels:,} channels. Freshet runs models with up to 4,096; "
                "use the upstream package for this one."
            )
        self.values.append(list(blocks))
        self.domains.append(domain)
        return len(self.values) - 1

"""The model graph: what importers produce and the core runs.

A value has a row for every atom, every edge or every structure: that is its domain. A row is made of blocks. A block
has `channels` copies of a spherical tensor of one `degree`, in e3nn's real basis. Parity is not recorded, because
coupling tensors come with the model. Values are named by their index in `Graph.values`; each is written by one
operator, and operators are listed in running order. An operator's values are of atoms unless it says otherwise.

An edge runs from a sender j to a receiver i, with r = |r_j - r_i| below the cutoff and u = (r_j - r_i) / r.
Y_l(u) are e3nn's harmonics with "component" normalisation: Y_0 = 1 and Y_1 = sqrt(3) (x, y, z).

With a `pair_basis`, only edges within their pair's cutoff have rows. EdgeLayer, Gather and Project need one.

With none, values of edges are in the edge's frame: R is a rotation that takes u to the y axis, and D_l is its Wigner
matrix, with Y_l(R v) = D_l Y_l(v). A block of edges of degree d then holds the orders m = -d to d of a tensor of that
or a higher degree. No output depends on which R is taken. A value of edges may stem from one rotated value at most.

In shapes, E is the number of elements, and "E|1" is an axis of length 1 where all elements share the entry.
Units are eV and Angstrom. Field names are the model file's keys: renaming one changes the format.
A class's `first_version` is that of the first format to have it, if that is not 1.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError
from freshet.graph.content import Deferred

Floats = NDArray[np.float64]
Integers = NDArray[np.int32]
Experts = list[Floats | Deferred]  # they can take gigabytes
Domain = Literal["atom", "edge", "structure"]
# The type of an operator's field that names a value which it reads.
Input = Annotated[int, "input"]

# "ssp" is the shifted softplus, log(1 + e^x) - log 2. None carries a normalising constant.
Activation = Literal["identity", "silu", "tanh", "sigmoid", "ssp", "abs"]
# "gelu" is x times the normal distribution function, and "mish" is x tanh(log(1 + e^x)).
EdgeActivation = Activation | Literal["gelu", "mish"]

# The key in a graph's `about` that lists the source files which are in no known release.
OWN_CODE = "own code"

# Importers size their arrays by a block. The core's own limits are lower, but simplifying may drop or split a block.
_MOST_CHANNELS, _MOST_DEGREE = 8192, 12


@dataclass(frozen=True)
class Block:
    channels: int
    degree: int

    def __post_init__(self) -> None:
        if self.degree > _MOST_DEGREE:
            raise ModelError(
                f"The model has features of l = {self.degree}. Freshet runs models up to l = 4; use the upstream "
                "package for this one."
            )


@dataclass
class PolynomialEnvelope:
    """1 - (p+1)(p+2)/2 x^p + p(p+2) x^(p+1) - p(p+1)/2 x^(p+2), with x = r / cutoff."""

    power: float


@dataclass
class XplorEnvelope:
    """1 below `onset`, then (c^2 - r^2)^2 (c^2 + 2 r^2 - 3 onset^2) / (c^2 - onset^2)^3, with c the cutoff.

    With an onset at or beyond the cutoff it is always 1, and the energy jumps where an edge ends.
    """

    onset: float


@dataclass
class Agnesi:
    """t = 1 / (1 + a x^q / (1 + x^(q - p))), with x = r / lengths[receiver's element, sender's element]."""

    a: float
    q: float
    p: float
    lengths: Floats  # [E, E]


@dataclass
class PairCutoffs:
    """t = r / lengths[receiver's element, sender's element]. The envelope, a polynomial one, ends at t = 1.

    A longer edge adds nothing. No length is above the graph's cutoff.
    """

    lengths: Floats  # [E, E]


@dataclass
class Radial:
    """A network on the basis sin(f t) / t, where t is r or its transform.

    `activation` follows every layer but the last. The envelope multiplies the basis, or, with `envelope_last`, the
    operator's finished function of r.
    """

    frequencies: Floats  # [basis]
    envelope: PolynomialEnvelope | XplorEnvelope
    layers: list[Floats]  # each [inputs, outputs]
    activation: Activation
    transform: Agnesi | PairCutoffs | None = None
    envelope_last: bool = False

    def with_outputs(self, columns: list[int]) -> "Radial":
        return replace(self, layers=[*self.layers[:-1], self.layers[-1][:, columns]])


@dataclass
class LayerNorm:
    """gain * (z - mean(z)) / sqrt(variance(z) + epsilon) + shift, where z is a layer's output plus `bias`."""

    bias: Floats  # [outputs], like the next two
    gain: Floats
    shift: Floats
    epsilon: float


@dataclass(kw_only=True)
class PairRadial(Radial):
    """A network that also reads the two elements: a row for each is added to the first layer's output.

    A norm comes before each activation. Unless the envelope comes last, the result jumps to zero at the cutoff.
    """

    first_version: ClassVar = 2
    receivers: Floats  # [E, first layer's outputs]
    senders: Floats
    norms: list[LayerNorm]
    last_bias: Floats  # [outputs]

    def with_outputs(self, columns: list[int]) -> "PairRadial":
        layers = super().with_outputs(columns).layers
        return replace(self, layers=layers, last_bias=self.last_bias[columns])


@dataclass
class BesselPairs:
    """sin(f x) / x * envelope(x) @ (receivers[receiver's element] + senders[sender's element]).

    The envelope is a PolynomialEnvelope of `power` that ends at x = 1.
    """

    frequencies: Floats  # [basis]
    power: float
    receivers: Floats  # [E, basis, outputs]
    senders: Floats


@dataclass
class BumpPairs:
    """bumps(x) @ weights[receiver's element * E + sender's element].

    A bump is sin(pi (x - start) / width)^4 from its start to start + width, which is at most 1, and 0 elsewhere.
    """

    starts: Floats  # [basis]
    width: float
    weights: Floats  # [E * E, basis, outputs]


@dataclass
class PairBasis:
    """The functions g of an edge's length and two elements, which EdgeLayer and Project read.

    They are a network on an embedding of x = r / cutoffs[receiver's element, sender's element]. The activation follows
    every layer. No cutoff is above the graph's.
    """

    first_version: ClassVar = 3
    cutoffs: Floats  # [E, E]
    embedding: BesselPairs | BumpPairs
    layers: list[Floats]  # each [inputs, outputs]; there may be none
    activation: EdgeActivation


@dataclass
class Operator:
    """Writes the value `output`. Unless prune.py knows better, each of its blocks depends on all of each input."""

    output: int

    def input_fields(self) -> dict[str, int]:
        named = {each.name: getattr(self, each.name) for each in fields(self) if each.type in (Input, Input | None)}
        return {name: value for name, value in named.items() if value is not None}


@dataclass
class Term:
    """Block `source` of value `input`, mixed over channels into block `target`, which has the same degree."""

    input: int
    source: int
    target: int
    weight: Floats  # [E|1, source channels, target channels]


@dataclass
class Bias:
    target: int  # a block of degree 0
    weight: Floats  # [E|1, channels]


@dataclass
class Linear(Operator):
    """The sum of its terms and biases. With biases alone it is an embedding of the element.

    Its values may be of any one domain. Only those of atoms can have weights by element.
    With a pair basis, edges have no biases.
    """

    terms: list[Term]
    biases: list[Bias] = field(default_factory=list)


@dataclass
class Path:
    source: int  # a block of the input
    coupling: Floats  # [source's components, harmonic's components, output's components]


@dataclass
class Convolve(Operator):
    """output_i[p][k, c] = sum over edges of w[p][c](r) coupling_p[a, b, k] input_j[source_p][a, c] Y[b](u).

    Path p writes block p of the output. The radial network's outputs are w, path after path.
    With `solid_harmonics`, Y_l is multiplied by r^l.
    """

    input: Input
    radial: Radial
    paths: list[Path]
    solid_harmonics: bool = False


@dataclass
class GatePart:
    """scale * activation(block `gate`), times block `source` if there is one. `gate` has degree 0."""

    gate: int
    source: int | None
    activation: Activation
    scale: float


@dataclass
class Gate(Operator):
    """Part p writes block p of the output. No block of the input is used twice. It runs in any one domain."""

    input: Input
    parts: list[GatePart]


@dataclass
class Contract(Operator):
    """A polynomial in each channel's components, which are numbered through all of a value's blocks.

    output[targets[t], c] += (basis[t] @ weights[element, :, c]) * product of input[a, c] for a in monomials[t]

    All blocks of the input and the output have the same number of channels.
    """

    input: Input
    monomials: Integers  # [terms, highest order], filled up with -1 on the right
    targets: Integers  # [terms]
    basis: Floats  # [terms, weights]
    weights: Floats  # [E|1, weights, channels]


@dataclass
class Density(Operator):
    """One scalar: the sum over edges of tanh(y^2), where y is the radial network's only output."""

    radial: Radial


@dataclass
class Normalise(Operator):
    """input / (offset + slope * divisor), where `divisor` is a value with one scalar. In any one domain."""

    input: Input
    divisor: Input
    offset: float = 1.0
    slope: float = 1.0


@dataclass
class RmsNorm(Operator):
    """input / sqrt(epsilon + sum over blocks b of block_weights[b] * the sum of the squares in block b).

    It runs in any one domain.
    """

    first_version: ClassVar = 4
    input: Input
    block_weights: Floats  # [blocks], none negative
    epsilon: float  # positive


@dataclass
class Reciprocal(Operator):
    """1 / input, or 1 where the input is zero, for one block of scalars. It runs in any one domain."""

    first_version: ClassVar = 5
    input: Input


@dataclass
class Repulsion(Operator):
    """One scalar: the sum over edges of strength / r * sum_n coefficients[n] exp(-exponents[n] r / length) * envelope.

    The envelope is a PolynomialEnvelope of `power` that ends at the pair's `reach`. Tables are [receiver, sender].
    """

    strength: Floats  # [E, E]
    length: Floats  # [E, E]
    reach: Floats  # [E, E]
    coefficients: Floats  # [4]
    exponents: Floats  # [4]
    power: float


@dataclass
class EdgeLayer(Operator):
    """activation(input + g @ weight), for each edge. A part that is None adds nothing."""

    input: Input | None
    weight: Floats | None  # [functions g, channels]
    activation: EdgeActivation


@dataclass
class Gather(Operator):
    """output_i[l][m, c] = sum over edges of input[c] Y_l[m](u), from a value of edges.

    The output's blocks have the input's channels, and the degrees 0, 1, 2 and so on.
    """

    input: Input


@dataclass
class Project(Operator):
    """output[c] = sum over l and m of w[l][c] input_i[l][m, c] Y_l[m](u), for each edge, where w = g @ weight.

    The input's blocks have the output's channels, and the degrees 0, 1, 2 and so on.
    """

    input: Input
    weight: Floats  # [functions g, degrees * channels]


@dataclass
class Gaussians(Operator):
    """One block of scalars of each edge: exp(-sharpness (r - centres)^2)."""

    first_version: ClassVar = 5
    centres: Floats  # [channels]
    sharpness: float


@dataclass
class AddElements(Operator):
    """input + receivers[receiver's element] + senders[sender's element], for one block of scalars of each edge."""

    first_version: ClassVar = 5
    input: Input
    receivers: Floats  # [E, channels]
    senders: Floats


@dataclass
class Rotate(Operator):
    """A value of edges: both atoms' tensors in the edge's frame, each order times a weight.

    output[2 b][m, c] = w[|m|][2 b][c] (D input_j[b])[m, c], and block 2 b + 1 has the same of input_i.

    `weights` is a value of edges. It has a block of scalars w for each order from 0 up and, within that, for each block
    of the output that has the order.
    """

    first_version: ClassVar = 5
    input: Input
    weights: Input


@dataclass
class So2Linear(Operator):
    """A linear map between values of edges that commutes with rotations about the edge.

    x[m] joins the channels of order m of all blocks that have it. Then output[0] = x[0] @ real[0] + bias, and for m > 0
    output[m] + i output[-m] = (x[m] + i x[-m]) @ (real[m] + i imaginary[m - 1]), for the orders that both values have.

    Several experts are summed, with the weights that the graph's `routing` gives the edge's structure.
    """

    first_version: ClassVar = 5
    input: Input
    real: Experts  # each [experts|1, the input's channels of that order, the output's]
    imaginary: Experts
    bias: Floats | None  # [the output's channels]


@dataclass
class FrameSum(Operator):
    """output_i[b] = sum over edges of envelope(r) D^T input[b], from a value of edges, whose missing orders are zero.

    The envelope is a PolynomialEnvelope of `power`.
    """

    first_version: ClassVar = 5
    input: Input
    power: float


@dataclass
class StructureSum(Operator):
    """A value of structures: the sum of the input over each structure's atoms."""

    first_version: ClassVar = 4
    input: Input


@dataclass
class Broadcast(Operator):
    """Gives each atom its structure's row of the input, which is a value of structures."""

    first_version: ClassVar = 4
    input: Input


@dataclass
class PointCharges:
    """Makes the Coulomb sum of an open structure one of charges alone. It takes no quadrupoles.

    Each derivative is a forward difference over `step` along its axis, and f is multiplied by r / (r + softening).
    """

    first_version: ClassVar = 5
    step: float
    softening: float


@dataclass
class Coulomb(Operator):
    """The potential of Gaussian multipoles, and its derivatives, over the whole structure. Channels do not mix.

    output_i[l] = D_l(grad_i) of the sum over atoms j and degrees n of input_j[n] . D_n(grad_j) f(r_i - r_j)

    D_0(v) = 1, D_1(v) = v and D_2(v) = v^2 Y_2. The input and the output have the same blocks: one for each degree
    from 0 up to at most 2, with the same channels. There is no Coulomb constant.

    In an open structure, f(r) = erf(r / (sqrt(2) width)) / r, and j is never i.

    Any other structure repeats along all three cell vectors. There j may be i, and self_terms[l] * input_i[l] is taken
    away. f(r) is the sum over the wave vectors with 0 < k <= wave_cutoff of
    4 pi / volume * exp(-(width k)^2 / 2) / k^2 * cos(k . r). With `corrects_slabs`, a wire is refused, and in a slab f
    gains 4 pi / volume * z_i z_j, where z is the height above the origin along the normal of its periodic vectors.
    """

    first_version: ClassVar = 5
    input: Input
    width: float
    wave_cutoff: float
    self_terms: Floats  # [degrees]
    corrects_slabs: bool = False
    point_charges: PointCharges | None = None


@dataclass
class Lookup:
    """A row for each whole number from `first` on."""

    first: int
    rows: Floats  # [numbers, channels]

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


@dataclass
class Response:
    """silu(x * slopes + offsets) @ weight + bias, for any real x."""

    slopes: Floats  # [hidden]
    offsets: Floats  # [hidden]
    weight: Floats  # [hidden, channels]
    bias: Floats  # [channels]


@dataclass
class ChargeAndSpin(Operator):
    """One block of scalars: silu(charge(Q) + spin(S)). A function that is None adds nothing.

    Q is the structure's total charge and S its spin multiplicity, which come with each structure. The output is a
    value of structures, or of atoms, which then get their structure's row. A graph has at most one.
    """

    first_version: ClassVar = 2
    charge: Lookup | Response | None
    spin: Lookup | Response | None


@dataclass(frozen=True)
class State:
    """A total charge and a spin multiplicity. One that the model does not read is None."""

    first_version: ClassVar = 2
    charge: float | None
    spin: float | None

    def as_info(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}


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

"""The operators on rows, the convolution, and the sums over an atom's edges or a structure's atoms."""

from dataclasses import dataclass, field, fields
from typing import ClassVar

from freshet.graph.radial import Radial
from freshet.graph.values import Activation, Floats, Input, Integers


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
class StructureSum(Operator):
    """A value of structures: the sum of the input over each structure's atoms."""

    first_version: ClassVar = 4
    input: Input


@dataclass
class Broadcast(Operator):
    """Gives each atom its structure's row of the input, which is a value of structures."""

    first_version: ClassVar = 4
    input: Input

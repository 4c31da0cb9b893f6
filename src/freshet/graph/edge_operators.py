"""The operators that read or write values of edges.

With a `pair_basis`, only edges within their pair's cutoff have rows. EdgeLayer, Gather and Project need one.

With none, values of edges are in the edge's frame: R is a rotation that takes u to the y axis, and D_l is its Wigner
matrix, with Y_l(R v) = D_l Y_l(v). A block of edges of degree d then holds the orders m = -d to d of a tensor of that
or a higher degree. No output depends on which R is taken. A value of edges may stem from one rotated value at most.
"""

from dataclasses import dataclass
from typing import ClassVar

from freshet.graph.operators import (
    Operator,
)
from freshet.graph.values import EdgeActivation, Experts, Floats, Input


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

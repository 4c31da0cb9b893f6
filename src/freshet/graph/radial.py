"""Functions of an edge's length."""

from dataclasses import dataclass, replace
from typing import ClassVar

from freshet.graph.values import Activation, EdgeActivation, Floats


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

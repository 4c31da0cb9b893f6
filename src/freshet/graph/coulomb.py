"""The operator that reaches beyond the cutoff."""

from dataclasses import dataclass
from typing import ClassVar

from freshet.graph.operators import (
    Operator,
)
from freshet.graph.values import Floats, Input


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

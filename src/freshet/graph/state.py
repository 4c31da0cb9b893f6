"""A structure's total charge and spin, and the operator that reads them."""

from dataclasses import dataclass
from typing import ClassVar

from freshet.graph.operators import (
    Operator,
)
from freshet.graph.values import Floats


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

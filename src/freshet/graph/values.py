"""What values are made of, and the types of the operators' fields."""

from dataclasses import dataclass
from typing import Annotated, Literal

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

# Importers size their arrays by a block. The core's own limit is lower, but simplifying may drop a block.
_MOST_DEGREE = 12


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

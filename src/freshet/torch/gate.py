"""e3nn's Gate, with each activation applied once and all gates spread over their components together."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from freshet.torch.activation import Function, unscaled
from freshet.torch.eager import Constant
from freshet.torch.form import Form
from freshet.torch.inspection import require_kind
from freshet.torch.linear import join, split


class Gate(Form):
    def __init__(self, layer: Any) -> None:
        cut = require_kind(require_kind(layer.sc, "e3nn._Sortcut").cut, "e3nn.Extract")
        for part in (layer.act_scalars, layer.act_gates):
            require_kind(part, "e3nn.Activation")
        if any(tensor.numel() for name, tensor in layer.state_dict().items() if not name.endswith("output_mask")):
            raise ValueError("It has a state, which may change.")
        self.width = cut.irreps_in.dim
        blocks = [range(part.start, part.stop) for part in cut.irreps_in.slices()]
        scalars, gates, gated = ([column for i in each for column in blocks[i]] for each in cut.instructions)

        # The scalars come first in a row. Neighbours that have the same function are activated together.
        self._pattern = _pattern([unscaled(each) for each in _activations(layer)])
        sizes = [channels for part in (layer.act_scalars, layer.act_gates) for channels, _ in part.irreps_in]
        firsts, factors = (np.repeat(each, sizes) for each in self._pattern)
        by_column = [first for _, first in sorted(zip(scalars + gates, firsts, strict=True))]
        runs = [(int(first), len(list(run))) for first, run in itertools.groupby(by_column)]
        self._activations = [first for first, _ in runs]
        self._sizes = [size for _, size in runs] + [len(gated)] * bool(gated)

        components = [irrep.dim for channels, irrep in layer.irreps_gated for _ in range(channels)]
        repeats = [1] * len(scalars) + components
        self._scalars = len(scalars)
        self._columns = Constant(np.repeat(scalars + gates, repeats))
        self._factors = Constant(np.repeat(factors, repeats))
        self._gated = None if gated == sorted(gated) else Constant(np.array(gated) - len(by_column))

    def __call__(self, layer: Any, features: Tensor) -> Tensor:
        activations = [unscaled(each) for each in _activations(layer)]
        if _pattern(activations) != self._pattern:
            return type(layer).forward(layer, features)  # they have been changed since
        parts = split(features, self._sizes)
        activated = join([activations[first][0](parts[i]) for i, first in enumerate(self._activations)])
        output = activated.index_select(1, self._columns.like(features)) * self._factors.like(features)
        if len(parts) == len(self._activations):
            return output
        gated = parts[-1] if self._gated is None else parts[-1].index_select(1, self._gated.like(features))
        return output * torch.nn.functional.pad(gated, (self._scalars, 0), value=1.0)


def _activations(layer: Any) -> list[Any]:
    return [_identity if each is None else each for each in (*layer.act_scalars.acts, *layer.act_gates.acts)]


def _pattern(activations: list[tuple[Function, float]]) -> tuple[list[int], list[float]]:
    """For each activation, the first that has the same function, and its factor."""
    functions = [function for function, _ in activations]
    return [functions.index(each) for each in functions], [float(factor) for _, factor in activations]


def _identity(x: Tensor) -> Tensor:
    return x

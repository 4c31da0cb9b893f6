"""e3nn's SphericalHarmonics, with one outer product and one matrix product for each degree."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from freshet.graph import angular
from freshet.torch.eager import Constant
from freshet.torch.form import Form
from freshet.torch.linear import join


class Harmonics(Form):
    width = 3

    def __init__(self, layer: Any) -> None:
        self._degrees = list(layer._ls_list)
        if max(self._degrees) < 2:
            raise ValueError("It is as quick already.")
        # Of the middle component on the polar axis, where the others vanish.
        poles = [_pole(degree, layer.normalization) for degree in range(max(self._degrees) + 1)]
        self._first_poles, self._steps = poles[:2], []
        for lower in range(1, len(poles) - 1):
            coupling = angular.wigner_3j(lower, 1, lower + 1)
            coupling = coupling * poles[lower + 1] / (poles[lower] * coupling[lower, 1, lower + 1])
            self._steps.append(Constant(np.reshape(coupling, (-1, 2 * lower + 3))))

    def __call__(self, layer: Any, vectors: Tensor) -> Tensor:
        if layer.normalize:
            vectors = torch.nn.functional.normalize(vectors, dim=-1)
        # TF32 and autocast would leave a float32 product three digits, and so break the model's equivariance.
        dtype, vectors = vectors.dtype, vectors.double()
        by_degree = [vectors.new_full((vectors.shape[0], 1), self._first_poles[0]), vectors * self._first_poles[1]]
        vectors = vectors.unsqueeze(1)
        for step in self._steps:
            by_degree.append((by_degree[-1].unsqueeze(2) * vectors).flatten(1).mm(step.like(vectors)))
        return join([by_degree[degree] for degree in self._degrees]).to(dtype)


def _pole(degree: int, normalisation: str) -> float:
    square = {"component": 2 * degree + 1, "integral": (2 * degree + 1) / (4 * math.pi), "norm": 1}[normalisation]
    return math.sqrt(square)

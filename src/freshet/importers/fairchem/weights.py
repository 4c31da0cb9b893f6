"""A checkpoint's tensors by name, each of which must be accounted for."""

import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError
from freshet.graph import Experts, Floats
from freshet.graph.content import Deferred
from freshet.importers.fairchem.configuration import REMEDY

EXPERT_FLOOR = 0.005  # what upstream adds to each expert's share


class Weights:
    def __init__(self, tensors: dict[str, Any]) -> None:
        # Each wrapper in training adds a "module.".
        self._unread = {re.sub(r"^(module\.)*(backbone\.)?", "", name): tensor for name, tensor in tensors.items()}
        # The Jd are constants of the Wigner matrices, which upstream no longer reads.
        self.ignore(r"n_averaged|Jd_\d+")

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def stored(self, name: str, *shape: int) -> NDArray[Any] | Deferred:
        """In the file's own precision."""
        tensor = self._unread.pop(name, None)
        if not (isinstance(tensor, Deferred) or (isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f")):
            raise ModelError(f"The checkpoint lacks the tensor {name!r}, which its configuration needs. {REMEDY}")
        if tensor.shape != shape:
            raise ModelError(
                f"The tensor {name!r} has the shape {tensor.shape}, but the checkpoint's configuration needs {shape}. "
                + REMEDY
            )
        return tensor

    def take(self, name: str, *shape: int) -> Floats:
        return np.array(self.stored(name, *shape), np.float64)

    def layer(self, path: str, inputs: int, outputs: int) -> tuple[Floats, Floats]:
        """A torch Linear's matrix, as [inputs, outputs], and its bias."""
        return self.take(f"{path}.weight", outputs, inputs).T, self.take(f"{path}.bias", outputs)

    def experts(self, path: str, experts: int, inputs: int, outputs: int, parts: int = 1) -> Experts:
        """Each of the parts of a map's outputs, as [experts|1, inputs, outputs]. They are views of the file."""
        has_experts = experts and f"{path}.weights" in self
        name, shape = (f"{path}.weights", (experts,)) if has_experts else (f"{path}.weight", ())
        tensor = self.stored(name, *shape, parts * outputs, inputs)
        if shape == (1,):  # the graph gives a lone matrix no share
            tensor = (1 + EXPERT_FLOOR) * np.asarray(tensor, np.float64)

        def part(index: int, whole: NDArray[Any]) -> NDArray[Any]:
            return whole.reshape(-1, parts, outputs, inputs)[:, index].transpose(0, 2, 1)

        if isinstance(tensor, Deferred):
            return [tensor.view(partial(part, index)) for index in range(parts)]
        return [part(index, tensor) for index in range(parts)]

    def ignore(self, pattern: str) -> None:
        self._unread = {name: tensor for name, tensor in self._unread.items() if not re.fullmatch(pattern, name)}

    def require_all_read(self) -> None:
        for name in self._unread:
            raise ModelError(f"The checkpoint has the tensor {name!r}, which Freshet doesn't know. {REMEDY}")

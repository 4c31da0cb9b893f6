"""A checkpoint's tensors by name, each of which must be accounted for."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError
from freshet.graph import Floats
from freshet.importers.fairchem.configuration import REMEDY


class Weights:
    def __init__(self, tensors: dict[str, Any]) -> None:
        # Each wrapper in training adds a "module.".
        self._unread = {re.sub(r"^(module\.)*(backbone\.)?", "", name): tensor for name, tensor in tensors.items()}
        # The Jd are constants of the Wigner matrices, which upstream no longer reads.
        self.ignore(r"n_averaged|Jd_\d+")

    def __contains__(self, name: str) -> bool:
        return name in self._unread

    def stored(self, name: str, *shape: int) -> NDArray[Any]:
        """In the file's own precision."""
        tensor = self._unread.pop(name, None)
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind != "f":
            raise ModelError(f"The checkpoint lacks the tensor {name!r}, which its configuration needs. {REMEDY}")
        if tensor.shape != shape:
            raise ModelError(
                f"The tensor {name!r} has the shape {tensor.shape}, but the checkpoint's configuration needs {shape}. "
                + REMEDY
            )
        return tensor

    def take(self, name: str, *shape: int) -> Floats:
        return self.stored(name, *shape).astype(np.float64)

    def layer(self, path: str, inputs: int, outputs: int) -> tuple[Floats, Floats]:
        """A torch Linear's matrix, as [inputs, outputs], and its bias."""
        return self.take(f"{path}.weight", outputs, inputs).T, self.take(f"{path}.bias", outputs)

    def experts(self, path: str, experts: int, inputs: int, outputs: int) -> NDArray[Any]:
        """[experts|1, inputs, outputs]. They can take gigabytes, so this is a view of the file."""
        if experts and f"{path}.weights" in self:
            return self.stored(f"{path}.weights", experts, outputs, inputs).transpose(0, 2, 1)
        return self.stored(f"{path}.weight", outputs, inputs).T[None]

    def ignore(self, pattern: str) -> None:
        self._unread = {name: tensor for name, tensor in self._unread.items() if not re.fullmatch(pattern, name)}

    def require_all_read(self) -> None:
        for name in self._unread:
            raise ModelError(f"The checkpoint has the tensor {name!r}, which Freshet doesn't know. {REMEDY}")

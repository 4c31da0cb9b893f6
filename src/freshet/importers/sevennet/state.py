"""A checkpoint's tensors. Each is taken exactly once, so that none can be overlooked."""

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Floats

# Before 0.10, some names were different, and most had spaces.
_RENAMED = {
    " ": "_",
    "EdgeEmbedding": "edge_embedding",
    "reducing_nn_": "reduce_",
    "denumerator": "denominator",
}
_REMEDY = "It is damaged, or from a variant of SevenNet that Freshet doesn't support."


class State:
    def __init__(self, tensors: dict[object, object]) -> None:
        self._tensors: dict[str, object] = {}
        for key, tensor in tensors.items():
            name = str(key)
            for old, new in _RENAMED.items():
                name = name.replace(old, new)
            if name in self._tensors:
                raise ModelError(f"The SevenNet checkpoint has the tensor {name!r} twice. {_REMEDY}")
            self._tensors[name] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, *shapes: tuple[int, ...]) -> Floats:
        """The tensor must have one of the shapes."""
        tensor = self._tensors.pop(name, None)
        if not isinstance(tensor, np.ndarray) or tensor.dtype.kind != "f":
            raise ModelError(f"The SevenNet checkpoint lacks the tensor {name!r}. {_REMEDY}")
        if tensor.shape not in shapes:
            raise ModelError(
                f"The SevenNet checkpoint's tensor {name!r} has shape {tensor.shape}, but its configuration implies "
                f"{' or '.join(map(str, shapes))}. {_REMEDY}"
            )
        if not np.isfinite(tensor).all():
            raise ModelError(f"The SevenNet checkpoint's tensor {name!r} is not finite. Use an earlier checkpoint.")
        return np.array(tensor, np.float64)

    def take_flat(self, name: str, size: int) -> Floats:
        """e3nn's flat weights. cuEquivariance adds an axis, and has no tensor where e3nn has an empty one."""
        return self.take(name, (size,), (1, size)).ravel() if size or name in self else np.zeros(0)

    def discard(self, prefix: str) -> None:
        """For tensors that SevenNet itself never computes with."""
        self._tensors = {name: tensor for name, tensor in self._tensors.items() if not name.startswith(prefix)}

    def require_empty(self) -> None:
        if self._tensors:
            names = ", ".join(map(repr, list(self._tensors)[:8]))
            raise ModelError(f"The SevenNet checkpoint has tensors that Freshet doesn't understand: {names}. {_REMEDY}")

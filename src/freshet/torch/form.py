"""What the quicker form of an upstream layer provides."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from freshet.torch.eager import is_eager

Random = Callable[..., Tensor]  # of the given shape


class Form:
    """Made from a layer, but keeps neither that nor its parameters. By default it maps rows of `width` to rows."""

    width: int

    def __init__(self, layer: Any) -> None:
        """Raises a ValueError for a layer that it does not suit."""

    def __call__(self, layer: Any, argument: Any) -> Any:
        raise NotImplementedError

    def takes(self, layer: Any, argument: Any) -> bool:
        return is_eager(argument, *layer._parameters.values()) and argument.shape[1:] == (self.width,)

    def example(self, layer: Any, random: Random) -> tuple[dict[str, Any], Any]:
        """Attributes to stand in for the layer's, and an argument, with which to compare the form with the layer."""
        return {}, random(4, self.width).requires_grad_()

"""The streaming convolution for PyTorch. Only the names listed here are public."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("freshet.torch needs PyTorch. Install Freshet with its [torch] extra.", name="torch")

from freshet.torch.acceleration import accelerate
from freshet.torch.convolution import Convolution

__all__ = ["Convolution", "accelerate"]

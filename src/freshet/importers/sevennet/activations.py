"""SevenNet's activation functions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Floats


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -x))


FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": lambda x: x,
    "silu": lambda x: x * _sigmoid(x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "ssp": lambda x: np.logaddexp(0.0, x) - np.log(2.0),
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0.0),
    "elu": lambda x: np.maximum(x, 0.0) + np.expm1(np.minimum(x, 0.0)),
}

# e3nn scales an activation by a Monte Carlo estimate, from a fixed seed, that checkpoints don't store.
# The exact integrals differ from these in the third digit.
_E3NN_SCALES = {
    "silu": 1.6791767923989418,
    "tanh": 1.5937334472592695,
    "sigmoid": 1.8467055342154763,
    "ssp": 1.878204668541552,
    "abs": 1.001110600838467,
    "relu": 1.4163393446331365,
}


@dataclass(frozen=True)
class ScaledActivation:
    name: str
    scale: float


def as_in_e3nn(name: object) -> ScaledActivation:
    if not isinstance(name, str) or name not in _E3NN_SCALES:
        raise ModelError(f"The model uses the activation {name!r}. Freshet has {', '.join(_E3NN_SCALES)}.")
    return ScaledActivation(name, _E3NN_SCALES[name])


def identify(inputs: Floats, outputs: Floats) -> ScaledActivation | None:
    """The function that maps these samples, which must have both signs."""
    for name, function in FUNCTIONS.items():
        expected = function(inputs)
        scale = float(np.vdot(expected, outputs) / np.vdot(expected, expected))
        if np.abs(scale * expected - outputs).max() < 1e-10 * np.abs(outputs).max():
            return ScaledActivation(name, scale)
    return None

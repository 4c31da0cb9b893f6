"""The mean and spread of several models' results, under the names that MACE's calculator uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_WITH_SPREAD = ("energy", "forces", "stress", "dipole")


def spreads(properties: Sequence[str]) -> list[str]:
    """What a committee gives besides these."""
    return [f"{name}_{kind}" for name in _WITH_SPREAD if name in properties for kind in ("comm", "var")]


def pooled(members: Sequence[dict[str, Any]]) -> dict[str, Any]:
    results = {}
    for name in members[0]:
        values = np.array([member[name] for member in members])
        results[name] = values.mean(axis=0)
        if name in _WITH_SPREAD:
            results |= {f"{name}_comm": values, f"{name}_var": values.var(axis=0)}
    return results

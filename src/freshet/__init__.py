"""Freshet: equivariant interatomic potentials on CPU and GPU. Only the names listed here are public."""

import importlib
from typing import TYPE_CHECKING

from freshet.errors import DeviceError, FreshetError, ModelError, StructureError

if TYPE_CHECKING:
    from freshet.batches import Result, evaluate, relax
    from freshet.calculator import FreshetCalculator
else:
    # ASE and the core are loaded on first use: the graph and the importers need neither.
    _MODULES = {"FreshetCalculator": "calculator", "Result": "batches", "evaluate": "batches", "relax": "batches"}

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return getattr(importlib.import_module(f"freshet.{_MODULES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "DeviceError",
    "FreshetCalculator",
    "FreshetError",
    "ModelError",
    "Result",
    "StructureError",
    "evaluate",
    "relax",
]

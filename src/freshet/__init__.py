"""Freshet: equivariant interatomic potentials on CPU and GPU. Only the names listed here are public."""

import importlib
from typing import TYPE_CHECKING

from freshet.errors import DeviceError, FreshetError, ModelError, StructureError

__version__ = "0.1.0"  # pyproject.toml and CMakeLists.txt read this line

if TYPE_CHECKING:
    from freshet.batches.barriers import NebResult, neb
    from freshet.batches.elasticity import ElasticResult, elastic
    from freshet.batches.functions import evaluate, relax
    from freshet.batches.result import Result
    from freshet.batches.vibrations import phonons
    from freshet.batches.writing import write_results
    from freshet.calculator import FreshetCalculator
    from freshet.dynamics import md
else:
    # ASE and the core are loaded on first use: the graph and the importers need neither.
    _MODULES = {
        "ElasticResult": "batches.elasticity",
        "FreshetCalculator": "calculator",
        "NebResult": "batches.barriers",
        "Result": "batches.result",
        "elastic": "batches.elasticity",
        "evaluate": "batches.functions",
        "md": "dynamics",
        "neb": "batches.barriers",
        "phonons": "batches.vibrations",
        "relax": "batches.functions",
        "write_results": "batches.writing",
    }

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return getattr(importlib.import_module(f"freshet.{_MODULES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "DeviceError",
    "ElasticResult",
    "FreshetCalculator",
    "FreshetError",
    "ModelError",
    "NebResult",
    "Result",
    "StructureError",
    "elastic",
    "evaluate",
    "md",
    "neb",
    "phonons",
    "relax",
    "write_results",
]

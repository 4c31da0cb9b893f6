"""Freshet: equivariant interatomic potentials on CPU and GPU. Only the names listed here are public."""

from typing import TYPE_CHECKING

from freshet.errors import DeviceError, FreshetError, ModelError, StructureError

if TYPE_CHECKING:
    from freshet.calculator import FreshetCalculator
else:
    # ASE and the core are loaded on first use: the graph and the importers need neither.
    def __getattr__(name: str) -> type:
        if name == "FreshetCalculator":
            from freshet.calculator import FreshetCalculator

            return FreshetCalculator
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = ["DeviceError", "FreshetCalculator", "FreshetError", "ModelError", "StructureError"]

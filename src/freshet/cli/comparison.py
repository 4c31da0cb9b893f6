"""Our results against the reference values in the input, in constant memory."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np
from ase import Atoms, units
from numpy.typing import NDArray

# The unit of the values; errors are shown in thousandths of it.
QUANTITIES = {"energy": ("eV/atom", "meV/atom"), "forces": ("eV/A", "meV/A"), "stress": ("GPa", "MPa")}
_SAMPLE = 20_000  # points that a plot draws
_BLOCK = 4000  # components; NumPy is far quicker with many structures at once
# Voigt's six components in a flattened 3 x 3 matrix.
_UPPER, _LOWER = np.array([0, 4, 8, 5, 2, 1]), np.array([0, 4, 8, 7, 6, 3])

_Components = float | NDArray[np.float64]  # of any shape


class Errors:
    """The error statistics of one quantity, over all its components."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unit, self.error_unit = QUANTITIES[name]
        self.keys: Counter[str] = Counter()  # structures, by the key of their reference
        self.unusable = 0  # structures
        self.largest = 0.0
        self._count, self._sum, self._squares = 0, 0.0, 0.0
        self._rng = np.random.default_rng(0)
        self._points: list[NDArray[np.float64]] = []  # rows of a random rank, the reference and our value
        self._held, self._last_rank = 0, 1.0
        self._pending: list[tuple[str, _Components, _Components, int, float]] = []
        self._pending_size = 0

    @property
    def mean_absolute(self) -> float:
        return self._sum / self._count

    @property
    def root_mean_square(self) -> float:
        return math.sqrt(self._squares / self._count)

    def add(self, key: str, reference: _Components, ours: _Components, size: int, divisor: float) -> None:
        """`divisor` leads to the quantity's unit. The figures include the structure after the next `flush`."""
        self._pending.append((key, reference, ours, size, divisor))
        self._pending_size += size
        if self._pending_size > _BLOCK:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        keys, references, ours, counts, divisors = zip(*self._pending, strict=True)
        self._pending, self._pending_size = [], 0
        sizes = np.array(counts)
        values = _joined(references + ours).reshape(2, -1) / np.array(divisors).repeat(sizes)
        if (finite := np.isfinite(values)).all():
            self.keys.update(keys)
            self._include(*values)
            return
        usable = np.logical_and.reduceat(finite.all(axis=0), sizes.cumsum() - sizes)
        self.keys.update(itertools.compress(keys, usable))
        self.unusable += len(keys) - int(usable.sum())
        if usable.any():
            self._include(*values.compress(np.repeat(usable, sizes), axis=1))

    def _include(self, reference: NDArray[np.float64], ours: NDArray[np.float64]) -> None:
        errors = np.abs(ours - reference)
        self._count += errors.size
        self._sum += errors.sum()
        self._squares += errors @ errors
        ranks = self._rng.random(errors.size)
        if (largest := errors.max()) > self.largest:
            # The worst point is always drawn.
            self.largest, ranks[errors.argmax()] = largest, -largest
        if (drawn := ranks <= self._last_rank).any():
            self._points.append(np.array([ranks[drawn], reference[drawn], ours[drawn]]).T)
            self._held += len(self._points[-1])
        if self._held > 2 * _SAMPLE:
            self._thin()

    def sample(self) -> NDArray[np.float64]:
        """[2, points]: references and our values, drawn evenly from all."""
        self.flush()
        self._thin()
        return self._points[0][:, 1:].T

    def _thin(self) -> None:
        points = np.concatenate(self._points)
        if len(points) > _SAMPLE:
            points = points[np.argsort(points[:, 0])[:_SAMPLE]]
            self._last_rank = points[-1, 0]
        self._points, self._held = [points], len(points)


class Comparison:
    def __init__(self, keys: dict[str, str | None]) -> None:
        # Training sets often hold both, and then `energy` is some other model's.
        self._keys = {name: [key] if key else [f"REF_{name}", name] for name, key in keys.items()}
        self._places = {
            name: [(key, place) for key in keys for place in (f"input_{key}", key)] for name, keys in self._keys.items()
        }
        self._named = [name for name, key in keys.items() if key]
        self._errors = {name: Errors(name) for name in QUANTITIES}

    def add(self, atoms: Atoms) -> None:
        """`atoms` is a result, in which the input's `energy` has become `input_energy`."""
        results, count = atoms.calc.results, len(atoms)
        for name, size, divisor in (("energy", 1, count), ("forces", 3 * count, 1), ("stress", 6, units.GPa)):
            if name in results and (found := _reference(atoms, self._places[name])) is not None:
                ours, reference = _components(name, results[name], size), _components(name, found[1], size)
                if reference is None or ours is None:
                    self._errors[name].unusable += 1
                else:
                    self._errors[name].add(found[0], reference, ours, size, divisor)

    def found(self) -> list[Errors]:
        for errors in self._errors.values():
            errors.flush()
        return [errors for errors in self._errors.values() if errors.keys]

    def report(self) -> str:
        lines = [f"{'':8}{'MAE':>11}{'RMSE':>11}{'largest':>11}  {'':10}reference (structures)"] * bool(self.found())
        for errors in self.found():
            figures = (errors.mean_absolute, errors.root_mean_square, errors.largest)
            keys = ", ".join(f"{key} ({count:,})" for key, count in errors.keys.items())
            numbers = "".join(f" {1000 * figure:10.3f}" for figure in figures)
            lines.append(f"{errors.name:8}{numbers}  {errors.error_unit:10}{keys}")
        for name, errors in self._errors.items():
            if errors.unusable:
                lines.append(f"Left out, as not finite numbers of the right shape: {errors.unusable:,} of the {name}.")
            elif name in self._named and not errors.keys:
                lines.append(f"No structure has a reference {name} under the key {self._keys[name][0]}.")
        return "\n".join(lines) or "The input has no reference values under the usual keys, such as energy."


def _joined(parts: tuple[_Components, ...]) -> NDArray[np.float64]:
    are_numbers = all(map(isinstance, parts, itertools.repeat(float)))
    return np.array(parts) if are_numbers else np.concatenate(parts, axis=None)


def _reference(atoms: Atoms, places: list[tuple[str, str]]) -> tuple[str, Any] | None:
    info, arrays = atoms.info, atoms.arrays
    for key, place in places:
        if place in info:
            return key, info[place]
        if place in arrays:
            return key, arrays[place]
    return None


def _components(name: str, value: Any, size: int) -> _Components | None:
    """None if they are not the numbers that the quantity needs."""
    if size == 1 and isinstance(value, float):
        return value
    if isinstance(value, np.ndarray) and value.size == size > 0 and value.dtype == float:
        return value
    try:
        values = np.asarray(value, np.float64).ravel()
    except (TypeError, ValueError):
        return None
    if name == "stress" and values.size == 9:
        values = (values[_UPPER] + values[_LOWER]) / 2
    return values if values.size == size > 0 and not isinstance(value, bool) else None

"""The calculator's `dtype="auto"`: float32, but float64 wherever the difference between two calls is what counts.

Finite differences and the end of a tight minimisation subtract results that agree to nearly all of float32's digits.
Such a call comes after a very small move. It is computed in float64, and so is the geometry before it, the anchor.
Since the caller has the anchor's float32 result already, that result's rounding error is added to the later ones. All
differences between them are then those of float64.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase.stress import voigt_6_to_full_3x3_stress
from numpy.typing import NDArray

from freshet import _core
from freshet.structures.snapshot import Snapshot

Floats = NDArray[np.float64]

# Moves in A. Dynamics takes longer steps than the first, unless it is very cold. It moves all atoms, so the second
# applies to a few atoms or a pure strain. The third applies while the forces do less work than float32 can resolve.
_ANY_MOVE, _SPARSE_MOVE, _DESCENT_MOVE = 3e-4, 2.5e-3, 2e-2
_SPARSE_ATOMS = 2
_UNRESOLVED_WORK = 1e-5  # eV for each atom
_BOND = 2.0  # A; a strain counts as the move that it gives such a bond
_FIRST_STEP = 2e-5  # A; the least that a thermostat moves some atom
_ROUNDING = 1e-10  # A
_CONVERGING_STEPS = 3


class Values(NamedTuple):
    """One model's results, with the fields of `_core.Results`."""

    energy: float
    energies: Floats
    forces: Floats
    virial: Floats
    virials: Floats | None


Results = _core.Results | Values
# Gives each model's results for a structure, in float64 or else float32, with or without the atoms' virials.
Compute = Callable[[Snapshot, bool, bool], list[_core.Results]]


class _Move:
    """From one geometry to another, as a strain and the atoms' displacements besides."""

    def __init__(self, start: Snapshot, end: Snapshot) -> None:
        before, after = start.coordinates(), end.coordinates()
        self.strain = None
        if start.cell != end.cell:
            old, new = (np.frombuffer(each.cell).reshape(3, 3) for each in (start, end))
            self.strain = np.linalg.pinv(old) @ (new - old)
            before = before + before @ self.strain
        self.displacements = after - before
        self.size = float(np.abs(self.displacements).max())
        if self.strain is not None:
            self.size = max(self.size, _BOND * float(np.abs(self.strain).max()))

    def moved(self) -> NDArray[np.bool_]:
        return np.asarray(np.abs(self.displacements) > _ROUNDING)

    def moved_atoms(self) -> int:
        return int(self.moved().any(axis=1).sum())

    def energy_terms(self, slope: Results) -> Floats:
        """The change in energy to first order: a term for each coordinate, and for each component of a strain."""
        terms = -(slope.forces * self.displacements).ravel()
        if self.strain is None:
            return terms
        return np.append(terms, voigt_6_to_full_3x3_stress(slope.virial) * self.strain)

    def is_sparse(self) -> bool:
        """Whether it is a pure strain, or moves only a few atoms among others."""
        return self.moved_atoms() <= min(_SPARSE_ATOMS, len(self.displacements) - 1)

    def is_finite_difference(self) -> bool:
        return self.size < _ANY_MOVE or (self.size < _SPARSE_MOVE and self.is_sparse())

    def is_flat(self, slope: Results) -> bool:
        """Whether the energy changes by less than float32 resolves, as near a minimum."""
        work = np.abs(self.energy_terms(slope)).sum()
        if work >= _UNRESOLVED_WORK * len(self.displacements):  # the usual case, which must be quick
            return False
        return bool(work < _UNRESOLVED_WORK * self.moved_atoms()) and not self.is_sparse()


@dataclass
class _Anchor:
    structure: Snapshot
    errors: list[Values]  # float32's results less float64's
    converging_steps: int = 0


class AutomaticPrecision:
    """Remembers the last call."""

    def __init__(self) -> None:
        self._last: tuple[Snapshot, list[Results]] | None = None
        self._anchor: _Anchor | None = None
        self._momenta: bytes | None = None
        self._momenta_are_new = False
        self._too_large: bytes | None = None  # the elements of a structure that does not fit in float64

    def compute(self, structure: Snapshot, momenta: bytes | None, virials: bool, compute: Compute) -> list[Results]:
        move = self._small_move_to(structure, momenta)
        results: Sequence[Results] | None = None
        if move and not move.is_finite_difference() and self._anchor is None:
            # A move that only starts where it is flat, as from a perfect crystal, needs no float64.
            results = compute(structure, False, virials)
            move = move if move.is_flat(results[0]) else None
        if move:
            try:
                results = self._refined(structure, move, virials, compute)
            except MemoryError as error:
                self._too_large, move = structure.numbers, None
                message = f"Very small moves need float64, which does not fit, so they will show rounding. {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._last = structure, list(results or compute(structure, False, virials))
        if not move:
            self._anchor = None
        return self._last[1]

    def _small_move_to(self, structure: Snapshot, momenta: bytes | None) -> _Move | None:
        """Momenta that change from call to call show dynamics, which stays in float32 however slowly it moves."""
        were_new, self._momenta_are_new = self._momenta_are_new, momenta not in (None, self._momenta)
        self._momenta = momenta
        if self._momenta_are_new or self._last is None or structure.numbers in (b"", self._too_large):
            return None
        last, results = self._last
        if (structure.numbers, structure.pbc, structure.state) != (last.numbers, last.pbc, last.state):
            return None
        if structure == last and self._anchor is None:  # asked again, for another property
            return None
        if structure.cell != last.cell and not np.isfinite(np.frombuffer(structure.cell)).all():
            return None  # the core has the message for this
        move = _Move(last, structure)
        if not move.size < _DESCENT_MOVE:
            return None
        if were_new and move.size > _FIRST_STEP and not move.is_sparse():
            return None  # ASE's thermostats take their first step before they set the momenta
        return move if move.is_finite_difference() or move.is_flat(results[0]) else None

    def _refined(self, structure: Snapshot, move: _Move, virials: bool, compute: Compute) -> list[Results]:
        assert self._last is not None
        last, last_results = self._last
        if self._anchor is None:
            exact = compute(last, True, last_results[0].virials is not None)
            self._anchor = _Anchor(last, list(map(_difference, last_results, exact)))
        anchor, whole_move = self._anchor, _Move(self._anchor.structure, structure)
        exact = compute(structure, True, virials)
        results: list[Results] = [_shifted(*pair, whole_move) for pair in zip(exact, anchor.errors, strict=True)]
        # A minimiser should end at the true minimum, so its forces lose the anchor's error. Unlike finite differences,
        # it goes downhill along many coordinates, in steps that become small beside the way that it has come.
        is_converging = move.size < whole_move.size / 10 and results[0].energy < last_results[0].energy
        anchor.converging_steps = anchor.converging_steps + 1 if is_converging and move.moved().sum() > 2 else 0
        if anchor.converging_steps == _CONVERGING_STEPS:
            self._anchor = _Anchor(structure, list(map(_of_energies_only, map(_difference, results, exact))))
        return results


def _difference(given: Results, exact: Results) -> Values:
    virials = None if given.virials is None or exact.virials is None else given.virials - exact.virials
    return Values(
        given.energy - exact.energy,
        given.energies - exact.energies,
        given.forces - exact.forces,
        given.virial - exact.virial,
        virials,
    )


def _of_energies_only(error: Values) -> Values:
    return error._replace(forces=0 * error.forces, virial=0 * error.virial, virials=None)


def _shifted(exact: Results, error: Values, move: _Move) -> Values:
    # The error in the forces has its share in the energy, or a line search would find the two at odds.
    change, atoms = float(move.energy_terms(error).sum()), len(exact.energies)
    virials = exact.virials
    if virials is not None:
        virials = virials + (error.virial / atoms if error.virials is None else error.virials)
    return Values(
        exact.energy + error.energy + change,
        exact.energies + error.energies + change / atoms,
        exact.forces + error.forces,
        exact.virial + error.virial,
        virials,
    )

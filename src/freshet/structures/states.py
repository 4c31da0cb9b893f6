"""A structure's total charge and spin: what a model reads of them, and the refusal of those that it can't."""

import math
import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from freshet.errors import StructureError
from freshet.graph import ChargeAndSpin, Lookup, Response, State

_NEUTRAL_SINGLET = {"charge": 0.0, "spin": 1.0}
# Other programs' keys in `info`. They are not read, but must not be overruled by a default.
_OTHER_KEYS = {"charge": ("total_charge",), "spin": ("total_spin", "multiplicity", "spin_multiplicity", "mult")}
_ALL_KEYS = frozenset(_OTHER_KEYS).union(*_OTHER_KEYS.values())
_ROUNDING = 0.1  # that a sum of partial charges or moments may have


@dataclass(frozen=True)
class States:
    """The states that a model can run: all that its operator takes, or the one that it was fixed at."""

    source: ChargeAndSpin | State
    default: State | None = None  # where a structure states none, if that is not the neutral singlet

    def __post_init__(self) -> None:
        if isinstance(self.source, State) and None in map(_number, self.source.as_info().values()):
            raise ValueError("its charge or spin is not a number")

    @property
    def fixed(self) -> bool:
        return isinstance(self.source, State)

    @property
    def _defaults(self) -> dict[str, float]:
        return _NEUTRAL_SINGLET | (self.default.as_info() if self.default else {})

    def example(self) -> State:
        """The default, or the nearest state that the model has."""
        return State(*(_nearest(getattr(self.source, name), value) for name, value in self._defaults.items()))

    def of(self, atoms: Atoms) -> State:
        """Raises StructureError unless the model can run this structure as it is described."""
        charge = self._read(atoms, "charge")
        return State(charge, self._read(atoms, "spin", charge))

    def stated(self, charge: float | None, spin: float | None) -> State:
        """Raises StructureError unless these are just what the model reads, and it has them."""
        values = {"charge": charge, "spin": spin}
        for name, value in values.items():
            if getattr(self.source, name) is None and value is not None:
                raise StructureError(f"The model does not depend on the {name}. Leave --{name} out.")
            if getattr(self.source, name) is not None and value is None:
                raise StructureError(f"The model also depends on the {name}. Add --{name}.")
        return State(*(None if value is None else self._checked(name, value) for name, value in values.items()))

    def _read(self, atoms: Atoms, name: str, charge: float | None = None) -> float | None:
        known = getattr(self.source, name)
        if known is None:
            return None
        given = atoms.info.get(name)
        # A model may have been trained with the 0 that stands for a spin that is not stated.
        if given is not None and not (name == "spin" and _number(given) == 0 and _nearest(known, 0) != 0):
            return self._checked(name, given)
        default = known if self.fixed else self._defaults[name]
        for evidence in _evidence_against(atoms, name, default, charge):
            raise StructureError(
                f"The model depends on the {name}, which is {default:g} unless stated, but {evidence}. "
                f"State it as atoms.info[{name!r}], or as {name}= in the comment line of an extended XYZ file."
            )
        return self._checked(name, default)

    def _checked(self, name: str, given: object) -> float:
        value, known = _number(given), getattr(self.source, name)
        if value is None:
            raise StructureError(f"The {name} must be a finite number, not {given!r}.")
        if self.fixed and value != known:
            raise StructureError(
                f"The {name} is {value:g}, but this .freshet file was fixed at {known:g}. Use the upstream file, or "
                "convert it without --charge and --spin."
            )
        if isinstance(known, Lookup) and not (value.is_integer() and known.first <= value <= known.last):
            raise StructureError(
                f"The {name} is {value:g}, but the model has only the whole numbers from {known.first} to "
                f"{known.last}. Correct it, or use another model."
            )
        return value


def refuse_unread_state(atoms: Atoms, states: States | None, has_energy: bool = True) -> None:
    """Raises StructureError if the structure is an ion or has unpaired spins, and the model has no input for that.

    A model of dipoles alone is run on the structures of an energy model, which carry the spin for that one.
    """
    if _ALL_KEYS.isdisjoint(atoms.info) and "initial_charges" not in atoms.arrays:
        return
    for name, default in _NEUTRAL_SINGLET.items():
        if (states is not None and getattr(states.source, name) is not None) or (name == "spin" and not has_energy):
            continue
        for key in _stated_otherwise(atoms, (name, *_OTHER_KEYS[name]), default):
            raise _unread(name, f"{key} = {atoms.info[key]}", f"delete atoms.info[{key!r}], or that key in the file")
        # Partial charges may miss zero by a little. Magnetic moments are only a first guess for DFT, and don't count.
        charges = atoms.arrays.get("initial_charges") if name == "charge" else None
        if charges is not None and abs(total := charges.sum()) > 0.5:
            remedy = "call atoms.set_initial_charges(None), or remove them from the file"
            raise _unread(name, f"initial charges that add up to {total:.3g}", remedy)


def _unread(name: str, evidence: str, remedy: str) -> StructureError:
    return StructureError(
        f"The structure has {evidence}, but the model has no input for the {name}, and would ignore it. Use a model "
        f"that reads the {name}, such as mace-omol-0. If this model's own result is what you want, {remedy}."
    )


def _stated_otherwise(atoms: Atoms, keys: tuple[str, ...], default: float) -> Iterator[str]:
    """The keys of `info` that hold another number than the default. A spin of 0 means that none is stated."""
    for key in filter(atoms.info.__contains__, keys):
        value = atoms.info[key]
        if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d+(\.\d*)?\s*", value):
            value = float(value)
        elif isinstance(value, np.ndarray | list) and np.size(value) == 1:
            value = np.ravel(value)[0]
        number = _number(value)
        is_unstated = number is None or (number == 0 and key in ("spin", *_OTHER_KEYS["spin"]))
        if not is_unstated and not math.isclose(number or 0, default, abs_tol=1e-3):
            yield key


def _nearest(known: Lookup | Response | float | None, value: float) -> float | None:
    if isinstance(known, Lookup):
        return float(min(max(value, known.first), known.last))
    return value if isinstance(known, Response) else known


def _number(given: object) -> float | None:
    if isinstance(given, np.ndarray) and given.ndim == 0:
        given = given.item()
    if isinstance(given, numbers.Real) and not isinstance(given, bool) and math.isfinite(given):
        return float(given)
    return None


def _evidence_against(atoms: Atoms, name: str, default: float, charge: float | None) -> Iterator[str]:
    # Such a model was trained with no spin stated, on structures of any magnetic order.
    is_unstated = name == "spin" and default == 0
    for key in _stated_otherwise(atoms, _OTHER_KEYS[name], 1 if is_unstated else default):
        yield f"the structure has {key} = {atoms.info[key]}"
    if is_unstated:
        return
    if name == "charge":
        charges = atoms.get_initial_charges()
        if charges.any() and abs(charges.sum() - default) > _ROUNDING:
            yield f"the atoms' initial charges add up to {charges.sum():.3g}"
        return
    moments = atoms.get_initial_magnetic_moments()
    unpaired = float(np.linalg.norm(moments.sum(axis=0)))
    if moments.any() and abs(unpaired + 1 - default) > _ROUNDING:
        yield f"the atoms' initial magnetic moments give the multiplicity {unpaired + 1:.3g}"
    if charge is None:  # the model reads only the spin
        charge = _number(atoms.info.get("charge")) or 0.0
    electrons = int(atoms.numbers.sum()) - charge
    if (electrons + default) % 2 == 0:
        yield f"{electrons:g} electrons can't have that multiplicity"

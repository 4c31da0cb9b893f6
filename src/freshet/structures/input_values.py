"""Results that came with a structure. Left in place they would pass for ours, so they are renamed `input_NAME`."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties
from ase.calculators.singlepoint import SinglePointCalculator

_RESULTS = frozenset([*all_properties, "virial"])
_PER_ATOM = frozenset(["forces", "energies", "stresses", "charges", "magmoms", "born_effective_charges"])
_TRAJECTORY_ARRAYS = {"numbers", "positions", "masses", "tags", "momenta", "initial_magmoms", "initial_charges"}
# Data sets name their labels freely, as REF_energy, dft_forces, TotEnergy or e_above_hull. These parts mark them.
_LABEL = re.compile(
    r"energ|force|stress|virial|enthalp|dipol|quadrupol|polari[sz]a|hessian|gradient|band_?gap|e_?fermi|e_?above_?hull"
    r"|(^|[\W_])(e_?(tot|pot|form|coh|0)|pe|toten|ener|f[xyz]|fmax|gap|homo|lumo|becs?|born|magmoms?|charges)($|[\W_])"
    r"|^(ref|dft)[\W_]|[\W_](ref|dft)$|^[ef]$|^freshet_(?!source$)|^descriptors$",
    re.IGNORECASE,
)
# Settings and inputs that hold at any positions, such as config_energy_weight and initial_magmoms.
_SETTING = re.compile(r"^(input|initial)_|weight|cutoff|unit|force_?field", re.IGNORECASE)


def set_labels_aside(atoms: Atoms) -> None:
    """Rename what was computed at the present positions, in `info` and `arrays`, because the atoms are to move."""
    for values in (atoms.info, atoms.arrays):
        set_aside(values, [name for name, value in values.items() if _is_label(name, value)])


def _is_label(name: object, value: object) -> bool:
    if not isinstance(name, str) or _SETTING.search(name) or not _LABEL.search(name):
        return False
    return name.startswith("freshet_") or not isinstance(value, str | bool | np.bool_)


def take_input_values(atoms: Atoms) -> dict[str, Any]:
    """Remove the results and extra columns that came with a structure, and return them as `input_NAME`.

    This is for ASE's trajectories, which would drop the columns.
    """
    values = {name: atoms.info.pop(name) for name in all_properties if name in atoms.info}
    values |= {name: atoms.arrays.pop(name) for name in sorted(set(atoms.arrays) - _TRAJECTORY_ARRAYS)}
    values |= _calculated(atoms)
    atoms.calc = None
    return {f"input_{name}": value for name, value in values.items()}


def keep_input_values(atoms: Atoms, copy: Atoms) -> None:
    """Give the `info` and `arrays` of a fresh copy all of the structure's results, as `input_NAME` only."""
    for values in (copy.info, copy.arrays):
        if not _RESULTS.isdisjoint(values):
            set_aside(values, [name for name in values if name in _RESULTS])
    for name, value in _calculated(atoms).items():
        per_atom = name in _PER_ATOM and np.shape(value)[:1] == (len(copy),)
        kept = np.array(value) if per_atom or isinstance(value, np.ndarray) else value
        _keep(copy.arrays if per_atom else copy.info, name, kept)


def set_aside(values: dict[str, Any], names: Iterable[str]) -> None:
    """Rename those of `names` that are present."""
    for name in names:
        if name in values:
            _keep(values, name, values.pop(name))


def _keep(values: dict[str, Any], name: str, value: Any) -> None:
    # The output of an earlier run has `input_energy` already, which becomes `input_input_energy`.
    set_aside(values, [f"input_{name}"])
    values[f"input_{name}"] = value


def _calculated(atoms: Atoms) -> dict[str, Any]:
    calculator = atoms.calc
    results: dict[str, Any] = getattr(calculator, "results", None) or {}
    # A calculator that several structures share holds the results of only one.
    if results and not isinstance(calculator, SinglePointCalculator) and calculator.check_state(atoms):
        return {}
    return results

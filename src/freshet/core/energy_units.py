"""The units of energy that a user may state, and whether a model that records none can be in eV."""

import itertools

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii

from freshet import _core
from freshet.errors import ModelError
from freshet.graph import Floats, Graph
from freshet.structures.trial_crystal import spread, trial_crystal

ENERGY_UNITS = {
    "eV": 1.0,
    "meV": 1e-3,
    "kcal/mol": units.kcal / units.mol,
    "kJ/mol": units.kJ / units.mol,
    "Hartree": units.Hartree,
    "Ry": units.Rydberg,
}
_SPELLINGS = {name.lower(): name for name in ENERGY_UNITS} | {"ha": "Hartree", "rydberg": "Ry"}

# Times Z^(7/3), the Thomas-Fermi energy of an atom with all its electrons. Every real atom's is smaller.
_ATOM_ENERGY = 0.7687 * units.Hartree
_STRONGEST_BOND = 30.0  # eV/A; a stretched N2 or CO pulls with 14
# NequIP's scale is usually the RMS force of the training data, which in eV/A is rarely outside these.
_SMALLEST_SCALE, _LARGEST_SCALE = 0.1, 5.0
_FEEBLE_FORCE = 0.5  # eV/A
_NOBLE_GASES = {2, 10, 18, 36, 54, 86}
_STRETCHES = (1.0, 1.15, 1.3, 1.5)  # of the sum of two covalent radii


def unit_named(text: object) -> str:
    """The key in ENERGY_UNITS."""
    if not isinstance(text, str):
        raise TypeError(f"energy_unit must be a unit's name, such as 'kcal/mol', or None, not {text!r}.")
    if (name := _SPELLINGS.get("".join(text.lower().split()))) is None:
        raise ModelError(f"The unit of energy must be one of {', '.join(ENERGY_UNITS)}, not {text!r}.")
    return name


def require_electron_volts(graph: Graph, core: _core.Model, name: str) -> None:
    if evidence := _evidence_against_electron_volts(graph, _core.Engine(core, "reference", float64=True)):
        raise ModelError(
            f"{name} does not record its unit of energy, and does not look like a model in eV: {evidence}. State the "
            "unit of its training data, as in energy_unit='kcal/mol' or --energy-unit kcal/mol. The units are "
            f"{', '.join(ENERGY_UNITS)}. Its lengths must be in Angstrom."
        )


def _evidence_against_electron_volts(graph: Graph, engine: _core.Engine) -> str | None:
    # A sum, because a fit to data of one composition may put the energy of all elements on one.
    if (shift := np.abs(graph.offsets).max()) > _ATOM_ENERGY * np.sum(np.power(graph.elements, 7 / 3)):
        return f"it shifts an atom's energy by {shift:,.0f}, more than all its electrons have"
    if (force := _bond_force(graph, engine)) > _STRONGEST_BOND:
        return f"its forces in stretched bonds reach {force:.3g}"
    scale = graph.energy_scale
    if _SMALLEST_SCALE <= scale <= _LARGEST_SCALE:
        return None
    # A model trained on energies alone is scaled by their spread, which may have any size. Its forces are ordinary,
    # and so out of proportion to its scale.
    # A model of solids barely notices a lone pair of atoms, so it gets a crystal too.
    force = max(force, np.sqrt(np.mean(_forces(engine, trial_crystal(graph.elements, graph.cutoff)) ** 2)))
    too_large = scale > _LARGEST_SCALE and force > scale / 20
    too_small = scale < _SMALLEST_SCALE and force < _FEEBLE_FORCE and not _NOBLE_GASES.issuperset(graph.elements)
    return (
        f"its scale is {scale:.3g}, and its forces in trial structures are {force:.3g}"
        if too_large or too_small
        else None
    )


def _bond_force(graph: Graph, engine: _core.Engine) -> float:
    """The largest force in a stretched dimer. The median, since some pairs were never close in the training data."""
    pairs = list(itertools.combinations_with_replacement(sorted(set(spread(graph.elements, 4))), 2))
    lengths = np.outer(covalent_radii[pairs].sum(axis=1), _STRETCHES).ravel()
    positions = np.zeros((len(lengths), 2, 3))
    positions[:, 1, 0] = lengths
    positions[:, :, 1] = 2 * graph.cutoff * np.arange(len(lengths))[:, None]
    dimers = Atoms(np.repeat(pairs, len(_STRETCHES), axis=0).ravel(), positions.reshape(-1, 3))
    return float(np.median(np.abs(_forces(engine, dimers)).reshape(len(pairs), -1).max(axis=1)))


def _forces(engine: _core.Engine, atoms: Atoms) -> Floats:
    return engine.compute(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc).forces

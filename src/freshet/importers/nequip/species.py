"""Which element each of a model's atom types stands for. NequIP's types are only names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from freshet.errors import ModelError
from freshet.graph import Floats
from freshet.importers.archive import Archive
from freshet.importers.module import Module

_SYMBOLS = chemical_symbols[1:]
_CONFIGURATION = "model/config.yaml"


@dataclass(frozen=True)
class Species:
    elements: list[int]  # atomic numbers
    types: list[int]  # each element's type; elements may share one
    type_count: int

    def rows(self, table: Floats) -> Floats:
        """From a row for each type, or one for all, to a row for each element."""
        return np.broadcast_to(table, (self.type_count, *table.shape[1:]))[self.types]


def choose_species(
    names: list[str], types: Mapping[str, str] | None, archive: Archive, layers: list[Module]
) -> Species:
    if types is None:
        types = _types_in_file(names, archive, layers)
    for symbol, name in types.items():
        if symbol not in _SYMBOLS:
            raise ModelError(f"{symbol!r} is not an element's symbol. Give each element first, and then its type.")
        if name not in names:
            raise ModelError(f"The model has no atom type {name!r}. Its types are {', '.join(names)}.")
    elements = [atomic_numbers[symbol] for symbol in types]
    return Species(elements, [names.index(name) for name in types.values()], len(names))


def _types_in_file(names: list[str], archive: Archive, layers: list[Module]) -> dict[str, str]:
    """The element of each type, if all sources in the file agree on it."""
    pairs = _pairs_in_configuration(archive) + _pairs_in_repulsion(names, layers)
    # In a list such as A, B, C, two names are symbols by accident.
    if all(name in _SYMBOLS for name in names):
        pairs = [(name, name) for name in names] + pairs
    types = dict(pairs)
    if {name for _, name in pairs} != set(names):
        problem = "doesn't say which element each is"
    elif len(types) < len(set(pairs)):
        problem = "has several of them for one element"
    elif any(name in _SYMBOLS and symbol != name for symbol, name in pairs):
        # A LAMMPS deck for NequIP lists type names, which would be taken for elements.
        problem = "names one of them like an element that it does not stand for"
    else:
        return types
    raise ModelError(
        f"The NequIP model has the atom types {', '.join(names)}, and {problem}. State one type for each element "
        f"with types={{'ELEMENT': {names[0]!r}, ...}} or --types ELEMENT={names[0]},..."
    )


def _pairs_in_configuration(archive: Archive) -> list[tuple[str, str]]:
    """A package keeps its training configuration, as OmegaConf writes YAML: one indented entry a line."""
    text = archive.text(_CONFIGURATION) if _CONFIGURATION in archive.names else ""
    pairs = []
    for key in re.finditer(r"^([ -]*)chemical_species_to_atom_type_map:\n", text, re.MULTILINE):
        entry = re.compile(rf" {{{len(key[1]) + 1},}}'?(\w+)'?: '?(\w+)'?\n")
        position = key.end()
        while match := entry.match(text, position):
            pairs.append((match[1], match[2]))
            position = match.end()
    return pairs


def _pairs_in_repulsion(names: list[str], layers: list[Module]) -> list[tuple[str, str]]:
    return [
        (chemical_symbols[round(number)], name)
        for layer in layers
        if layer.kind == "nequip.ZBL"
        for number, name in zip(layer.tensor("atomic_numbers"), names, strict=True)
    ]

"""Rewrites the columns of an XYZ frame in the one spelling that ASE reads rightly."""

from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from freshet.io.atom_names import check_named_elements, only_element
from freshet.io.masses import HYDROGEN_ISOTOPES
from freshet.io.xyz_comment import flag_of

PLAIN_PROPERTIES = "species:S:1:pos:R:3"
_STANDARD_NAMES = ("species", "pos", "move_mask", "masses", "momenta", "mass", "vel")
_HYDROGEN_BOND = 1.2  # in Angstrom, the longest in H2 or H3+


class Columns(NamedTuple):
    properties: str
    rows: list[str]
    labels: list[str]  # the atoms' names in the file, unless they are all symbols
    symbols: list[str]  # likewise, with D and T

    def name_atoms(self, atoms: Atoms) -> None:
        if not self.labels:
            return
        if not atoms.has("masses") and not HYDROGEN_ISOTOPES.keys().isdisjoint(self.symbols):
            pairs = zip(self.symbols, atoms.get_masses(), strict=True)
            atoms.set_masses([HYDROGEN_ISOTOPES.get(symbol, mass) for symbol, mass in pairs])
        if set(self.labels) == {"1"}:
            if (
                len(atoms) > 1
                and np.linalg.norm(atoms.positions[1:] - atoms.positions[0], axis=1).min() > _HYDROGEN_BOND
            ):
                raise _types_for_elements()
        elif not all(label.isdecimal() or _is_symbol(label) for label in self.labels):
            check_named_elements(atoms, self.labels)
            atoms.arrays.setdefault("atomtypes", np.array(self.labels))


def standard_fields(properties: str) -> list[str]:
    """The name, type and width of each column in turn."""
    fields = properties.split(":")
    if len(fields) % 3 or not all(map(str.isdecimal, fields[2::3])):
        raise ValueError("its Properties should have a name, a type and a width for each column")
    names = fields[::3]
    fields[::3] = [
        name.lower() if name.lower() in _STANDARD_NAMES and name.lower() not in names else name for name in names
    ]
    fields[1::3] = map(str.upper, fields[1::3])
    names = fields[::3]
    if not ({"pos", "positions"} & set(names) and {"species", "symbols", "Z", "numbers"} & set(names)):
        raise ValueError("its Properties should have the columns species and pos")
    return fields


def read_columns(info: dict[str, Any], rows: list[str], numbers: list[int], comment: str) -> Columns:
    fields = standard_fields(str(info.get("Properties", PLAIN_PROPERTIES)))
    names = fields[::3]
    edges = np.cumsum([0, *map(int, fields[2::3])]).tolist()
    table = [row.split() for row in rows]
    for number, words in zip(numbers, table, strict=True):
        if len(words) < edges[-1]:
            raise ValueError(f"line {number} should have {edges[-1]} values, but has {len(words)}")
    flags = [
        each for index, kind in enumerate(fields[1::3]) if kind == "L" for each in range(*edges[index : index + 2])
    ]
    for column in flags:  # ASE takes t and TRUE for false
        for number, words in zip(numbers, table, strict=True):
            words[column] = "FT"[flag_of(words[column], number)]
    labels: list[str] = []
    symbols: list[str] = []
    if "species" in names and "Z" not in names:
        index = names.index("species")
        column = edges[index]
        if not all(label.capitalize() in atomic_numbers for label in {words[column] for words in table}):
            labels = [words[column] for words in table]
            symbols = _symbols(labels, numbers, comment)
            fields[3 * index + 1] = "S"
            for words, symbol in zip(table, symbols, strict=True):
                words[column] = "H" if symbol in HYDROGEN_ISOTOPES else symbol
    return Columns(":".join(fields), list(map(" ".join, table)) if flags or labels else rows, labels, symbols)


def _is_symbol(label: str) -> bool:
    return label.capitalize() in atomic_numbers or label.upper() in HYDROGEN_ISOTOPES


def _symbols(labels: list[str], numbers: list[int], comment: str) -> list[str]:
    """Among force fields' names, CA is no longer sure to be calcium."""
    if all(map(_is_symbol, labels)):
        return [label.capitalize() for label in labels]
    if not all(map(str.isdecimal, labels)):
        return [only_element(label, "", number) for label, number in zip(labels, numbers, strict=True)]
    kinds = set(map(int, labels))
    # LAMMPS's `dump xyz` writes types, which count up from 1.
    if "timestep" in comment.lower() or 1 < len(kinds) == max(kinds) or not 0 < min(kinds) <= max(kinds) < 119:
        raise _types_for_elements()
    return [chemical_symbols[int(label)] for label in labels]


def _types_for_elements() -> ValueError:
    return ValueError("its atoms have numbers that look like types, not atomic numbers. Give them their symbols")

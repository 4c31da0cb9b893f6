"""Finds a LAMMPS file's units and elements. ASE would assume `metal`, and take types for atomic numbers."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.lammps import convert
from ase.data import atomic_masses, atomic_numbers
from ase.units import Bohr, fs

from freshet.io.atom_names import ELEMENTS, possible_elements
from freshet.io.masses import HYDROGEN_ISOTOPES, element_of_mass, is_united_atom, set_isotopes, set_masses

_UNITS = ("metal", "real", "si", "cgs", "electron", "micro", "nano")
_TITLE_UNITS = re.compile(rf"\bunits\s*[=:]?\s*({'|'.join(_UNITS)}|lj)\b", re.IGNORECASE)
_NO_ELEMENTS = "it gives atom types but no elements. Add the masses, or save it as extended XYZ"
_COLDEST = 0.01  # K. Velocities in `real` units, taken for `metal`, give a millionth of the temperature.


class DumpFrame(NamedTuple):
    first: int  # the number of its first line
    units: str  # empty if the file states none
    header: list[str]  # up to `ITEM: ATOMS`
    rows: list[str]

    def atoms(self) -> Atoms:
        from ase.io.lammpsrun import read_lammps_dump_text  # slow to import

        units = _checked(self.units)
        columns = self._columns()
        masses = convert(np.array(columns["mass"], float), "mass", units, "ASE") if "mass" in columns else None
        symbols = _dump_symbols(columns, masses)
        columns["element"] = ["H" if symbol in HYDROGEN_ISOTOPES else symbol for symbol in symbols]
        columns.pop("typelabel", None)
        if not columns.get("type", ["1"])[0].isdecimal():
            del columns["type"]
        rows = map(" ".join, zip(*columns.values(), strict=True))
        text = "\n".join([*self.header[:-1], f"ITEM: ATOMS {' '.join(columns)}", *rows, ""])
        atoms: Atoms = read_lammps_dump_text(io.StringIO(text), units=units)
        if atoms.calc is not None:
            atoms.calc.results.pop("energy", None)  # ASE makes up an energy of zero to go with the forces
        set_isotopes(atoms, symbols)
        if masses is not None:
            _set_masses(atoms, masses)
        return _with_true_velocities(atoms, self.units)

    def _columns(self) -> dict[str, list[str]]:
        """In the order of the atoms' IDs."""
        names, table = self.header[-1].split()[2:], [row.split() for row in self.rows]
        counts = [self.header[index + 1] for index, line in enumerate(self.header[:-1]) if "NUMBER OF ATOMS" in line]
        is_whole = self.header[-1].startswith("ITEM: ATOMS") and counts == [str(len(table))]
        if not is_whole or any(len(row) != len(names) for row in table):
            raise ValueError(f"the frame from line {self.first} is cut short, or has not the atoms that it announces")
        if not table:
            raise ValueError(f"the frame from line {self.first} has no atoms")
        if "id" in names:
            column = names.index("id")
            table.sort(key=lambda row: int(row[column]))
        return dict(zip(names, map(list, zip(*table, strict=True)), strict=True))


def dump_frames(lines: Iterable[str]) -> Iterator[DumpFrame]:
    """Only the first frame of a run states the units."""
    frame: DumpFrame | None = None
    units = item = ""
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("ITEM:"):
            item = line = " ".join(line.split())
            if item == "ITEM: TIMESTEP":
                if frame:
                    yield frame
                frame = DumpFrame(number, units, [], [])
        elif item == "ITEM: UNITS":
            units = line.strip() or units
        if frame and line and item not in ("ITEM: UNITS", "ITEM: TIME"):
            (frame.rows if item.startswith("ITEM: ATOMS") and line is not item else frame.header).append(line.strip())
    if frame:
        yield frame


def read_data_file(lines: list[str]) -> Atoms:
    from ase.io.lammpsdata import read_lammps_data  # slow to import

    stated = found[1] if (found := _TITLE_UNITS.search(lines[0])) else ""
    units = _checked(stated)
    labels = {int(words[0]): words[1] for words, _ in _section(lines, "Atom Type Labels")}
    masses = {}
    for words, comment in _section(lines, "Masses"):
        masses[int(words[0])] = convert(float(words[1]), "mass", units, "ASE")
        labels.setdefault(int(words[0]), comment)
    if not labels:
        raise ValueError(_NO_ELEMENTS)
    symbols = {kind: _type_element(masses.get(kind), label) for kind, label in labels.items()}
    numbers = {kind: atomic_numbers[symbol or "X"] for kind, symbol in symbols.items()}
    # ASE's own sorting leaves behind the types that are given by label.
    text = io.StringIO("\n".join([*lines, ""]))
    atoms: Atoms = read_lammps_data(text, Z_of_type=numbers, units=units, sort_by_id=not _has_labelled_atoms(lines))
    atoms = atoms[np.argsort(atoms.arrays["id"], kind="stable")]
    for index in np.flatnonzero(atoms.numbers == 0):
        raise _unclear_mass(atoms.get_masses()[index]) if masses else ValueError(_NO_ELEMENTS)
    if masses:
        _set_masses(atoms, atoms.get_masses())
    return _with_true_velocities(atoms, stated)


def _section(lines: list[str], name: str) -> Iterator[tuple[list[str], str]]:
    """The words and the comment of each row."""
    rest = iter(lines[1:])
    if any(line.split("#")[0].split() == name.split() for line in rest if name[:4] in line):
        for line in rest:
            content, _, comment = line.partition("#")
            if words := content.split():
                if not words[0].isdecimal():
                    return
                yield words, comment.strip()


def _has_labelled_atoms(lines: list[str]) -> bool:
    words, _ = next(_section(lines, "Atoms"), ([], ""))
    return any(word[0].isalpha() for word in words)


def _checked(units: str) -> str:
    if units and units.lower() not in _UNITS:
        raise ValueError(f"its units are {units}, which have no size in Angstrom")
    return units.lower() or "metal"


def _type_element(mass: float | None, label: str) -> str | None:
    """A label counts only if it is a symbol. Force fields have Ca for a carbon, and shift mass to hydrogens."""
    weighed = None if mass is None else element_of_mass(mass)
    if label not in ELEMENTS or (weighed and label.startswith(weighed)):
        return weighed
    if mass is not None and label == "C" and is_united_atom(mass):
        return None
    return label if weighed in (None, label) else None


def _dump_symbols(columns: dict[str, list[str]], masses: np.ndarray | None) -> list[str]:
    names = next((columns[key] for key in ("element", "typelabel", "type") if key in columns), [""])
    is_default = set(names) == {"C"} and "element" in columns  # LAMMPS's name for a type that was given none
    if masses is not None and (is_default or "element" not in columns):
        labels = names if len(names) == len(masses) and not is_default else [""] * len(masses)
        pairs = list(zip(masses.tolist(), labels, strict=True))
        symbols = {pair: _type_element(*pair) for pair in set(pairs)}
        for (mass, _), symbol in symbols.items():
            if symbol is None:
                raise _unclear_mass(mass)
        return [str(symbols[pair]) for pair in pairs]
    if not names[0][:1].isalpha():
        raise ValueError(_NO_ELEMENTS)
    if is_default and len(set(columns.get("type", ()))) > 1:
        raise ValueError(
            "it makes all of its atom types C, as LAMMPS does when it is not told their elements. "
            "Write it with `dump_modify ... element`, or save it as extended XYZ"
        )
    elements = {name: _named_element(name, "element" in columns) for name in set(names)}
    return [elements[name] for name in names]


def _named_element(name: str, is_symbol: bool) -> str:
    if is_symbol and (name.capitalize() in ELEMENTS or name in HYDROGEN_ISOTOPES):
        return name.capitalize()
    if len(found := possible_elements(name)) != 1:
        raise ValueError(f"its atom type {name!r} shows no one element. Write it with `dump_modify ... element`")
    return found[0]


def _unclear_mass(mass: float) -> ValueError:
    return ValueError(
        f"it gives a mass of {mass:g}, which does not show its element. "
        "Give each type its element's standard mass, or save it as extended XYZ"
    )


def _set_masses(atoms: Atoms, masses: np.ndarray) -> None:
    """A mass of 1 is a placeholder, for any element but hydrogen."""
    set_masses(atoms, np.where(np.isclose(masses, 1) & (atoms.numbers > 1), atomic_masses[atoms.numbers], masses))


def _with_true_velocities(atoms: Atoms, stated_units: str) -> Atoms:
    """Velocities of doubtful unit are kept as a plain column, so that MD does not start from them."""
    if stated_units.lower() == "electron" and atoms.has("momenta"):
        # LAMMPS moves atoms in Bohr/fs. ASE follows its manual, whose unit of time is 3% longer.
        atoms.arrays["momenta"] *= Bohr / fs / convert(1, "velocity", "electron", "ASE")
    if not stated_units and 0 < atoms.get_temperature() < _COLDEST:
        atoms.new_array("velocities_in_unknown_units", convert(atoms.get_velocities(), "velocity", "ASE", "metal"))
        del atoms.arrays["momenta"]
    return atoms

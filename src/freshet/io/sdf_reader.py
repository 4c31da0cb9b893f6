"""Reads SD and MOL files. ASE would read only the first molecule, and drop its charge and isotopes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ase import Atoms

from freshet.io.masses import HYDROGEN_ISOTOPES, atoms_of

_HEADER = 4  # lines, the last with the counts


class SdfRecord(NamedTuple):
    first: int  # the number of its first line
    lines: list[str]

    def atoms(self) -> Atoms:
        where = f"the molecule from line {self.first}"
        counts = self.lines[_HEADER - 1] if len(self.lines) >= _HEADER else ""
        if "V3000" in counts:
            raise ValueError(f"{where} is in the V3000 form. Save it as V2000, or as XYZ")
        if not counts[:3].strip().isdecimal():
            raise ValueError(f"line {self.first + _HEADER - 1} should start with the number of atoms")
        if len(self.lines) < _HEADER + int(counts[:3]):
            raise ValueError(f"{where} ends before its last atom")
        rows = [line.split() for line in self.lines[_HEADER : _HEADER + int(counts[:3])]]
        atoms = atoms_of([row[3].capitalize() for row in rows], [list(map(float, row[:3])) for row in rows] or None)
        self._set_isotopes(atoms, rows)
        if self.lines[1][20:22] == "2D" and len(atoms) > 1 and not atoms.positions[:, 2].any():
            raise ValueError(f"{where} is a 2D drawing. Save it with 3D coordinates and all of its hydrogens")
        if charge := self._charge(len(atoms)):
            atoms.info["charge"] = charge
        return atoms

    def _set_isotopes(self, atoms: Atoms, rows: list[list[str]]) -> None:
        """Lines of isotopes override the shifts in the atoms' own lines. A mass number is the mass to 0.3%."""
        masses = atoms.get_masses()
        listed = [word for line in self.lines if line.startswith("M  ISO") for word in line.split()[3:]]
        shifts = {index: int(shift) for index, row in enumerate(rows) for shift in row[4:5] if int(shift)}
        isotopes = {int(atom) - 1: int(number) for atom, number in zip(listed[::2], listed[1::2], strict=True)}
        isotopes = isotopes or {index: round(masses[index]) + shift for index, shift in shifts.items()}
        hydrogens = {round(mass): mass for mass in [1.00782503, *HYDROGEN_ISOTOPES.values()]}
        for index, number in isotopes.items():
            masses[index] = hydrogens.get(number, number)
        if isotopes:
            atoms.set_masses(masses)

    def _charge(self, count: int) -> int:
        """Lines of charges or radicals override the codes in the atoms' own lines."""
        listed = [line.split() for line in self.lines if line.startswith(("M  CHG", "M  RAD"))]
        if listed:
            return sum(int(charge) for words in listed if words[1] == "CHG" for charge in words[4::2])
        codes = [int(code) for line in self.lines[_HEADER : _HEADER + count] for code in line.split()[5:6]]
        return sum(4 - code for code in codes if code)


def sdf_records(lines: Iterable[str]) -> Iterator[SdfRecord]:
    record = SdfRecord(1, [])
    for number, line in enumerate(lines, 1):
        if line.startswith("$$$$"):
            yield record
            record = SdfRecord(number + 1, [])
        else:
            record.lines.append(line)
    if record.lines:
        yield record

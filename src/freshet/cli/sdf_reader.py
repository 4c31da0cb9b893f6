"""Splits an SD or MOL file into molecules for ASE, which would read only the first, and drop its charge."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ase import Atoms

_HEADER = 4  # lines, the last with the counts


class SdfRecord(NamedTuple):
    first: int  # the number of its first line
    lines: list[str]

    def atoms(self) -> Atoms:
        from ase.io.sdf import read_sdf  # slow to import

        where = f"the molecule from line {self.first}"
        counts = self.lines[_HEADER - 1] if len(self.lines) >= _HEADER else ""
        if "V3000" in counts:
            raise ValueError(f"{where} is in the V3000 form. Save it as V2000, or as XYZ")
        if not counts[:3].strip().isdecimal():
            raise ValueError(f"line {self.first + _HEADER - 1} should start with the number of atoms")
        if len(self.lines) < _HEADER + int(counts[:3]):
            raise ValueError(f"{where} ends before its last atom")
        atoms: Atoms = read_sdf(io.StringIO("\n".join(self.lines)))
        if self.lines[1][20:22] == "2D" and len(atoms) > 1 and not atoms.positions[:, 2].any():
            raise ValueError(f"{where} is a 2D drawing. Save it with 3D coordinates and all of its hydrogens")
        if charge := self._charge(len(atoms)):
            atoms.info["charge"] = charge
        return atoms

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

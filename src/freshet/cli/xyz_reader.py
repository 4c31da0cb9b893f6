"""Splits XYZ text into frames for ASE, which would stop at a blank line and lose all after one faulty frame."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import all_properties

_CELL_KEY = re.compile(r"\blattice(?=\s*=\s*[\"'\[{])", re.IGNORECASE)
_WORD_VALUE = re.compile(r'(?<!\S)([^\s="]+)=("?)([^\s"]+)\2(?!\S)')


class Spelling(str):
    """A value that ASE would take for a number and write back differently, such as the name 007 or the formula InF."""


class XyzFrame(NamedTuple):
    numbers: list[int]  # of its lines in the file
    lines: list[str]  # the count, the comment, and the rest that are not blank

    def check(self) -> None:
        """Raises ValueError unless it has as many atoms as it announces."""
        if not self.lines[0].strip().isdecimal():
            raise self._no_count(0)
        count = int(self.lines[0])
        if len(self.lines) < count + 2:
            raise ValueError(f"line {self.numbers[0]} announces {count} atoms, but the frame ends before the last")
        for index in range(count + 2, len(self.lines)):
            if not self.lines[index].lstrip().startswith("VEC"):
                raise self._no_count(index)

    def atoms(self, keep_spelling: bool = False) -> Atoms:
        from ase.io.extxyz import read_xyz  # slow to import

        self.check()
        if set(_CELL_KEY.findall(self.lines[1])) - {"Lattice"}:
            raise ValueError(f"line {self.numbers[1]} must spell the key of the cell 'Lattice'")
        text = io.StringIO("\n".join(self.lines) + "\n")
        atoms: Atoms = next(read_xyz(text, 0, _parse_comment))
        if keep_spelling:
            _restore_spelling(atoms.info, self.lines[1])
        return atoms

    def _no_count(self, index: int) -> ValueError:
        found = self.lines[index].strip()[:40]
        return ValueError(f"line {self.numbers[index]} should give the number of atoms, but is {found!r}")


def xyz_frames(lines: Iterable[str]) -> Iterator[XyzFrame]:
    """A frame runs up to the next line that holds only a number, so a wrong count spoils no other frame."""
    frame = XyzFrame([], [])
    wants_comment = False
    for number, line in enumerate(lines, 1):
        word = line.strip()
        if wants_comment:
            wants_comment = False
        elif not word:
            continue
        elif word.isdecimal():
            if frame.lines:
                yield frame
            frame, wants_comment = XyzFrame([], []), True
        frame.numbers.append(number)
        frame.lines.append(line)
    if frame.lines:
        yield frame


def _parse_comment(line: str) -> dict[str, Any]:
    from ase.io.extxyz import key_val_str_to_dict

    # ASE would make a flag of each word in a plain title, and a result of the word "energy".
    return key_val_str_to_dict(line) if "=" in line else {"comment": line}


def _restore_spelling(info: dict[str, Any], comment: str) -> None:
    for key, _, word in _WORD_VALUE.findall(comment):
        value = info.get(key)
        if isinstance(value, np.number) and key not in all_properties and str(value) != word:
            # The match may lie inside another key's quoted text.
            is_its_own = str(_parse_comment(f"key={word}")["key"]) == str(value)
            info[key] = Spelling(word) if is_its_own else value

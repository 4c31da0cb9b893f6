"""Splits XYZ text into frames for ASE, which would stop at a blank line and lose all after one faulty frame."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import all_properties

from freshet.io.masses import check_masses
from freshet.io.xyz_columns import read_columns
from freshet.io.xyz_comment import parse_comment, standard_keys

_CHARGEMOL = re.compile(r"\s*(jmolscript:|nonperiodic system)", re.IGNORECASE)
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
        """As ASE reads it, which is right for a frame that Freshet wrote."""
        self.check()
        return self._read(self.lines, parse_comment(self.lines[1]), keep_spelling)

    def structure(self, keep_spelling: bool = False) -> Atoms:
        """As the program or the person that wrote it meant it."""
        self.check()
        count = int(self.lines[0])
        info, length = standard_keys(self.lines[1], self.numbers[1])
        columns = read_columns(info, self.lines[2 : count + 2], self.numbers[2 : count + 2], self.lines[1])
        info["Properties"] = columns.properties
        atoms = self._read([*self.lines[:2], *columns.rows, *self.lines[count + 2 :]], info, keep_spelling)
        atoms.positions *= length
        if len(self.lines) > count + 2:  # VEC lines
            atoms.cell *= length
        if atoms.calc is not None:
            atoms.calc.atoms = atoms.copy()
        columns.name_atoms(atoms)
        # GPUMD's columns, in amu and A/fs.
        if np.shape(atoms.arrays.get("mass", 0)) == (count,) and "masses:" not in columns.properties:
            atoms.set_masses(atoms.arrays["mass"])
        if atoms.has("masses"):
            check_masses(atoms.get_masses())
        if np.shape(atoms.arrays.get("vel", 0)) == (count, 3) and not atoms.has("momenta"):
            atoms.set_velocities(atoms.arrays["vel"] / units.fs)
        return atoms

    def _read(self, lines: list[str], info: dict[str, Any], keep_spelling: bool) -> Atoms:
        from ase.io.extxyz import read_xyz  # slow to import

        # ASE calls the parser only for a comment that is not blank.
        text = io.StringIO("\n".join([lines[0], lines[1].strip() or " ".join(info), *lines[2:], ""]))
        atoms: Atoms = next(read_xyz(text, 0, lambda _: info))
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
        elif frame.numbers and frame.numbers[-1] < number - 1 and _is_whole_chargemol_frame(frame):
            break  # notes and tables follow, after a blank line
        frame.numbers.append(number)
        frame.lines.append(line)
    if frame.lines:
        yield frame


def _is_whole_chargemol_frame(frame: XyzFrame) -> bool:
    lines = frame.lines
    return len(lines) > 2 and lines[0].strip() == str(len(lines) - 2) and bool(_CHARGEMOL.match(lines[1]))


def _restore_spelling(info: dict[str, Any], comment: str) -> None:
    for key, _, word in _WORD_VALUE.findall(comment):
        value = info.get(key)
        if isinstance(value, np.number) and key not in all_properties and str(value) != word:
            # The match may lie inside another key's quoted text.
            is_its_own = str(parse_comment(f"key={word}")["key"]) == str(value)
            info[key] = Spelling(word) if is_its_own else value

"""Splits XYZ text into frames for ASE, which would stop at a blank line and lose all after one faulty frame."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import all_properties

from freshet.io.masses import check_masses
from freshet.io.text_files import open_text
from freshet.io.xyz_columns import read_columns
from freshet.io.xyz_comment import parse_comment, standard_keys
from freshet.io.xyz_constraints import restore_constraints
from freshet.io.xyz_plain import plain_atoms

_CHARGEMOL = re.compile(r"\s*(jmolscript:|nonperiodic system)", re.IGNORECASE)
# It takes the line's end, so that a comment that is only a number does not match as well.
_COUNT_LINE = re.compile(r"\n[ \t\ufeff]*[0-9]+[ \t]*\n")
_COUNTED_AT_ONCE = 1 << 20  # characters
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
        info = parse_comment(self.lines[1])
        atoms = self._read_plain(info) or self._read(self.lines, info)
        if keep_spelling:
            _restore_spelling(atoms.info, self.lines[1])
        return atoms

    def structure(self, keep_spelling: bool = False) -> Atoms:
        """As the program or the person that wrote it meant it."""
        self.check()
        count = int(self.lines[0])
        info, length = standard_keys(self.lines[1], self.numbers[1])
        properties = info.get("Properties", "")
        if length != 1 or (atoms := self._read_plain(info)) is None:
            columns = read_columns(info, self.lines[2 : count + 2], self.numbers[2 : count + 2], self.lines[1])
            properties = info["Properties"] = columns.properties
            atoms = self._read([*self.lines[:2], *columns.rows, *self.lines[count + 2 :]], info)
            atoms.positions *= length
            if len(self.lines) > count + 2:  # VEC lines
                atoms.cell *= length
            if atoms.calc is not None:
                atoms.calc.atoms = atoms.copy()
            columns.name_atoms(atoms)
        if keep_spelling:
            _restore_spelling(atoms.info, self.lines[1])
        # GPUMD's columns, in amu and A/fs.
        arrays = atoms.arrays
        if "mass" in arrays and arrays["mass"].shape == (count,) and "masses:" not in properties:
            atoms.set_masses(arrays["mass"])
        if "masses" in arrays:
            check_masses(arrays["masses"])
        if "vel" in arrays and arrays["vel"].shape == (count, 3) and "momenta" not in arrays:
            atoms.set_velocities(arrays["vel"] / units.fs)
        restore_constraints(atoms)
        return atoms

    def _read_plain(self, info: dict[str, Any]) -> Atoms | None:
        rows = self.lines[2:]
        return plain_atoms(info, rows) if len(rows) == int(self.lines[0]) else None  # any more are VEC lines

    def _read(self, lines: list[str], info: dict[str, Any]) -> Atoms:
        from ase.io.extxyz import read_xyz  # slow to import

        # ASE calls the parser only for a comment that is not blank.
        text = io.StringIO("\n".join([lines[0], lines[1].strip() or " ".join(info), *lines[2:], ""]))
        atoms: Atoms = next(read_xyz(text, 0, lambda _: info))
        return atoms

    def _no_count(self, index: int) -> ValueError:
        found = self.lines[index].strip()[:40]
        return ValueError(f"line {self.numbers[index]} should give the number of atoms, but is {found!r}")


def xyz_frames(lines: Iterable[str]) -> Iterator[XyzFrame]:
    """A frame runs up to the next line that holds only a number, so a wrong count spoils no other frame."""
    numbers: list[int] = []
    kept: list[str] = []
    wants_comment, last_blank = False, 0
    for number, line in enumerate(lines, 1):
        if wants_comment:
            wants_comment = False
        elif not (word := line.strip()):
            last_blank = number
            continue
        elif word.isdecimal():
            if kept:
                yield XyzFrame(numbers, kept)
            numbers, kept, wants_comment = [], [], True
        elif last_blank and last_blank == number - 1 and _is_whole_chargemol_frame(kept):
            break  # notes and tables follow, after a blank line
        numbers.append(number)
        kept.append(line)
    if kept:
        yield XyzFrame(numbers, kept)


def count_frames(path: Path) -> int:
    """A quick count for showing progress, which a faulty file may put off."""
    count = 0
    with open_text(path) as text:
        while block := text.read(_COUNTED_AT_ONCE):
            count += len(_COUNT_LINE.findall(f"\n{block}{text.readline()}"))
    return count


def _is_whole_chargemol_frame(lines: list[str]) -> bool:
    return len(lines) > 2 and lines[0].strip() == str(len(lines) - 2) and bool(_CHARGEMOL.match(lines[1]))


def _is_as_written(key: str, value: object, comment: str) -> bool:
    """A quick test that spares most comments the search for their words."""
    return f" {key}={value!s} " in f" {comment} " and comment.count(f"{key}=") == 1


def _restore_spelling(info: dict[str, Any], comment: str) -> None:
    if all(_is_as_written(key, value, comment) for key, value in info.items() if isinstance(value, np.number)):
        return
    for key, _, word in _WORD_VALUE.findall(comment):
        value = info.get(key)
        if isinstance(value, np.number) and key not in all_properties and str(value) != word:
            # The match may lie inside another key's quoted text.
            is_its_own = str(parse_comment(f"key={word}")["key"]) == str(value)
            info[key] = Spelling(word) if is_its_own else value

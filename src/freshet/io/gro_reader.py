"""Reads GROMACS's .gro files. ASE would guess elements, and read only one frame and one precision."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from numpy.typing import NDArray

from freshet.io.atom_names import check_named_elements, only_element
from freshet.io.masses import atoms_of

_NAMES = 20  # columns before the numbers


class GroFrame(NamedTuple):
    first: int  # the number of its first atom's line
    sites: list[str]
    box: str

    def atoms(self) -> Atoms:
        numbered = list(enumerate(self.sites, self.first))
        rows = [_numbers(site, number) for number, site in numbered]
        if len({len(row) for row in rows}) > 1:
            raise ValueError(f"only some of the atoms from line {self.first} have velocities")
        table = np.array(rows or np.empty((0, 3))) * units.nm
        names, residues = ([site[start : start + 5].strip() for site in self.sites] for start in (10, 5))
        atoms = atoms_of(list(map(only_element, names, residues, itertools.count(self.first))), table[:, :3])
        check_named_elements(atoms, names)
        atoms.cell = self._cell()
        atoms.pbc = atoms.cell.lengths() > 0
        if table.shape[1] == 6:
            atoms.set_velocities(table[:, 3:] / (1000 * units.fs))
        atoms.new_array("residuenumbers", np.array([int(site[:5]) for site in self.sites]))
        atoms.new_array("residuenames", np.array(residues))
        atoms.new_array("atomtypes", np.array(names))
        return atoms

    def _cell(self) -> NDArray[np.float64]:
        """The diagonal comes first."""
        cell, words = np.zeros(9), self.box.split()
        with contextlib.suppress(ValueError):
            if len(words) in (0, 3, 9):
                cell[[0, 4, 8, 1, 2, 3, 5, 6, 7][: len(words)]] = list(map(float, words))
                return cell.reshape(3, 3) * float(units.nm)
        raise ValueError(
            f"line {self.first + len(self.sites)} should give the box as 3 or 9 numbers, but is "
            f"{self.box.strip()[:40]!r}. Check the number of atoms on line {self.first - 1}"
        )


def gro_frames(lines: Iterable[str]) -> Iterator[GroFrame]:
    numbered = enumerate(lines, 1)
    for start, title in numbered:
        _, count = next(numbered, (0, ""))
        if not count.strip().isdecimal():
            raise ValueError(f"line {start + 1} should give the number of atoms, but is {count.strip()[:40]!r}")
        sites = [line for _, line in itertools.islice(numbered, int(count))]
        _, box = next(numbered, (0, None))
        # ASE ends a molecule's file with a blank line in place of the box.
        if len(sites) < int(count) or (box is None and "written by ASE" not in title):
            raise ValueError(f"line {start + 1} announces {int(count)} atoms and a box, but the frame ends before that")
        yield GroFrame(start + 2, sites, box or "")


def _numbers(site: str, number: int) -> list[float]:
    """Position and perhaps velocity. As in GROMACS, the distance between the decimal points gives their width."""
    text = site[_NAMES:].rstrip()
    points = [column for column, letter in enumerate(text) if letter == "."]
    width = points[1] - points[0] if len(points) > 1 else 0
    try:
        if site.isprintable() and points[:3] == [4, 4 + width, 4 + 2 * width] and len(text) in (3 * width, 6 * width):
            return [float(text[start : start + width]) for start in range(0, len(text), width)]
    except ValueError:
        pass
    raise ValueError(
        f"line {number} should have an atom's 3 or 6 numbers in equal fields from column {_NAMES + 1}. "
        "A .gro file is read by columns, so save it again from the program that made it"
    )

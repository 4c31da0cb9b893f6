"""Splits GROMACS's .gro text into frames for ASE, which would guess elements and read only one frame and precision."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms, units

from freshet.cli.atom_names import only_element

_NAMES = 20  # columns before the numbers


class GroFrame(NamedTuple):
    first: int  # the number of its first atom's line
    sites: list[str]
    box: str

    def atoms(self) -> Atoms:
        from ase.io.gromacs import read_gromacs  # slow to import

        numbered = list(enumerate(self.sites, self.first))
        rows = [_numbers(site, number) for number, site in numbered]
        if len({len(row) for row in rows}) > 1:
            raise ValueError(f"only some of the atoms from line {self.first} have velocities")
        symbols = [only_element(site[10:15].strip(), site[5:10].strip(), number) for number, site in numbered]
        names = [site[:_NAMES] + "   0.000" * 3 for site in self.sites]
        atoms: Atoms = read_gromacs(io.StringIO("\n".join(["", "", *names, self._checked_box()]) + "\n"))
        atoms.symbols = symbols
        atoms.pbc = atoms.cell.lengths() > 0
        if rows:
            atoms.positions = np.array(rows)[:, :3] * units.nm
            if len(rows[0]) == 6:
                atoms.set_velocities(np.array(rows)[:, 3:] * units.nm / (1000 * units.fs))
        return atoms

    def _checked_box(self) -> str:
        try:
            if len([float(word) for word in self.box.split()]) in (0, 3, 9):
                return self.box
        except ValueError:
            pass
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

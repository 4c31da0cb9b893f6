"""Reads POSCAR and XDATCAR files as VASP does, and gives an OUTCAR the constraints of the files beside it."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms, FixScaled
from ase.data import atomic_numbers
from numpy.typing import NDArray

from freshet.io.masses import HYDROGEN_ISOTOPES, atoms_of, set_unusual_masses
from freshet.io.text_files import open_text, plain_name, tidy_lines

_FORMULA_PART = r"([A-Z][a-z]?)(\d*)"
_SPECIES = re.compile(r"([A-Za-z]{1,2})\d*(?:[_/]\S*)?")  # Fe, Fe2, or a POTCAR's label and hash, Fe_pv/0a1b2c3d
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eEdD][-+]?\d+)?")
_START_FILES, _SPECIES_FILES = ("CONTCAR", "POSCAR"), ("POTCAR", "OUTCAR")
_CONFIGURATION = re.compile(r"\s*(?:(?:direct|cartesian)\s+configuration|konfig)", re.IGNORECASE)
_LATTICE_VELOCITIES = 8  # lines


class Line(NamedTuple):
    number: int
    text: str

    @property
    def words(self) -> list[str]:
        return re.split("[!#]", self.text, maxsplit=1)[0].split()

    @property
    def letter(self) -> str:
        """VASP reads only the first of a keyword."""
        return self.text.lstrip()[:1].upper()

    def numbers(self) -> list[float]:
        """The numbers at the start of the line. Fortran may have D before an exponent."""
        return [float(word.lower().replace("d", "e")) for word in itertools.takewhile(_NUMBER.fullmatch, self.words)]

    def vector(self) -> list[float]:
        if len(numbers := self.numbers()) < 3:
            raise self.fault("begin with three numbers")
        return numbers[:3]

    def fault(self, expected: str) -> ValueError:
        return ValueError(f"line {self.number} should {expected}, but is {self.text.strip()[:60]!r}")


class Lines:
    """A file's lines, with one line of lookahead."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = itertools.starmap(Line, enumerate(lines, 1))
        self.ahead = next(self._lines, None)

    def take(self) -> Line:
        if (line := self.ahead) is None:
            raise ValueError("it ends too soon, so it may be cut short")
        self.ahead = next(self._lines, None)
        return line

    def take_up_to(self, count: int) -> list[Line]:
        return [self.take() for _ in itertools.takewhile(lambda _: self.ahead is not None, range(count))]


class Header(NamedTuple):
    cell: NDArray[np.float64]
    scale: NDArray[np.float64]  # of Cartesian coordinates
    symbols: list[str]  # of each atom

    def atoms(self, rows: list[Line], is_cartesian: bool) -> Atoms:
        coordinates = np.array([row.vector() for row in rows]).reshape(-1, 3)
        if len(rows) < len(self.symbols):
            raise ValueError(f"it announces {len(self.symbols)} atoms, but ends after {len(rows)}")
        atoms = atoms_of(self.symbols, coordinates * self.scale if is_cartesian else coordinates @ self.cell)
        atoms.cell, atoms.pbc = self.cell, True
        return atoms


def read_poscar(path: Path) -> Atoms:
    lines = Lines(tidy_lines(path))
    header = _header(lines.take(), lines, path)
    mode = lines.take()
    if is_selective := mode.letter == "S":
        mode = lines.take()
    if mode.numbers():
        raise mode.fault("say Direct or Cartesian")
    rows = lines.take_up_to(len(header.symbols))
    atoms = header.atoms(rows, mode.letter in ("C", "K"))
    if (velocities := _velocities(lines, len(atoms))).any():
        atoms.set_velocities(velocities / units.fs)
    if is_selective:
        is_held = np.array(list(map(_fixed_flags, rows)), bool).reshape(-1, 3)
        fixed, partly = is_held.all(axis=1), is_held.any(axis=1) & ~is_held.all(axis=1)
        constraints = [FixScaled(int(index), is_held[index]) for index in np.flatnonzero(partly)]
        atoms.constraints = constraints + [FixAtoms(mask=fixed)] * bool(fixed.any())
    return atoms


def xdatcar_readers(path: Path) -> Iterator[Callable[[], Atoms]]:
    """If the cell changes, each frame has a header. Old versions begin a frame with a blank line."""
    lines = Lines(tidy_lines(path))
    header = _header(lines.take(), lines, path)
    while lines.ahead:
        start = lines.take()
        if not start.words and lines.ahead and _CONFIGURATION.match(lines.ahead.text):
            continue
        if _CONFIGURATION.match(start.text) or (not start.words and lines.ahead and len(lines.ahead.numbers()) == 3):
            yield functools.partial(header.atoms, lines.take_up_to(len(header.symbols)), start.letter == "C")
        elif len(start.numbers()) == 3:
            raise start.fault(f"begin a frame after the {len(header.symbols)} atoms of the last")
        else:
            header = _header(start, lines, path)


def outcar_frames(path: Path) -> Iterator[Atoms]:
    from ase.io.vasp import iread_vasp_out  # slow to import

    masses = _outcar_masses(path)
    start = _selective_start(path)
    with open_text(path) as text:
        # ASE would read the files beside it with its own reader, which takes only F for a fixed coordinate.
        text.name = os.path.join(os.devnull, "OUTCAR")
        for atoms in iread_vasp_out(text, index=slice(None)):
            if start is not None:
                if list(start.symbols) != list(atoms.symbols):
                    raise ValueError("the selective dynamics of the CONTCAR or POSCAR beside it are for other atoms")
                atoms.constraints = [constraint.copy() for constraint in start.constraints]
            if len(masses) == len(atoms):
                set_unusual_masses(atoms, masses)
            yield atoms


def vasprun_masses(lines: Iterable[str]) -> list[float]:
    """Each atom's mass, from the table of types."""
    header = "".join(itertools.takewhile(lambda line: "</atominfo>" not in line, lines))
    rows = re.findall(r"<rc>\s*<c>\s*(\d+)\s*</c>\s*<c>[^<]*</c>\s*<c>\s*([\d.]+)\s*</c>", header)
    return [float(mass) for count, mass in rows for _ in range(int(count))]


def _outcar_header(path: Path) -> Iterator[str]:
    return itertools.takewhile(lambda line: "Iteration" not in line, tidy_lines(path))


def _outcar_masses(path: Path) -> list[float]:
    counts: list[str] = []
    masses: list[str] = []
    for line in _outcar_header(path):
        if "ions per type" in line:
            counts = line.partition("=")[2].split()
        elif re.match(r"\s*POMASS\s*=[^;]*$", line):
            masses = re.findall(r"\d+\.\d\d", line)  # the fields may touch
    pairs = zip(counts, masses, strict=True) if len(counts) == len(masses) else ()
    return [float(mass) for count, mass in pairs for _ in range(int(count))]


def _beside(path: Path, *names: str) -> Iterator[Path]:
    """The related files that exist. For OUTCAR_2.gz, CONTCAR_2.gz and CONTCAR_2 come before CONTCAR."""
    own = "POSCAR|CONTCAR|XDATCAR|OUTCAR"
    renamed = [re.sub(own, name, each) for name in names for each in (path.name, plain_name(path))]
    for name in dict.fromkeys([*renamed, *names, *(f"{name}.gz" for name in names)]):
        if name != path.name and (other := path.with_name(name)).is_file() and other.stat().st_size:
            yield other


def files_beside(path: Path, kind: str) -> list[Path]:
    """The other files on which the structures in this one may depend. `kind` is ASE's name for its format."""
    if kind == "vasp-out":
        starts = itertools.islice(_beside(path, *_START_FILES), 1)
        return [each for start in starts for each in (start, *files_beside(start, "vasp")) if each != path]
    if kind in ("vasp", "vasp-xdatcar"):
        with contextlib.suppress(Exception):  # it is reported when the file is read
            *_, species_or_counts = Lines(tidy_lines(path)).take_up_to(6)
            return list(_beside(path, *_SPECIES_FILES)) if species_or_counts.numbers() else []
    return []


def _selective_start(outcar: Path) -> Atoms | None:
    """The structure that holds the run's selective dynamics, of which an OUTCAR has no record."""
    for path in itertools.islice(_beside(outcar, *_START_FILES), 1):
        if any(
            re.match(r"\s*(s|sel.*)\s*$", line, re.IGNORECASE) for line in itertools.islice(tidy_lines(path), 6, 20)
        ):
            try:
                return read_poscar(path)
            except ValueError as error:
                raise ValueError(f"its selective dynamics are in {path}, where {error}") from None
    return None


def _header(title: Line, lines: Lines, path: Path) -> Header:
    factors = lines.take()
    scale = np.array(factors.numbers())
    if len(scale) not in (1, 3) or not scale.all() or (len(scale) == 3 and scale.min() < 0):
        raise factors.fault("give one scale factor, or three")
    cell = np.array([lines.take().vector() for _ in range(3)])
    if scale[0] < 0:  # the volume
        scale = np.cbrt(-scale / abs(np.linalg.det(cell)))
    species: list[str] = []
    while lines.ahead and not lines.ahead.numbers():  # VASP wraps both lists after 20 species
        species += _species(lines.take())
    counts = _counts(line := lines.take())
    while len(counts) < len(species) and lines.ahead and lines.ahead.numbers():
        counts += _counts(lines.take())
    species = species or _unlisted_species(title.text, counts, path)
    if len(species) != len(counts):
        raise line.fault(f"count the atoms of {len(species)} species")
    return Header(
        cell * scale, scale, [each for each, count in zip(species, counts, strict=True) for _ in range(count)]
    )


def _species(line: Line) -> list[str]:
    symbols = [found[1].capitalize() if (found := _SPECIES.fullmatch(word)) else word for word in line.words]
    if not symbols or not all(symbol in atomic_numbers or symbol in HYDROGEN_ISOTOPES for symbol in symbols):
        raise line.fault("list the elements")
    return symbols


def _counts(line: Line) -> list[int]:
    counts = [int(word) for word in itertools.takewhile(str.isdecimal, line.words)]
    if len(counts) != len(line.numbers()):
        raise line.fault("count the atoms of each species")
    return counts


def _unlisted_species(title: str, counts: list[int], path: Path) -> list[str]:
    """VASP 4 has no line of symbols, and takes them from the POTCAR."""
    titled = _species_in_title(title, counts)
    for other in _beside(path, *_SPECIES_FILES):
        labels = [line.partition("=")[2].split() for line in _outcar_header(other) if "TITEL" in line]
        species = [re.split("[_.]", words[:2][-1])[0] for words in labels if words]
        if len(species) == len(counts) and all(symbol in atomic_numbers for symbol in species):
            if titled and titled != species:
                raise ValueError(f"its title and {other} give different elements. Add a line of symbols before line 6")
            return species
    if titled:
        return titled
    raise ValueError(
        "its title does not show which element each count on line 6 is of. Add a line of symbols before it"
    )


def _species_in_title(title: str, counts: list[int]) -> list[str]:
    """ASE would take any capitals in the title for elements, and SrTiO3 for the order of the counts 3 1 1."""
    parts: list[tuple[str, str]] = []
    for word in re.split(r"[\s,_-]+", title.strip()):
        if (len(parts) >= len(counts) and word not in atomic_numbers) or not re.fullmatch(
            f"(?:{_FORMULA_PART})+", word
        ):
            break
        parts += re.findall(_FORMULA_PART, word)
    symbols = [symbol for symbol, _ in parts]
    if len(parts) != len(counts) or not all(symbol in atomic_numbers for symbol in symbols):
        return []
    shares = {Fraction(int(amount or 1), count or 1) for (_, amount), count in zip(parts, counts, strict=True)}
    return symbols if title.split()[: len(parts)] == symbols or len(shares) == 1 else []


def _fixed_flags(row: Line) -> list[bool]:
    """VASP reads Fortran's logicals, such as f and .FALSE."""
    flags = [word.removeprefix(".")[:1].upper() for word in row.words[3:6]]
    if len(flags) < 3 or not set(flags) <= {"T", "F"}:
        raise row.fault("have T or F for each coordinate")
    return [flag == "F" for flag in flags]


def _velocities(lines: Lines, count: int) -> NDArray[np.float64]:
    """In A/fs. The scale factor does not apply to them."""
    if lines.ahead and lines.ahead.text.lstrip().lower().startswith("lattice"):
        lines.take_up_to(_LATTICE_VELOCITIES)
    mode, *rows = lines.take_up_to(count + 1) or [Line(0, "")]
    if len(mode.numbers()) >= 3:
        raise ValueError(f"it announces {count} atoms, but line {mode.number} gives another. Correct the counts")
    if not rows or len(rows[0].numbers()) < 3:
        return np.zeros((count, 3))
    velocities = np.array([row.vector() for row in rows])
    if len(rows) < count:
        raise ValueError(f"it has velocities from line {rows[0].number}, but not for all atoms")
    if mode.letter not in ("", "C", "K") and velocities.any():
        raise ValueError(
            f"line {mode.number} makes its velocities Direct, in units of a time step that it does not state. "
            "Give them as Cartesian, in A/fs, or remove them"
        )
    return velocities

"""Splits PDB text into frames for gemmi, which would stop at the first END, guess elements and take any number."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import gemmi
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from numpy.typing import NDArray

from freshet.io.atom_names import check_named_elements, letters_of, only_element, possible_elements
from freshet.io.masses import atoms_of

_RECORD = re.compile(
    r"[\s\ufeff]*(?:\x1b\[[\d;]*[mK])*(ATOM|HETATM|CRYST1|SCALE[123]|MTRIX[123]|MODEL|END)", re.IGNORECASE
)
_NUMBER = re.compile(r" *[-+]?(?:\d+\.?\d*|\.\d+) *")


class Record(NamedTuple):
    number: int  # of its line
    text: str

    @property
    def name(self) -> str:
        return self.text[12:16]

    @property
    def residue(self) -> str:
        return self.text[17:21].strip()

    @property
    def residue_number(self) -> int:
        """Large systems count their residues in hexadecimal or letters."""
        return int(self.text[22:26]) if self.text[22:26].strip().removeprefix("-").isdecimal() else 1

    def check_numbers(self, *edges: int) -> None:
        fields = [self.text[start:stop] for start, stop in itertools.pairwise(edges)]
        if not self.text.isprintable() or not all(map(_NUMBER.fullmatch, fields)):
            raise self.misplaced(edges[0], edges[-1])

    def misplaced(self, start: int, stop: int) -> ValueError:
        return ValueError(
            f"line {self.number} should have its numbers in columns {start + 1} to {stop}, with no tab or control "
            "code. A PDB file is read by columns, so save it again from the program that made it"
        )


class PdbFrame(NamedTuple):
    sites: list[Record]
    crystal: dict[str, Record]  # CRYST1, and the SCALE and MTRIX records
    is_whole: bool

    def atoms(self) -> Atoms:
        if not self.is_whole:
            raise ValueError(f"the model from line {self.sites[0].number} has no ENDMDL or END, so it may be cut short")
        for site in self.sites:
            site.check_numbers(30, 38, 46, 54)
            if site.text[29] != " " or site.text[53] == " ":  # shifted or cut short, and so without a sign or digit
                raise site.misplaced(30, 54)
        _check_alternatives(self.sites)
        for kind, record in self.crystal.items():
            record.check_numbers(*((6, 15, 24, 33, 40, 47, 54) if kind == "CRYST1" else (10, 20, 30, 40)))
        # gemmi sorts atoms into residues, so they keep their order only if all are in one.
        lines = [f"ATOM      1  X   UNK A   1    {site.text[30:66]}" for site in self.sites]
        structure = gemmi.read_pdb_string("\n".join([*(each.text for each in self.crystal.values()), *lines, ""]))
        if any(not operator.given for operator in structure.ncs):
            raise ValueError("its MTRIX lines stand for further atoms. List them all, and remove those lines")
        found = list(structure[0][0][0])
        names, stated = [site.name.strip() for site in self.sites], list(map(_stated_element, self.sites))
        atoms = atoms_of(_elements(self.sites, stated), [atom.pos.tolist() for atom in found])
        if not all(stated):
            check_named_elements(atoms, names)
        if "CRYST1" in self.crystal and set(structure.cell.parameters[:3]) not in ({0}, {1}):  # those mean none
            atoms.cell, atoms.pbc = _cell(structure, self.crystal["CRYST1"]), True
        atoms.new_array("occupancy", np.round([atom.occ for atom in found], 5))
        atoms.new_array("bfactor", np.round([atom.b_iso for atom in found], 3))
        atoms.new_array("residuenames", np.array([site.residue for site in self.sites]))
        atoms.new_array("atomtypes", np.array(names))
        atoms.new_array("residuenumbers", np.array([site.residue_number for site in self.sites]))
        return atoms


def pdb_frames(lines: Iterable[str]) -> Iterator[PdbFrame]:
    last: PdbFrame | None = None
    sites: list[Record] = []
    crystal: dict[str, Record] = {}
    in_model = False

    def finished(is_whole: bool) -> PdbFrame:
        # One CRYST1 serves all models of a trajectory, but not another structure in the same file.
        if not crystal and last and [site.name for site in sites] == [site.name for site in last.sites]:
            return PdbFrame(sites, last.crystal, is_whole)
        return PdbFrame(sites, crystal, is_whole)

    for number, line in enumerate(lines, 1):
        if not (found := _RECORD.match(line)):
            continue
        kind, record = found[1].upper(), Record(number, line[found.start(1) :].ljust(80))
        if kind in ("ATOM", "HETATM"):
            sites.append(record)
        elif kind in ("MODEL", "END"):
            if sites:
                yield (last := finished(kind == "END"))
                sites, crystal = [], {}
            in_model = kind == "MODEL"
        else:
            crystal[kind + record.text[7:10] * kind.startswith("MTRIX")] = record
    if sites:
        # Many programs end a lone structure with nothing.
        yield finished(last is None and not in_model)


def _elements(sites: list[Record], stated: list[str]) -> list[str]:
    unstated = [site for site, element in zip(sites, stated, strict=True) if not element]
    is_aligned = _are_aligned(unstated)
    return [element or _named_element(site, is_aligned) for site, element in zip(sites, stated, strict=True)]


def _stated_element(site: Record) -> str:
    """It belongs in columns 77 and 78, but some programs are one off."""
    words = (word for word in re.finditer("[A-Za-z]+", site.text[74:80]) if word.start() < 5 and word.end() > 2)
    word = next((word[0] for word in words), "")
    element = (word if len(word) <= 2 else site.text[76:78].strip()).capitalize()
    if element and element not in (*chemical_symbols[1:], "D"):
        raise ValueError(f"line {site.number} gives the element {element!r} in columns 77 and 78, which is none")
    return element


def _are_aligned(sites: list[Record]) -> bool:
    """Whether the names show the format's rule, by which a one-letter symbol is in column 14 and others start in 13."""
    columns = set()
    for name, residue in {(site.name, site.residue) for site in sites}:
        found = possible_elements(name.strip(), residue)
        if len(found) == 1 and len(name.strip()) < 4:
            columns.add(name.find(letters_of(name)) + len(found[0]))
    # If all names start in one column, that says nothing.
    return columns == {2} and len({site.name[0].isalpha() for site in sites if len(site.name.strip()) < 4}) == 2


def _named_element(site: Record, is_aligned: bool) -> str:
    name = site.name.strip()
    found = possible_elements(name, site.residue)
    if is_aligned and len(found) == 2 and len(name) < 4:
        return found[site.name[0].isalpha()]
    return only_element(name, site.residue, site.number)


def _check_alternatives(sites: list[Record]) -> None:
    locations: dict[str, str] = {}
    for site in sites:
        location = site.text[16]
        if location.isalpha() and locations.setdefault(site.name + site.text[17:27], location) != location:
            raise ValueError(f"line {site.number} gives an atom a second, alternate location. Keep only one of each")


def _cell(structure: gemmi.Structure, record: Record) -> NDArray[np.float64]:
    group = re.sub(r"(?<=\S)  +\d+$", "", record.text[54:66].strip())  # Z may lie too far left
    if group.replace(" ", "").upper() not in ("", "P1", "P11"):
        raise ValueError(
            f"its space group is {group}, so it may list only some of the cell's atoms. "
            f"List them all, and write P 1 on line {record.number}"
        )
    cell = np.array(gemmi.UnitCell(*structure.cell.parameters).orth.mat.tolist()).T
    scale = np.array(structure.cell.frac.mat.tolist())
    if not np.allclose(scale, np.eye(3)) and not np.allclose(scale @ cell.T, np.eye(3), atol=0.01):
        raise ValueError(
            "its SCALE lines give another cell than CRYST1 does with a along x and b in the xy plane. "
            "Save it as CIF or extended XYZ"
        )
    return cell

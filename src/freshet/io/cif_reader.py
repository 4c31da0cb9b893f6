"""Builds a crystal from each block of a CIF, and checks it against what else the block states."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.cell import Cell

from freshet.io import space_groups
from freshet.io.atom_names import ELEMENTS, possible_elements
from freshet.io.cif_blocks import CifBlock, Items, cif_blocks, number_in
from freshet.io.masses import HYDROGEN_ISOTOPES, atoms_of
from freshet.io.space_groups import NO_SYMMETRY, Floats, Symmetry
from freshet.io.structure_checks import FULL_OCCUPANCY, PARTIAL_OCCUPANCY

_CELL_TAGS = [f"_cell_length_{axis}" for axis in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]
_OTHER_OPERATORS = ("_space_group_symop_magn_operation_xyz", "_space_group_symop_ssg_operation_algebraic")
_TYPE_SYMBOL = re.compile(r"([A-Za-z]{1,2})(?:[\d.]*[+-]?[\d.]*|_\w+)")  # Fe, Fe3+, Fe+3 or UFF's C_R
_GROUP_OF_ATOMS = re.compile(r"Wat|WAT|O-?H\d*[+-]?$|H2O|NH[34]|CH[234]")
# In Angstrom. Images of a site that are closer than its rounding explains are one atom, on a special position.
_LEAST_ROUNDING, _MOST_ROUNDING = 0.1, 0.4
_SAME_PLACE = 0.02
_OVERLAP = 0.5


class Site(NamedTuple):
    label: str
    symbol: str
    position: Floats
    rounding: float  # the unit of its last decimal
    multiplicity: float | None  # as stated


def cif_readers(lines: Iterable[str]) -> Iterator[Callable[[], Atoms]]:
    for block in filter(CifBlock.mentions_sites, cif_blocks(lines)):
        try:
            items = block.items()
            has_sites = bool(items.column("_atom_site_fract_x", "_atom_site_cartn_x"))
        except ValueError as fault:
            yield functools.partial(_fail, fault)
            continue
        if has_sites:
            yield functools.partial(_atoms, items)


def _fail(fault: ValueError) -> Atoms:
    raise fault


def _atoms(items: Items) -> Atoms:
    if "_atom_site_label_atom_id" in items:
        raise ValueError("it is a macromolecular mmCIF. Save it as PDB or extended XYZ")
    is_fractional = bool(items.column("_atom_site_fract_x"))
    sites = _sites(items, "fract" if is_fractional else "cartn")
    missing = [tag for tag in _CELL_TAGS if not items.text(tag)]
    if len(missing) == len(_CELL_TAGS) and not is_fractional:
        return atoms_of([site.symbol for site in sites], [site.position for site in sites])
    if missing:
        raise ValueError(
            f"it has {'fractional coordinates' if is_fractional else 'part of a cell'}, but no {missing[0]}"
        )
    cell = _cell([number_in(items.text(tag), tag) for tag in _CELL_TAGS])
    if not is_fractional:
        sites = [site._replace(position=site.position @ np.linalg.inv(cell), rounding=0) for site in sites]
    return _only_crystal(items, sites, cell)


def _cell(parameters: list[float]) -> Floats:
    cosines = np.cos(np.radians(parameters[3:]))
    if min(parameters) <= 0 or 1 - cosines @ cosines + 2 * cosines.prod() < 1e-10:
        raise ValueError(f"its lengths and angles, {' '.join(f'{each:g}' for each in parameters)}, make no cell")
    return np.array(Cell.new(parameters).array)


def _sites(items: Items, kind: str) -> list[Site]:
    count = len(items.column(f"_atom_site_{kind}_x"))

    def column(*names: str) -> list[str]:
        values = items.column(*(f"_atom_site_{name}" for name in names)) or [""] * count
        if len(values) != count:
            raise ValueError(f"its _atom_site_{names[0]} is not in the same loop as its coordinates")
        return values

    stated = column("site_symmetry_multiplicity", "symmetry_multiplicity")
    if not any(stated):
        stated = [re.sub(r"\D", "", letter) for letter in column("wyckoff_symbol", "wyckoff_label")]  # as in 8a
    names = ["label", "type_symbol", "occupancy", "attached_hydrogens", "calc_flag", *(f"{kind}_{x}" for x in "xyz")]
    sites = []
    for multiplicity, label, symbol, share, hydrogens, flag, *words in zip(stated, *map(column, names), strict=True):
        if flag.lower() == "dum":  # a centroid, or another point that is no atom
            continue
        label = label or symbol
        is_shared = len(re.findall("[A-Z]", symbol, re.IGNORECASE)) > 1 and re.search(r"[+/]\s*[\d.]*[A-Z]", symbol)
        if is_shared or re.match(r"0?\.\d", symbol) or number_in(share or "1", "_atom_site_occupancy") < FULL_OCCUPANCY:
            raise ValueError(f"at its site {label}, it {PARTIAL_OCCUPANCY}")
        if number_in(hydrogens or "0", "_atom_site_attached_hydrogens") or _GROUP_OF_ATOMS.match(symbol):
            raise ValueError(f"its site {label} has hydrogens with no positions. Add them as sites of their own")
        position = np.array([number_in(word, f"_atom_site_{kind} of {label}") for word in words])
        decimals = max(len(digits) for word in words for digits in ["00", *re.findall(r"\.(\d+)", word)])
        number = number_in(multiplicity, "multiplicity") if multiplicity else None
        sites.append(Site(label, _element(label, symbol), position, 10.0**-decimals, number))
    return sites


def _element(label: str, symbol: str) -> str:
    typed = _TYPE_SYMBOL.fullmatch(symbol)
    if typed and ((element := typed[1].capitalize()) in ELEMENTS or element == "D"):  # T is a zeolite's site
        return element
    if not symbol and (label.lower().startswith("wat") or re.match(r"O-H|NH4", label)):
        raise ValueError(f"its site {label} has hydrogens with no positions. Add them as sites of their own")
    found = possible_elements(symbol or label)
    if len(found) == 1:
        return found[0]
    fault = f"could be {' or '.join(found)}" if found else "names no element"
    raise ValueError(f"the site {label} {fault}. Give its element in the _atom_site_type_symbol column")


def _only_crystal(items: Items, sites: list[Site], cell: Floats) -> Atoms:
    """Where the symmetry is stated only in part, the block's other items must identify one crystal."""
    symmetries, rivals = _symmetries(items, cell)
    crystals: list[Atoms] = []
    faults = []
    for symmetry in symmetries:
        try:
            crystal = _crystal(sites, cell, symmetry)
            _check_formula(items, crystal, symmetry)
        except ValueError as fault:
            faults.append(fault)
            continue
        if not any(_are_same(crystal, other) for other in crystals):
            crystals.append(crystal)
    if not crystals:
        raise faults[0]
    if len(crystals) > 1:
        crystals = [each for each in crystals if _has_stated_size(items, each)] or crystals
    if len(crystals) > 1:
        choices = " or ".join(f"'{each.info['spacegroup']}' ({each.get_chemical_formula()})" for each in crystals[:6])
        raise ValueError(
            f"it does not say which origin or axes its space group has, and they give different crystals: {choices}. "
            "Give the right one as _space_group_name_H-M_alt, or list the symmetry operators"
        )
    for rival in rivals:
        if not any(_are_same(_expanded(sites, cell, setting), crystals[0]) for setting in rival):
            raise ValueError(
                f"it states two symmetries that disagree, {symmetries[0].name} and {rival[0].name}. "
                "Correct or remove the wrong one of its operators, Hall symbol, name and number"
            )
    return crystals[0]


def _symmetries(items: Items, cell: Floats) -> tuple[list[Symmetry], list[list[Symmetry]]]:
    """The settings that the most exact statement allows, and the other space groups that the block names."""
    operators = items.column("_space_group_symop_operation_xyz", "_symmetry_equiv_pos_as_xyz")
    hall = items.text("_space_group_name_hall", "_symmetry_space_group_name_hall")
    name = items.text("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m", "_space_group_name_h-m_full")
    number = items.text("_space_group_it_number", "_symmetry_int_tables_number")
    code = items.text("_space_group_it_coordinate_system_code", "_symmetry_space_group_setting")
    origin = code[:1] if code[:1] in ("1", "2") else ""
    named = space_groups.from_name(name, origin) if name else []
    statements = [
        [space_groups.from_operators(tuple(operators))] if operators else [],
        space_groups.from_hall_symbol(hall) if hall else [],
        named,
        space_groups.from_number(int(number), origin) if number.isdecimal() else [],
    ]
    if not any(statements[:3]) and (name or hall or (number and not statements[3])):
        raise ValueError(f"its space group {name or hall or number!r} is not known. List the symmetry operators")
    if not operators and items.column(*_OTHER_OPERATORS):
        raise ValueError("its symmetry is that of a magnetic or modulated structure. Save it with all atoms, in P 1")
    first, *others = [each for each in statements if each] or [[NO_SYMMETRY]]
    symmetries = space_groups.fitting(first, cell)
    if first is named and symmetries[0].setting and symmetries[0].setting.monoclinic_unique_axis() == "b":
        symmetries = symmetries[:1]  # the convention, where the cell has right angles
    # Programs write P 1 where they have not looked for the name.
    rivals = [each for each in others if not symmetries[0].is_setting_of(each[0]) and len(each[0].triplets) > 1]
    return symmetries, rivals


def _crystal(sites: list[Site], cell: Floats, symmetry: Symmetry) -> Atoms:
    atoms = _expanded(sites, cell, symmetry)
    if len(symmetry.triplets) > 1:
        _check_multiplicities(sites, atoms, symmetry)
        kinds = atoms.arrays["spacegroup_kinds"]
        for one, other, gap in _close_pairs(atoms, _OVERLAP):
            raise ValueError(
                f"in {symmetry.name}, its sites {sites[kinds[one]].label} and {sites[kinds[other]].label} give atoms "
                f"{gap:.2f} A apart. Correct the space group or, if the site is disordered, make an ordered supercell"
            )
    if symmetry.setting:
        atoms.info["spacegroup"] = symmetry.name
    return atoms


def _expanded(sites: list[Site], cell: Floats, symmetry: Symmetry) -> Atoms:
    """The symmetry images of each site. A site that repeats an earlier one is skipped."""
    longest = np.linalg.norm(cell, axis=1).max()
    tolerances = np.clip([2 * site.rounding * longest for site in sites], _LEAST_ROUNDING, _MOST_ROUNDING)
    orbits = [symmetry.orbit(site.position, cell, each) for site, each in zip(sites, tolerances, strict=True)]
    kinds = np.repeat(np.arange(len(sites)), list(map(len, orbits)))
    atoms = atoms_of([sites[kind].symbol for kind in kinds], np.vstack([np.empty((0, 3)), *orbits]) @ cell)
    atoms.cell, atoms.pbc = cell, True
    atoms.new_array("spacegroup_kinds", kinds)
    is_kept = np.ones(len(atoms), bool)
    for one, other, _ in _close_pairs(atoms, _SAME_PLACE if len(symmetry.triplets) == 1 else _LEAST_ROUNDING):
        first, second = sites[kinds[one]], sites[kinds[other]]
        if first.symbol != second.symbol:
            raise ValueError(f"with {first.label} and {second.label} at one place, it {PARTIAL_OCCUPANCY}")
        is_kept[other] = False
    kept: Atoms = atoms[is_kept]
    return kept


def _close_pairs(atoms: Atoms, distance: float) -> Iterator[tuple[int, int, float]]:
    from ase.neighborlist import neighbor_list  # slow to import

    pairs = zip(*neighbor_list("ijd", atoms, distance, max_nbins=max(1, len(atoms))), strict=True)
    return (pair for pair in pairs if pair[0] < pair[1])


def _are_same(one: Atoms, other: Atoms) -> bool:
    both = one + other
    twins = sum(both.numbers[i] == both.numbers[j] for i, j, _ in _close_pairs(both, _SAME_PLACE))
    return bool(len(one) == len(other) == twins)


def _check_multiplicities(sites: list[Site], atoms: Atoms, symmetry: Symmetry) -> None:
    """SHELXL-97 gives the order of the site's symmetry under this tag, and some programs give 1 throughout."""
    counts = np.bincount(atoms.arrays["spacegroup_kinds"], minlength=len(sites))
    stated = [(site, count) for site, count in zip(sites, counts, strict=True) if site.multiplicity and count]
    if all(site.multiplicity == 1 for site, _ in stated):
        return
    if all(site.multiplicity * count == len(symmetry.triplets) for site, count in stated):
        return
    for site, count in stated:
        if site.multiplicity != count:
            raise ValueError(
                f"its site {site.label} has the multiplicity {site.multiplicity:g}, but {symmetry.name} gives it "
                f"{count} atoms. Correct the space group, the coordinates or the multiplicity"
            )


def _stated_formula(items: Items) -> dict[str, float]:
    """Empty unless it is a plain sum, such as `Mg2 O4 Si`."""
    text, formula = items.text("_chemical_formula_sum"), defaultdict[str, float](float)
    part = r"([A-Z][a-z]?)(\d+\.?\d*|\.\d+)?\s*"
    if re.fullmatch(f"(?:{part})+", text) and not re.search("[A-Z]{2}", text):  # SI could be two elements
        for symbol, amount in re.findall(part, text):
            formula["H" if symbol in HYDROGEN_ISOTOPES else symbol] += float(amount or 1)
    return formula if ELEMENTS.issuperset(formula) and any(formula.values()) else {}


def _formula_units(items: Items) -> int:
    units = items.text("_cell_formula_units_z")
    return int(units) if units.isdecimal() else 0


def _has_stated_size(items: Items, atoms: Atoms) -> bool:
    return abs(sum(_stated_formula(items).values()) * _formula_units(items) - len(atoms)) < 0.5


def _check_formula(items: Items, atoms: Atoms, symmetry: Symmetry) -> None:
    """Z is often a placeholder, so it counts only as a sign that the symmetry is missing."""
    if not (formula := _stated_formula(items)):
        return
    counts, units, found = Counter(atoms.symbols), _formula_units(items), len(atoms) / sum(formula.values())
    is_wrong = any(
        abs(counts[each] - found * formula.get(each, 0)) > 0.25 + 0.005 * found for each in {*counts, *formula}
    )
    # pymatgen gives the whole cell's formula, and Z as well.
    is_whole_cell = found == 1 and all(count % max(units, 1) == 0 for count in counts.values())
    if is_wrong or (len(symmetry.triplets) == 1 and found < units - 0.25 and not is_whole_cell):
        stated = repr(items.text("_chemical_formula_sum")) + f" with Z = {units}" * bool(units)
        raise ValueError(
            f"its sites give {atoms.get_chemical_formula()} in {symmetry.name}, but its formula is {stated}. "
            "Add the atoms that are missing, such as hydrogens, or correct the space group or _chemical_formula_sum"
        )

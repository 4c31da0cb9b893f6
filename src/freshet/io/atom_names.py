"""Finds elements from force fields' atom names, where CA may be calcium or a carbon. Ambiguous names are refused."""

import functools
import re
from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii

# Names such as NH and OG never mean the superheavy elements with those symbols.
ELEMENTS = frozenset(chemical_symbols[1:104])
# So do these, unless they are spelled as symbols: `at` is ClayFF's aluminium, and TC3 a bead of Martini.
_RARE = frozenset(["Tc", "Pm", *chemical_symbols[84:104]]) - {"Th", "U", "Np", "Pu"}
# Force fields add any letters to these. Elsewhere a second letter may mean anything: `st` is ClayFF's silicon.
_ORGANIC = ("H", "C", "N", "O")
_AMINO_ACIDS = "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL"
_PROTONATION_STATES = "HID HIE HIP HSD HSE HSP HISA HISB HISD HISE HISH CYX CYM CYS2 ASH GLH ASPH GLUH LYN LYSH"
# A chain's ends may have N or C before the name.
_PROTEIN_RESIDUE = re.compile(rf"[NC]?(?:{'|'.join(f'{_AMINO_ACIDS} {_PROTONATION_STATES}'.split())})|ACE|NME|NMA")
_PROTEIN_ATOM = re.compile("[HCNO].*|S[GD]?")
_WATER_RESIDUE = re.compile("[PST]?W[FN]?|SOL|WAT|HOH|H2O")
_CHARMM_IONS = {"LIT": "Li", "SOD": "Na", "POT": "K", "RUB": "Rb", "CES": "Cs", "CAL": "Ca", "BAR": "Ba", "CLA": "Cl"}
_SHORTEST_BOND = 0.58  # of the sum of covalent radii; metals' multiple bonds reach 0.64
_LONGEST_BOND = 2.6  # in Angstrom, among light elements
_BEAD_ELEMENTS = frozenset(["B", "C", "N", "P", "S"])
_PROBED_ATOMS = 10


def letters_of(name: str) -> str:
    """HB for 1HB2, and Cl for Cl-."""
    found = re.search("[A-Za-z]+", name)
    return found[0] if found else ""


@functools.lru_cache(maxsize=4096)
def possible_elements(name: str, residue: str = "") -> tuple[str, ...]:
    """The elements that a name could mean: at most two, the shorter symbol first. Deuterium is D."""
    letters, residue = letters_of(name), residue.upper()
    first, both = letters[:1].upper(), letters[:2].capitalize()
    if letters.upper() == "D":
        return ("D",)
    if letters.upper() == "W" and _WATER_RESIDUE.fullmatch(residue):  # a coarse-grained bead
        return ()
    if name.upper().rstrip("+-") == residue.rstrip("+-"):  # an ion is named after its only atom
        if letters.capitalize() in ELEMENTS:
            return (letters.capitalize(),)
        if letters.upper() in _CHARMM_IONS:
            return (_CHARMM_IONS[letters.upper()],)
    if both in ELEMENTS and letters[:2] == both:
        return (both,)
    if _PROTEIN_RESIDUE.fullmatch(residue):
        return (first,) if _PROTEIN_ATOM.fullmatch(letters.upper()) else ()
    if first in _ORGANIC and "'" in name:  # a prime marks a sugar's atom
        return (first,)
    if letters.upper() in _CHARMM_IONS:
        both = _CHARMM_IONS[letters.upper()]
    elif len(letters) > 2 and first not in _ORGANIC:  # LIG or DUM is no lithium or uranium
        return ()
    if both not in ELEMENTS or both in _RARE:
        return (first,) if first in _ORGANIC else ()
    return tuple(symbol for symbol in dict.fromkeys([first, both]) if symbol in ELEMENTS)


def only_element(name: str, residue: str, line: int) -> str:
    found = possible_elements(name, residue)
    if len(found) == 1:
        return found[0]
    if found:
        either = " or ".join(found)
        raise ValueError(f"the atom {name} on line {line} could be {either}. Rename it {either}, spelled just so")
    raise ValueError(
        f"the atom {name!r} on line {line} names no element. Rename it after its element, or save the structure as "
        "extended XYZ. Virtual sites and coarse-grained beads are not atoms"
    )


def check_named_elements(atoms: Atoms, names: Sequence[str]) -> None:
    """Refuses elements that were taken from names if the geometry shows that the names mean something else."""
    symbols = atoms.get_chemical_symbols()
    is_renamed = np.array([name.capitalize() != symbol for name, symbol in zip(names, symbols, strict=True)], bool)
    is_doubtful = is_renamed | np.array([len(symbol) == 2 and symbol[0] in _ORGANIC for symbol in symbols], bool)
    # A molecule's atoms follow one another, so there is no need to search for neighbours.
    gaps, radii = np.linalg.norm(np.diff(atoms.positions, axis=0), axis=1), covalent_radii[atoms.numbers]
    is_close = (gaps > 0) & (gaps < _SHORTEST_BOND * (radii[1:] + radii[:-1])) & (is_doubtful[1:] | is_doubtful[:-1])
    if is_close.any():
        at = is_close.argmax()
        raise ValueError(
            f"its atoms {names[at]} and {names[at + 1]} are {gaps[at]:.2f} A apart, too close for {symbols[at]} and "
            f"{symbols[at + 1]}. Rename them after their elements, or remove a virtual site"
        )
    if "H" in symbols:
        return
    united = [name for name in names if re.fullmatch("CH[34]", name, re.IGNORECASE)]
    if united or (len(atoms) > 1 and is_renamed.all() and _BEAD_ELEMENTS.issuperset(symbols) and _are_apart(atoms)):
        raise ValueError(
            f"its site {(united or names)[0]} looks like a united atom or a coarse-grained bead. Give every atom, "
            "or save the structure as extended XYZ if it is one"
        )


def _are_apart(atoms: Atoms) -> bool:
    probes = atoms.positions[:_PROBED_ATOMS]
    return all((np.linalg.norm(atoms.positions - probe, axis=1) < _LONGEST_BOND).sum() == 1 for probe in probes)

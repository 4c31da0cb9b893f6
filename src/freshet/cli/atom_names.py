"""Finds elements from force fields' names of atoms, where CA may be calcium or a carbon. What stays open is refused."""

import functools
import re

from ase.data import chemical_symbols

# The names of heavier elements, such as NH and OG, always mean something else.
_ELEMENTS = frozenset(chemical_symbols[1:104])
_AMINO_ACIDS = "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL"
_PROTONATION_STATES = "HID HIE HIP HSD HSE HSP HISA HISB HISD HISE HISH CYX CYM CYS2 ASH GLH ASPH GLUH LYN LYSH"
# A chain's ends may have N or C before the name.
_PROTEIN_RESIDUE = re.compile(rf"[NC]?(?:{'|'.join(f'{_AMINO_ACIDS} {_PROTONATION_STATES}'.split())})|ACE|NME|NMA")
_CHARMM_IONS = {"LIT": "Li", "SOD": "Na", "POT": "K", "RUB": "Rb", "CES": "Cs", "CAL": "Ca", "BAR": "Ba", "CLA": "Cl"}


def letters_of(name: str) -> str:
    """HB for 1HB2, and Cl for Cl-."""
    found = re.search("[A-Za-z]+", name)
    return found[0] if found else ""


@functools.lru_cache(maxsize=4096)
def possible_elements(name: str, residue: str) -> tuple[str, ...]:
    """None, one, or two with the shorter symbol first."""
    letters = letters_of(name)
    first, both = letters[:1].upper(), letters[:2].capitalize()
    if name.upper().rstrip("+-") == residue.upper().rstrip("+-"):  # an ion is named after its only atom
        if letters.capitalize() in _ELEMENTS:
            return (letters.capitalize(),)
        if letters.upper() in _CHARMM_IONS:
            return (_CHARMM_IONS[letters.upper()],)
    if both in _ELEMENTS and letters[:2] == both:
        return (both,)
    if first in _ELEMENTS and (_PROTEIN_RESIDUE.fullmatch(residue) or "'" in name):  # a prime marks a sugar's atom
        return (first,)
    if letters.upper() in _CHARMM_IONS:
        both = _CHARMM_IONS[letters.upper()]
    elif len(letters) > 2 and first not in _ELEMENTS:  # LIG or DUM is no lithium or uranium
        return ()
    return tuple(symbol for symbol in dict.fromkeys([first, both]) if symbol in _ELEMENTS)


def only_element(name: str, residue: str, line: int) -> str:
    found = possible_elements(name, residue)
    if len(found) == 1:
        return found[0]
    if found:
        either = " or ".join(found)
        raise ValueError(f"the atom {name} on line {line} could be {either}. Rename it {either}, spelled just so")
    raise ValueError(f"the atom {name!r} on line {line} names no element. Rename it, or remove a virtual site")

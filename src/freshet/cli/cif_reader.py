"""Reads a CIF's blocks through ASE, which would skip faulty rows and guess at symbols in capitals."""

import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers


def cif_readers(path: Path) -> Iterator[Callable[[], Atoms]]:
    from ase.io.cif import parse_cif  # slow to import

    blocks = parse_cif(str(path))
    while True:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Wrong number")  # of values in a row, which ASE would leave out
            block = next(blocks, None)
        if block is None:
            return
        tag = "_atom_site_type_symbol" if "_atom_site_type_symbol" in block else "_atom_site_label"
        if tag in block:
            yield functools.partial(_cif_atoms, block, tag)


def _cif_atoms(block: Any, tag: str) -> Atoms:
    from ase.io.cif import CIFBlock

    sites = np.atleast_1d(block[tag]).astype(str).tolist()
    capitalise = _capitalise_label if tag == "_atom_site_label" else str.capitalize
    # ASE would read SI as sulphur.
    return CIFBlock(block.name, {**block, **_cif_numbers(block), tag: list(map(capitalise, sites))}).get_atoms()


def _cif_numbers(block: Any) -> dict[str, Any]:
    """Those of the geometry. ASE keeps as text what is quoted or is no number."""
    if "_atom_site_fract_x" in block and (missing := [tag for tag in block.cell_tags if tag not in block]):
        raise ValueError(f"it has fractional coordinates, but no {missing[0]}")  # ASE would take them for Angstrom

    def number(tag: str, value: Any) -> Any:
        if isinstance(value, list):
            return [number(tag, each) for each in value]
        try:
            return value if tag.endswith("occupancy") and value in ("?", ".") else float(value)
        except ValueError:
            raise ValueError(f"its {tag} is {value!r}, which is not a number") from None

    tags = [*block.cell_tags, *(f"_atom_site_{name}" for name in ("fract_x", "fract_y", "fract_z", "occupancy"))]
    return {tag: number(tag, block[tag]) for tag in tags if tag in block}


def _capitalise_label(label: str) -> str:
    first, both = label[:1].upper(), label[:2].capitalize()
    if first not in atomic_numbers:
        return label.capitalize()
    if len(both) == 2 and both in atomic_numbers and label[:2] != both:
        raise ValueError(f"the site {label} could be {first} or {both}. Add an _atom_site_type_symbol column")
    return first + label[1:]

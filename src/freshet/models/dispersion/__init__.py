"""D3 dispersion, as an operator to add to a model. NOTICE says where the tables come from."""

import difflib
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase.units import Bohr, Hartree

from freshet.errors import ModelError
from freshet.graph import Dispersion, Floats

_TABLES = Path(__file__).parent
_DAMPINGS = {"d3bj": "bj", "d3zero": "zero"}
# In Bohr, as in the dftd3 package.
_CUTOFF, _COORDINATION_CUTOFF = 60, 40


def d3_term(elements: Sequence[int], dispersion: object, xc: object) -> Dispersion:
    """For a model with these atomic numbers. One that D3 lacks fails only in a structure that has it."""
    damping = _DAMPINGS.get(dispersion.lower()) if isinstance(dispersion, str) else None
    if damping is None:
        raise ModelError(f"dispersion must be {' or '.join(map(repr, _DAMPINGS))}, not {dispersion!r}.")
    s6, s8, first, second = _fit(damping, xc)
    tables = _element_tables()
    rows = np.where(np.less(elements, len(tables["coordination"])), elements, 0)  # row 0 has no references
    pairs = np.ix_(rows, rows)
    c8_over_c6 = 3 * np.outer(tables["moment_ratios"][rows], tables["moment_ratios"][rows])
    if damping == "bj":
        radii = np.stack([first * np.sqrt(c8_over_c6) + second] * 2, axis=-1)
    else:
        radii = tables["pair_radii"][pairs][..., None] * [first, second]
    return Dispersion(
        zero_damping=damping == "zero",
        cutoff=_CUTOFF * Bohr,
        coordination_cutoff=_COORDINATION_CUTOFF * Bohr,
        bonds=np.add.outer(tables["covalent_radii"][rows], tables["covalent_radii"][rows]) * Bohr,
        references=tables["coordination"][rows],
        c6=tables["c6"][pairs].reshape(len(rows), len(rows), -1) * Hartree * Bohr**6,
        weights=np.stack([np.full_like(c8_over_c6, s6), s8 * c8_over_c6 * Bohr**2], axis=-1),
        radii=radii * Bohr,
    )


@functools.cache
def _element_tables() -> dict[str, Floats]:
    with np.load(_TABLES / "elements.npz") as tables:
        return dict(tables)


def _fit(damping: str, xc: object) -> list[float]:
    if not isinstance(xc, str):
        raise ModelError(f"Dispersion needs xc, the functional of the model's training, such as 'pbe'; not {xc!r}.")
    table = json.loads((_TABLES / "functionals.json").read_text())
    fits: dict[str, list[float]] = {_plain(name): fit for name, fit in table[damping].items()}
    fits |= {_plain(alias): fits[_plain(name)] for alias, name in table["aliases"].items() if _plain(name) in fits}
    if _plain(xc) not in fits:
        similar = ", ".join(difflib.get_close_matches(_plain(xc), fits, 5, cutoff=0))
        raise ModelError(f"d3{damping} has no parameters for the functional {xc!r}. The nearest names are {similar}.")
    return fits[_plain(xc)]


def _plain(name: str) -> str:
    return re.sub("[-_/]", "", name.lower()).replace("ω", "w")

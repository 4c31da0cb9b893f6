"""Turns what a file says of its symmetry into operators, with gemmi's tables, and applies them to sites."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import gemmi
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_CELL_MISFIT = 0.02  # relative change of the metric under an operator
# ICSD writes S and Z for the two origins.
_ORIGIN = re.compile(r"(?:\s*:\s*|\s+O|\s*[(,]?\s*origin\s*(?:choice)?\s*)([12])\s*\)?$|\s*:?\s*([SZ])$", re.IGNORECASE)
_SNAPPINGS = 4


class Symmetry(NamedTuple):
    triplets: tuple[str, ...]  # such as -x,y+1/2,z
    setting: gemmi.SpaceGroup | None  # if it is in gemmi's table

    @property
    def name(self) -> str:
        return self.setting.xhm() if self.setting else f"a group of {len(self.triplets)} operators"

    @property
    def matrices(self) -> Floats:
        """[operators, 4, 4]: the rotation and translation of fractional coordinates."""
        return _matrices(self.triplets)

    def is_setting_of(self, other: "Symmetry") -> bool:
        """Outside the table, as with a shifted origin or a primitive cell, only the point groups are compared."""
        if self.setting and other.setting:
            return self.setting.number == other.setting.number
        return _point_group(self.matrices) == _point_group(other.matrices)

    def misfit(self, cell: Floats) -> float:
        """How far the operators are from being rigid motions in this cell."""
        metric, rotations = cell @ cell.T, self.matrices[:, :3, :3]
        lengths = np.sqrt(np.diag(metric))
        return float(
            abs((rotations.transpose(0, 2, 1) @ metric @ rotations - metric) / np.outer(lengths, lengths)).max()
        )

    def orbit(self, site: Floats, cell: Floats, tolerance: float) -> Floats:
        """A site's distinct images. If some lie within `tolerance`, in Angstrom, it moves to their special position."""
        matrices = self.matrices
        for _ in range(_SNAPPINGS):
            steps = _nearest(matrices[:, :3, :3] @ site + matrices[:, :3, 3] - site)
            site = site + steps[np.linalg.norm(steps @ cell, axis=1) < tolerance].mean(axis=0)
        images: Floats = np.round(matrices[:, :3, :3] @ site + matrices[:, :3, 3], 14) % 1
        is_same = abs(_nearest(images[:, None] - images)).max(axis=2) < 1e-5
        return np.compress(~np.tril(is_same, -1).any(axis=1), images, axis=0)


NO_SYMMETRY = Symmetry(("x,y,z",), gemmi.SpaceGroup(1))


@functools.lru_cache(maxsize=256)
def from_operators(listed: tuple[str, ...]) -> Symmetry:
    operators = {}
    for text in listed:
        try:
            operator = gemmi.Op(text).wrap()
        except RuntimeError:
            raise ValueError(f"its symmetry operator {text!r} is not of the form '-x, y+1/2, z'") from None
        operators[operator.triplet()] = operator
    triplets = tuple(dict.fromkeys(["x,y,z"] * ("x,y,z" not in operators) + list(operators)))
    if not _is_closed(_matrices(triplets)):
        raise ValueError(
            "its symmetry operators do not form a group, so some are missing or wrong. List all of them, with the "
            "centring translations, or leave the list out and give the space group's name"
        )
    return Symmetry(triplets, gemmi.find_spacegroup_by_ops(gemmi.GroupOps(list(map(gemmi.Op, triplets)))))


def from_hall_symbol(symbol: str) -> list[Symmetry]:
    try:
        operators = gemmi.symops_from_hall(symbol)
    except RuntimeError:
        return []
    setting = gemmi.find_spacegroup_by_ops(operators)
    return [_tabulated(setting.xhm()) if setting else Symmetry(_triplets(operators), None)]


def from_name(name: str, origin: str = "") -> list[Symmetry]:
    """The settings that a Hermann-Mauguin symbol could mean. `origin` is 1, 2 or empty."""
    name = re.sub(r"(?<=\d)(?:\((\d)\)|_(\d))", r"\1\2", name).replace("_", " ")  # P2(1)/c and P2_1/c
    name = re.sub(r"\s*\((?:No\.?\s*)?\d+\)$", "", name).strip()
    if found := _ORIGIN.search(name):
        name, origin = name[: found.start()], found[1] or "12"["SZ".index(found[2].upper())]
    # In a full symbol, such as P 21/n 21/m 21/a, the planes alone name the group.
    lattice, *axes = name.split() or [""]
    planes = [axis.rpartition("/")[2] for axis in axes]
    spellings = [name, " ".join([lattice, *axes[:1], *planes[1:]]), " ".join([lattice, *planes])]
    setting = next(filter(None, map(gemmi.find_spacegroup_by_name, spellings[: 3 if len(axes) > 1 else 1])), None)
    axis = "".join(name.split())[1:]
    if setting is None or (setting.crystal_system_str() == "monoclinic" and len(axis) < len(_packed(setting)) - 1):
        # A short monoclinic symbol does not say which axis is unique.
        wanted = [f"{name[:1]}{form}".lower() for form in (f"1{axis}1", f"11{axis}", f"{axis}11")]
        settings = [each for form in wanted for each in _table() if 3 <= each.number <= 15 and _packed(each) == form]
        if setting and not settings:
            settings = [setting]
    else:
        states_axes = setting.ext in "HR" and (name[:1] in "Hh" or name[-1:] in "HhRr")
        settings = [setting] if states_axes else [each for each in _table() if each.hm == setting.hm]
    return _of_origin(settings, origin)


def from_number(number: int, origin: str = "") -> list[Symmetry]:
    """All of that group's settings in the International Tables."""
    return _of_origin([each for each in _table()[:530] if each.number == number], origin)


def fitting(symmetries: list[Symmetry], cell: Floats) -> list[Symmetry]:
    """The settings that fit the cell best. This decides the unique axis, and rhombohedral or hexagonal axes."""
    misfits = [symmetry.misfit(cell) for symmetry in symmetries]
    if min(misfits) > _CELL_MISFIT:
        raise ValueError(f"its cell does not have the symmetry of {symmetries[0].name}. Correct the one or the other")
    return [each for each, misfit in zip(symmetries, misfits, strict=True) if misfit < min(misfits) + 1e-9]


@functools.cache
def _table() -> list[gemmi.SpaceGroup]:
    return list(gemmi.spacegroup_table())


def _packed(setting: gemmi.SpaceGroup) -> str:
    return setting.hm.replace(" ", "").lower()


def _of_origin(settings: list[gemmi.SpaceGroup], origin: str) -> list[Symmetry]:
    return [_tabulated(each.xhm()) for each in settings if not origin or each.ext not in "12" or each.ext == origin]


@functools.cache
def _tabulated(name: str) -> Symmetry:
    """In ASE's order where it has this setting, so that an atom has the index that ASE's tools show for it."""
    from ase.spacegroup import Spacegroup  # slow to import

    setting = next(each for each in _table() if each.xhm() == name)
    triplets = _triplets(setting.operations())
    if setting.number > 1:
        operator, ordered = gemmi.Op(), []
        for rotation, translation in Spacegroup(setting.number, 2 if setting.ext in "2R" else 1).get_symop():
            operator.rot = (gemmi.Op.DEN * rotation).tolist()
            operator.tran = np.rint(gemmi.Op.DEN * translation).astype(int).tolist()
            ordered.append(operator.wrap().triplet())
        if sorted(ordered) == sorted(triplets):
            triplets = tuple(ordered)
    return Symmetry(triplets, setting)


def _triplets(operators: Iterable[gemmi.Op]) -> tuple[str, ...]:
    return tuple(operator.wrap().triplet() for operator in operators)


@functools.lru_cache(maxsize=256)
def _matrices(triplets: tuple[str, ...]) -> Floats:
    return np.array([gemmi.Op(triplet).float_seitz() for triplet in triplets], float)


def _is_closed(matrices: Floats) -> bool:
    def keys(stack: Floats) -> set[bytes]:
        whole = np.rint(stack.reshape(-1, 4, 4) * gemmi.Op.DEN).astype(np.int16)
        whole[:, :3, 3] %= gemmi.Op.DEN
        return set(whole.reshape(-1, 16).view("V32").ravel().tolist())

    is_invertible = np.allclose(abs(np.linalg.det(matrices)), 1)
    return is_invertible and keys(matrices[:, None] @ matrices) == keys(matrices)


def _point_group(matrices: Floats) -> list[tuple[int, int]]:
    """The determinant and trace of each rotation, which no change of axes alters."""
    rotations = np.unique(matrices[:, :3, :3], axis=0)
    return sorted((round(np.linalg.det(rotation)), round(np.trace(rotation))) for rotation in rotations)


def _nearest(steps: Floats) -> Floats:
    return steps - np.rint(steps)

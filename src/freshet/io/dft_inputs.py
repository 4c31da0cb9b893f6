"""Input files of electronic-structure programs, in which ASE would miss a flag, a unit, a mass or a velocity."""

import io
import re
import warnings
from collections.abc import Callable

import numpy as np
from ase import Atoms, units
from ase.constraints import FixAtoms, FixCartesian, FixedLine, FixedPlane
from ase.io.formats import ioformats

from freshet.io.masses import element_of_mass, set_unusual_masses

_ESPRESSO_CARD = re.compile(r"\s*(atomic_(species|positions)|cell_parameters|constraints)\b(?!\s*=)", re.IGNORECASE)
_CASTEP_LENGTHS = {"ang": 1.0, "bohr": units.Bohr, "a0": units.Bohr, "nm": 10.0, "cm": 1e8, "m": 1e10}
_CASTEP_TIMES = {"fs": units.fs, "ps": 1e3 * units.fs, "ns": 1e6 * units.fs, "s": units.second}


def read_aims(lines: list[str]) -> Atoms:
    rows = [words for line in lines if (words := line.partition("#")[0].lower().split())]
    owner = ""
    for words in rows:
        if words[0] in ("atom", "atom_frac", "lattice_vector", "empty", "pseudocore"):
            owner = words[0]
            words[4:5] = map(str.capitalize, words[4:5])
        elif words[0] == "constrain_relaxation":
            words[1] = {"t": ".true.", "f": ".false."}.get(words[1].strip(".")[:1], words[1])
            if words[1] != ".false." and not owner.startswith("atom"):  # ASE would fix the last atom
                raise ValueError(f"it has constrain_relaxation on a {owner or 'line before any atom'}. Remove that")
    return _read("aims", list(map(" ".join, rows)))


def read_espresso(lines: list[str]) -> Atoms:
    from ase.io.espresso import get_atomic_positions, get_atomic_species, read_fortran_namelist  # slow to import

    lines = [re.split("[!#]", line)[0].upper() if _ESPRESSO_CARD.match(line) else line for line in lines]
    lines = [line for line in lines if not line.lstrip().startswith(("!", "#"))]
    if any(line.split() == ["CONSTRAINTS"] for line in lines):
        raise ValueError("its CONSTRAINTS card can't be applied. Remove it")
    atoms = _read("espresso-in", lines)
    settings, cards = read_fortran_namelist(io.StringIO("\n".join(lines)))
    masses = {label: mass for label, mass, _ in get_atomic_species(cards, settings["system"]["ntyp"])}
    labels = [label for label, _, _ in get_atomic_positions(cards, len(atoms), np.eye(3), 1)]
    set_unusual_masses(atoms, [masses.get(label, 0) for label in labels])
    if charge := settings["system"].get("tot_charge"):
        atoms.info["charge"] = charge
    return atoms


def read_castep_cell(lines: list[str]) -> Atoms:
    from ase.io.castep import read_freeform  # slow to import

    lines = [re.sub(r"^\s*([A-Za-z]{1,2})(?=[\s:].*\d)", lambda found: found[1].capitalize(), line) for line in lines]
    lines = ["bohr" if line.strip().lower() == "a0" else line for line in lines]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that CASTEP is not installed
        warnings.filterwarnings("error", ".*(invalid unit|linearly dependent|statements attached)")
        blocks = {key.lower(): str(value) for key, (value, _) in read_freeform(io.StringIO("\n".join(lines))).items()}
        atoms = _read("castep-cell", lines)
    atoms.calc = None
    equations = [words[0] for row in blocks.get("ionic_constraints", "").splitlines() if (words := row.split())]
    if len(set(equations)) < len(equations) or "nonlinear_constraints" in blocks:
        raise ValueError("it has a constraint that joins several atoms, which can't be applied. Remove it")
    atoms.constraints = list(map(_along_axes, atoms.constraints))
    if blocks.get("fix_all_ions", "").lower().strip(".").startswith("t"):
        atoms.constraints = [FixAtoms(range(len(atoms)))]
    if "ionic_velocities" in blocks:
        atoms.set_velocities(_castep_velocities(blocks["ionic_velocities"], atoms))
    return atoms


def read_gaussian(lines: list[str]) -> Atoms:
    route = " ".join(lines[: lines.index("")] if "" in lines else lines)
    if re.search(r"\bunits?\s*[=(]+[^)\s]*\b(au|bohrs?)\b", route, re.IGNORECASE):
        raise ValueError("its route asks for atomic units, which ASE would read as Angstrom. Save it in Angstrom")
    atoms = _read("gaussian-in", [*lines, "", ""], attach_calculator=True)
    parameters, atoms.calc = atoms.calc.parameters, None
    if parameters.get("charge"):
        atoms.info["charge"] = parameters["charge"]
    if parameters.get("mult", 1) != 1:
        atoms.info["spin"] = parameters["mult"]
    return atoms


def read_gpumd(lines: list[str]) -> Atoms:
    """GPUMD's old xyz.in, whose flag 0 ASE takes for periodic."""
    atoms = _read("gpumd", lines)
    atoms.pbc = [int(flag) for flag in lines[1].split()[:3]]
    for mass in set(atoms.get_masses()):
        if element_of_mass(mass) is None:
            raise ValueError(f"it gives a mass of {mass:g}, which does not show its element. Save it as extended XYZ")
    return atoms


def read_turbomole(lines: list[str]) -> Atoms:
    if any(re.match(r"\s*\$(periodic\s+[123]|coord\s+(frac|angs))", line, re.IGNORECASE) for line in lines):
        raise ValueError("ASE reads such a file only as a molecule in Bohr. Save it as extended XYZ")
    return _read("turbomole", [line.lower() for line in lines])


INPUT_READERS: dict[str, Callable[[list[str]], Atoms]] = {
    "aims": read_aims,
    "castep-cell": read_castep_cell,
    "espresso-in": read_espresso,
    "gaussian-in": read_gaussian,
    "gpumd": read_gpumd,
    "turbomole": read_turbomole,
}


def _read(kind: str, lines: list[str], **options: object) -> Atoms:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # that a reader will move, which users can do nothing about
        atoms: Atoms = next(ioformats[kind].read(io.StringIO("\n".join([*lines, ""])), **options))
    return atoms


def _along_axes(constraint: object) -> object:
    """CASTEP fixes a coordinate by a plane, and two by a line."""
    if isinstance(constraint, FixedPlane | FixedLine) and np.count_nonzero(constraint.dir) == 1:
        return FixCartesian(constraint.index, (constraint.dir != 0) == isinstance(constraint, FixedPlane))
    return constraint


def _castep_velocities(block: str, atoms: Atoms) -> np.ndarray:
    rows = [line.split() for line in block.splitlines()]
    unit = rows.pop(0)[0].lower() if len(rows[0]) == 1 else "ang/ps"
    length, _, time = unit.partition("/")
    if unit != "auv" and (length not in _CASTEP_LENGTHS or time not in _CASTEP_TIMES):
        raise ValueError(f"its IONIC_VELOCITIES are in {unit}, which is not known. Give them in ang/ps")
    is_labelled = any(len(row) > 3 for row in rows)
    if len(rows) != len(atoms) or (is_labelled and [row[0].partition(":")[0] for row in rows] != list(atoms.symbols)):
        raise ValueError("its IONIC_VELOCITIES should have one line for each atom, in the order of the positions")
    size = units.Bohr / units.AUT if unit == "auv" else _CASTEP_LENGTHS[length] / _CASTEP_TIMES[time]
    return np.array([[float(word) * size for word in row[-3:]] for row in rows])

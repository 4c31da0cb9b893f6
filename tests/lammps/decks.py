"""Builds one LAMMPS input from many systems, because a launch costs more than a small system does."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase.data import atomic_masses, atomic_numbers
from frames import TOLERANCES, assert_results, calculated, read_frames

FORCES, TOTALS, PER_ATOM, HEAT_FLUX = range(4)  # each asks the pair style for more than the one before

# For each level: its computes, its dump's columns, and the global values, which a dump takes as per-atom variables.
_LEVELS = [
    ({}, "id type proc mass x y z vx vy vz fx fy fz", {}),
    (
        {"pressure": "pressure NULL virial"},
        "",
        {"energy": "c_thermo_pe"} | {f"pressure{k}": f"c_pressure[{k}]" for k in range(1, 7)},
    ),
    ({"energies": "pe/atom", "virials": "stress/atom NULL virial"}, "c_energies c_virials[*]", {}),
    (
        {
            "kinetic": "ke/atom",
            "centroid": "centroid/stress/atom NULL virial",
            "flux": "heat/flux kinetic energies centroid",
        },
        "c_centroid[*]",
        {f"flux{k}": f"c_flux[{k}]" for k in range(1, 4)},
    ),
]


@dataclass(frozen=True)
class Recording:
    path: Path
    elements: tuple
    units: str
    model: Path | str | tuple  # a committee
    head: str | None
    dtype: str
    dispersion: tuple = ()

    @property
    def frames(self):
        frames = read_frames(self.path, self.elements, self.units)
        assert frames
        return frames

    def assert_equals_calculator(self):
        for frame in self.frames:
            expected = calculated(frame.atoms, self.model, self.head, self.dispersion)
            assert_results(frame, expected, TOLERANCES[self.dtype.replace("auto", "float64")], f"in {self.path}")


class Deck:
    def __init__(self, lammps, folder, model):
        self.lammps, self.folder = lammps, folder
        self.model, self.head, self.device, self.dtype = model, None, "cpu", "float64"
        self.elements, self.units = (), "metal"
        self.dispersion = ()  # a damping and a functional
        self._lines, self._recordings = [], []

    def add(self, commands):
        self._lines += textwrap.dedent(commands).strip().splitlines()

    def clear(self):
        if self._lines:
            self.add("clear")
        if self.lammps.plugin:
            self.add(f'plugin load "{self.lammps.plugin}"')

    def read(self, atoms, elements=None, types=None, ids=None, units="metal", boundary=None, bonds=None, settings=""):
        """Starts afresh with these atoms. `elements` has one for each type, and `settings` come before the box."""
        self.elements, self.units = tuple(elements or sorted(set(atoms.symbols))), units
        if types is None:
            types = [self.elements.index(symbol.replace("X", "NULL")) + 1 for symbol in atoms.symbols]
        data = self.folder / f"line-{len(self._lines)}.data"
        data.write_text(
            _data_file(atoms, self.elements, types, range(1, len(atoms) + 1) if ids is None else ids, bonds)
        )
        self.clear()
        self.add(f"units {units}\natom_style {'atomic' if bonds is None else 'full'}")
        self.add(f"boundary {boundary or ' '.join('p' if periodic else 'f' for periodic in atoms.pbc)}")
        self.add(settings)
        self.add(f"read_data {data.name}")
        # A thin skin makes short runs rebuild their lists.
        self.add("neighbor 0.4 bin\nneigh_modify every 1 delay 0 check yes")

    @property
    def style(self):
        d3 = " dispersion {} xc {}".format(*self.dispersion) if self.dispersion else ""
        return f"freshet device {self.device} dtype {self.dtype}{d3}" + (f" head {self.head}" if self.head else "")

    @property
    def coefficients(self):
        models = self.model if isinstance(self.model, tuple) else [self.model]
        return " ".join([*(f'"{model}"' for model in models), *self.elements])

    def use_freshet(self):
        self.add(f"pair_style {self.style}\npair_coeff * * {self.coefficients}")

    def start(self, atoms, **options):
        self.read(atoms, **options)
        self.use_freshet()

    def record(self, commands="run 0", level=PER_ATOM, every=1, check=True, columns=()):
        """Dumps the steps of these commands. With `check`, `run` compares each of them with the calculator."""
        computes, columns, variables = {}, list(columns), {}
        for more_computes, more_columns, more_variables in _LEVELS[: level + 1]:
            computes |= more_computes
            columns += [more_columns, *(f"v_{name}" for name in more_variables)]
            variables |= more_variables
        path = self.folder / f"line-{len(self._lines)}.dump"
        self._lines += [f"compute {name} all {style}" for name, style in computes.items()]
        for name, formula in variables.items():
            self.add(f"variable global_{name} equal {formula}\nvariable {name} atom v_global_{name}")
        self.add(f"dump recording all custom {every} {path.name} {' '.join(columns)}")
        self.add("dump_modify recording sort id format float %.17g first yes")
        self.add(commands)
        self._lines += ["undump recording", *(f"uncompute {name}" for name in reversed(computes))]
        recording = Recording(path, self.elements, self.units, self.model, self.head, self.dtype, self.dispersion)
        if check:
            self._recordings.append(recording)
        return recording

    def launch(self, ranks=2, **options):
        (self.folder / "in.lmp").write_text("\n".join(self._lines) + "\n")
        return self.lammps.run(self.folder, "in.lmp", ranks, **options)

    def run(self, ranks=2, **options):
        output = self.launch(ranks, **options).assert_success()
        for recording in self._recordings:
            recording.assert_equals_calculator()
        return output


def _data_file(atoms, elements, types, ids, bonds):
    """The atoms are turned with their cell into LAMMPS's orientation. Bonds are pairs of IDs."""
    cell, rotation = atoms.cell.standard_form()
    lines = ["Test structure", "", f"{len(atoms)} atoms", f"{len(elements)} atom types"]
    if bonds:
        lines += [f"{len(bonds)} bonds", "1 bond types"]
    lines += [f"0 {cell[k, k]:.17g} {axis}lo {axis}hi" for k, axis in enumerate("xyz")]
    if np.abs(tilts := cell[[1, 2, 2], [0, 0, 1]]).max() > 1e-12:
        lines.append(f"{_words(tilts)} xy xz yz")
    lines += ["", "Masses", ""]
    lines += [f"{k} {atomic_masses[atomic_numbers.get(name, 18)]}" for k, name in enumerate(elements, 1)]
    lines += ["", "Atoms", ""]
    for label, kind, position in zip(ids, types, atoms.get_positions(wrap=True) @ rotation.T, strict=True):
        lines.append(f"{label} {kind if bonds is None else f'1 {kind} 0'} {_words(position)}")
    if bonds:
        lines += ["", "Bonds", "", *(f"{k} 1 {first} {second}" for k, (first, second) in enumerate(bonds, 1))]
    return "\n".join(lines) + "\n"


def _words(numbers):
    return " ".join(f"{number:.17g}" for number in numbers)

"""What LAMMPS computed at one step, read from a dump, and its comparison with the calculator."""

import functools
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from freshet import FreshetCalculator


@dataclass(frozen=True)
class Units:
    """LAMMPS's own factors, which differ from today's constants in the eighth figure."""

    electronvolt: float  # from eV to energy
    pressure_volume: float  # from energy to pressure times volume
    mass_speed_squared: float  # from mass times speed squared to energy


UNITS = {
    "metal": Units(1, 1.6021765e6, 1.0364269e-4),
    "real": Units(23.060549, 68568.415, 48.88821291**2),
}
TOLERANCES = {"float64": 1e-8, "float32": 2e-5}  # of the largest value, or of 1 eV or 1 eV/A if that is more
_TO_VOIGT = [0, 1, 2, 5, 4, 3]
_TO_MATRIX = [[0, 3, 4], [6, 1, 5], [7, 8, 2]]


@dataclass(frozen=True)
class Frame:
    """In eV and A, but velocities and masses are in the deck's units. Virials are dE/dstrain, in ASE's order."""

    step: int
    atoms: Atoms  # an atom of a NULL type is an X
    columns: dict
    units: Units

    def _table(self, prefix):
        return np.stack([column for name, column in self.columns.items() if name.startswith(prefix)], axis=1)

    def _virial(self, prefix):
        return self._table(prefix) / self.units.pressure_volume / self.units.electronvolt

    @property
    def ranks(self):
        return self.columns["proc"].astype(int)

    @property
    def velocities(self):
        return np.stack([self.columns[name] for name in ("vx", "vy", "vz")], axis=1)

    @property
    def kinetic_energies(self):
        twice = self.columns["mass"] * (self.velocities**2).sum(axis=1)
        return twice / 2 * self.units.mass_speed_squared / self.units.electronvolt

    @property
    def centroid_virials(self):
        return self._virial("c_centroid")[:, _TO_MATRIX]

    @property
    def heat_flux(self):
        return self._table("v_flux")[0] / self.units.electronvolt

    @property
    def results(self):
        """Those of the forces, energy, virial, energies and virials that the dump holds."""
        results = {"forces": self._table("f") / self.units.electronvolt}
        if "v_energy" in self.columns:
            results["energy"] = self.columns["v_energy"][0] / self.units.electronvolt
            results["virial"] = -self._virial("v_pressure")[0, _TO_VOIGT] * self.atoms.get_volume()
        if "c_energies" in self.columns:
            results["energies"] = self.columns["c_energies"] / self.units.electronvolt
            results["virials"] = self._virial("c_virials")[:, _TO_VOIGT]
        return results


def read_frames(path, elements, unit_style):
    frames = []
    for text in path.read_text().split("ITEM: TIMESTEP\n")[1:]:
        lines = text.splitlines()
        table = np.array([line.split() for line in lines[8:]], dtype=float)
        columns = dict(zip(lines[7].split()[2:], table.T, strict=True))
        symbols = [elements[int(number) - 1].replace("NULL", "X") for number in columns["type"]]
        positions = np.stack([columns[axis] for axis in "xyz"], axis=1)
        periodic = [boundary == "pp" for boundary in lines[3].split()[-3:]]
        atoms = Atoms(symbols, positions, cell=_cell(lines[4:7]), pbc=periodic)
        frames.append(Frame(int(lines[0]), atoms, columns, UNITS[unit_style]))
    return frames


def _cell(lines):
    """A dump gives the tilts, and the bounds of the upright box around the tilted one."""
    bounds = np.array([line.split() for line in lines], dtype=float)
    xy, xz, yz = bounds[:, 2] if bounds.shape[1] == 3 else (0, 0, 0)
    x, y, z = bounds[:, 1] - bounds[:, 0]
    return [(x - abs(xy) - abs(xz), 0, 0), (xy, y - abs(yz), 0), (xz, yz, z)]


@functools.cache
def calculator_of(model, head=None, dispersion=()):
    """`dispersion` is a damping and a functional."""
    d3 = dict(zip(("dispersion", "xc"), dispersion, strict=False))
    return FreshetCalculator(model, device="cpu", dtype="float64", head=head, threads=1, **d3)


def calculated(atoms, model, head=None, dispersion=()):
    """The calculator's results, named as a frame's. Each X is left out, and gets zeros."""
    present = atoms.numbers > 0
    calculator, seen, volume = calculator_of(model, head, dispersion), atoms[present], atoms.get_volume()
    results = {}
    for name, source, factor in [("virials", "stresses", volume), ("energies", "energies", 1), ("forces", "forces", 1)]:
        if source not in calculator.implemented_properties:
            continue
        values = calculator.get_property(source, seen) * factor
        results[name] = np.zeros((len(atoms), *values.shape[1:]))
        results[name][present] = values
    return results | {"energy": calculator.get_potential_energy(seen), "virial": calculator.get_stress(seen) * volume}


def assert_near(actual, expected, tolerance, what=""):
    scale = max(1, np.abs(expected).max())
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=what)


def assert_results(frame, expected, tolerance=TOLERANCES["float64"], what=""):
    results = frame.results
    for name, value in results.items():
        assert_near(value, expected[name], tolerance, f"{name} at step {frame.step} {what}")
    if "energies" in results:
        assert_near(results["energies"].sum(), results["energy"], tolerance, f"sum of energies {what}")
        assert_near(results["virials"].sum(axis=0), results["virial"], tolerance, f"sum of virials {what}")

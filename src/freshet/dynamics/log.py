"""The text of a replica's log."""

import math
from collections.abc import Iterable

from ase import units
from ase.geometry import cell_to_cellpar

from freshet import _core
from freshet.dynamics.barostat import pressure_weights, strains_of
from freshet.dynamics.degrees_of_freedom import DegreesOfFreedom
from freshet.dynamics.replica import Origin, Stop, force_deviation
from freshet.dynamics.settings import Settings
from freshet.structures.snapshot import cell_volume

# Each column's width and decimals.
_COMMON = {
    "time[ps]": (12, 5),
    "total[eV]": (18, 6),
    "potential[eV]": (18, 6),
    "kinetic[eV]": (16, 6),
    "T[K]": (10, 2),
}
_BAROSTAT = {"volume[A^3]": (16, 4), "P[GPa]": (12, 5)}
_CONSERVED = {"conserved[eV]": (18, 6)}
_CELL = dict.fromkeys(["a[A]", "b[A]", "c[A]", "alpha[deg]", "beta[deg]", "gamma[deg]"], (11, 5))
_COMMITTEE = {"deviation[eV/A]": (16, 6)}


def comment(lines: Iterable[str]) -> bytes:
    # A file's name may hold a line break.
    return "".join(f"# {part}\n" for line in lines for part in line.splitlines()).encode(errors="replace")


def ending(stop: Stop, settings: Settings) -> bytes:
    return comment(
        [stop.error or f"The force deviation passed {settings.max_force_deviation:g} eV/A in step {stop.step}."]
    )


class Columns:
    def __init__(self, origin: Origin, freedom: DegreesOfFreedom, settings: Settings, has_committee: bool) -> None:
        self._masses, self._freedom, self._timestep = origin.masses[:, None], freedom, settings.timestep
        self._pressure_weights = pressure_weights(origin, settings) if settings.ensemble == "npt" else None
        is_full = not settings.short_log
        self._has_conserved = is_full and settings.ensemble != "nve"
        self._has_cell = strains_of(origin, settings) is not None
        self._has_deviation = is_full and has_committee
        self._formats = dict(_COMMON)
        for formats, is_present in [
            (_BAROSTAT, settings.ensemble == "npt"),
            (_CONSERVED, self._has_conserved),
            (_CELL, self._has_cell),
            (_COMMITTEE, self._has_deviation),
        ]:
            self._formats |= formats if is_present else {}

    def heading(self) -> bytes:
        names = "".join(f" {name:>{width}}" for name, (width, _) in self._formats.items())
        return f"#{'step':>9}{names}\n".encode()

    def row(self, frame: _core.Frame) -> bytes:
        potential = frame.results.energy + frame.spring_energy
        kinetic = float((frame.momenta**2 / self._masses).sum()) / 2
        time, temperature = frame.step * self._timestep / 1000, self._freedom.temperature(frame.momenta)
        values = [time, potential + kinetic, potential, kinetic, temperature]
        if self._pressure_weights is not None:
            volume = cell_volume(frame.cell.tobytes()) or math.nan  # a slab may have no third vector
            values += [volume, (frame.pressure_times_volume * self._pressure_weights).sum() / volume / units.GPa]
        if self._has_conserved:
            values.append(potential + kinetic - frame.supplied_energy)
        if self._has_cell:
            values.extend(cell_to_cellpar(frame.cell))
        if self._has_deviation:
            values.append(force_deviation(frame))
        formats = zip(values, self._formats.values(), strict=True)
        numbers = "".join(f" {value:{width}.{decimals}f}" for value, (width, decimals) in formats)
        return f"{frame.step:10d}{numbers}\n".encode()

"""The text of a replica's log."""

from collections.abc import Iterable

from ase import units

from freshet import _core
from freshet.dynamics.degrees_of_freedom import DegreesOfFreedom
from freshet.dynamics.replica import Origin
from freshet.dynamics.settings import Settings
from freshet.structures.snapshot import cell_volume

_COLUMNS = f"#{'step':>9} {'time[ps]':>12} {'total[eV]':>18} {'potential[eV]':>18} {'kinetic[eV]':>16} {'T[K]':>10}"
_BAROSTAT_COLUMNS = f" {'volume[A^3]':>16} {'P[GPa]':>12}"


def comment(lines: Iterable[str]) -> bytes:
    # A file's name may hold a line break.
    return "".join(f"# {part}\n" for line in lines for part in line.splitlines()).encode(errors="replace")


def heading(lines: Iterable[str], settings: Settings) -> bytes:
    return comment(lines) + f"{_COLUMNS}{_BAROSTAT_COLUMNS * (settings.ensemble == 'npt')}\n".encode()


def row(frame: _core.Frame, origin: Origin, settings: Settings) -> bytes:
    potential = frame.results.energy
    kinetic = float((frame.momenta**2 / origin.masses[:, None]).sum()) / 2
    freedom = DegreesOfFreedom(origin, settings.free_centre_of_mass)
    text = (
        f"{frame.step:10d} {frame.step * settings.timestep / 1000:12.5f} {potential + kinetic:18.6f} "
        f"{potential:18.6f} {kinetic:16.6f} {freedom.temperature(frame.momenta):10.2f}"
    )
    if settings.ensemble == "npt" and (volume := cell_volume(frame.cell.tobytes())):
        pressure = (2 * kinetic - frame.results.virial[:3].sum()) / (3 * volume)
        text += f" {volume:16.4f} {pressure / units.GPa:12.5f}"
    return f"{text}\n".encode()

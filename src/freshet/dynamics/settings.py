"""What decides a trajectory, in the user's units: fs, K, 1/ps, GPa, and ps for the barostat."""

import dataclasses
import math
import numbers
import secrets
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

ENSEMBLES = ("nve", "langevin", "npt")
_WHOLE_RANGES = {"steps": (0, 63), "interval": (1, 63), "seed": (0, 64)}  # the least value, and the core's bits


class Request(NamedTuple):
    """As the user gave them. None stands for the default or, in a resumed run, for the saved value."""

    ensemble: str | None
    temperature: float | Iterable[float] | None
    pressure: float | Iterable[float] | None
    timestep: float | None
    friction: float | None
    barostat_time: float | None
    steps: int | None
    interval: int | None
    seed: int | None
    dtype: str | None


@dataclasses.dataclass(frozen=True)
class Settings:
    """The field names are the restart file's keys: renaming one changes the format."""

    temperature: tuple[float, ...]  # for each replica; 0 in NVE if none was given
    pressure: tuple[float, ...]
    seed: int
    ensemble: str = "nve"
    timestep: float = 1.0
    friction: float = 1.0
    barostat_time: float = 1.0
    steps: int = 1000
    interval: int = 10
    dtype: str = "float32"
    free_centre_of_mass: bool = False  # in runs that were started with version 1 of the restart file

    def describe(self, replica: int) -> str:
        thermostat = f"Langevin at {self.temperature[replica]:g} K with friction {self.friction:g}/ps"
        barostat = f"NPT at {self.pressure[replica]:g} GPa with barostat time {self.barostat_time:g} ps"
        ensemble = {"nve": "NVE", "langevin": thermostat, "npt": f"{barostat}, {thermostat}"}[self.ensemble]
        return f"{self.steps} steps of {self.timestep:g} fs, {ensemble}"


def checked(request: Request, replicas: int) -> dict[str, Any]:
    """The values that were given, in the types that `Settings` holds. Raises ValueError."""
    return {name: _checked(name, value, replicas) for name, value in request._asdict().items() if value is not None}


def new_settings(given: dict[str, Any], replicas: int) -> Settings:
    defaults = Settings((0.0,) * replicas, (0.0,) * replicas, secrets.randbits(32))
    settings = dataclasses.replace(defaults, **given)
    if settings.ensemble != "npt" and ("pressure" in given or "barostat_time" in given):
        raise ValueError(
            f"The ensemble {settings.ensemble} keeps the volume fixed. Choose npt, or leave out the pressure and the "
            "barostat's time."
        )
    if settings.ensemble != "nve" and "temperature" not in given:
        raise ValueError(f"The ensemble {settings.ensemble} needs a temperature for its thermostat. Give one, in K.")
    if settings.ensemble == "nve" and "friction" in given:
        warnings.warn(
            "The friction has no effect in the ensemble nve. For a thermostat, choose langevin.", stacklevel=4
        )
    return settings


def contradictions(given: dict[str, Any], saved: Settings) -> list[str]:
    """In words. Only the number of steps may change when a run is resumed."""
    return [
        f"{name.replace('_', ' ')} {_shown(getattr(saved, name))}, not {_shown(value)}"
        for name, value in given.items()
        if name != "steps" and value != getattr(saved, name)
    ]


def _shown(value: object) -> str:
    return str(value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value)


def _checked(name: str, value: Any, replicas: int) -> object:
    if name in ("ensemble", "dtype"):
        choices = ENSEMBLES if name == "ensemble" else ("float32", "float64")
        if not (isinstance(value, str) and value.lower() in choices):
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
        return value.lower()
    if name in _WHOLE_RANGES:
        least, bits = _WHOLE_RANGES[name]
        if isinstance(value, bool) or not (isinstance(value, numbers.Integral) and least <= int(value) < 2**bits):
            raise ValueError(f"{name} must be a whole number of at least {least} and below 2^{bits}, not {value!r}.")
        return int(value)
    if name not in ("temperature", "pressure"):
        return _real(name, value)
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return (_real(name, value),) * replicas
    values = tuple(_real(name, each) for each in value)
    if len(values) != replicas:
        raise ValueError(f"{name} has {len(values)} values. Give one number, or one for each of {replicas} structures.")
    return values


def _real(name: str, value: Any) -> float:
    number = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    wanted, fits = {
        "pressure": ("a finite number", True),
        "temperature": ("zero or a positive number", number >= 0),
    }.get(name, ("a positive number", number > 0))
    if not (fits and math.isfinite(number)):
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return number

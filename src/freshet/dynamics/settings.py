"""What decides a trajectory, in the user's units: fs, K, 1/ps, GPa, and ps for the barostat."""

import dataclasses
import math
import numbers
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

ENSEMBLES = ("nve", "nvt", "langevin", "npt")
THERMOSTATS = ("bussi", "langevin")
BAROSTATS = ("iso", "aniso", "tri")
_CHOICES = {"ensemble": ENSEMBLES, "thermostat": THERMOSTATS, "barostat": BAROSTATS, "dtype": ("float32", "float64")}
_WHOLE_RANGES = {"steps": (0, 63), "interval": (1, 63), "seed": (0, 64)}  # the least value, and the core's bits
_BAROSTAT_SETTINGS = ("pressure", "barostat", "barostat_axes", "barostat_time")

Target = float | Mapping[int, float]  # a constant, or a ramp: the values at some steps


class Request(NamedTuple):
    """As the user gave them. None stands for the default or, in a resumed run, for the saved value."""

    ensemble: str | None = None
    temperature: Target | Iterable[Target] | None = None
    pressure: Target | Iterable[Target] | None = None
    timestep: float | None = None
    thermostat: str | None = None
    friction: float | None = None
    thermostat_time: float | None = None
    barostat: str | None = None
    barostat_axes: str | None = None
    barostat_time: float | None = None
    max_force_deviation: float | None = None
    steps: int | None = None
    interval: int | None = None
    seed: int | None = None
    dtype: str | None = None


@dataclasses.dataclass(frozen=True)
class Ramp:
    """Linear in the step from one point to the next, and constant after the last."""

    points: tuple[tuple[int, float], ...]

    def __str__(self) -> str:
        return str(dict(self.points))


def points_of(target: float | Ramp) -> tuple[tuple[int, float], ...]:
    return target.points if isinstance(target, Ramp) else ((0, target),)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The field names are the restart file's keys: renaming one changes the format."""

    temperature: tuple[float | Ramp, ...]  # for each replica; 0 in NVE if none was given
    pressure: tuple[float | Ramp, ...]
    seed: int
    ensemble: str = "nve"
    timestep: float = 1.0
    thermostat: str = "langevin"  # of any ensemble but NVE
    friction: float = 1.0
    thermostat_time: float = 0.1
    barostat: str = "iso"
    barostat_axes: str | None = None  # None for each replica's periodic ones
    barostat_time: float = 1.0
    max_force_deviation: float | None = None
    steps: int = 1000
    interval: int = 10
    dtype: str = "float32"
    free_centre_of_mass: bool = False  # in runs that were started with version 1 of the restart file
    short_log: bool = False  # in those of versions 1 and 2, whose logs end with the temperature or the pressure

    def uses(self, thermostat: str) -> bool:
        return self.ensemble != "nve" and self.thermostat == thermostat

    def first_temperature(self, replica: int) -> float:
        return points_of(self.temperature[replica])[0][1]

    def is_heated(self, replica: int) -> bool:
        """Whether a thermostat ever gives it random numbers."""
        return self.ensemble != "nve" and any(value > 0 for _, value in points_of(self.temperature[replica]))

    def describe(self, replica: int) -> str:
        temperature, pressure = _described(self.temperature[replica], "K"), _described(self.pressure[replica], "GPa")
        parts = [f"{self.steps} steps of {self.timestep:g} fs"]
        if self.ensemble == "npt":
            along = f" along {' '.join(self.barostat_axes)}" if self.barostat_axes else ""
            kind = f" ({self.barostat}{along})" if self.barostat != "iso" or along else ""
            parts.append(f"NPT{kind} at {pressure} with barostat time {self.barostat_time:g} ps")
        if self.uses("langevin"):
            parts.append(f"Langevin at {temperature} with friction {self.friction:g}/ps")
        elif self.uses("bussi"):
            parts.append(f"Bussi at {temperature} with thermostat time {self.thermostat_time:g} ps")
        else:
            parts.append("NVE")
        if self.max_force_deviation:
            parts.append(f"up to a force deviation of {self.max_force_deviation:g} eV/A")
        return ", ".join(parts)


def _described(target: float | Ramp, unit: str) -> str:
    if isinstance(target, Ramp):
        return " to ".join(f"{value:g} {unit} (step {step})" for step, value in target.points)
    return f"{target:g} {unit}"


def checked(request: Request, replicas: int) -> dict[str, Any]:
    """The values that were given, in the types that `Settings` holds. Raises ValueError."""
    return {name: _checked(name, value, replicas) for name, value in request._asdict().items() if value is not None}


def new_settings(given: dict[str, Any], replicas: int) -> Settings:
    """Raises ValueError for a setting that would have no effect."""
    ramps = [each for name in ("temperature", "pressure") for each in given.get(name, ()) if isinstance(each, Ramp)]
    defaults = Settings(
        (0.0,) * replicas,
        (0.0,) * replicas,
        secrets.randbits(32),
        thermostat="bussi" if given.get("ensemble") == "nvt" else "langevin",
        steps=max((ramp.points[-1][0] for ramp in ramps), default=Settings.steps),
    )
    settings = dataclasses.replace(defaults, **given)
    ensemble = f"The ensemble {settings.ensemble}"
    if settings.ensemble != "npt" and (unused := _named(given, _BAROSTAT_SETTINGS)):
        raise ValueError(f"{ensemble} keeps the volume fixed. Choose npt, or leave out {unused}.")
    if settings.ensemble == "nve":
        if unused := _named(given, ("thermostat", "friction", "thermostat_time")) or "the ramp" * bool(ramps):
            raise ValueError(f"{ensemble} has no thermostat. Choose nvt or langevin, or leave out {unused}.")
    elif "temperature" not in given:
        raise ValueError(f"{ensemble} needs a temperature for its thermostat. Give one, in K.")
    elif settings.ensemble == "langevin" and settings.thermostat != "langevin":
        raise ValueError(f"{ensemble} has its own thermostat. For {settings.thermostat}, choose the ensemble nvt.")
    elif settings.thermostat == "bussi" and "friction" in given:
        raise ValueError("Bussi's thermostat has no friction. Give a thermostat time instead, or choose langevin.")
    elif settings.thermostat == "langevin" and "thermostat_time" in given:
        remedy = "the ensemble nvt" if settings.ensemble == "langevin" else "the thermostat bussi"
        raise ValueError(f"Langevin dynamics has no thermostat time. Give a friction instead, or choose {remedy}.")
    return settings


def _named(given: dict[str, Any], names: Iterable[str]) -> str:
    return " and ".join(f"the {name.replace('_', ' ')}" for name in names if name in given)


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
    if name == "barostat_axes":
        if not (isinstance(value, str) and value and set(value.lower()) <= set("abc")):
            raise ValueError(f"{name} must name cell vectors by the letters a, b and c, such as 'ab', not {value!r}.")
        return "".join(sorted(set(value.lower())))
    if choices := _CHOICES.get(name):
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
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return (_target(name, value),) * replicas
    values = tuple(_target(name, each) for each in value)
    if len(values) != replicas:
        raise ValueError(
            f"{name} has {len(values)} values. Give one number, or one for each of {replicas} structures. A ramp is a "
            "dictionary from steps to values."
        )
    return values


def _target(name: str, value: Any) -> float | Ramp:
    if not isinstance(value, Mapping):
        return _real(name, value)
    are_steps = all(
        isinstance(step, numbers.Integral) and not isinstance(step, bool) and 0 <= int(step) < 2**53 for step in value
    )
    if not (are_steps and 0 in value and len(value) > 1):
        raise ValueError(
            f"A ramp of the {name} needs its values at step 0 and at one or more later steps, which are whole numbers. "
            f"This one has the steps {list(value)}."
        )
    return Ramp(tuple((int(step), _real(name, value[step])) for step in sorted(value)))


def _real(name: str, value: Any) -> float:
    number = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    wanted, fits = {
        "pressure": ("a finite number", True),
        "temperature": ("zero or a positive number", number >= 0),
    }.get(name, ("a positive number", number > 0))
    if not (fits and math.isfinite(number)):
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return number

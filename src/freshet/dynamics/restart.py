"""The restart file. Later releases must read this format, which docs/internals/stored-files.md describes."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshet.dynamics.replica import Origin, State
from freshet.dynamics.settings import Request, Settings, checked
from freshet.dynamics.trajectory import Index
from freshet.errors import FreshetError
from freshet.io.growing_file import Mark

_FORMAT, _VERSION = "freshet-restart", 2
_DESCRIPTION = "run.json"
# Each array holds all replicas, one after another. None is an axis over the atoms.
_ARRAYS: dict[str, tuple[str, tuple[int | None, ...]]] = {
    "numbers": ("<i8", (None,)),
    "masses": ("<f8", (None,)),
    "fixed": ("|b1", (None, 3)),
    "pbc": ("|b1", (3,)),
    "start_positions": ("<f8", (None, 3)),
    "start_cell": ("<f8", (3, 3)),
    "positions": ("<f8", (None, 3)),
    "momenta": ("<f8", (None, 3)),
    "cell": ("<f8", (3, 3)),
}


class Written(NamedTuple):
    """How far a replica's files had got."""

    trajectory: Mark = Mark()
    trajectory_index: Index = Index()
    log: Mark = Mark()


class Restart(NamedTuple):
    models: list[str]  # fingerprints, any of which identifies the model
    settings: Settings
    step: int
    recorded: int  # the step of the last frame, or -1
    origins: list[Origin]
    states: list[State]
    written: list[Written]


def write_restart(path: Path, restart: Restart) -> None:
    """The earlier file stays until all of this one is on the disk. Raises OSError."""
    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "models": restart.models,
        "settings": dataclasses.asdict(restart.settings),
        "step": restart.step,
        "recorded": restart.recorded,
        "replicas": [
            {"atoms": len(origin.numbers), **{name: part._asdict() for name, part in written._asdict().items()}}
            for origin, written in zip(restart.origins, restart.written, strict=True)
        ],
    }
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DESCRIPTION, json.dumps(description))
                for name, (dtype, shape) in _ARRAYS.items():
                    parts = [
                        getattr(part, name) for part in (restart.states if name in State._fields else restart.origins)
                    ]
                    values = np.concatenate(parts) if shape[0] is None else np.stack(parts)
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values.astype(dtype, copy=False), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_restart(path: Path) -> Restart:
    try:
        with path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    return _parsed(archive, path)
            except (FreshetError, MemoryError):
                raise
            except Exception as error:  # zipfile and numpy raise many kinds for a damaged file
                raise FreshetError(
                    f"{path} is damaged, or is not a restart file ({error}). Restore it, or start a new run from the "
                    "trajectory's last frame."
                ) from None
    except OSError as error:
        raise FreshetError(f"{path} can't be read: {error.strerror}.") from None


def _parsed(archive: zipfile.ZipFile, path: Path) -> Restart:
    description = json.loads(archive.read(_DESCRIPTION))
    if description["format"] != _FORMAT:
        raise ValueError("it has another format")
    if description["version"] not in range(1, _VERSION + 1):
        raise FreshetError(
            f"{path} has version {description['version']} of the format, and this Freshet reads up to version "
            f"{_VERSION}. Upgrade Freshet."
        )
    if (member := archive.testzip()) is not None:
        raise ValueError(f"{member} fails its checksum")
    replicas = description["replicas"]
    arrays = {name: _by_replica(archive, name, [replica["atoms"] for replica in replicas]) for name in _ARRAYS}
    settings = description["settings"]
    # A run goes on with the equations that it began with, and version 1 thermostatted the centre of mass.
    free_centre_of_mass = description["version"] == 1 or bool(settings.pop("free_centre_of_mass"))
    return Restart(
        [str(model) for model in description["models"]],
        Settings(**checked(Request(**settings), len(replicas)), free_centre_of_mass=free_centre_of_mass),
        int(description["step"]),
        int(description["recorded"]),
        list(map(Origin, *(arrays[name] for name in Origin._fields))),
        list(map(State, *(arrays[name] for name in State._fields))),
        [Written(Mark(**r["trajectory"]), Index(**r["trajectory_index"]), Mark(**r["log"])) for r in replicas],
    )


def _by_replica(archive: zipfile.ZipFile, name: str, counts: list[int]) -> list[NDArray[Any]]:
    with archive.open(f"{name}.npy") as member:
        values = np.load(member, allow_pickle=False)
    dtype, shape = _ARRAYS[name]
    per_atom = shape[0] is None
    if values.dtype != dtype or values.shape != ((sum(counts), *shape[1:]) if per_atom else (len(counts), *shape)):
        raise ValueError(f"{name} has the wrong type or shape")
    return np.split(values, np.cumsum(counts)[:-1]) if per_atom else list(values)

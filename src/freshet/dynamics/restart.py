"""The restart file. Later releases must read this format, which docs/internals/stored-files.md describes."""

import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from freshet.dynamics.constraints import Constraints
from freshet.dynamics.replica import Origin, State, Stop
from freshet.dynamics.settings import Request, Settings, checked
from freshet.dynamics.trajectory import Index
from freshet.errors import FreshetError
from freshet.io.growing_file import Mark

_FORMAT, _VERSION = "freshet-restart", 3
_DESCRIPTION = "run.json"
# Each array holds all replicas, one after another. A word is the key of each replica's number of rows.
_ARRAYS: dict[str, tuple[str, tuple[int | str, ...]]] = {
    "numbers": ("<i8", ("atoms",)),
    "masses": ("<f8", ("atoms",)),
    "fixed": ("|b1", ("atoms", 3)),
    "pbc": ("|b1", (3,)),
    "start_positions": ("<f8", ("atoms", 3)),
    "start_cell": ("<f8", (3, 3)),
    "positions": ("<f8", ("atoms", 3)),
    "momenta": ("<f8", ("atoms", 3)),
    "cell": ("<f8", (3, 3)),
}
_ARRAYS_OF_VERSION_3: dict[str, tuple[str, tuple[int | str, ...]]] = {
    "supplied_energy": ("<f8", ()),
    "free_directions": ("<f8", ("free_directions", 3, 3)),
    "bonds": ("<f8", ("bonds", 6)),
    "springs": ("<f8", ("springs", 7)),
    "fixes_centre": ("|b1", ()),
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
    stops: list[Stop | None]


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
            {
                "atoms": len(origin.numbers),
                **{name: len(getattr(origin.constraints, name)) for name in ("free_directions", "bonds", "springs")},
                **{name: part._asdict() for name, part in written._asdict().items()},
                "stop": stop and stop._asdict(),
            }
            for origin, written, stop in zip(restart.origins, restart.written, restart.stops, strict=True)
        ],
    }
    replicas = [
        origin.arrays() | state._asdict() for origin, state in zip(restart.origins, restart.states, strict=True)
    ]
    partial = Path(f"{path}.partial")
    try:
        with partial.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_DESCRIPTION, json.dumps(description))
                for name, (dtype, shape) in (_ARRAYS | _ARRAYS_OF_VERSION_3).items():
                    parts = [replica[name] for replica in replicas]
                    values = np.concatenate(parts) if _row_key(shape) else np.stack(parts)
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
    version, replicas, settings = description["version"], description["replicas"], description["settings"]
    stored = _ARRAYS | _ARRAYS_OF_VERSION_3 if version >= 3 else _ARRAYS
    columns = {name: _by_replica(archive, name, *form, replicas) for name, form in stored.items()}
    arrays = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    # A run goes on with the equations and the columns that it began with. Version 1 thermostatted the centre of mass.
    kept: dict[str, Any] = {
        "free_centre_of_mass": version == 1 or bool(settings.pop("free_centre_of_mass")),
        "short_log": version < 3 or bool(settings.pop("short_log")),
    }
    for name in ("temperature", "pressure"):
        settings[name] = [dict(each["points"]) if isinstance(each, dict) else each for each in settings[name]]
    return Restart(
        [str(model) for model in description["models"]],
        Settings(**checked(Request(**settings), len(replicas)), **kept),
        int(description["step"]),
        int(description["recorded"]),
        [Origin(**_fields(Origin, each), constraints=Constraints(**_fields(Constraints, each))) for each in arrays],
        [State(**_fields(State, each)) for each in arrays],
        [Written(Mark(**r["trajectory"]), Index(**r["trajectory_index"]), Mark(**r["log"])) for r in replicas],
        [Stop(**r["stop"]) if r.get("stop") else None for r in replicas],
    )


def _fields(kind: Any, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name: arrays[name] for name in kind._fields if name in arrays}


def _row_key(shape: tuple[int | str, ...]) -> str | None:
    return shape[0] if shape and isinstance(shape[0], str) else None


def _by_replica(
    archive: zipfile.ZipFile, name: str, dtype: str, shape: tuple[int | str, ...], replicas: list[dict[str, Any]]
) -> list[NDArray[Any]]:
    with archive.open(f"{name}.npy") as member:
        values = np.load(member, allow_pickle=False)
    key = _row_key(shape)
    counts = [replica[key] for replica in replicas] if key else []
    if values.dtype != dtype or values.shape != ((sum(counts), *shape[1:]) if key else (len(replicas), *shape)):
        raise ValueError(f"{name} has the wrong type or shape")
    return np.split(values, np.cumsum(counts)[:-1]) if key else list(values)

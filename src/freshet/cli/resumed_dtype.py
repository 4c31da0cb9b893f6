"""The precision in which an unfinished batch goes on, which is the one that it began in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from ase import Atoms

from freshet.batches.stream import make_runner, stream
from freshet.core.devices import EngineSettings
from freshet.io.journal import Journal, Record, is_from_first_release
from freshet.io.xyz_writer import frame_atoms
from freshet.models.potential import Potential

AUTOMATIC = "automatic_dtype"  # a note in the journal: whether --dtype was auto

_SAMPLE_ATOMS = 100
_FLOAT64_ERROR = 0.01  # as a share of float32's


def resumed_dtype(journal: Journal, run: dict[str, Any], model: Potential, given: str, automatic: str) -> str:
    """`given`, or what "auto" stood for when this run began. For a new run that is `automatic`. `run` has no dtype."""
    chosen = automatic if given == "auto" else given
    stored = journal.earlier_attempt(run)
    if stored is None:
        return chosen
    earlier = stored["run"]
    if AUTOMATIC not in stored:
        default = "float32" if is_from_first_release(earlier) else automatic
        # These commands once recorded float32 for "auto", whatever it stood for.
        if run["command"] in ("relax", "eval") and (earlier.get("dtype"), default) == ("float32", "float64"):
            earlier["dtype"] = _dtype_of(journal.stored_records(), model) or chosen
        stored[AUTOMATIC] = earlier.get("dtype") == default
        journal.describe(stored)
    is_kept = given == "auto" and stored[AUTOMATIC] and earlier.get("dtype") in ("float32", "float64")
    return str(earlier["dtype"]) if is_kept else chosen


def _dtype_of(records: Iterable[Record], model: Potential) -> str | None:
    """Computes the first few again in both precisions. Frames keep every digit, so the atoms' energies tell."""
    sample: list[Atoms] = []
    for record in records:
        if record.status != "failed":
            sample.append(frame_atoms(record.frame))
        if sum(map(len, sample)) >= _SAMPLE_ATOMS:
            break

    def again(dtype: str) -> list[Atoms]:
        runner = make_runner(model, EngineSettings("cpu", dtype), None)
        results = dict(stream(enumerate(sample), None, runner, model))
        return [results[label].atoms for label in range(len(sample))]

    exact = again("float64")
    if not (float32_error := _distance(again("float32"), exact)):
        return None
    return "float64" if _distance(sample, exact) < _FLOAT64_ERROR * float32_error else "float32"


def _distance(first: list[Atoms], second: list[Atoms]) -> float:
    pairs = (
        (one.calc.results, other.calc.results)
        for one, other in zip(first, second, strict=True)
        if one.calc and other.calc
    )
    return sum(np.abs(one.get("energies", 0) - other.get("energies", 0)).sum() for one, other in pairs)

"""The precision in which an unfinished batch goes on, which is the one that it began in."""

from typing import Any

from freshet.io.journal import Journal, is_from_first_release

AUTOMATIC = "automatic_dtype"  # a note in the journal: whether --dtype was auto


def resumed_dtype(journal: Journal, run: dict[str, Any], given: str, automatic: str) -> str:
    """`given`, or what "auto" stood for when this run began. For a new run that is `automatic`. `run` has no dtype."""
    if given != "auto":
        return given
    stored = journal.earlier_attempt(run)
    if stored is None:
        return automatic
    dtype = stored["run"].get("dtype")
    was_automatic = dtype == "float32" if is_from_first_release(stored["run"]) else stored.get(AUTOMATIC)
    return str(dtype) if was_automatic and dtype in ("float32", "float64") else automatic

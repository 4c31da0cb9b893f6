"""`freshet.write_results`."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from freshet.batches.result import Result
from freshet.errors import FreshetError
from freshet.io.batch_output import OutputFile
from freshet.io.journal import Record
from freshet.io.output_formats import UnfitFormatError
from freshet.io.result_frames import result_frame, status_of


def write_results(path: str | os.PathLike[str], results: Iterable[Result], overwrite: bool = False) -> None:
    """Write the results of `relax` or `evaluate` as the commands do. The source of each is its place in the list.

    Args:
        path: Its ending gives the format: .csv for a table, .db for an ASE database, .extxyz, or another of ASE's.
        overwrite: Replace a file that exists.
    """
    file = OutputFile(Path(path).expanduser(), lambda record: [record.frame])
    if file.path.exists() and not overwrite:
        raise FreshetError(f"{file.path} exists already. Choose another name, or add overwrite=True.")
    records = [_record(*numbered) for numbered in enumerate(results)]
    file.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".freshet-", dir=file.path.parent) as folder:
        try:
            file.write(records.__iter__, ready := Path(folder, "ready"))
        except UnfitFormatError as error:
            raise FreshetError(f"{file.refusal(error)} Let its name end in .extxyz.") from None
        ready.replace(file.path)


def _record(place: int, result: Result) -> Record:
    if not isinstance(result, Result):
        raise TypeError(f"results[{place}] is a {type(result).__name__}, not a result of relax or evaluate.")
    status = status_of(result.error, result.converged)
    frame = result_frame(result.atoms, f"results[{place}]", status, steps=result.steps, error=result.error)
    return Record(place, status, frame)

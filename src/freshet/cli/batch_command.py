"""What `freshet relax` and `freshet eval` share: from input files to the finished output."""

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from tqdm import tqdm

from freshet.batches.result import Result
from freshet.batches.stream import make_runner, stream
from freshet.batches.task import Task
from freshet.cli.comparison import Comparison
from freshet.cli.options import check_output, chosen_model
from freshet.cli.scheduler import connect
from freshet.cli.tally import Tally
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Runner
from freshet.errors import FreshetError, StructureError
from freshet.io.batch_output import BatchOutput
from freshet.io.earlier_results import validity_check
from freshet.io.file_thread import FileThread
from freshet.io.inputs import Inputs, file_digest
from freshet.io.journal import Journal, Record, journal_paths
from freshet.io.xyz_writer import frame_text
from freshet.models.files import model_path
from freshet.models.potential import Potential
from freshet.structures.copies import full_copy
from freshet.structures.input_values import keep_input_values

_SOME_FAILED = 3  # the exit status


def run(
    options: argparse.Namespace, task: Task, comparison: Comparison | None = None, also_written: Sequence[Path] = ()
) -> int:
    """Returns the exit status. `comparison` is shown every structure that succeeds, in this attempt or an earlier."""
    try:
        settings = EngineSettings(options.device, options.dtype, options.threads, options.deterministic)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    choice = chosen_model(options)
    output = BatchOutput(options.output, options.overwrite)
    _check_names(output, [*options.inputs, *options.model], options.overwrite)
    model = choice.load()
    # The file as the user has it, since its conversion may change from one release to the next.
    model_digest = ",".join(file_digest(Path(model_path(name))).hex() for name in options.model)
    inputs = Inputs(options.inputs, ignored=[*journal_paths(output.path), *also_written])
    _check_names(output, list(inputs.names()), options.overwrite)
    if output.is_converted:
        with contextlib.closing(inputs.preview()) as structures:
            output.check_format(_trial_frame(source, structure) for source, structure in structures)
    tally = Tally(comparison)
    with connect(options) as client:
        runner = make_runner(model, settings, task, client)
        with contextlib.closing(Journal(output.path)) as journal:
            _check_names(output, [], options.overwrite)  # another run may have finished before this one took the lock
            description = _description(options, model_digest, inputs, task)
            for record in journal.start(description, options.overwrite, validity_check(inputs)):
                tally.add(record)
            if tally.total:
                print(f"Resuming from {journal.path}, with {tally.total:,} done.", flush=True)
            _compute(inputs, task, runner, model, journal, tally)
            refusal = journal.finish(output)
    tally.report(output, converted=output.is_converted and refusal is None)
    if refusal is not None:
        raise FreshetError(refusal)
    return _SOME_FAILED if tally.statuses["failed"] else 0


def _check_names(output: BatchOutput, inputs: Sequence[str], overwrite: bool) -> None:
    for path in output.paths():
        check_output(path, inputs, overwrite)


def _trial_frame(source: str, structure: Atoms | StructureError) -> bytes:
    """The frame that a structure would get if it stayed where it is, and all its results were zero."""
    if isinstance(structure, StructureError):
        result = Result(Atoms(), None, False, 0, str(structure))
    else:
        atoms = full_copy(structure)
        keep_input_values(structure, atoms)
        zeros = np.zeros((len(atoms), 3))
        atoms.calc = SinglePointCalculator(atoms, energy=0.0, energies=zeros[:, 0], forces=zeros)
        result = Result(atoms, 0.0, True, 0, None)
    return _record(0, source, result, None).frame


def _compute(inputs: Inputs, task: Task, runner: Runner, model: Potential, journal: Journal, tally: Tally) -> None:
    def store(label: int, result: Result) -> None:
        record = _record(label, inputs.take_source(label), result, task)
        journal.append(record)
        tally.add(record, result.atoms)
        bar.total = inputs.expected
        bar.set_postfix_str(tally.counts(), refresh=False)
        bar.update()

    with (
        _progress(inputs, tally, journal) as bar,
        contextlib.closing(inputs.structures(skipped=journal)) as structures,  # a reader may hold a temporary copy
        contextlib.closing(FileThread()) as files,
        contextlib.closing(stream(files.prefetch(structures, _weight), task, runner, model)) as results,
    ):
        for label, result in results:
            files.submit_write(functools.partial(store, label, result))


def _weight(item: tuple[int, object]) -> int:
    return len(item[1]) if isinstance(item[1], Atoms) else 1


def _record(label: int, source: str, result: Result, task: Task) -> Record:
    if result.error is not None:
        status = "failed"
    else:
        status = "evaluated" if task is None else "converged" if result.converged else "unconverged"
    notes = {
        "freshet_source": source,
        "freshet_status": status,
        "freshet_steps": None if task is None else result.steps,
        "freshet_error": result.error,
    }
    return Record(label, status, frame_text(result.atoms, notes).encode(errors="backslashreplace"))


def _description(options: argparse.Namespace, model_digest: str, inputs: Inputs, task: Task) -> dict[str, Any]:
    """The settings that determine the results. The device is not one, so a run may resume on another.

    A key that an older journal lacks counts as None there, so None must mean what that release did. The exception is
    "beside", which is then not compared.
    """
    return {
        "command": "eval" if task is None else "relax",
        "input": inputs.fingerprint(),
        "beside": inputs.fingerprint_beside(),
        "model": model_digest,
        "head": options.head,
        "dtype": "float32" if options.dtype == "auto" else options.dtype,
        "dispersion": options.dispersion,
        "xc": options.xc,
        "types": options.types and dict(sorted(options.types.items())),
        "energy_unit": options.energy_unit,
        **({} if task is None else dataclasses.asdict(task)),
    }


@contextlib.contextmanager
def _progress(inputs: Inputs, tally: Tally, journal: Journal) -> Iterator["tqdm[Any]"]:
    interval = 0.2 if sys.stderr.isatty() else 30  # a batch job's error file should not fill up with bars
    try:
        # Structures end in bursts, so the speed is the average over the whole attempt.
        with tqdm(
            total=inputs.expected,
            initial=tally.total,
            unit=" structures",
            mininterval=interval,
            miniters=1,
            smoothing=0,
        ) as bar:
            yield bar
    except BaseException:
        if tally.total:
            print(f"{journal.path} holds {tally.total:,} results. Repeat the command to go on.", file=sys.stderr)
        raise

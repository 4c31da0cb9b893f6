"""What the batch commands share: from input files, through a journal, to the finished output."""

import abc
import argparse
import contextlib
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from tqdm import tqdm

from freshet.cli.comparison import Comparison
from freshet.cli.options import check_output, chosen_model
from freshet.cli.resumed_dtype import AUTOMATIC, resumed_dtype
from freshet.cli.tally import Tally
from freshet.core.devices import EngineSettings
from freshet.errors import FreshetError, StructureError
from freshet.file_stamps import file_digest
from freshet.io.batch_output import BatchOutput
from freshet.io.earlier_results import validity_check
from freshet.io.file_thread import FileThread
from freshet.io.inputs import Inputs
from freshet.io.journal import Journal, Record, journal_paths
from freshet.io.result_frames import result_frame
from freshet.models.files import model_path
from freshet.models.potential import Potential
from freshet.structures.copies import full_copy
from freshet.structures.input_values import keep_input_values

_SOME_FAILED = 3  # the exit status

# From labelled inputs to labelled results, in any order.
Computation = Callable[[Iterator[tuple[int, Any]]], Generator[tuple[int, Any], None, None]]


class Work(abc.ABC):
    """What one command does with each of its inputs."""

    noun = "structure"
    has_paths = False  # whether the output holds a record's path in place of its one frame

    @abc.abstractmethod
    def description(self) -> dict[str, Any]:
        """The command's name and those of its settings that determine the results."""

    @abc.abstractmethod
    def needs_float64(self) -> bool:
        """Whatever the model."""

    @abc.abstractmethod
    def start(self, model: Potential, settings: EngineSettings) -> contextlib.AbstractContextManager[Computation]:
        """A device that can't be used fails here."""

    @abc.abstractmethod
    def record(self, label: int, source: str, result: Any) -> Record: ...

    def read(self, names: Sequence[str], ignored: Sequence[Path]) -> Inputs:
        return Inputs(names, ignored)

    def is_intact(self, record: Record) -> bool:
        """Whether all that belongs to a record of an earlier attempt is still there."""
        return True

    def begin(self, is_resumed: bool) -> None:  # noqa: B027
        """Called once the output is this run's alone."""

    def headline(self, info: dict[str, Any]) -> str | None:
        """What to print of a result, from its frame's keys."""
        return None

    def trial(self, source: str, structure: Any) -> Record:
        """The record that a structure would get if it stayed where it is, and all its results were zero."""
        if isinstance(structure, StructureError):
            return Record(0, "failed", result_frame(Atoms(), source, "failed", error=str(structure)))
        atoms = full_copy(structure)
        keep_input_values(structure, atoms)
        zeros = np.zeros((len(atoms), 3))
        atoms.calc = SinglePointCalculator(atoms, energy=0.0, energies=zeros[:, 0], forces=zeros)
        frame = result_frame(atoms, source, "evaluated")
        return Record(0, "evaluated", frame, (frame,))


def run(
    options: argparse.Namespace, work: Work, comparison: Comparison | None = None, also_written: Sequence[Path] = ()
) -> tuple[int, Path]:
    """Returns the exit status, and the extended XYZ file that has all results.

    `comparison` is shown every structure that succeeds, in this attempt or an earlier.
    """
    try:
        settings = EngineSettings(options.device, options.dtype, options.threads, options.deterministic)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    choice = chosen_model(options)
    trajectory = getattr(options, "trajectory", None)
    output = BatchOutput(options.output, options.overwrite, options.table, trajectory, work.has_paths)
    _check_names(output, [*options.inputs, *options.model], options.overwrite)
    model = choice.load()
    # The file as the user has it, since its conversion may change from one release to the next.
    model_digest = ",".join(file_digest(Path(model_path(name))).hex() for name in options.model)
    inputs = work.read(options.inputs, [*journal_paths(output.path), *also_written])
    _check_names(output, list(inputs.names()), options.overwrite)
    output.check_format(functools.partial(_trials, inputs, work))
    tally = Tally(comparison, work.noun, work.headline)
    with contextlib.ExitStack() as stack:
        journal = stack.enter_context(contextlib.closing(Journal(output.path)))
        description = _description(options, model_digest, inputs) | work.description()
        automatic = model.resolve_dtype(EngineSettings(), work.needs_float64()).dtype
        description["dtype"] = resumed_dtype(journal, description, settings.dtype, automatic)
        computation = stack.enter_context(work.start(model, dataclasses.replace(settings, dtype=description["dtype"])))
        _check_names(output, [], options.overwrite)  # another run may have finished before this one took the lock
        is_still_valid = validity_check(inputs, relaxes_cells=bool(description.get("cell")))
        notes = {AUTOMATIC: settings.dtype == "auto"}
        for record in journal.start(description, options.overwrite, is_still_valid, work.is_intact, notes):
            tally.add(record)
        work.begin(is_resumed=tally.total > 0)
        if tally.total:
            print(f"Resuming from {journal.path}, with {tally.total:,} done.", flush=True)
        _compute(inputs, work, computation, journal, tally)
        refusal = journal.finish(output.write)
    tally.report(output, refused=refusal is not None)
    if refusal is not None:
        raise FreshetError(refusal)
    return _SOME_FAILED if tally.statuses["failed"] else 0, output.results


def _check_names(output: BatchOutput, inputs: Sequence[str], overwrite: bool) -> None:
    for path in output.paths():
        check_output(path, inputs, overwrite)


def _trials(inputs: Inputs, work: Work) -> Generator[Record, None, None]:
    with contextlib.closing(inputs.preview()) as structures:
        yield from itertools.starmap(work.trial, structures)


def _compute(inputs: Inputs, work: Work, computation: Computation, journal: Journal, tally: Tally) -> None:
    def store(results: list[tuple[int, Any]]) -> None:
        records: list[Record] = []
        try:
            records.extend(work.record(label, inputs.take_source(label), result) for label, result in results)
        finally:
            journal.append(records)
        for record, (_, result) in zip(records, results, strict=True):
            tally.add(record, getattr(result, "atoms", None))
        bar.total = inputs.expected
        bar.set_postfix_str(tally.counts(), refresh=False)
        bar.update(len(records))

    with (
        _progress(inputs, tally, journal) as bar,
        contextlib.closing(inputs.structures(skipped=journal)) as structures,  # a reader may hold a temporary copy
        contextlib.closing(FileThread(store)) as files,
        contextlib.closing(computation(files.prefetch(structures, _weight))) as results,
    ):
        for result in results:
            files.submit_write(result)


def _weight(item: tuple[int, object]) -> int:
    given = item[1]
    if isinstance(given, list):
        return sum(_weight((0, each)) for each in given)
    return len(given) if isinstance(given, Atoms) else 1


def _description(options: argparse.Namespace, model_digest: str, inputs: Inputs) -> dict[str, Any]:
    """The settings that determine the results. The device is not one, so a run may resume on another.

    A key that an older journal lacks counts as None there, so None must mean what that release did. The exception is
    "beside", which is then not compared.
    """
    return {
        "input": inputs.fingerprint(),
        "beside": inputs.fingerprint_beside(),
        "model": model_digest,
        "head": options.head,
        "dispersion": options.dispersion,
        "xc": options.xc,
        "types": options.types and dict(sorted(options.types.items())),
        "energy_unit": options.energy_unit,
    }


@contextlib.contextmanager
def _progress(inputs: Inputs, tally: Tally, journal: Journal) -> Iterator["tqdm[Any]"]:
    interval = 0.2 if sys.stderr.isatty() else 30  # a batch job's error file should not fill up with bars
    try:
        # Structures end in bursts, so the speed is the average over the whole attempt.
        with tqdm(
            total=inputs.expected,
            initial=tally.total,
            unit=f" {tally.noun}s",
            mininterval=interval,
            miniters=1,
            smoothing=0,
        ) as bar:
            yield bar
    except BaseException:
        if journal.count:
            print(f"{journal.path} holds {journal.count:,} results. Repeat the command to go on.", file=sys.stderr)
        raise

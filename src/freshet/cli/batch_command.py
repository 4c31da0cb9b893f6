"""What `freshet relax` and `freshet eval` share: from input files to the finished output."""

import argparse
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ase import Atoms
from tqdm import tqdm

from freshet.batches.jobs import Runner
from freshet.batches.result import Result
from freshet.batches.stream import make_runner, stream
from freshet.batches.task import Task
from freshet.cli.comparison import Comparison
from freshet.cli.file_thread import FileThread
from freshet.cli.inputs import Inputs, file_digest
from freshet.cli.journal import Journal, Record, journal_paths
from freshet.cli.options import check_output, chosen_model
from freshet.cli.tally import Tally
from freshet.cli.xyz_writer import frame_text
from freshet.devices import EngineSettings
from freshet.errors import FreshetError
from freshet.loading import LoadedModel, model_path

_SOME_FAILED = 3  # the exit status


def run(
    options: argparse.Namespace, task: Task, comparison: Comparison | None = None, also_written: Sequence[Path] = ()
) -> int:
    """Returns the exit status. `comparison` is shown every structure that succeeds, in this attempt or an earlier."""
    try:
        settings = EngineSettings(options.device, options.dtype, options.threads, options.deterministic)
    except ValueError as error:
        raise FreshetError(f"--{error}") from None
    output = options.output
    if output.suffix.lower() not in (".extxyz", ".xyz"):
        raise FreshetError(f"The output is extended XYZ, so --output must end in .extxyz or .xyz, unlike {output}.")
    check_output(output, [*options.inputs, options.model], options.overwrite)
    model = chosen_model(options).load(with_states=True)
    inputs = Inputs(options.inputs, ignored=[*journal_paths(output), *also_written])
    check_output(output, inputs.names(), options.overwrite)
    tally = Tally(comparison)
    with _client(options.scheduler) as client:
        runner = make_runner(model, settings, task, client)
        with contextlib.closing(Journal(output)) as journal:
            for record in journal.start(_description(options, inputs, task), options.overwrite):
                tally.add(record)
            if tally.total:
                print(f"Resuming from {journal.path}, with {tally.total:,} done.", flush=True)
            _compute(inputs, task, runner, model, journal, tally)
            check_output(output, [], options.overwrite)  # the run may have taken days
            journal.finish()
    tally.report(output)
    return _SOME_FAILED if tally.statuses["failed"] else 0


def _compute(inputs: Inputs, task: Task, runner: Runner, model: LoadedModel, journal: Journal, tally: Tally) -> None:
    def store(label: int, result: Result) -> None:
        record = _record(label, inputs.take_source(label), result, task)
        journal.append(record)
        tally.add(record, result.atoms)
        bar.total = inputs.expected
        bar.set_postfix_str(tally.counts(), refresh=False)
        bar.update()

    with _progress(inputs, tally, journal) as bar, contextlib.closing(FileThread()) as files:
        structures = files.ahead(inputs.structures(skipped=journal), _weight)
        with contextlib.closing(stream(structures, task, runner, model)) as results:
            for label, result in results:
                files.later(functools.partial(store, label, result))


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


def _description(options: argparse.Namespace, inputs: Inputs, task: Task) -> dict[str, Any]:
    """All that decides the results. The device does not, so a run may go on elsewhere."""
    # The file as the user has it, since its conversion may change from one release to the next.
    model_digest = file_digest(Path(model_path(options.model)))
    return {
        "command": "eval" if task is None else "relax",
        "input": inputs.fingerprint(),
        "model": model_digest.hex(),
        "head": options.head,
        "dtype": options.dtype,
        "dispersion": options.dispersion,
        "xc": options.xc,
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


def _client(address: str | None) -> contextlib.AbstractContextManager[object]:
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise FreshetError("--scheduler needs Dask. Install Freshet with its extra [dask].") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise FreshetError("--scheduler needs an address, such as tcp://HOST:8786.")
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FreshetError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that `dask scheduler` printed."
        ) from None

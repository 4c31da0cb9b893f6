"""Counts a run's structures by status, including those from before it was resumed."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

from ase import Atoms

from freshet.cli.comparison import Comparison
from freshet.io.batch_output import BatchOutput
from freshet.io.journal import Record
from freshet.io.xyz_comment import parse_comment
from freshet.io.xyz_reader import xyz_frames
from freshet.io.xyz_writer import caveats

_FAILURES_SHOWN = _RESULTS_SHOWN = 10
_STATUS_WORDS = {"converged": "converged", "unconverged": "not converged", "evaluated": "evaluated", "failed": "failed"}


class Tally:
    def __init__(
        self, comparison: Comparison | None, noun: str, headline: Callable[[dict[str, Any]], str | None]
    ) -> None:
        self.noun = noun
        self.statuses: Counter[str] = Counter()
        self._failures: list[Record] = []  # the first in input order
        self._results: list[Record] = []  # likewise
        self._comparison, self._headline = comparison, headline
        self._caveats: set[str] = set()

    @property
    def total(self) -> int:
        return self.statuses.total()

    def add(self, record: Record, atoms: Atoms | None = None) -> None:
        self.statuses[record.status] += 1
        self._caveats.update(caveats(record.frame))
        if record.status == "failed":
            self._failures = sorted([*self._failures, record])[:_FAILURES_SHOWN]
            return
        if len(self._results) < _RESULTS_SHOWN or record.label < self._results[-1].label:
            self._results = sorted([*self._results, record._replace(path=())])[:_RESULTS_SHOWN]
        if self._comparison is not None:
            self._comparison.add(_read_back(record) if atoms is None else atoms)

    def counts(self) -> str:
        return ", ".join(f"{count:,} {words}" for key, words in _STATUS_WORDS.items() if (count := self.statuses[key]))

    def report(self, output: BatchOutput, refused: bool) -> None:
        """`refused` says whether a file in another format could not be written beside the results."""
        for record in self._results:
            info = parse_comment(record.frame.split(b"\n", 2)[1].decode())
            if headline := self._headline(info):
                print(f"{info['freshet_source']}: {headline}{' (not converged)' * (record.status == 'unconverged')}")
        converted = output.is_converted and not refused
        name = output.path if converted else output.results
        print(f"Wrote {self.total:,} {self.noun}{'s' * (self.total != 1)} to {name}: {self.counts()}.", flush=True)
        if converted:
            print(f"Wrote the energies, forces, statuses and all else to {output.results}.", flush=True)
            if (count := self.statuses["unconverged"]) and not output.format.has_status:
                warnings.warn(
                    f"{name} has no way to show that {count:,} of its structures did not converge. "
                    f"See freshet_status in {output.results}, and raise --steps.",
                    stacklevel=1,
                )
        else:
            for caveat in sorted(self._caveats):
                warnings.warn(f"{name} {caveat}", stacklevel=1)
        for path in () if refused else output.extras:
            print(f"Wrote {path}.", flush=True)
        for record in self._failures:
            info = _read_back(record).info
            print(f"freshet: failed: {info['freshet_source']}: {info['freshet_error']}", file=sys.stderr)
        if more := self.statuses["failed"] - len(self._failures):
            print(f"freshet: {more:,} more failed. Each has its freshet_error in {output.results}.", file=sys.stderr)


def _read_back(record: Record) -> Atoms:
    return next(xyz_frames(record.frame.decode().split("\n"))).atoms()

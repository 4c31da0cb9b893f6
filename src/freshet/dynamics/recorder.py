"""Keeps a run's trajectories, logs and restart file in step with each other.

The restart file says how long the others were at its step, and is written only after they are on the disk. A resumed
run cuts them back to those lengths, so it does not matter where the last attempt was cut off.
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from freshet import _core
from freshet.dynamics import log
from freshet.dynamics.degrees_of_freedom import DegreesOfFreedom
from freshet.dynamics.output import Output
from freshet.dynamics.replica import Replica, State, Stop
from freshet.dynamics.restart import Restart, Written, write_restart
from freshet.dynamics.trajectory import Index, Trajectory
from freshet.errors import FreshetError
from freshet.io.growing_file import GrowingFile, Mark

_SAVING_SHARE = 0.01  # of the time, as far as the next line allows
_SECONDS_BETWEEN_SAVES = (10.0, 600.0)
_MOST_KEPT_OPEN = 32  # replicas. A process may be allowed as few as 256 open files.


class Recorder:
    """The output must be claimed for as long as this is open."""

    def __init__(
        self, output: Output, start: Restart, freedoms: Sequence[DegreesOfFreedom], has_committee: bool
    ) -> None:
        self._output, self._has_committee = output, has_committee
        self._columns = [
            log.Columns(origin, freedom, start.settings, has_committee)
            for origin, freedom in zip(start.origins, freedoms, strict=True)
        ]
        self._safe = start  # the latest point at which all files agree
        self._trajectories: list[Trajectory] = []
        self._logs: list[GrowingFile] = []
        self._next_save = 0.0
        self._can_save = False  # not before the files are ours, nor after a failed write, which may have lost data
        self._closing = contextlib.ExitStack()

    def open(self, replicas: Sequence[Replica], headings: Sequence[Sequence[str]], parameters: dict[str, Any]) -> None:
        start = self._safe
        with self._writing():
            for replica, *paths in zip(replicas, self._output.trajectories, self._output.logs, strict=True):
                trajectory, text = (
                    self._closing.enter_context(contextlib.closing(GrowingFile(path, len(replicas) <= _MOST_KEPT_OPEN)))
                    for path in paths
                )
                self._trajectories.append(Trajectory(trajectory, replica, parameters, self._has_committee))
                self._logs.append(text)
            self._safe = start._replace(written=list(map(self._still_there, range(len(replicas)))))
            self._save()
            self._can_save = True
            self._rewind()
            for text, columns, lines, stop in zip(self._logs, self._columns, headings, start.stops, strict=True):
                if text.mark.size == 0:
                    text.append(log.comment(lines) + columns.heading())
                elif start.step < start.settings.steps and not stop:
                    text.append(log.comment([f"resumed at step {start.step} of {start.settings.steps}, {lines[1]}"]))

    def reached(
        self,
        step: int,
        frames: Sequence[_core.Frame],
        stops: Sequence[Stop | None],
        record: bool,
        more_results: Callable[[], Sequence[dict[str, Any]]],
    ) -> None:
        """All replicas that have not stopped are at this step. Unless `record`, it is only a point to resume from."""
        with self._writing():
            for index, (frame, stop) in enumerate(zip(frames, stops, strict=True)):
                if self._safe.stops[index]:
                    continue
                if frame.step > self._safe.recorded and (record or stop):
                    self._append(index, frame, more_results()[index])
                if stop:
                    self._logs[index].append(log.ending(stop, self._safe.settings))
            self._safe = self._safe._replace(
                step=step,
                recorded=step if record else self._safe.recorded,
                states=list(map(State.of, frames)),
                stops=list(stops),
                written=[
                    Written(trajectory.file.mark, trajectory.index, text.mark)
                    for trajectory, text in zip(self._trajectories, self._logs, strict=True)
                ],
            )
            if time.monotonic() >= self._next_save:
                self._save()

    def close(self) -> None:
        with self._closing:
            if not self._can_save:
                return
            with self._writing():
                self._rewind()
                self._save()

    def _append(self, index: int, frame: _core.Frame, more_results: dict[str, Any]) -> None:
        self._trajectories[index].append(frame, more_results)
        self._logs[index].append(self._columns[index].row(frame))

    def _save(self) -> None:
        started = time.monotonic()
        for trajectory, text in zip(self._trajectories, self._logs, strict=True):
            trajectory.file.sync()
            text.sync()
        write_restart(self._output.restart, self._safe)
        least, most = _SECONDS_BETWEEN_SAVES
        now = time.monotonic()
        self._next_save = now + min(max(least, (now - started) / _SAVING_SHARE), most)

    def _rewind(self) -> None:
        for trajectory, text, written in zip(self._trajectories, self._logs, self._safe.written, strict=True):
            trajectory.rewind(written.trajectory, written.trajectory_index)
            text.rewind(written.log)

    def _still_there(self, index: int) -> Written:
        written = self._safe.written[index]
        if not self._is_kept(self._trajectories[index].file, written.trajectory):
            written = written._replace(trajectory=Mark(), trajectory_index=Index())
        return written if self._is_kept(self._logs[index], written.log) else written._replace(log=Mark())

    def _is_kept(self, file: GrowingFile, mark: Mark) -> bool:
        if file.reaches(mark):
            return True
        step = self._safe.step
        if not file.is_empty():
            raise FreshetError(
                f"{file.path} is not as {self._output.restart} left it: it was changed, cut short or replaced. Restore "
                f"it, or move it away to have a new one that goes on from step {step}."
            )
        # Moving a trajectory away is a fair answer to a full disk.
        warnings.warn(f"{file.path} is missing, so a new one goes on from step {step}.", stacklevel=1)
        return False

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "resume the run" if self._can_save else "try again"
            if self._can_save:
                self._can_save = False
                with contextlib.suppress(OSError):  # to leave no half line in a log
                    self._rewind()
            raise FreshetError(
                f"{error.filename or self._output} can't be written: {error.strerror}. Put that right, and {remedy}."
            ) from None

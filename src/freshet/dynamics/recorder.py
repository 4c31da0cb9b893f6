"""Keeps a run's trajectories, logs and restart file in step with each other.

The restart file says how long the others were at its step, and is written only after they are on the disk. A resumed
run cuts them back to those lengths, so it does not matter where the last attempt was cut off.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from freshet import _core
from freshet.dynamics import log
from freshet.dynamics.output import Output
from freshet.dynamics.replica import Replica, State
from freshet.dynamics.restart import Restart, Written, write_restart
from freshet.dynamics.trajectory import Index, Trajectory
from freshet.errors import FreshetError
from freshet.io.growing_file import GrowingFile, Mark

_SAVING_SHARE = 0.01  # of the time, as far as the next line allows
_SECONDS_BETWEEN_SAVES = (10.0, 600.0)
_MOST_KEPT_OPEN = 32  # replicas. A process may be allowed as few as 256 open files.


class Recorder:
    """The output must be claimed for as long as this is open."""

    def __init__(self, output: Output, start: Restart) -> None:
        self._output = output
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
                self._trajectories.append(Trajectory(trajectory, replica, parameters))
                self._logs.append(text)
            self._safe = start._replace(written=list(map(self._still_there, range(len(replicas)))))
            self._save()
            self._can_save = True
            self._rewind()
            for text, lines in zip(self._logs, headings, strict=True):
                if text.mark.size == 0:
                    text.append(log.heading(lines, start.settings))
                elif start.step < start.settings.steps:
                    text.append(log.comment([f"resumed at step {start.step} of {start.settings.steps}, {lines[1]}"]))

    def reached(self, frames: Sequence[_core.Frame], record: bool) -> None:
        """All replicas are at one step. Unless `record`, it is only a point to resume from."""
        step = frames[0].step
        with self._writing():
            for index, frame in enumerate(frames if record else ()):
                self._append(index, frame)
            self._safe = self._safe._replace(
                step=step,
                recorded=step if record else self._safe.recorded,
                states=list(map(State.of, frames)),
                written=[
                    Written(trajectory.file.mark, trajectory.index, text.mark)
                    for trajectory, text in zip(self._trajectories, self._logs, strict=True)
                ],
            )
            if time.monotonic() >= self._next_save:
                self._save()

    def close(self, last_good: Sequence[_core.Frame] = ()) -> None:
        """Frames from a breakdown go after the restart file's point, since they need not be at one step."""
        with self._closing:
            if not self._can_save:
                return
            with self._writing():
                self._rewind()
                self._save()
                for index, frame in enumerate(last_good):
                    if frame.step > self._safe.recorded:
                        self._append(index, frame)

    def _append(self, index: int, frame: _core.Frame) -> None:
        self._trajectories[index].append(frame)
        self._logs[index].append(log.row(frame, self._safe.origins[index], self._safe.settings))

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

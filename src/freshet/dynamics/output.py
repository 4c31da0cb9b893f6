"""The names of a run's files, and whether they may be written."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from freshet.dynamics.restart import Restart, read_restart
from freshet.errors import FreshetError
from freshet.io.lock_file import claiming, note_of_claim


@dataclass(frozen=True)
class Output:
    restart: Path
    trajectories: list[Path]
    logs: list[Path]
    resume: bool
    overwrite: bool

    @classmethod
    def named(cls, name: str | os.PathLike[str], replicas: int, resume: bool, overwrite: bool) -> "Output":
        stem = os.path.expanduser(name).removesuffix(".traj")
        if os.path.basename(stem) in ("", ".", ".."):
            raise ValueError(f"output needs a name for the files, such as {os.path.join(stem, 'md')}.")
        stems = [stem] if replicas == 1 else [f"{stem}.{index}" for index in range(replicas)]
        trajectories, logs = ([Path(f"{each}.{suffix}") for each in stems] for suffix in ("traj", "log"))
        return cls(Path(f"{stem}.restart"), trajectories, logs, resume, overwrite)

    def paths(self) -> list[Path]:
        return [*self.trajectories, *self.logs, self.restart]

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Inside, no other run has any of these files. Look at them only here, or the answer may not stay true."""
        # One lock serves all files, since there may be more replicas than open files. Each run takes its own before it
        # looks for others, so of two that start together, at least one sees the other.
        with claiming(self.restart, b"%d" % len(self.logs)):
            for name in self._overlapping_names():
                if replicas := note_of_claim(Path(f"{name}.restart")):
                    other = Output.named(name, int(replicas), resume=False, overwrite=False)
                    if shared := set(other.trajectories) & set(self.trajectories):
                        raise FreshetError(f"Another run is writing {min(shared)}. Stop it, or choose another output.")
            yield

    def _overlapping_names(self) -> list[str]:
        """Replica 1 of the run `md` has the same files as the run `md.1`."""
        if len(self.logs) > 1:
            return [str(path).removesuffix(".log") for path in self.logs]
        match = re.fullmatch(r"(.*[^.].*)\.[0-9]+", self.restart.stem)
        return [str(self.restart.with_name(match[1]))] if match else []

    def continues(self) -> bool:
        return self.resume and self.restart.exists()

    def earlier_run(self) -> Restart | None:
        """The run to go on with, or None if a new one may start."""
        if self.continues():
            return read_restart(self.restart)
        # An empty file is all that a run leaves if it is killed before its first restart file.
        taken = next((path for path in self.paths() if path.exists() and path.stat().st_size), None)
        if taken is None or self.overwrite:
            return None
        if self.resume:
            raise FreshetError(
                f"There is no {self.restart} to resume from, and a new run would replace {taken}. Restore the restart "
                "file, or choose another output."
            )
        raise FreshetError(f"{taken} exists already. Choose another output, or pass resume=True or overwrite=True.")

    def __str__(self) -> str:
        if len(self.logs) == 1:
            return f"{self.trajectories[0]} and {self.logs[0]}"
        return f"{self.trajectories[0]} to {self.trajectories[-1]} and their logs"

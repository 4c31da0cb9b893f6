"""The names of a run's files, and whether they may be written."""

import os
from dataclasses import dataclass
from pathlib import Path

from freshet.dynamics.restart import Restart, read_restart
from freshet.errors import FreshetError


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

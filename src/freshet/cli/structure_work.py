"""The work of `freshet relax` and `freshet eval`, in which a structure is one job."""

import argparse
import contextlib
import dataclasses
import gc
from collections.abc import Iterator
from typing import Any

from freshet.batches.descriptors import single_point_task
from freshet.batches.result import Result
from freshet.batches.stream import make_runner, stream
from freshet.batches.task import Relaxation, needs_float64
from freshet.cli.batch_command import Computation, Work
from freshet.cli.scheduler import connect
from freshet.core.devices import EngineSettings
from freshet.io.journal import Record
from freshet.io.result_frames import result_frame, status_of
from freshet.models.potential import Potential

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@dataclasses.dataclass
class StructureWork(Work):
    options: argparse.Namespace
    relaxation: Relaxation | None
    descriptors: str | None = None  # "atoms" or "mean"
    born_charges: bool = False

    def description(self) -> dict[str, Any]:
        if self.relaxation is None:
            return {"command": "eval", "descriptors": self.descriptors, "born_charges": self.born_charges or None}
        given = dataclasses.asdict(self.relaxation)
        # Journals from before these flags have None for them.
        given |= {name: given[name] or None for name in ("constant_volume", "constant_shape", "trajectory")}
        return {"command": "relax", **given}

    def needs_float64(self) -> bool:
        return needs_float64(self.relaxation)

    @contextlib.contextmanager
    def start(self, model: Potential, settings: EngineSettings) -> Iterator[Computation]:
        task = self.relaxation or single_point_task(
            model, self.descriptors == "atoms" or self.descriptors or False, self.born_charges
        )
        with connect(self.options) as client, _rare_garbage_collection():
            runner = make_runner(model, settings, task, client)
            yield lambda structures: stream(structures, task, runner, model, only_written=True)

    def record(self, label: int, source: str, result: Result) -> Record:
        if self.relaxation is None:
            status, steps = "evaluated" if result.error is None else "failed", None
        else:
            status, steps = status_of(result.error, result.converged), result.steps
        frame = result_frame(result.atoms, source, status, steps=steps, error=result.error)
        if not result.trajectory:
            return Record(label, status, frame)
        path = (result_frame(atoms, source, None, steps=step) for step, atoms in enumerate(result.trajectory))
        return Record(label, status, frame, tuple(path))


@contextlib.contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Thousands of structures are under way, and form no cycles. By default Python would search them over and over."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)

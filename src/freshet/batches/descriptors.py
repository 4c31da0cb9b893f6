"""Adds descriptors to single points. They come from a model of their own, which gives the layers' features."""

from collections.abc import Iterable, Iterator

import numpy as np

from freshet import _core
from freshet.batches.task import Description, run_jobs
from freshet.core.jobs import Ending, Job
from freshet.errors import ModelError, StructureError
from freshet.models.potential import Potential


def description_task(potential: Potential, descriptors: bool | str) -> Description | None:
    from freshet.graph.features import feature_columns, feature_graph, layer_blocks
    from freshet.graph.model_file import serialise

    if descriptors not in (False, True, "mean"):
        raise ValueError(f"descriptors must be True, False or 'mean', not {descriptors!r}.")
    if not descriptors:
        return None
    if len(potential.members) > 1:
        raise ModelError("A committee has no common descriptors. Ask for those of one model at a time.")
    graph = potential.members[0].upstream_graph()
    return Description(serialise(feature_graph(graph)), feature_columns(layer_blocks(graph)), descriptors == "mean")


def run_describing(
    engine: _core.Engine, features: _core.Engine, task: Description, jobs: Iterable[Job | Ending]
) -> Iterator[Ending]:
    running: dict[int, Job] = {}

    def noted() -> Iterator[Job | Ending]:
        for job in jobs:
            if isinstance(job, Job):
                running[job.label] = job
            yield job

    for ending in run_jobs(engine, task, noted()):
        job = running.pop(ending.label, None)
        yield ending if job is None or ending.error else _described(features, task, job, ending)


def _described(features: _core.Engine, task: Description, job: Job, ending: Ending) -> Ending:
    try:
        rows = features.compute_output("features", job.numbers, job.positions, job.cell, job.pbc, state=job.state)
    except (StructureError, MemoryError) as error:
        return Ending(job.label, f"The descriptors can't be computed. {error}")
    rows = rows.take(task.columns, axis=1)
    return ending._replace(descriptors=np.sum(rows, axis=0) / max(1, len(rows)) if task.mean else rows)

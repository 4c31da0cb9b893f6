"""Adds descriptors to single points. They come from a model of their own, which gives the layers' features."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from freshet import _core
from freshet.batches.additions import run_adding
from freshet.batches.task import Description, Polarisation, check_flag
from freshet.core.jobs import Ending, Job
from freshet.errors import FreshetError, ModelError, StructureError
from freshet.models.born_charges import require_dipoles
from freshet.models.potential import Potential


def single_point_task(
    potential: Potential, descriptors: bool | str, born_charges: bool
) -> Description | Polarisation | None:
    check_flag("born_charges", born_charges)
    if not born_charges:
        return _description_task(potential, descriptors)
    if descriptors:
        raise FreshetError("One run can't give both descriptors and Born charges. Ask for them in two.")
    require_dipoles([member.core for member in potential.members])
    return Polarisation()


def _description_task(potential: Potential, descriptors: bool | str) -> Description | None:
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
    return run_adding(engine, functools.partial(_described, features, task), jobs)


def _described(features: _core.Engine, task: Description, job: Job, ending: Ending) -> Ending:
    try:
        rows = features.compute_output("features", job.numbers, job.positions, job.cell, job.pbc, state=job.state)
    except (StructureError, MemoryError) as error:
        return Ending(job.label, f"The descriptors can't be computed. {error}")
    rows = rows.take(task.columns, axis=1)
    return ending._replace(descriptors=np.sum(rows, axis=0) / max(1, len(rows)) if task.mean else rows)

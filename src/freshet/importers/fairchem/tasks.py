"""One of a checkpoint's data sets, which fairchem's calculator calls its task: the energy's head, scale and offsets."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Floats
from freshet.importers.fairchem.configuration import REMEDY, Options

_ENERGY_HEAD, _SHARED, _BY_DATASET = "MLP_EFS_Head", "DatasetSpecificSingleHeadWrapper", "DatasetSpecificMoEWrapper"
_FOR_TRAINING = ("out_spec", "loss_fn", "metrics", "train_on_free_atoms", "eval_on_free_atoms", "inference_only")


class Readout(NamedTuple):
    path: str  # of its layers, among the weights
    expert: tuple[int, int] | None  # which of how many, if each data set has its own matrices


@dataclass(frozen=True)
class Task:
    dataset: str
    readout: Readout
    all_readouts: set[str]
    scale: float
    offsets: Floats | None  # by atomic number


def read_task(tasks: list[dict[str, Any]], heads: dict[str, Any], wanted: str | None) -> Task:
    dataset = _choose_dataset(tasks, wanted)
    own = [task for task in tasks if dataset in task["datasets"]]
    scales = {task["property"]: _read_scale(task) for task in own if task["property"] in ("energy", "forces", "stress")}
    for name, scale in scales.items():
        if scale != scales["energy"]:
            raise ModelError(
                f"The task {dataset!r} has rmsd = {scales['energy']:g} for the energy and {scale:g} for the {name}, "
                f"so that one is not the other's derivative. {REMEDY}"
            )
    energy, *others = (task for task in own if task["property"] == "energy")
    readouts = {name: each for head in sorted(heads) for name, each in _read_head(head, heads[head]).items()}
    # A wrapper gives zeros under the names of the other data sets.
    is_masked = energy["name"] != f"{dataset}_energy" and f"{dataset}_energy" in readouts
    if others or is_masked or energy["name"] not in readouts:
        raise ModelError(f"The task {energy['name']!r} does not name one head's energy of {dataset!r}. {REMEDY}")
    paths = {readout.path for readout in readouts.values()}
    return Task(dataset, readouts[energy["name"]], paths, scales["energy"], _read_offsets(energy))


def _choose_dataset(tasks: list[dict[str, Any]], wanted: str | None) -> str:
    datasets = sorted({name for task in tasks if task["property"] == "energy" for name in task["datasets"]})
    listing = ", ".join(map(repr, datasets))
    if not datasets:
        raise ModelError(f"The checkpoint has no task for the energy. {REMEDY}")
    if wanted is None and len(datasets) > 1:
        raise ModelError(f"The model has several tasks and no default. Pass one of them as head=: {listing}.")
    if wanted is not None and wanted not in datasets:
        raise ModelError(f"The model has no task {wanted!r}. Pass one of its tasks as head=: {listing}.")
    return str(wanted or datasets[0])


def _read_scale(task: dict[str, Any]) -> float:
    place = f"task {task['name']!r}"
    options = Options(task, place)
    options.kind("_target_", "Task")
    options.choice("level", None, "atom" if task["property"] == "forces" else "system")
    if task["property"] != "energy":
        options.choice("element_references", None, None)
    normalizer = Options(options.get("normalizer"), f"normalizer of the {place}")
    options.ignore("name", "property", "datasets", "element_references", *_FOR_TRAINING)
    options.require_all_read()
    normalizer.kind("_target_", "Normalizer")
    normalizer.choice("mean", 0.0, 0.0)
    scale = normalizer.number("rmsd", 1.0)
    normalizer.require_all_read()
    return scale


def _read_offsets(task: dict[str, Any]) -> Floats | None:
    if task.get("element_references") is None:
        return None
    place = f"element_references of the task {task['name']!r}"
    references = Options(task["element_references"], place)
    references.kind("_target_", "ElementReferences")
    tensor = Options(references.get("element_references"), place)
    precision = np.float64 if tensor.kind("_target_", "DoubleTensor", "FloatTensor") == "DoubleTensor" else np.float32
    (values,) = tensor.get("_args_")
    references.require_all_read()
    tensor.require_all_read()
    return np.array(values, precision).astype(np.float64).reshape(len(values))


def _read_head(name: str, config: object) -> dict[str, Readout]:
    """The readouts, by the names of the tasks whose energy they give."""
    head, path = Options(config, f"head {name!r}"), f"output_heads.{name}"
    kind = head.kind("module", _ENERGY_HEAD, _SHARED, _BY_DATASET)
    if kind == _ENERGY_HEAD:
        prefix = head.get("prefix")
        _check_energy_head(head)
        return {f"{prefix}_energy" if prefix else "energy": Readout(f"{path}.energy_block", None)}
    head.kind("head_cls", _ENERGY_HEAD)
    _check_energy_head(Options(head.get("head_kwargs") or {}, f"head_kwargs of the head {name!r}"))
    mapping = head.mapping("dataset_names")
    head.ignore("wrap_property")
    head.require_all_read()
    experts = sorted(set(mapping.values()))
    return {
        f"{dataset}_energy": Readout(
            f"{path}.head.energy_block", (experts.index(target), len(mapping)) if kind == _BY_DATASET else None
        )
        for dataset, target in mapping.items()
    }


def _check_energy_head(head: Options) -> None:
    head.choice("reduce", "sum", "sum")
    head.choice("prefix", None, None)
    head.ignore("wrap_property")
    head.require_all_read()

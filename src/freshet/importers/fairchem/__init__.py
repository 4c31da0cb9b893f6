"""UMA and eSEN: fairchem's inference checkpoints, which hold a configuration, the tasks and two sets of weights."""

from freshet.errors import ModelError
from freshet.graph import Graph
from freshet.graph.content import LargeFile
from freshet.importers.archive import Archive, StandIn
from freshet.importers.fairchem.configuration import plain
from freshet.importers.fairchem.model import build_graph
from freshet.importers.fairchem.settings import read_settings
from freshet.importers.fairchem.tasks import read_task
from freshet.importers.fairchem.weights import Weights

_CLASS = "MLIPInferenceCheckpoint"
_PARTS = {"model_config", "model_state_dict", "ema_state_dict", "tasks_config"}


def is_large_checkpoint(archive: Archive) -> bool:
    """Needs no tensor. Half of such a file is never run, and most of the rest are experts, which are only copied."""
    if not isinstance(archive.content, LargeFile) or "data.pkl" not in archive.names:
        return False
    return _CLASS.encode() in archive.read("data.pkl")[:200]


def recognises(archive: Archive) -> bool:
    return isinstance(archive.data, StandIn) and archive.data.name == _CLASS


def import_graph(archive: Archive, head: str | None) -> Graph:
    parts = archive.data.attributes
    if unknown := sorted(parts.keys() - _PARTS):
        raise ModelError(f"The checkpoint has {unknown[0]!r}, which Freshet doesn't know. Run it with fairchem.")
    settings = read_settings(plain(parts["model_config"]))
    task = read_task(plain(parts["tasks_config"]), settings.heads, head)
    if not parts["ema_state_dict"]:
        raise ModelError("The checkpoint has no ema_state_dict, which holds the weights that fairchem runs.")
    # fairchem runs the moving average of the weights, and never model_state_dict.
    graph = build_graph(settings, task, Weights(parts["ema_state_dict"]))
    graph.about = {"family": "UMA" if settings.experts else "eSEN", "source": "checkpoint", "head": task.dataset}
    return graph

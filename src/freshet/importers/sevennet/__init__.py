"""SevenNet: checkpoints, and the frozen TorchScript of `sevenn get_model`."""

from freshet.graph import Graph
from freshet.importers.archive import Archive
from freshet.importers.sevennet.assembly import drop_dummy_element
from freshet.importers.sevennet.checkpoint import import_checkpoint
from freshet.importers.sevennet.export import import_export


def recognises(archive: Archive) -> bool:
    if archive.is_torchscript:
        return "chemical_symbols_to_index" in archive.extra
    data = archive.data
    if not isinstance(data, dict) or not isinstance(data.get("model_state_dict"), dict):
        return False
    return isinstance(data.get("config"), dict) and "_type_map" in data["config"]


def import_graph(archive: Archive, head: str | None) -> Graph:
    if archive.is_torchscript:
        graph = import_export(archive, head)
    else:
        graph = import_checkpoint(archive.data["config"], archive.data["model_state_dict"], head)
    drop_dummy_element(graph)
    return graph

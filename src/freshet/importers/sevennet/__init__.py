"""SevenNet: checkpoints, the frozen TorchScript of `sevenn get_model`, and whole models."""

from freshet.graph import Graph
from freshet.importers.archive import Archive, StandIn
from freshet.importers.sevennet.assembly import drop_dummy_element
from freshet.importers.sevennet.checkpoint import import_checkpoint
from freshet.importers.sevennet.export import import_export
from freshet.importers.sevennet.whole_model import import_whole_model


def recognises(archive: Archive) -> bool:
    if archive.is_torchscript:
        return "chemical_symbols_to_index" in archive.extra
    data = archive.data
    if isinstance(data, StandIn):
        return data.kind.startswith("sevenn.")
    if not isinstance(data, dict) or not isinstance(data.get("model_state_dict"), dict):
        return False
    return isinstance(data.get("config"), dict) and "_type_map" in data["config"]


def import_graph(archive: Archive, head: str | None) -> Graph:
    if archive.is_torchscript:
        graph = import_export(archive, head)
    elif isinstance(archive.data, StandIn):
        graph = import_whole_model(archive, head)
    else:
        graph = import_checkpoint(archive.data["config"], archive.data["model_state_dict"], head)
    drop_dummy_element(graph)
    return graph

"""NequIP and Allegro: packages (`*.nequip.zip`), modules, and TorchScript from `nequip-compile` or `nequip-deploy`."""

from collections.abc import Mapping

from freshet.errors import ModelError
from freshet.graph import OWN_CODE, Graph
from freshet.importers.archive import Archive, StandIn
from freshet.importers.module import python_name
from freshet.importers.nequip.allegro import AllegroBuilder
from freshet.importers.nequip.model import NequipBuilder, unwrap
from freshet.importers.nequip.module import AllegroModule, NequipModule
from freshet.importers.nequip.source import unknown_files
from freshet.importers.nequip.species import choose_species
from freshet.importers.units import assume_electron_volts

_PACKAGED_MODELS = "model/eager_model.pkl"


def recognises(archive: Archive) -> bool:
    if _is_package(archive):
        return True
    return isinstance(archive.data, StandIn) and python_name(archive.data.kind).startswith("nequip.")


def import_graph(archive: Archive, head: str | None, types: Mapping[str, str] | None = None) -> Graph:
    """`types` gives the model's type name for each element symbol."""
    if not _is_package(archive):
        models = {"": archive.data}
    else:
        container = NequipModule(archive.packaged(_PACKAGED_MODELS), archive)
        models = {name: container.setting(name) for name in container.child_names()}
    head = _choose_head(list(models), head)
    top = NequipModule(models[head] if head else next(iter(models.values())), archive)
    names = archive.extra["type_names"].split() if "type_names" in archive.extra else top.setting("type_names")
    if is_allegro := any(layer.package == "allegro" for layer in unwrap(top)[0]):
        top = AllegroModule(top.saved, archive)
    layers, scale = unwrap(top)
    species = choose_species(names, types, archive, layers)
    graph = (AllegroBuilder if is_allegro else NequipBuilder)(species, scale).build(layers)
    top.require_all_read()
    source = "package" if _is_package(archive) else "TorchScript" if archive.is_torchscript else "module"
    graph.about = {"family": top.family, "source": source}
    if not any(layer.kind == "nequip.ZBL" for layer in layers):
        assume_electron_volts(graph)
    if _is_package(archive) and (files := unknown_files(archive, top.python_modules())):
        graph.about[OWN_CODE] = ", ".join(files[:3]) + (f" and {len(files) - 3} more files" if files[3:] else "")
    if head:
        graph.about["head"] = head
    return graph


def _is_package(archive: Archive) -> bool:
    return not archive.is_torchscript and _PACKAGED_MODELS in archive.names


def _choose_head(models: list[str], head: str | None) -> str | None:
    """A package may hold several models, which count as heads."""
    if len(models) == 1 and head is not None:
        raise ModelError(f"This NequIP model has no heads, so head={head!r} can't be chosen. Leave it out.")
    if len(models) > 1 and head not in models:
        problem = "has several models" if head is None else f"has no model {head!r}"
        raise ModelError(f"This NequIP package {problem}. Choose one with head=: {', '.join(map(repr, models))}.")
    return head

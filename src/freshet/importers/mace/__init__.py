"""MACE: the pickled `*.model`, and the TorchScript `*_compiled.model` and `*-lammps.pt`."""

from freshet.errors import ModelError
from freshet.graph import ChargeAndSpin, Graph
from freshet.importers.archive import Archive, StandIn
from freshet.importers.mace.model import MODELS, build_graph
from freshet.importers.mace.module import MaceModule
from freshet.importers.mace.readouts import Head
from freshet.importers.module import Module


def recognises(archive: Archive) -> bool:
    return isinstance(archive.data, StandIn) and archive.data.kind.startswith(("mace.", "__torch__.mace."))


def import_graph(archive: Archive, head: str | None) -> Graph:
    top = MaceModule(archive.data, archive)
    model: Module = top
    exported_head = None
    if top.saved.name == "LAMMPS_MACE":
        top.ignore("atomic_numbers", "r_max", "num_interactions")  # copies of the model's
        exported_head = int(top.number("head")) if "head" in top else None
        model = top.child("model")
    model.expect(*MODELS)
    # Files from before heads have none, or [None] once exported. MACE calls that one "Default".
    heads = [name or "Default" for name in model.setting("heads", [None])]
    chosen = _choose_head(heads, head, exported_head)
    graph = build_graph(model, Head(chosen, len(heads)))
    top.require_all_read()
    source = "LAMMPS export" if model is not top else "TorchScript" if archive.is_torchscript else "pickled module"
    graph.about = {"family": "MACE", "source": source, "head": heads[chosen]}
    if any(isinstance(operator, ChargeAndSpin) for operator in graph.operators):
        graph.about["state"] = "each structure's charge and spin"
    return graph


def _choose_head(heads: list[str], wanted: str | None, exported: int | None) -> int:
    listing = ", ".join(map(repr, heads))
    if wanted is not None:
        if wanted not in heads:
            raise ModelError(f"The model has no head {wanted!r}. Pass one of its heads as head=: {listing}.")
        return heads.index(wanted)
    if exported is not None:
        return exported
    defaults = [index for index, name in enumerate(heads) if len(heads) == 1 or name.lower() == "default"]
    if not defaults:
        raise ModelError(f"The model has several heads and no default. Pass one of them as head=: {listing}.")
    return defaults[0]

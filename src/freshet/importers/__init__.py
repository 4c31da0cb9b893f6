"""Upstream model files to graphs. A family is a module with `recognises(archive)` and `import_graph(archive, head)`."""

import contextlib
from collections.abc import Iterator, Mapping

from freshet.errors import ModelError
from freshet.graph import Graph
from freshet.graph.content import Content
from freshet.graph.simplify import simplify
from freshet.importers import fairchem, live, mace, nequip, nequix, sevennet
from freshet.importers.archive import Archive
from freshet.importers.refusals import explain_foreign, refuse_other_exports
from freshet.importers.units import state_energy_unit

_FAMILIES = (fairchem, mace, nequip, nequix, sevennet)

# What an importer runs into when a file's contents are not laid out as its kind promises.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StopIteration)


def import_model(
    content: Content,
    name: str,
    head: str | None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
) -> Graph:
    """The simplified graph of a file, which is recognised by its content. `name` is only for messages.

    `types` gives a NequIP model's type name for each element symbol, and `energy_unit` its unit.
    """
    with _explained(name):
        return _finished(_import_graph(Archive(content), head, types), energy_unit)


def import_layers(content: Content, name: str, head: str | None, types: Mapping[str, str] | None = None) -> Graph:
    """The graph as its importer wrote it, which still has each layer's features."""
    with _explained(name):
        return _import_graph(Archive(content), head, types)


def import_live(
    model: object, name: str, head: str | None, types: Mapping[str, str] | None = None, energy_unit: str | None = None
) -> tuple[Graph, Graph]:
    """What `import_model` and `import_layers` give, for a torch module."""
    with _explained(name):
        graph = _import_graph(live.archive_of(model), head, types)
        return _finished(graph, energy_unit), graph


def _finished(graph: Graph, energy_unit: str | None) -> Graph:
    if energy_unit is not None:
        state_energy_unit(graph, energy_unit)
    return simplify(graph)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Can't load {name}. {error}") from error
    except _MALFORMED as error:
        raise ModelError(
            f"Can't load {name}. It is damaged, or laid out in a way that this version of Freshet doesn't know "
            f"({type(error).__name__}: {error}). Save or export it again with the current upstream package."
        ) from error


def _import_graph(archive: Archive, head: str | None, types: Mapping[str, str] | None) -> Graph:
    archive.defers_tensors = fairchem.is_large_checkpoint(archive)
    refuse_other_exports(archive)
    if types is not None:
        if not nequip.recognises(archive):
            raise ModelError("Only a NequIP model has named atom types. Leave --types out, or types=.")
        return nequip.import_graph(archive, head, types)
    for family in _FAMILIES:
        if family.recognises(archive):
            graph: Graph = family.import_graph(archive, head)
            return graph
    raise explain_foreign(archive)

"""Nequix: `.nqx` files, which are a line of JSON with the settings, and then the weights as unnamed `.npy` arrays."""

from freshet.errors import ModelError
from freshet.graph import Graph
from freshet.importers.archive import ZIP_SIGNATURES, Archive
from freshet.importers.nequix.model import build_graph
from freshet.importers.nequix.settings import MOST_LINE_BYTES, read_settings
from freshet.importers.nequix.weights import Weights

# Keys that no other package uses.
_SIGNATURES = (b'"avg_n_neighbors"', b'"radial_polynomial_p"')


def recognises(archive: Archive) -> bool:
    line = archive.content[:MOST_LINE_BYTES].partition(b"\n")[0]
    return line.startswith(b"{") and any(key in line for key in _SIGNATURES)


def import_graph(archive: Archive, head: str | None) -> Graph:
    if head is not None:
        raise ModelError(f"A Nequix model has no heads, so head={head!r} can't be chosen. Leave it out.")
    line, newline, arrays = archive.content[:].partition(b"\n")
    if not newline:
        raise ModelError("The Nequix file is truncated: it has no weights. Download or copy it again.")
    if arrays.startswith(ZIP_SIGNATURES):
        raise ModelError(
            "It is a file of Nequix's torch back end (*.pt). Use the *.nqx that nequix writes beside it when you run "
            '`NequixCalculator("converted", model_path=FILE, backend="jax", use_kernel=False)`.'
        )
    graph = build_graph(read_settings(line), Weights(arrays))
    graph.about = {"family": "Nequix", "source": "nqx"}
    return graph

"""The layers that MACE takes from either e3nn or cuEquivariance."""

from freshet.graph import Block, Graph, Path
from freshet.importers import e3nn_layers
from freshet.importers.mace import contraction, cueq_layers
from freshet.importers.module import Module


def add_linear(graph: Graph, module: Module, value: int) -> int:
    if _is_cueq(module):
        return cueq_layers.add_linear(graph, module, value)
    return e3nn_layers.add_linear(graph, module, value)


def add_element_linear(graph: Graph, module: Module, value: int) -> int:
    if _is_cueq(module):
        return cueq_layers.add_element_linear(graph, module, value)
    return e3nn_layers.add_element_linear(graph, module, value)


def add_contraction(graph: Graph, module: Module, value: int) -> int:
    if _is_cueq(module):
        return cueq_layers.add_contraction(graph, module, value)
    return contraction.add_contraction(graph, module, value)


def convolution_paths(module: Module, inputs: list[Block]) -> tuple[list[Path], list[int]]:
    """The paths in the order of the outputs, and the radial network's columns in that order."""
    if not _is_cueq(module):
        return e3nn_layers.convolution_paths(module, inputs)
    paths = cueq_layers.convolution_paths(module, inputs)
    return paths, list(range(sum(inputs[path.source].channels for path in paths)))


def _is_cueq(module: Module) -> bool:
    return module.package == "cuequivariance_torch" or module.kind == cueq_layers.FUSED_CONVOLUTION

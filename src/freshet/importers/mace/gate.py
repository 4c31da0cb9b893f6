"""The gate of a non-linear interaction: e3nn's in MH-1 and OMOL as published, and MACE's own in later files."""

import numpy as np

from freshet.graph import Activation, Block, GatePart, Graph, Term
from freshet.importers import assembly, e3nn_gate
from freshet.importers.e3nn_layers import named_activation
from freshet.importers.module import Module


def add_gate(graph: Graph, module: Module, value: int) -> int:
    if module.kind != "mace.GatedEquivariantBlock":
        return e3nn_gate.add_gate(graph, module, value)
    cut = _Cut(graph, module, value)
    scalars = cut.take(module.setting("_s_start"), module.setting("_s_len"), 0)
    parts = [GatePart(piece, None, *_function(module, "scalar")) for piece in scalars]
    for start, _, components, channels, first_gate in module.setting("_gated_info"):
        (gate,) = cut.take(module.setting("_g_start") + first_gate, channels, 0)
        (source,) = cut.take(start, channels * components, components // 2)
        parts.append(GatePart(gate, source, *_function(module, "gate")))
    return assembly.add_gate(graph, assembly.add_linear(graph, cut.pieces, assembly.Affine(cut.terms, [])), parts)


def _function(module: Module, role: str) -> tuple[Activation, float]:
    return named_activation(module, module.setting(f"_act_{role}")), module.number(f"_{role}_cst")


class _Cut:
    """Cuts pieces out of a value. The gate names them by their place in a flat row of all its blocks."""

    def __init__(self, graph: Graph, module: Module, value: int) -> None:
        self._blocks, self._module, self._value = graph.values[value], module, value
        self.pieces: list[Block] = []
        self.terms: list[Term] = []

    def take(self, start: int, length: int, degree: int) -> range:
        """The new pieces: one for each block that this stretch of the row meets."""
        first = len(self.pieces)
        for source, block in enumerate(self._blocks):
            components = 2 * block.degree + 1
            size = block.channels * components
            begin, end = max(start, 0), min(start + length, size)
            start -= size
            if begin >= end:
                continue
            # What a part of a tensor's block holds would depend on the layout.
            if block.degree != degree or (degree > 0 and end - begin < size):
                raise self._module.refusal("does not fit its input")
            selection = np.eye(block.channels)[:, begin // components : end // components]
            self.terms.append(Term(self._value, source, len(self.pieces), selection[None]))
            self.pieces.append(Block(selection.shape[1], degree))
        return range(first, len(self.pieces))

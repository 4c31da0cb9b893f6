"""A frozen `deployed_serial.pt` to a graph. The file has no configuration, so its code is probed stage by stage."""

import math
from collections import deque

import numpy as np
from ase.data import atomic_numbers

from freshet.errors import ModelError
from freshet.graph import Block, Convolve, Graph
from freshet.importers.archive import Archive
from freshet.importers.assembly import Affine, add_gate, add_linear, add_perceptron
from freshet.importers.sevennet import assembly, probing
from freshet.importers.sevennet.assembly import EdgeBasis
from freshet.importers.sevennet.interpreter import REMEDY
from freshet.importers.sevennet.program import Program, Stage
from freshet.importers.sevennet.verification import Sample, verify


def import_export(archive: Archive, head: str | None) -> Graph:
    notes = archive.extra
    if "comm_size" in notes:
        raise ModelError(
            "This is one part of SevenNet's parallel export. Pass the checkpoint instead, or the deployed_serial.pt "
            "that `sevenn get_model` writes without `-p`."
        )
    for note, library in (("flashTP", "FlashTP"), ("oeq", "OpenEquivariance")):
        if notes.get(note) == "yes":
            raise ModelError(f"This SevenNet export calls {library}'s kernels, which Freshet can't read. {REMEDY}")
    if head is not None:
        raise ModelError(
            f"A SevenNet export has no heads: its fidelity was fixed when it was made. Leave out head={head!r}, or "
            "pass the checkpoint."
        )
    elements = _elements(notes)
    graph = Graph(_cutoff(notes), elements, np.zeros(len(elements)))
    graph.about = {"family": "SevenNet", "source": f"export of sevenn {notes.get('version', '(unknown version)')}"}
    _Recovery(Program(archive), graph).run()
    return graph


def _elements(notes: dict[str, str]) -> list[int]:
    symbols = notes["chemical_symbols_to_index"].split()
    if not symbols or len(set(symbols)) < len(symbols) or not set(symbols) <= set(atomic_numbers):
        raise ModelError(f"The SevenNet export's list of elements is damaged: {' '.join(symbols)!r:.200}. {REMEDY}")
    return [atomic_numbers[symbol] for symbol in symbols]


def _cutoff(notes: dict[str, str]) -> float:
    try:
        cutoff = float(notes.get("cutoff", ""))
    except ValueError:
        cutoff = math.nan
    if not 0 < cutoff < math.inf:
        raise ModelError(f"The SevenNet export's cutoff is missing or damaged. {REMEDY}")
    return cutoff


class _Recovery:
    """Takes the program's stages in order, and adds an operator for each to the graph."""

    def __init__(self, program: Program, graph: Graph) -> None:
        self._program = program
        self._graph = graph
        self._elements = len(graph.elements)
        self._stages = deque(program.stages)
        self._claims: list[tuple[Stage, str, int]] = []

    def run(self) -> None:
        graph = self._graph
        self._program.run(Sample(self._elements, graph.cutoff, seed=0).inputs)
        basis = probing.edge_basis(self._take("edge_attr", "the edges' basis"), graph.cutoff)
        stage = self._take("x", "the embedding")
        blocks = self._blocks_of_next_layer() or _scalars(stage)
        value = add_linear(graph, blocks, probing.embedding(stage, blocks, self._elements))
        self._claims.append((stage, "the embedding", value))
        while self._next_writes("self_cont_tmp"):
            value = self._add_layer(basis, value)
            graph.layers.append(value)
        value = self._add_readout(value)

        stage = self._take("atomic_energy", "the scale and shift")
        assembly.add_rescaling(graph, value, *probing.rescaling(stage, self._elements))
        self._claims.append((stage, "the scale and shift", graph.energy))
        self._take("inferred_total_energy", "the sum of the atoms' energies")
        if self._stages:
            raise self._stages[0].unexpected("a part of SevenNet")
        verify(graph, self._program, self._claims)

    def _add_layer(self, basis: EdgeBasis, value: int) -> int:
        graph = self._graph
        connection = self._take("self_cont_tmp", "a self-connection")
        mixed = self._add_linear(self._take("x", "a linear map"), value, graph.values[value])

        stage = self._take("x", "a convolution", reading="edge_index")
        paths, blocks, radial = probing.convolution(stage, graph.values[mixed], basis)
        message = graph.add_value(blocks)
        graph.operators.append(Convolve(message, mixed, radial, paths, basis.solid_harmonics))
        self._claims.append((stage, "a convolution over SevenNet's edge basis", message))

        update = self._take("x", "a linear map")
        addition = self._take("x", "the sum with the self-connection", reading="self_cont_tmp")
        stage = self._take("x", "a gate")
        blocks, parts = probing.gate(stage, self._blocks_of_next_layer() or probing.gate_outputs(stage))
        affine = self._linear_map(update, message, blocks) + self._linear_map(connection, value, blocks)
        total = add_linear(graph, blocks, affine)
        self._claims.append((addition, "the sum of two linear maps", total))
        value = add_gate(graph, total, parts)
        self._claims.append((stage, "a gate", value))
        return value

    def _add_readout(self, value: int) -> int:
        if self._next_writes("x"):
            stage = self._take("x", "the readout")
            value = self._add_linear(stage, value, _scalars(stage))
            stage = self._take("scaled_atomic_energy", "the readout")
            return self._add_linear(stage, value, _scalars(stage))
        stage = self._take("scaled_atomic_energy", "the readout")
        value = add_perceptron(self._graph, value, probing.readout_network(stage))
        self._claims.append((stage, "the readout", value))
        return value

    def _add_linear(self, stage: Stage, value: int, blocks: list[Block]) -> int:
        output = add_linear(self._graph, blocks, self._linear_map(stage, value, blocks))
        self._claims.append((stage, "a linear map", output))
        return output

    def _linear_map(self, stage: Stage, value: int, blocks: list[Block]) -> Affine:
        return probing.linear_map(stage, value, self._graph.values[value], blocks, self._elements)

    def _blocks_of_next_layer(self) -> list[Block] | None:
        """Its first linear map reads every block, unlike the readout."""
        if self._next_writes("self_cont_tmp") and len(self._stages) > 1:
            return probing.input_blocks(self._stages[1])
        return None

    def _next_writes(self, key: str) -> bool:
        return bool(self._stages) and self._stages[0].writes == key

    def _take(self, writes: str, role: str, reading: str | None = None) -> Stage:
        if not self._stages:
            raise ModelError(f"The SevenNet export ends before {role}. {REMEDY}")
        stage = self._stages.popleft()
        if stage.writes != writes or (reading is not None and reading not in stage.reads):
            raise stage.unexpected(role)
        return stage


def _scalars(stage: Stage) -> list[Block]:
    return [Block(stage.result.shape[1], 0)]

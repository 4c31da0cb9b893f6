"""A tensor product in e3nn's terms, checked, and put in the core's. It needs neither torch nor e3nn."""

import functools
import json
import math
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from freshet import _core
from freshet.graph import angular

_TERM = re.compile(r"(?:(\d+)x)?(\d+)([eoy])")
_MOST_DEGREE = 4


class Irrep(NamedTuple):
    channels: int
    degree: int
    parity: int

    @property
    def components(self) -> int:
        return 2 * self.degree + 1

    def __str__(self) -> str:
        return f"{self.channels}x{self.degree}{'e' if self.parity > 0 else 'o'}"


class Instruction(NamedTuple):
    source: int
    edge: int
    target: int
    mode: str
    scale: float  # of the coupling tensor of norm 1


def parse_irreps(irreps: object) -> tuple[Irrep, ...]:
    """From text such as "32x0e + 8x1o", or from e3nn's Irreps, which prints so."""
    text = "".join(str(irreps).split())
    parsed = []
    for term in text.split("+") if text else []:
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(f"{irreps!r} is not a sum of irreps, such as '32x0e + 8x1o'.")
        degree = int(match[2])
        parsed.append(Irrep(int(match[1] or 1), degree, {"e": 1, "o": -1, "y": (-1) ** degree}[match[3]]))
    return tuple(parsed)


def width(irreps: Iterable[Irrep]) -> int:
    return sum(irrep.channels * irrep.components for irrep in irreps)


@dataclass(frozen=True)
class TensorProduct:
    inputs: tuple[Irrep, ...]
    edges: tuple[Irrep, ...]
    outputs: tuple[Irrep, ...]
    instructions: tuple[Instruction, ...]

    def __post_init__(self) -> None:
        for index, instruction in enumerate(self.instructions):
            if fault := self._fault(instruction):
                raise ValueError(f"Instruction {index}, {instruction[:4]}, {fault}.")

    def _fault(self, instruction: Instruction) -> str | None:
        lists = self.inputs, self.edges, self.outputs
        if not all(0 <= index < len(irreps) for index, irreps in zip(instruction[:3], lists, strict=True)):
            return "names an irrep that does not exist"
        source, edge, target = self.ends(instruction)
        if instruction.mode not in ("uvu", "uvw"):
            return "has a mode other than 'uvu' and 'uvw'. Use e3nn for this product"
        if not abs(source.degree - edge.degree) <= target.degree <= source.degree + edge.degree:
            return f"is impossible: {source} times {edge} has no part of degree {target.degree}"
        if source.parity * edge.parity != target.parity:
            return f"is impossible: {source} times {edge} does not have the parity of {target}"
        if instruction.mode == "uvu" and source.channels != target.channels:
            return f"keeps the channels, but goes from {source} to {target}. Use 'uvw' to mix them"
        if max(source.degree, edge.degree) > _MOST_DEGREE:
            return f"reads an irrep with l above {_MOST_DEGREE}. Use e3nn for this product"
        return None if math.isfinite(instruction.scale) else "has a path weight that is not finite"

    def ends(self, instruction: Instruction) -> tuple[Irrep, Irrep, Irrep]:
        return self.inputs[instruction.source], self.edges[instruction.edge], self.outputs[instruction.target]

    def weight_shape(self, instruction: Instruction) -> tuple[int, int, int]:
        source, edge, target = self.ends(instruction)
        return source.channels, edge.channels, target.channels if instruction.mode == "uvw" else 1

    @functools.cached_property
    def widths(self) -> tuple[int, int, int, int]:
        """Of the features, the harmonics, the weights and the output."""
        weights = sum(math.prod(self.weight_shape(instruction)) for instruction in self.instructions)
        return width(self.inputs), width(self.edges), weights, width(self.outputs)

    def normalised(self, by_irrep: str, by_path: str) -> "TensorProduct":
        """With e3nn's normalisation, where each scale is taken as its `path_weight`."""
        if by_irrep not in ("component", "norm", "none"):
            raise ValueError(f"irrep_normalization must be 'component', 'norm' or 'none', not {by_irrep!r}.")
        if by_path not in ("element", "path", "none"):
            raise ValueError(f"path_normalization must be 'element', 'path' or 'none', not {by_path!r}.")

        def summands(instruction: Instruction) -> int:
            sources, edges, _ = self.weight_shape(instruction)
            return edges * (sources if instruction.mode == "uvw" else 1)

        def scaled(instruction: Instruction) -> Instruction:
            source, edge, target = self.ends(instruction)
            alike = [summands(other) for other in self.instructions if other.target == instruction.target]
            size = {"component": target.components, "norm": source.components * edge.components, "none": 1}[by_irrep]
            count = {"element": sum(alike), "path": summands(instruction) * len(alike), "none": 1}[by_path]
            if instruction.scale < 0:
                raise ValueError(f"The instruction {instruction[:4]} has a negative path weight.")
            return instruction._replace(scale=math.sqrt(instruction.scale * size / max(count, 1)))

        return TensorProduct(self.inputs, self.edges, self.outputs, tuple(map(scaled, self.instructions)))

    def to_text(self) -> str:
        """Exported torch programs store this, so every later release must read it."""
        irreps = ["+".join(map(str, each)) for each in (self.inputs, self.edges, self.outputs)]
        return json.dumps([*irreps, self.instructions], separators=(",", ":"))

    def for_core(self) -> _core.Product:
        paths = []
        first_weight = 0
        for instruction in self.instructions:
            sources, edges, targets = self.weight_shape(instruction)
            ends = self.ends(instruction)
            coupling = instruction.scale * angular.wigner_3j(*(irrep.degree for irrep in ends))
            # Each copy of the edge's irrep is a path of its own.
            for copy in range(edges if sources and targets else 0):
                harmonic = width(self.edges[: instruction.edge]) + copy * ends[1].components
                weights = first_weight + copy * targets, edges * targets
                paths.append(
                    (instruction.source, instruction.target, harmonic, instruction.mode == "uvw", *weights, coupling)
                )
            first_weight += sources * edges * targets
        inputs, outputs = ([(each.channels, each.degree) for each in irreps] for irreps in (self.inputs, self.outputs))
        return _core.Product(inputs, outputs, paths, self.widths[1], first_weight)


def describe(inputs: object, edges: object, outputs: object, instructions: Iterable[Sequence[Any]]) -> TensorProduct:
    """An instruction is (input, edge, output, mode, has_weight), and may go on with a scale."""
    parsed = []
    for fields in instructions:
        if len(fields) < 5 or not fields[4]:
            raise ValueError(f"An instruction must be (input, edge, output, mode, True), with weights, not {fields!r}.")
        source, edge, target = map(operator.index, fields[:3])
        parsed.append(Instruction(source, edge, target, fields[3], float(fields[5]) if len(fields) > 5 else 1.0))
    return TensorProduct(parse_irreps(inputs), parse_irreps(edges), parse_irreps(outputs), tuple(parsed))


@functools.lru_cache(maxsize=1024)
def from_text(text: str) -> TensorProduct:
    inputs, edges, outputs, instructions = json.loads(text)
    return describe(inputs, edges, outputs, [(*each[:4], True, each[4]) for each in instructions])

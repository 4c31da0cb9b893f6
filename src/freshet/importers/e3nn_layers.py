"""Saved e3nn layers as parts of a graph, with their normalisations folded into the weights."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from freshet.graph import Activation, Bias, Block, Floats, Graph, Linear, Path, Term
from freshet.importers.archive import Archive, StandIn
from freshet.importers.inert_pickle import unpickle_alone
from freshet.importers.module import Module, python_name

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "tanh": "tanh",
    "sigmoid": "sigmoid",
    "abs": "abs",
    "nequip.nn.nonlinearities.shifted_softplus": "ssp",
    "nequip.nn.nonlinearities.ShiftedSoftPlus": "ssp",
    "sevenn.nn.activation.ShiftedSoftPlus": "ssp",
    "shifted softplus": "ssp",
}
_Name = TypeVar("_Name", bound=str)
_TRACED_NUMBER = r"(CONSTANTS\.c\d+|[-+.\de]+)"

# A tensor product's generated code. Its meaning follows from the instructions and the coupling tensors.
_GENERATED = ("_compiled_main_left_right", "_compiled_main_right")


class _LinearInstruction(NamedTuple):
    source: int  # -1 for a bias
    target: int
    shape: tuple[int, ...]
    scale: float


class _ProductInstruction(NamedTuple):
    source: int
    other: int
    target: int
    mode: str
    has_weight: bool
    scale: float
    shape: tuple[int, ...]


def irreps(module: Module, name: str) -> list[tuple[Block, int]]:
    """An attribute that holds irreps, as blocks with their parities."""
    entries = _tuples(module.setting(name))
    return [(Block(int(channels), int(degree)), int(parity)) for channels, (degree, parity) in entries]


def blocks(module: Module, name: str) -> list[Block]:
    return [block for block, _parity in irreps(module, name)]


def check_harmonics(module: Module) -> None:
    module.expect("e3nn.SphericalHarmonics")
    if not module.setting("normalize") or module.setting("normalization") != "component":
        raise module.refusal("is not normalised by component, on unit vectors")


def add_linear(graph: Graph, module: Module, value: int) -> int:
    """Apply an o3.Linear to a value, and return the result's index."""
    module.expect("e3nn.Linear").ignore("output_mask", "_compiled_main")
    sources = _match_blocks(module, blocks(module, "irreps_in"), graph.values[value])
    instructions = [_LinearInstruction(*fields) for fields in _tuples(module.setting("instructions"))]
    matrices = [instruction for instruction in instructions if instruction.source >= 0]
    vectors = [instruction for instruction in instructions if instruction.source < 0]
    linear = Linear(graph.add_value(blocks(module, "irreps_out")), [])
    for instruction, weight in zip(matrices, _split(module, "weight", [each.shape for each in matrices]), strict=True):
        for source, rows in sources[instruction.source]:
            linear.terms.append(Term(value, source, instruction.target, instruction.scale * weight[None, rows]))
    for instruction, weight in zip(vectors, _split(module, "bias", [each.shape for each in vectors]), strict=True):
        linear.biases.append(Bias(instruction.target, instruction.scale * weight[None]))
    graph.operators.append(linear)
    return linear.output


def add_element_linear(graph: Graph, module: Module, value: int, attributes: Floats | None = None) -> int:
    """Apply a fully connected product with the element's attributes, which is a linear map for each element.

    `attributes` is [E, scalars], and one-hot by default.
    """
    if attributes is None:
        attributes = np.eye(len(graph.elements))
    module.expect("e3nn.FullyConnectedTensorProduct").ignore("output_mask", *_GENERATED)
    if blocks(module, "irreps_in2") != [Block(attributes.shape[1], 0)]:
        raise module.refusal("multiplies by more than the element")
    inputs = blocks(module, "irreps_in1")
    sources = _match_blocks(module, inputs, graph.values[value])
    instructions = product_instructions(module, "uvw")
    weights = _split(module, "weight", [instruction.shape for instruction in instructions])
    linear = Linear(graph.add_value(blocks(module, "irreps_out")), [])
    for instruction, weight in zip(instructions, weights, strict=True):
        scale = instruction.scale / math.sqrt(2 * inputs[instruction.source].degree + 1)
        for source, rows in sources[instruction.source]:
            linear.terms.append(
                Term(value, source, instruction.target, scale * (attributes @ weight[rows]).swapaxes(0, 1))
            )
    graph.operators.append(linear)
    return linear.output


def convolution_paths(module: Module, inputs: list[Block]) -> tuple[list[Path], list[int]]:
    """A channel-wise product's paths in the order of its outputs, and the radial network's columns in that order."""
    instructions = product_instructions(module.expect("e3nn.TensorProduct"), "uvu")
    paths = product_paths(module, inputs, instructions)
    if sorted(each.target for each in instructions) != list(range(len(blocks(module, "irreps_out")))):
        raise module.refusal("is not a convolution with one output for each path")
    starts = np.cumsum([0, *(inputs[instruction.source].channels for instruction in instructions)])
    order = sorted(range(len(paths)), key=lambda index: instructions[index].target)
    columns = [column for index in order for column in range(starts[index], starts[index + 1])]
    return [paths[index] for index in order], columns


def product_paths(module: Module, inputs: list[Block], instructions: list[_ProductInstruction]) -> list[Path]:
    """A path for each instruction of a product of features and harmonics."""
    module.ignore("output_mask")
    harmonics, outputs = blocks(module, "irreps_in2"), blocks(module, "irreps_out")
    if blocks(module, "irreps_in1") != inputs or any(block.channels != 1 for block in harmonics):
        raise module.refusal("does not fit its inputs")
    if module.tensor("weight").size:
        raise module.refusal("has weights of its own, where a convolution takes each edge's")
    couplings = _generated_module(module).attributes
    paths = []
    for instruction in instructions:
        ends = inputs[instruction.source], harmonics[instruction.other], outputs[instruction.target]
        degrees = [block.degree for block in ends]
        shape = [2 * degree + 1 for degree in degrees]
        name = "_w3j_{}_{}_{}".format(*degrees)
        if name in couplings:
            coupling = np.array(couplings[name], dtype=np.float64).reshape(shape)
        elif 0 in degrees:
            # e3nn stores no tensor where a scalar takes part: it is the identity, scaled to unit norm.
            coupling = np.eye(max(shape)).reshape(shape) / math.sqrt(max(shape))
        else:
            raise module.refusal(f"lacks the coupling tensor {name}")
        paths.append(Path(instruction.source, instruction.scale * coupling))
    return paths


def channelwise_weights(module: Module) -> list[tuple[tuple[int, int, int], Floats]]:
    """For each path of a "uvu" product with weights of its own: its three blocks, and its scaled matrix [u, v]."""
    module.ignore("output_mask", *_GENERATED)
    instructions = product_instructions(module, "uvu")
    weights = _split(module, "weight", [instruction.shape for instruction in instructions])
    return [
        ((each.source, each.other, each.target), each.scale * weight)
        for each, weight in zip(instructions, weights, strict=True)
    ]


def network(module: Module) -> tuple[list[Floats], Activation]:
    """A FullyConnectedNet's matrices, and the plain activation that goes between them."""
    matrices, function = _network(module, activation)
    return matrices, function or "identity"


def readout_network(module: Module) -> tuple[list[Floats], str]:
    """As `network`, but a readout may also use "relu"."""
    matrices, function = _network(module, _relu_or_activation)
    return matrices, function or "identity"


def _network(module: Module, read: Callable[[Module], tuple[_Name, float]]) -> tuple[list[Floats], _Name | None]:
    module.expect("e3nn.FullyConnectedNet")
    layers = [module.child(name, "e3nn._Layer") for name in module.child_names()]
    matrices = []
    activations: set[_Name] = set()
    carried = 1.0  # the factor on a layer's output, which goes into the next matrix
    for layer in layers:
        if ("act" in layer) == (layer is layers[-1]):
            raise module.refusal("does not have activations on exactly its hidden layers")
        matrices.append(carried * layer.tensor("weight") / math.sqrt(layer.number("h_in") * layer.number("var_in")))
        carried = math.sqrt(layer.number("var_out"))
        if "act" in layer:
            function, constant = read(layer.child("act"))
            activations.add(function)
            carried *= constant
    matrices[-1] *= carried
    if len(activations) > 1:
        raise module.refusal("mixes activations")
    return matrices, activations.pop() if activations else None


def _relu_or_activation(module: Module) -> tuple[str, float]:
    if "cst" in module and _function_name(module.setting("f")) == "relu":
        return "relu", _constant(module.expect("e3nn.normalize2mom"))
    return activation(module)


def activation(module: Module) -> tuple[Activation, float]:
    """A normalised activation's function and constant."""
    module.expect("e3nn.normalize2mom")
    if "cst" in module:
        return named_activation(module, module.setting("f")), _constant(module)
    name, constant = _traced_activation(module)
    return _known_activation(module, name), constant


def _constant(module: Module) -> float:
    return 1.0 if module.setting("_is_id") else module.number("cst")


def named_activation(module: Module, function: Any) -> Activation:
    """A function that a pickled module holds."""
    return _known_activation(module, _function_name(function))


def _function_name(function: Any) -> str:
    # torch's built-in functions are pickled as getattr(class, name).
    name = function.arguments[1] if function.name == "getattr" else function.name
    owner = function.arguments[0] if function.name == "getattr" else function
    return str(name.lower() if owner.kind.startswith("torch.") else owner.kind)


def _known_activation(module: Module, name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise module.refusal(f"applies the unsupported function {name}")
    return _ACTIVATIONS[name]


def _traced_activation(module: Module) -> tuple[str, float]:
    """The traced code is f(x), or torch.mul(f(x), constant)."""
    code = _inlined(module.archive.source(module.saved))
    constant = 1.0
    if product := re.fullmatch(rf"torch\.mul\((.*), {_TRACED_NUMBER}\)", code):
        code, constant = product[1], _traced_number(module, product[2])
    if call := re.fullmatch(r"torch\.(\w+)\(\w+\)|(__torch__\.[\w.]+)\(\w+, \)", code):
        return call[1] or python_name(call[2]), constant
    shifted = re.fullmatch(rf"torch\.sub\(torch\.softplus\(\w+\), {_TRACED_NUMBER}\)", code)
    if shifted is None or not math.isclose(_traced_number(module, shifted[1]), math.log(2), rel_tol=1e-12):
        raise module.refusal("is not a plain function times a constant")
    return "shifted softplus", constant


def _inlined(source: str) -> str:
    """What a traced `forward` returns, as one expression."""
    *assignments, last = source.partition("-> Tensor:\n")[2].strip().splitlines()
    code = last.strip().removeprefix("return ")
    for line in reversed(assignments[-4:]):
        name, _, expression = line.strip().partition(" = ")
        code = expression.join(re.split(rf"\b{re.escape(name)}\b", code, maxsplit=1))
    return code


def _traced_number(module: Module, text: str) -> float:
    index = text.removeprefix("CONSTANTS.c")
    return float(text if index == text else module.archive.constants[int(index)])


def _generated_module(module: Module) -> Any:
    module.ignore(*_GENERATED)
    if _GENERATED[0] in module:
        return module.setting(_GENERATED[0])
    # A pickled module carries its generated code as TorchScript archives. Later e3nn says so, or pickles it.
    saved = module.setting("__codegen__")[_GENERATED[0]]
    form, content = ("torchscript", saved) if isinstance(saved, bytes) else saved
    return Archive(content).data if form == "torchscript" else unpickle_alone(content)


def product_instructions(module: Module, *modes: str) -> list[_ProductInstruction]:
    instructions = [_ProductInstruction(*fields) for fields in _tuples(module.setting("instructions"))]
    if not all(instruction.mode in modes and instruction.has_weight for instruction in instructions):
        raise module.refusal(f"has paths that are not weighted {' or '.join(modes)} paths")
    return instructions


def _match_blocks(module: Module, merged: list[Block], parts: list[Block]) -> list[list[tuple[int, slice]]]:
    """e3nn merges neighbouring blocks of one irrep. For each merged block: the parts in it, and their channels."""
    remaining = list(enumerate(parts))
    matches: list[list[tuple[int, slice]]] = []
    for block in merged:
        matches.append([])
        start = 0
        while start < block.channels and remaining and remaining[0][1].degree == block.degree:
            index, part = remaining.pop(0)
            matches[-1].append((index, slice(start, start + part.channels)))
            start += part.channels
        if start != block.channels:
            raise module.refusal("does not fit its input")
    if remaining:
        raise module.refusal("does not fit its input")
    return matches


def _split(module: Module, name: str, shapes: list[tuple[int, ...]]) -> Iterator[Floats]:
    flat = module.tensor(name)
    sizes = [math.prod(shape) for shape in shapes]
    if flat.shape != (sum(sizes),):
        raise module.refusal(f"has a {name} that does not fit its instructions")
    for part, shape in zip(np.split(flat, np.cumsum(sizes)), shapes, strict=False):
        yield part.reshape(shape)


def _tuples(item: Any) -> Any:
    """Irreps and instructions as TorchScript has them. In a pickle they are subclasses of tuple."""
    if isinstance(item, StandIn):
        item = item.arguments[0] if len(item.arguments) == 1 else item.arguments
    return tuple(_tuples(each) for each in item) if isinstance(item, tuple | list) else item

"""The descriptor that a cuEquivariance layer is saved with: which segments of its operands each path multiplies."""

import math
from typing import Any, NamedTuple

import numpy as np

from freshet.graph import Floats
from freshet.importers.archive import StandIn
from freshet.importers.module import Module

Shape = tuple[int, ...]


class Product(NamedTuple):
    """A sum over paths. The first operand is the weights, and the last is the output."""

    subscripts: str  # of each operand's segments, as in "uv,iu,iv"
    operands: tuple[int, ...]  # as indices into Descriptor.segments
    paths: list[tuple[tuple[int, ...], Floats]]  # a segment of each operand, and the coefficients


class Descriptor(NamedTuple):
    segments: list[list[Shape]]  # of each input, and then of the output
    products: list[Product]


def read_descriptor(module: Module, name: str = "f") -> Descriptor:
    saved = module.setting(name, False)
    if not (isinstance(saved, StandIn) and saved.name == "SegmentedPolynomial" and saved.arguments):
        raise module.refusal("was saved without its descriptor, as early releases of cuEquivariance do")
    polynomial = saved.arguments[0].attributes
    operands = (*polynomial["inputs"], *polynomial["outputs"])
    products = [_product(*operation) for operation in polynomial["operations"]]
    return Descriptor([list(operand.attributes["segments"]) for operand in operands], products)


def only_product(module: Module, descriptor: Descriptor, *subscripts: str) -> Product:
    """For a layer that multiplies each of its inputs once, in one of these ways."""
    match descriptor.products:
        case [product] if product.subscripts in subscripts:
            if product.operands == tuple(range(len(descriptor.segments))):
                return product
    raise module.refusal("has a descriptor of an unknown form")


def weight_segments(module: Module, descriptor: Descriptor) -> list[Floats]:
    flat, shapes = module.tensor("weight"), descriptor.segments[0]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    if flat.size != ends[-1]:
        raise module.refusal("has a weight that does not fit its descriptor")
    return [part.reshape(shape) for part, shape in zip(np.split(flat.ravel(), ends[:-1]), shapes, strict=True)]


def _product(operation: Any, product: Any) -> Product:
    fields = product.attributes
    subscripts = ",".join(_text(letters) for _, letters in fields["operands_and_subscripts"])
    if coefficients := _text(fields["coefficient_subscripts"]):
        subscripts += f"+{coefficients}"
    paths = [(path.state["indices"], np.array(path.state["coefficients"], np.float64)) for path in fields["paths"]]
    return Product(subscripts, tuple(operation.attributes["buffers"]), paths)


def _text(letters: Any) -> str:
    return str(letters.arguments[0] if isinstance(letters, StandIn) else letters)

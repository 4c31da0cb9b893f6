"""A frozen export's one function, cut into stages that can be run alone.

Freezing inlines every module, but each still ends by storing its result in the data dictionary.
"""

import ast
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.importers.archive import Archive, StandIn
from freshet.importers.sevennet.budget import entry_budget
from freshet.importers.sevennet.interpreter import REMEDY, Call, Interpreter, Observer, dotted_name
from freshet.importers.sevennet.operations import Tensor

# Storing one of these ends a stage.
_RESULTS = ("edge_attr", "x", "self_cont_tmp", "scaled_atomic_energy", "atomic_energy", "inferred_total_energy")

_MOST_STAGES = 512  # a layer has six

# Older exports end by differentiating the energy, which the core does by itself.
_DERIVATIVES = {"inferred_force", "inferred_stress"}
_DERIVATIVE_CALLS = {
    "bool",
    "unchecked_cast",
    *(f"torch.{name}" for name in ("autograd.grad", "_set_item", "__isnot__", "sum", "neg", "div", "lt")),
    *(f"torch.{name}" for name in ("select", "stack")),
}


@dataclass
class Stage:
    """`data` and `variables` are as in the program's last whole run, and stand in for what a probe leaves out."""

    number: int
    statements: list[ast.stmt]
    writes: str
    reads: set[str]
    constants: dict[str, Tensor]
    budget: int
    argument: str  # the data dictionary's name in the code
    data: dict[str, Tensor] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    result: Tensor = field(default_factory=lambda: np.zeros(0))

    def run(self, observer: Observer | None = None, **inputs: Tensor) -> Tensor:
        data = self.data | inputs
        Interpreter(self.constants, self.budget, self.variables | {self.argument: data}, observer).run(self.statements)
        return data[self.writes]

    def calls(self, **inputs: Tensor) -> list[Call]:
        calls: list[Call] = []
        self.run(calls.append, **inputs)
        return calls

    def require_within_budget(self, *shape: int) -> None:
        """Call this before allocating a probe of this shape."""
        if math.prod(shape) > self.budget:
            raise self.unexpected("as narrow as its weights imply, or a part of SevenNet")

    def unexpected(self, expectation: str) -> ModelError:
        return ModelError(
            f"Stage {self.number} of the SevenNet export, which computes {self.writes!r} at line "
            f"{self.statements[-1].lineno} of its code, is not {expectation} as Freshet knows it. {REMEDY}"
        )


class Program:
    def __init__(self, archive: Archive) -> None:
        function = _forward(archive)
        self._argument = function.args.args[1].arg
        self._constants = {
            f"c{index}": _widened(tensor)
            for index, tensor in enumerate(archive.constants)
            if isinstance(tensor, np.ndarray)
        }
        self._budget = entry_budget(self._constants, archive.size)
        self.stages: list[Stage] = []
        pending: list[ast.stmt] = []
        last_write = 0
        for statement in function.body:
            pending.append(statement)
            if not isinstance(statement, ast.Expr) or (key := _key_written(statement.value)) is None:
                continue
            if key in _RESULTS and not self._prepares_input(pending[last_write:]):
                number, reads = len(self.stages) + 1, self._keys_read(pending)
                self.stages.append(Stage(number, pending, key, reads, self._constants, self._budget, self._argument))
                pending = []
            last_write = len(pending)
        if len(self.stages) > _MOST_STAGES:
            raise ModelError(f"The SevenNet export has more than {_MOST_STAGES} stages. {REMEDY}")
        self._check_ending(pending)

    def run(self, inputs: dict[str, Tensor]) -> None:
        """Run all stages in turn. Each records its inputs and its result."""
        data = dict(inputs)
        variables = {self._argument: data}
        interpreter = Interpreter(self._constants, self._budget, variables)
        for stage in self.stages:
            stage.data, stage.variables = dict(data), dict(variables)
            interpreter.run(stage.statements)
            stage.result = interpreter.copy_of(data[stage.writes], stage.statements[-1])

    def _prepares_input(self, statements: list[ast.stmt]) -> bool:
        """Whether these make the element one-hot or append the head's, for the linear map that follows."""
        return "torch.one_hot" in _names_called(statements) or "modal_attr" in self._keys_read(statements)

    def _keys_read(self, statements: list[ast.stmt]) -> set[str]:
        keys = set()
        for node in _nodes(statements):
            match node:
                case ast.Subscript(value=ast.Name(id=self._argument), slice=ast.Constant(value=str() as key)):
                    keys.add(key)
        return keys

    def _check_ending(self, statements: list[ast.stmt]) -> None:
        match statements:
            case [*others, ast.Return(value=ast.Name(id=self._argument))]:
                written = {key for node in _nodes(others) if (key := _key_written(node)) is not None}
                strange = (written - _DERIVATIVES) | (_names_called(others) - _DERIVATIVE_CALLS)
            case _:
                strange = {"another return value"}
        if strange:
            raise ModelError(
                f"The SevenNet export ends with {', '.join(sorted(strange))}, unknown to Freshet. {REMEDY}"
            )


def _forward(archive: Archive) -> ast.FunctionDef:
    module = archive.data
    if not isinstance(module, StandIn):
        raise ModelError(f"The SevenNet export holds no module. {REMEDY}")
    if kept := [name for name, item in module.attributes.items() if isinstance(item, StandIn | np.ndarray)]:
        raise ModelError(f"The SevenNet export is not frozen: it keeps {', '.join(kept[:4])}. {REMEDY}")
    try:
        tree = ast.parse(archive.source(module))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ModelError(f"The SevenNet export's code is damaged ({error}). Export it again.") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == "forward" and len(node.args.args) == 2:
            return node
    raise ModelError(f"The SevenNet export has no function `forward` of one data dictionary. {REMEDY}")


def _widened(tensor: Tensor) -> Tensor:
    wide = tensor.astype(np.float64 if tensor.dtype.kind == "f" else tensor.dtype)
    if not np.isfinite(wide).all():
        raise ModelError("The SevenNet export has weights that are not finite. Export an earlier checkpoint.")
    wide.flags.writeable = False
    return wide


def _nodes(statements: list[ast.stmt]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]


def _names_called(statements: list[ast.stmt]) -> set[str]:
    return {dotted_name(node.func) for node in _nodes(statements) if isinstance(node, ast.Call)}


def _key_written(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(attr="_set_item"), args=[_, key, _]):
            return str(key.value) if isinstance(key, ast.Constant) else ast.unparse(key)
    return None

"""Evaluates the syntax tree of frozen TorchScript. Calls reach only the table in operations.py."""

import ast
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.importers.sevennet.budget import most_entries
from freshet.importers.sevennet.operations import OPERATIONS, Tensor

REMEDY = "Pass the checkpoint that it was made from instead."

# Real exports loop only to add axes to a tensor.
_MOST_ROUNDS = 8


@dataclass
class Call:
    name: str
    arguments: list[Any]
    result: Any


# Sees every call, and may replace its result.
Observer = Callable[[Call], None]


def dotted_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "(...)"


def _is_small(constant: object) -> bool:
    """numpy would compute with a larger integer as an object of any size."""
    return not isinstance(constant, int) or abs(constant) < 1 << 63


def _not_understood(node: ast.stmt | ast.expr, why: str = "") -> ModelError:
    return ModelError(f"Freshet doesn't understand `{ast.unparse(node):.160}` in the SevenNet export{why}. {REMEDY}")


class Interpreter:
    def __init__(
        self, constants: dict[str, Tensor], budget: int, variables: dict[str, Any], observer: Observer | None = None
    ):
        self._constants = constants
        self._variables = variables
        self._observer = observer
        self._budget = budget  # the tensor entries that may still be allocated

    def run(self, statements: Sequence[ast.stmt], in_loop: bool = False) -> None:
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self._variables[name] = self._evaluate(value)
                case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=items)):
                    values = [self._evaluate(item) for item in items]
                    self._variables.update(zip(map(dotted_name, names), values, strict=False))
                case ast.Expr(value=value):
                    self._evaluate(value)
                case ast.If(test=test, body=body, orelse=otherwise):
                    condition = self._evaluate(test)
                    if not isinstance(condition, bool):
                        raise _not_understood(test, ", a branch on a tensor's values")
                    self.run(body if condition else otherwise, in_loop)
                case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Name(id="range"), args=[count])):
                    rounds = self._evaluate(count)
                    if in_loop or not isinstance(rounds, int) or rounds > _MOST_ROUNDS:
                        raise _not_understood(statement)
                    for self._variables[name] in range(rounds):
                        self.run(statement.body, in_loop=True)
                case ast.Pass():
                    pass
                case _:
                    raise _not_understood(statement)

    def copy_of(self, tensor: Tensor, origin: ast.stmt) -> Tensor:
        self._budget -= tensor.size
        if self._budget < 0:
            raise _not_understood(origin, " (its result is too large)")
        return np.array(tensor)

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in self._variables:
                return self._variables[name]
            case ast.Constant(value=value) if _is_small(value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)) if _is_small(number):
                return -number
            case ast.List(elts=items):
                values = [self._evaluate(item) for item in items]
                if not any(isinstance(value, list | dict | str) for value in values):
                    return values
            case ast.Attribute(value=ast.Name(id="CONSTANTS"), attr=name) if name in self._constants:
                return self._constants[name]
            case ast.Subscript(value=value, slice=index):
                container = self._evaluate(value)
                with contextlib.suppress(LookupError, TypeError):
                    if isinstance(container, list | dict):
                        return container[self._evaluate(index)]
            case ast.Call(func=ast.Name(id="annotate"), args=[_, value]):
                return self._evaluate(value)
            case ast.Call() if (name := dotted_name(node.func)) in OPERATIONS:
                return self._call(name, node)
        raise _not_understood(node)

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = [self._evaluate(argument) for argument in node.args]
        keywords = {str(keyword.arg): self._evaluate(keyword.value) for keyword in node.keywords}
        if any(isinstance(value, np.ndarray | list) for value in keywords.values()):
            raise _not_understood(node)
        try:
            if most_entries(name, arguments) > self._budget:
                raise ValueError("its result is too large")
            with np.errstate(all="ignore"):
                call = Call(name, arguments, OPERATIONS[name](*arguments, **keywords))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise _not_understood(node, f" ({error})") from error
        if isinstance(call.result, np.ndarray | np.generic):
            if call.result.dtype.kind not in "biuf":
                raise _not_understood(node, ", whose result holds no numbers")
            source = arguments[0] if arguments else None
            if not (isinstance(source, np.ndarray) and np.may_share_memory(call.result, source)):
                self._budget -= call.result.size
        if self._observer:
            self._observer(call)
        return call.result

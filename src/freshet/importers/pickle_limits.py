"""Follows a pickle's opcodes without building anything, and refuses what would exhaust the stack or the memory."""

import itertools
import pickletools
from dataclasses import dataclass

from freshet.errors import ModelError

MOST_OPCODES = 500_000
# Hashing a nested tuple recurses in C, with no check of its own.
MOST_DEPTH = 500
# Guards against a "billion laughs" pickle, in which a few bytes refer to a large object again and again.
MOST_REPEATED_BYTES = 1 << 27

_OBJECT_BYTES = 16
_FILLING = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS"}


@dataclass(slots=True)
class _ObjectSize:
    size: int = _OBJECT_BYTES  # with its contents, each counted once for every reference
    depth: int = 0
    repeated: bool = False


def beyond_limit(problem: str) -> ModelError:
    return ModelError(f"The archive holds a pickle that {problem}, unlike any model. Check that it is the right file.")


def check_pickle(content: bytes) -> None:
    """Raises ModelError past a limit, and ValueError or LookupError for a malformed pickle."""
    if len(content) > MOST_OPCODES and any(itertools.islice(pickletools.genops(content), MOST_OPCODES, None)):
        raise beyond_limit(f"has more than {MOST_OPCODES:,} instructions")
    stack: list[_ObjectSize] = []
    marks: list[int] = []
    memo: dict[object, _ObjectSize] = {}
    repeated = 0
    for opcode, argument, _ in pickletools.genops(content):
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            index = len(memo) if argument is None else int(argument)
            if index > min(len(content), MOST_OPCODES):
                raise ValueError("a memo index is out of range")  # and the memo would grow to reach it
            memo[index] = stack[-1]
        elif name.endswith("GET") or name == "DUP":
            stack.append(stack[-1] if name == "DUP" else memo[argument])
            stack[-1].repeated = True
            repeated += stack[-1].size
            if repeated > MOST_REPEATED_BYTES:
                raise beyond_limit(f"repeats more than {MOST_REPEATED_BYTES >> 20} MiB of its own objects")
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "POP" and marks and marks[-1] == len(stack):
            marks.pop()
        elif name.startswith("EXT"):
            raise ValueError("it uses the extension registry")  # whose cache bypasses find_class
        elif opcode.stack_before:
            _combine(opcode, stack, marks)
        elif opcode.stack_after:
            stack.append(_ObjectSize(_OBJECT_BYTES + (len(argument) if isinstance(argument, str | bytes) else 0)))


def _combine(opcode: pickletools.OpcodeInfo, stack: list[_ObjectSize], marks: list[int]) -> None:
    if pickletools.markobject in opcode.stack_before:
        first = marks.pop() - opcode.stack_before.index(pickletools.markobject)
    else:
        first = len(stack) - len(opcode.stack_before)
    if first < (marks[-1] if marks else 0):
        raise ValueError("an instruction lacks its operands")
    parts = stack[first:]
    del stack[first:]
    whole = parts.pop(0) if opcode.name in _FILLING or opcode.name == "BUILD" else _ObjectSize()
    # Its size has been counted already. Modules may refer back to their parents, which BUILD completes.
    if whole.repeated and opcode.name in _FILLING:
        raise beyond_limit("has a list or dictionary inside itself")
    for part in parts:
        whole.size += part.size
        whole.depth = max(whole.depth, part.depth + 1)
    if whole.depth > MOST_DEPTH:
        raise beyond_limit(f"is nested more than {MOST_DEPTH} deep")
    if opcode.stack_after:
        stack.append(whole)

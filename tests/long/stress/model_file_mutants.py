"""Changed `.freshet` files whose checksums match, so that they reach the loader and all that follows it."""

import contextlib
import copy
import json
import math
import random
import zlib

import numpy as np

NUMBERS = [-1, 0, 1, 2, 3, 4, 5, 9, 255, 256, 4096, 4097, 2**24, 2**31, 2**63, 0.5, 99.9, 1e-9, 1e-300, 1e300, -1e300]
_OTHERS = [None, True, "", "SMUGGLED", [], {}, [[]], {"kind": "SMUGGLED"}]
_TYPES = {"F64": "<f8", "F32": "<f4", "I32": "<i4"}


class Parts:
    """A file taken apart. `tensors` has the arrays that the graph names."""

    def __init__(self, content):
        end = 8 + int.from_bytes(content[:8], "little")
        entries = json.loads(content[8:end])
        self.metadata = entries.pop("__metadata__")
        self.graph = json.loads(self.metadata["graph"])
        self.tensors = {
            name: np.frombuffer(content[end:][slice(*entry["data_offsets"])], _TYPES[entry["dtype"]]).reshape(
                entry["shape"]
            )
            for name, entry in entries.items()
        }

    def copy(self):
        other = copy.copy(self)
        other.graph, other.tensors = json.loads(json.dumps(self.graph)), dict(self.tensors)
        return other

    def joined(self, edit_entries=lambda entries: None, edit_graph=lambda text: text):
        data, entries = bytearray(), {}
        for name, array in self.tensors.items():
            kind = next(kind for kind, code in _TYPES.items() if array.dtype == code)
            entries[name] = {
                "dtype": kind,
                "shape": [*array.shape],
                "data_offsets": [len(data), len(data) + array.nbytes],
            }
            data += array.tobytes()
        edit_entries(entries)
        text = edit_graph(json.dumps(self.graph, separators=(",", ":")))
        metadata = self.metadata | {"crc32": str(zlib.crc32(data, zlib.crc32(text.encode()))), "graph": text}
        header = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
        return len(header).to_bytes(8, "little") + header + data


def places(node):
    """Each container below `node` with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def _change_a_node(rng, root):
    everywhere = list(places(root))
    node, key = rng.choice(everywhere)
    namesakes = [other[name] for other, name in everywhere if name == key and type(other[name]) is type(node[key])]
    choice = rng.random()
    if choice < 0.35:
        node[key] = copy.deepcopy(rng.choice(namesakes))
    elif choice < 0.75 and type(node[key]) in (int, float):
        node[key] = rng.choice([node[key] - 1, node[key] + 1, rng.choice(NUMBERS)])
    elif choice < 0.75 and type(node[key]) is bool:
        node[key] = not node[key]
    elif choice < 0.85:
        del node[key]
    elif choice < 0.93 and isinstance(node, list):
        node.insert(rng.randrange(len(node)), copy.deepcopy(node[key]))
    else:
        node[key] = copy.deepcopy(rng.choice(_OTHERS))


def _rewire(rng, parts):
    """Another value with the same blocks is read, which mostly leaves a valid graph of an unusual form."""
    values = parts.graph["values"]
    node, key = rng.choice([place for place in places(parts.graph) if place[1] in ("input", "divisor", "energy")])
    node[key] = rng.choice([index for index, blocks in enumerate(values) if blocks == values[node[key]]])


def _empty_a_list(rng, parts):
    node, key = rng.choice([(node, key) for node, key in places(parts.graph) if isinstance(node[key], list)])
    node[key] = node[key][: rng.randrange(2)]


def _change_a_constant(rng, parts):
    node, key = rng.choice([(node, key) for node, key in places(parts.graph) if type(node[key]) is float])
    node[key] = rng.choice(NUMBERS)


def _change_a_tensor(rng, parts):
    name = rng.choice(list(parts.tensors))
    array = parts.tensors[name].astype("<f8")
    if rng.random() < 0.3:
        axis = rng.randrange(array.ndim)
        array = array.take(np.arange(rng.choice([0, 1, 2, array.shape[axis] + 2])), axis, mode="wrap")
    else:
        array.flat[rng.choice([rng.randrange(array.size), slice(None)])] = rng.choice([*NUMBERS, 0, 0, 0, math.nan])
    parts.tensors[name] = array


def _change_a_size_throughout(rng, parts):
    """In the blocks and in all tensors at once, so that the shapes may still agree."""
    old = rng.choice([size for array in parts.tensors.values() for size in array.shape])
    new = rng.choice([0, 1, 2, old + 1, 33, 64])
    for node, key in places(parts.graph):
        if key == "channels" and node[key] == old:
            node[key] = new
    for name, array in parts.tensors.items():
        if array.size < 100_000:
            parts.tensors[name] = np.resize(array, [new if size == old else size for size in array.shape])


def _add_unused_values(rng, parts):
    block = {"kind": "Block", "channels": rng.choice([1, 4096]), "degree": rng.choice([0, 4])}
    parts.graph["values"] += [[block] * rng.choice([0, 1, 256])] * rng.choice([1, 40])


def smuggle_text(rng, parts):
    parts.graph["about"]["source"] = '*/ SMUGGLED " \\ \n#include'
    node, key = rng.choice([(node, key) for node, key in places(parts.graph) if str(node[key]) in parts.tensors])
    parts.tensors[f"SMUGGLED{node[key]}"] = parts.tensors.pop(node[key])
    node[key] = f"SMUGGLED{node[key]}"


_CHANGES = [
    *[lambda rng, parts: _change_a_node(rng, parts.graph)] * 4,
    *[_rewire, _change_a_tensor, _change_a_constant] * 2,
    *(_empty_a_list, _change_a_size_throughout, _add_unused_values, smuggle_text),
]


def _spliced(rng, text, pieces):
    start = rng.randrange(len(text))
    return text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 1, 1, 8, len(text)]) :]


def mutant(originals, seed):
    rng = random.Random(seed)
    parts = rng.choice(originals).copy()
    choice = rng.random()
    if choice < 0.08:
        content = parts.joined()
        end = 8 + int.from_bytes(content[:8], "little")
        header = _spliced(rng, content[8:end], [b"", b"\\", b'"', b"[" * 99, b"\0", b"\xff", b"9" * 400, b"}"])
        return (
            rng.choice([len(header)] * 4 + [0, 43, len(content), 2**64 - 1]).to_bytes(8, "little")
            + header
            + content[end:]
        )
    if choice < 0.14:
        return parts.joined(edit_graph=lambda text: _spliced(rng, text, ["", "\\", '"', "[" * 99, "-", "e999", "{"]))
    if choice < 0.24:
        return parts.joined(edit_entries=lambda entries: _change_a_node(rng, entries))
    for _ in range(rng.choice([1, 1, 2, 4])):
        # An earlier change may have left nothing for this one to work on.
        with contextlib.suppress(LookupError, TypeError, ValueError):
            rng.choice(_CHANGES)(rng, parts)
    return parts.joined()

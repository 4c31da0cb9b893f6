"""The `.freshet` file: a safetensors container with the graph as JSON in its metadata. See docs/model-file.md."""

import dataclasses
import json
import zlib
from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Dispersion, Graph

# A file gets the lowest version that has all its parts, so that older releases open what they can and no more.
_FIRST_VERSION_WITH = {"PairRadial": 2}

# The writer puts this first, so that a file is recognised even when the rest of it is missing.
_SIGNATURE = b'{"__metadata__":{"format":"freshet"'


def is_model_file(start: bytes) -> bool:
    """Whether a file that begins with these bytes (64 are enough) is a `.freshet` file."""
    return start[8:].startswith(_SIGNATURE)


def serialise(graph: Graph) -> bytes:
    return _write(graph, {}, bytearray(), {1})


def with_dispersion(content: bytes, dispersion: Dispersion) -> bytes:
    """The core must have accepted `content`."""
    tensors, start = _header(content)
    metadata = tensors.pop("__metadata__")
    graph = json.loads(metadata["graph"])
    graph["operators"].append(dispersion)
    return _write(graph, tensors, bytearray(content[start:]), {int(metadata["version"])})


def _write(graph: object, tensors: dict[str, Any], data: bytearray, versions: set[int]) -> bytes:
    """The other arguments hold what the graph names and needs already."""

    def store(array: np.ndarray[Any, Any]) -> str:
        kind, stored = _narrowest(array)
        name = f"t{len(tensors)}"
        tensors[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [len(data), len(data) + stored.nbytes]}
        data.extend(stored.tobytes())
        return name

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return store(item)
        if isinstance(item, np.generic):
            return item.item()
        versions.add(_FIRST_VERSION_WITH.get(type(item).__name__, 1))
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return {"kind": type(item).__name__, **fields}

    try:
        text = json.dumps(graph, default=encode, separators=(",", ":"), allow_nan=False)
    except ValueError as error:
        raise ModelError("The model holds a NaN or infinite constant. Export it from a healthy checkpoint.") from error
    checksum = zlib.crc32(data, zlib.crc32(text.encode()))
    metadata = {"format": "freshet", "version": str(max(versions)), "crc32": str(checksum), "graph": text}
    header = json.dumps({"__metadata__": metadata, **tensors}, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data


def read_outline(content: bytes) -> dict[str, Any]:
    """The stored graph, plus `version` and the tensors' `shapes`. The core must have accepted `content`."""
    header, _ = _header(content)
    metadata = header.pop("__metadata__")
    outline: dict[str, Any] = json.loads(metadata["graph"])
    outline["version"] = int(metadata["version"])
    outline["shapes"] = {name: tensor["shape"] for name, tensor in header.items()}
    return outline


def _header(content: bytes) -> tuple[dict[str, Any], int]:
    """And where the data start."""
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), end


def _narrowest(array: np.ndarray[Any, Any]) -> tuple[str, np.ndarray[Any, Any]]:
    """The smallest stored type that loses nothing."""
    if array.dtype.kind in "iu":
        return "I32", array.astype("<i4")
    with np.errstate(over="ignore"):
        single = array.astype("<f4")
    return ("F32", single) if np.array_equal(single, array) else ("F64", array.astype("<f8"))

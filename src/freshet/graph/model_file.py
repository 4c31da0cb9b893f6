"""The `.freshet` file: a safetensors container with the graph as JSON. See docs/internals/model-file.md."""

import dataclasses
import json
import zlib
from typing import Any

import numpy as np

from freshet import graph as graph_module
from freshet.errors import ModelError
from freshet.graph import Block, ChargeAndSpin, Dispersion, Domain, Floats, Graph, Integers, State

_KINDS: dict[str, Any] = {name: kind for name, kind in vars(graph_module).items() if dataclasses.is_dataclass(kind)}
# A file gets the lowest version that has all its parts, so that older releases open what they can and no more.
_FIRST_VERSIONS: dict[str, int] = {name: getattr(kind, "first_version", 1) for name, kind in _KINDS.items()}
NEWEST_VERSION = max(_FIRST_VERSIONS.values())
_BLOCK_KINDS: dict[Domain, str] = {"atom": "Block", "edge": "EdgeBlock", "structure": "StructureBlock"}
_OPTIONAL_KEYS = ("state", "pair_basis", "unit_is_assumed", "routing", "limits", "default_state")
_STORED_TYPES = {"F64": "<f8", "F32": "<f4", "I32": "<i4"}
_MOST_HEADER_BYTES = 8 << 20  # as in the core

# The writer puts this first, so that a file is recognised even when the rest of it is missing.
_SIGNATURE = b'{"__metadata__":{"format":"freshet"'


def is_model_file(start: bytes) -> bool:
    """Whether a file that begins with these bytes (64 are enough) is a `.freshet` file."""
    return start[8:].startswith(_SIGNATURE)


def serialise(graph: Graph) -> bytes:
    """Restart files hold a hash of these bytes, so a graph that an earlier release could write keeps its bytes."""
    others = {name: value for name, value in graph.outputs.items() if name != "energy"}
    optional = {"outputs": others, **{key: getattr(graph, key) for key in _OPTIONAL_KEYS}}
    stored = {
        "kind": "Graph",
        "cutoff": graph.cutoff,
        "elements": graph.elements,
        "offsets": graph.offsets,
        "values": [
            [{"kind": _BLOCK_KINDS[domain], **vars(block)} for block in blocks]
            for blocks, domain in zip(graph.values, graph.domains, strict=True)
        ],
        "operators": graph.operators,
        "energy": graph.outputs.get("energy"),
        "about": graph.about,
        **{key: item for key, item in optional.items() if item},
    }
    lowest = 5 if graph.default_state else 4 if others or "structure" in graph.domains else 1
    content = _write(stored, {}, bytearray(), {lowest})
    return with_dispersion(content, graph.dispersion) if graph.dispersion else content


def with_dispersion(content: bytes, dispersion: Dispersion) -> bytes:
    """The file lists it after the operators. The core must have accepted `content`."""
    tensors, data = _split(content)
    metadata = tensors.pop("__metadata__")
    graph = json.loads(metadata["graph"])
    graph["operators"].append(dispersion)
    return _write(graph, tensors, bytearray(data), {int(metadata["version"])})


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
        versions.add(_FIRST_VERSIONS[type(item).__name__])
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


def deserialise(content: bytes) -> Graph:
    """Only the checksum and the sizes are checked. The core checks the rest, once the graph is written again."""
    header, data = _split(content)
    metadata = header["__metadata__"]
    if metadata["crc32"] != str(zlib.crc32(data, zlib.crc32(metadata["graph"].encode()))):
        raise ValueError("its checksum does not match")
    stored = json.loads(metadata["graph"])
    values, energy, others = stored.pop("values"), stored.pop("energy"), stored.pop("outputs", {})
    graph: Graph = _decode(stored, Graph, header, data)
    domains = {kind: domain for domain, kind in _BLOCK_KINDS.items()}
    for blocks in values:
        domain = domains[blocks[0]["kind"]] if blocks else "atom"
        graph.add_value([Block(block["channels"], block["degree"]) for block in blocks], domain)
    graph.outputs = others if energy is None else {"energy": energy, **others}
    listed: list[Any] = graph.operators
    graph.dispersion = next((each for each in listed if isinstance(each, Dispersion)), None)
    graph.operators = [each for each in listed if each is not graph.dispersion]
    return graph


def read_states(content: bytes) -> ChargeAndSpin | State | None:
    """How the model depends on charge and spin, if it does. The core must have accepted `content`."""
    if content.startswith(_SIGNATURE + b',"version":"1"', 8):
        return None
    header, data = _split(content)
    outline = json.loads(header["__metadata__"]["graph"])
    operators = (operator for operator in outline["operators"] if operator["kind"] == "ChargeAndSpin")
    found: ChargeAndSpin | State | None = _decode(next(operators, outline.get("state")), None, header, data)
    return found


def read_default_state(content: bytes) -> State | None:
    """The core must have accepted `content`."""
    stored = json.loads(_split(content)[0]["__metadata__"]["graph"]).get("default_state")
    return None if stored is None else State(stored["charge"], stored["spin"])


def has_energy(content: bytes) -> bool:
    """The core must have accepted `content`."""
    if content.startswith(_SIGNATURE + b',"version":"1"', 8):
        return True
    return json.loads(_split(content)[0]["__metadata__"]["graph"])["energy"] is not None


def _split(content: bytes) -> tuple[dict[str, Any], memoryview]:
    end = 8 + int.from_bytes(content[:8], "little")
    if end > 8 + _MOST_HEADER_BYTES:
        raise ValueError("its header is too large")
    header, data = json.loads(content[8:end]), memoryview(content)[end:]
    # Tensors that share bytes could make a small file fill the memory.
    places = [entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"]
    if sum(len(data[start:stop]) for start, stop in places) > len(data):
        raise ValueError("its tensors overlap")
    return header, data


def _decode(item: Any, field_type: object, header: dict[str, Any], data: memoryview) -> Any:
    if isinstance(item, list):
        return [_decode(each, field_type, header, data) for each in item]
    if isinstance(item, str) and field_type in (Floats, Floats | None, Integers, list[Floats]):
        entry = header.pop(item)  # each is named once
        kind, shape, (begin, end) = (entry[key] for key in ("dtype", "shape", "data_offsets"))
        stored = np.frombuffer(data[begin:end], _STORED_TYPES[kind]).reshape(shape)
        return stored.astype(np.int32 if kind == "I32" else np.float64)
    if isinstance(item, dict) and field_type != dict[str, str]:
        kind = _KINDS[item["kind"]]
        fields = [field for field in dataclasses.fields(kind) if field.name in item]
        return kind(**{field.name: _decode(item[field.name], field.type, header, data) for field in fields})
    return item


def read_outline(content: bytes) -> dict[str, Any]:
    """The stored graph, plus `version` and the tensors' `shapes`. The core must have accepted `content`."""
    header, _ = _split(content)
    metadata = header.pop("__metadata__")
    outline: dict[str, Any] = json.loads(metadata["graph"])
    outline["version"] = int(metadata["version"])
    outline["shapes"] = {name: list(map(int, tensor["shape"])) for name, tensor in header.items()}
    return outline


def _narrowest(array: np.ndarray[Any, Any]) -> tuple[str, np.ndarray[Any, Any]]:
    """The smallest stored type that loses nothing."""
    if array.dtype.kind in "iu":
        return "I32", array.astype("<i4")
    with np.errstate(over="ignore"):
        single = array.astype("<f4")
    return ("F32", single) if np.array_equal(single, array) else ("F64", array.astype("<f8"))

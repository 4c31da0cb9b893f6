"""The `.freshet` file: a safetensors container with the graph as JSON. See docs/internals/model-file.md."""

import dataclasses
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from freshet import graph as graph_module
from freshet.errors import ModelError
from freshet.graph import Block, ChargeAndSpin, Dispersion, Domain, Experts, Floats, Graph, Integers, State
from freshet.graph.content import Content, Deferred, LargeFile, joined, pieces_of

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


def is_model_file(start: Content) -> bool:
    """Whether a file that begins with these bytes (64 are enough) is a `.freshet` file."""
    return start[8:64].startswith(_SIGNATURE)


def serialise(graph: Graph) -> bytes:
    return b"".join(serialise_in_pieces(graph))


def serialise_in_pieces(graph: Graph) -> Iterator[bytes]:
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
    writer = _Writer(lowest)
    text = writer.encode(stored)
    return writer.pieces(writer.add_dispersion(text, graph.dispersion) if graph.dispersion else text)


def with_dispersion(content: Content, dispersion: Dispersion) -> Content:
    """The core must have accepted `content`."""
    tensors, start = _split(content)
    metadata = tensors.pop("__metadata__")
    writer = _Writer(int(metadata["version"]), tensors, content, start)
    text = writer.add_dispersion(metadata["graph"], dispersion)
    return joined(lambda: writer.pieces(text))


class _Writer:
    """Its tensors follow those of an earlier file, whose data begin at `start`."""

    def __init__(self, version: int, tensors: dict[str, Any] | None = None, earlier: Content = b"", start: int = 0):
        self._version, self._tensors, self._earlier, self._start = version, tensors or {}, earlier, start
        self._arrays: dict[str, NDArray[Any] | Deferred] = {}

    def encode(self, graph: object) -> str:
        try:
            return json.dumps(graph, default=self._encode, separators=(",", ":"), allow_nan=False)
        except ValueError as error:
            message = "The model holds a NaN or infinite constant. Export it from a healthy checkpoint."
            raise ModelError(message) from error

    def add_dispersion(self, text: str, dispersion: Dispersion) -> str:
        """The file lists it after the operators."""
        graph = json.loads(text)
        graph["operators"].append(dispersion)
        return self.encode(graph)

    def _encode(self, item: Any) -> Any:
        if isinstance(item, np.ndarray | Deferred):
            name = f"t{len(self._tensors) + len(self._arrays)}"
            self._arrays[name] = item
            return name
        if isinstance(item, np.generic):
            return item.item()
        self._version = max(self._version, _FIRST_VERSIONS[type(item).__name__])
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        return {"kind": type(item).__name__, **fields}

    def pieces(self, text: str) -> Iterator[bytes]:
        """The header has the checksum, so each array is read twice."""
        tensors, end = dict(self._tensors), len(self._earlier) - self._start
        checksum = _checksum(text, self._earlier, self._start)
        for name, array in self._arrays.items():
            kind, data = _narrowest(np.asarray(array))
            tensors[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end := end + len(data)]}
            checksum = zlib.crc32(data, checksum)
        metadata = {"format": "freshet", "version": str(self._version), "crc32": str(checksum), "graph": text}
        header = json.dumps({"__metadata__": metadata, **tensors}, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        yield len(header).to_bytes(8, "little") + header
        yield from pieces_of(self._earlier, self._start)
        yield from (_narrowest(np.asarray(array))[1] for array in self._arrays.values())


def _checksum(text: str, content: Content, start: int) -> int:
    checksum = zlib.crc32(text.encode())
    for piece in pieces_of(content, start):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def deserialise(content: Content) -> Graph:
    """Only the checksum and the sizes are checked. The core checks the rest, once the graph is written again."""
    header, start = _split(content)
    metadata = header["__metadata__"]
    if metadata["crc32"] != str(_checksum(metadata["graph"], content, start)):
        raise ValueError("its checksum does not match")
    stored = json.loads(metadata["graph"])
    values, energy, others = stored.pop("values"), stored.pop("energy"), stored.pop("outputs", {})
    graph: Graph = _decode(stored, Graph, header, content, start)
    domains = {kind: domain for domain, kind in _BLOCK_KINDS.items()}
    for blocks in values:
        domain = domains[blocks[0]["kind"]] if blocks else "atom"
        graph.add_value([Block(block["channels"], block["degree"]) for block in blocks], domain)
    graph.outputs = others if energy is None else {"energy": energy, **others}
    listed: list[Any] = graph.operators
    graph.dispersion = next((each for each in listed if isinstance(each, Dispersion)), None)
    graph.operators = [each for each in listed if each is not graph.dispersion]
    return graph


def read_states(content: Content) -> ChargeAndSpin | State | None:
    """How the model depends on charge and spin, if it does. The core must have accepted `content`."""
    if content[8:64].startswith(_SIGNATURE + b',"version":"1"'):
        return None
    header, start = _split(content)
    outline = json.loads(header["__metadata__"]["graph"])
    operators = (operator for operator in outline["operators"] if operator["kind"] == "ChargeAndSpin")
    found: ChargeAndSpin | State | None = _decode(next(operators, outline.get("state")), None, header, content, start)
    return found


def read_default_state(content: Content) -> State | None:
    """The core must have accepted `content`."""
    stored = json.loads(_split(content)[0]["__metadata__"]["graph"]).get("default_state")
    return None if stored is None else State(stored["charge"], stored["spin"])


def has_energy(content: Content) -> bool:
    """The core must have accepted `content`."""
    if content[8:64].startswith(_SIGNATURE + b',"version":"1"'):
        return True
    return json.loads(_split(content)[0]["__metadata__"]["graph"])["energy"] is not None


def _split(content: Content) -> tuple[dict[str, Any], int]:
    """The header, and where the data start."""
    end = 8 + int.from_bytes(content[:8], "little")
    if end > 8 + _MOST_HEADER_BYTES:
        raise ValueError("its header is too large")
    header, data = json.loads(content[8:end]), range(end, len(content))
    # Tensors that share bytes could make a small file fill the memory.
    places = [entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"]
    if sum(len(data[start:stop]) for start, stop in places) > len(data):
        raise ValueError("its tensors overlap")
    return header, end


def _decode(item: Any, field_type: object, header: dict[str, Any], content: Content, start: int) -> Any:
    if isinstance(item, list):
        return [_decode(each, field_type, header, content, start) for each in item]
    if isinstance(item, str) and field_type in (Floats, Floats | None, Integers, list[Floats], Experts):
        entry = header.pop(item)  # each is named once
        kind, shape, (begin, end) = (entry[key] for key in ("dtype", "shape", "data_offsets"))
        place = range(start, len(content))[begin:end]

        def read() -> NDArray[Any]:
            return np.frombuffer(content[place.start : place.stop], _STORED_TYPES[kind]).reshape(shape)

        if field_type == Experts and isinstance(content, LargeFile):
            return Deferred(tuple(shape), read)
        return read().astype(np.int32 if kind == "I32" else np.float64)
    if isinstance(item, dict) and field_type != dict[str, str]:
        kind = _KINDS[item["kind"]]
        fields = [field for field in dataclasses.fields(kind) if field.name in item]
        return kind(**{field.name: _decode(item[field.name], field.type, header, content, start) for field in fields})
    return item


def read_outline(content: Content) -> dict[str, Any]:
    """The stored graph, plus `version` and the tensors' `shapes`. The core must have accepted `content`."""
    header, _ = _split(content)
    metadata = header.pop("__metadata__")
    outline: dict[str, Any] = json.loads(metadata["graph"])
    outline["version"] = int(metadata["version"])
    outline["shapes"] = {name: list(map(int, tensor["shape"])) for name, tensor in header.items()}
    return outline


def _narrowest(array: NDArray[Any]) -> tuple[str, bytes]:
    """In the smallest stored type that loses nothing."""
    if array.dtype.kind in "iu":
        return "I32", array.astype("<i4").tobytes()
    with np.errstate(over="ignore"):
        single = array.astype("<f4", copy=False)
    if single is array or np.array_equal(single, array):
        return "F32", np.ascontiguousarray(single).tobytes()
    return "F64", array.astype("<f8").tobytes()

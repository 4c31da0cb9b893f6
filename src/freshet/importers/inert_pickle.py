"""An unpickler that imports and calls nothing: each name in the pickle becomes a new class that only holds data."""

import copy
import io
import math
import pickle
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from freshet.errors import ModelError
from freshet.graph.content import Deferred
from freshet.importers.pickle_limits import beyond_limit, check_pickle

# Views can repeat a storage, and zeros compress, so a small file's tensors can be huge once an importer copies them.
_SPARE_ENTRIES, _ENTRIES_A_BYTE = 1 << 24, 2
MOST_CLASSES = 10_000

_STORAGE_TYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "BFloat16Storage": "u2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
    "ComplexFloatStorage": "c8",
    "ComplexDoubleStorage": "c16",
}


class StandIn:
    """A placeholder for an object, or for a call's result. A bare class or function appears as a subclass of this."""

    kind: ClassVar[str]  # the qualified name, such as "e3nn.o3._linear.Linear"
    name: ClassVar[str]  # its last part
    arguments: tuple[Any, ...]  # of the call; a named tuple's fields
    state: Any  # what __setstate__ would get
    items: dict[Any, Any]  # if it is a kind of dictionary
    entries: list[Any]  # if it is a kind of list

    def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
        if cls.kind in _DECODERS:
            return _DECODERS[cls.kind](*arguments)
        self = super().__new__(cls)
        self.arguments, self.state, self.items, self.entries = arguments, None, {}, []
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, item: Any) -> None:
        self.items[key] = item

    def append(self, entry: Any) -> None:
        self.entries.append(entry)

    def __repr__(self) -> str:
        return f"<{self.kind}>"

    @property
    def attributes(self) -> dict[str, Any]:
        """All attributes, with a torch module's parameters, buffers and children among them as in TorchScript."""
        state = self.state
        if self.name == "reduce_graph_module" and self.arguments:
            state = self.arguments[0]
        attributes = dict(state) if isinstance(state, dict) else {}
        for group in ("_parameters", "_buffers", "_modules"):
            attributes.update(attributes.pop(group, {}))
        return attributes


@dataclass(frozen=True)
class Storage:
    entries: NDArray[Any]

    @staticmethod
    def decode(kind: str, content: bytes, big_endian: bool) -> "Storage":
        if kind not in _STORAGE_TYPES:
            raise ModelError(f"The model has a tensor in a {kind}. Save it in float32 or float64.")
        entries = np.frombuffer(content, (">" if big_endian else "<") + _STORAGE_TYPES[kind])
        if kind == "BFloat16Storage":
            entries = (entries.astype(np.uint32) << 16).view(np.float32)
        return Storage(entries)

    def __setstate__(self, state: Any) -> None:
        raise ValueError("a storage has no state")


@dataclass(frozen=True)
class DeferredStorage:
    read: Callable[[], Storage]

    def __setstate__(self, state: Any) -> None:
        raise ValueError("a storage has no state")


def stand_in_for(module: str, name: str) -> type[StandIn]:
    return type("StandIn", (StandIn,), {"kind": f"{module}.{name}", "name": name})


def unpickle(content: bytes, load_storage: Callable[[str, str], Storage | DeferredStorage], file_size: int) -> Any:
    """`load_storage` takes the name of a storage's class and its key."""
    try:
        check_pickle(content)
        loaded = _Unpickler(content, load_storage).load()
        if _count_entries(loaded, {}) > _SPARE_ENTRIES + _ENTRIES_A_BYTE * file_size:
            raise beyond_limit("has tensors too large for the size of its file")
        return loaded
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        # A damaged pickle can raise nearly anything.
        raise ModelError(f"The archive holds a damaged pickle ({error}). Download or export it again.") from error


def unpickle_alone(content: bytes) -> Any:
    """For a pickle from outside an archive, which holds its own tensors."""

    def refuse(kind: str, key: str) -> Storage:
        raise ValueError("it refers to a tensor outside itself")

    return unpickle(content, refuse, len(content))


def _count_entries(item: object, counted: dict[int, int]) -> int:
    """The entries of all tensors inside `item`. A tensor counts once for every reference to it."""
    if isinstance(item, np.ndarray | Deferred):
        return math.prod(item.shape)
    if not isinstance(item, StandIn | dict | list | tuple):
        return 0
    if id(item) not in counted:
        counted[id(item)] = total = 0  # for a child that refers back to it
        for part in (
            vars(item).values() if isinstance(item, StandIn) else item.values() if isinstance(item, dict) else item
        ):
            total += _count_entries(part, counted)
        counted[id(item)] = total
    return counted[id(item)]


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, load_storage: Callable[[str, str], Storage | DeferredStorage]) -> None:
        super().__init__(io.BytesIO(content))
        self._load_storage = load_storage
        self._classes: dict[tuple[str, str], type[StandIn]] = {}

    def find_class(self, module: str, name: str) -> type[StandIn]:
        if (module, name) not in self._classes:
            if len(self._classes) == MOST_CLASSES:
                raise beyond_limit(f"names more than {MOST_CLASSES:,} classes")
            self._classes[module, name] = stand_in_for(module, name)
        return self._classes[module, name]

    def persistent_load(self, identity: Any) -> Storage | DeferredStorage:
        # The device is ignored, so a file saved on a GPU opens anywhere.
        _, storage_class, key, _device, _size = identity
        return self._load_storage(storage_class.name, str(key))


def _tensor(
    storage: Storage | DeferredStorage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> NDArray[Any] | Deferred:
    if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has a negative offset, size or stride")
    if isinstance(storage, Storage):
        return _view(storage.entries, offset, shape, strides)
    shape, strides = tuple(shape), tuple(strides)  # the pickle could change a list

    def read() -> NDArray[Any]:
        try:
            return _view(storage.read().entries, offset, shape, strides)
        except ValueError as error:
            raise ModelError(f"The archive is damaged ({error}). Download or export it again.") from error

    return Deferred(shape, read)


def _view(entries: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> NDArray[Any]:
    if math.prod(shape) > len(entries) + _SPARE_ENTRIES:
        raise ValueError("a tensor is too large")
    if 0 in shape:
        return np.empty(shape, entries.dtype)
    if offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) >= len(entries):
        raise ValueError("a tensor reaches outside its storage")
    steps = [stride * entries.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(entries[offset:], shape, steps, writeable=False)


def _embedded_storage(content: bytes) -> Storage:
    """torch's oldest format: five pickles, whose only class is the storage's, then a count and the entries."""
    stream = io.BytesIO(content)
    opcodes = (opcode for _ in range(5) for opcode in pickletools.genops(stream))
    (name,) = (str(argument) for opcode, argument, _ in opcodes if opcode.name == "GLOBAL")
    return Storage.decode(name.removeprefix("torch "), stream.read()[8:], big_endian=False)


def _plain_dtype(dtype: StandIn) -> np.dtype[Any]:
    code: str = dtype.arguments[0]
    if not re.fullmatch(r"[biufcSU]\d+", code):
        raise ValueError(f"numpy data of type {code!r} can't be read safely")
    return np.dtype(code).newbyteorder(">" if dtype.state[1] == ">" else "<")


class _PickledArray(np.ndarray[Any, Any]):
    """numpy pickles an array as an empty one that is then filled in place."""

    def __setstate__(self, state: Any, /) -> None:
        _, shape, dtype, fortran_order, content = state
        if dtype.arguments[0] in ("O4", "O8"):
            if len(content) != math.prod(shape):
                raise ValueError("an array's entries don't fill its shape")
            super().__setstate__((1, shape, np.dtype(object), fortran_order, list(content)))
        else:
            super().__setstate__((1, shape, _plain_dtype(dtype), fortran_order, content))


class _Dictionary(dict[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        """A state dict carries its modules' version numbers as an attribute, which nothing here needs."""


def _first(item: Any, *_: Any) -> Any:
    # A copy, because check_pickle assumes that each call returns a new object.
    return copy.copy(item) if isinstance(item, list | dict | set) else item


def _listed(members: Any) -> Any:
    if not isinstance(members, list | tuple):
        raise ValueError("a set or dictionary is not made from a list")
    return members


# The calls that stand for plain data.
_DECODERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda pairs=(): _Dictionary(_listed(pairs)),
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "torch.storage._load_from_bytes": _embedded_storage,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.jit._pickle.restore_type_tag": _first,
    **{f"torch.jit._pickle.build_{kind}list": _first for kind in ("int", "double", "bool", "tensor")},
}
for _builtins in ("builtins", "__builtin__"):
    _DECODERS[f"{_builtins}.set"] = lambda members=(): set(_listed(members))
    _DECODERS[f"{_builtins}.bytes"] = lambda: b""
for _numpy in ("numpy.core.multiarray", "numpy._core.multiarray"):
    _DECODERS[f"{_numpy}._reconstruct"] = lambda *_: _PickledArray(0)
    _DECODERS[f"{_numpy}.scalar"] = lambda dtype, content: np.frombuffer(content, _plain_dtype(dtype)).item()

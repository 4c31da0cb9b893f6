"""Builds archives as torch lays them out, from pickle opcodes, so that tests need no torch."""

import io
import pickle
import pickletools
import zipfile


class Opcodes(bytes):
    """Pickle opcodes that leave one object on the stack."""


def encode(item) -> Opcodes:
    if isinstance(item, Opcodes):
        return item
    if isinstance(item, tuple):
        return Opcodes(b"(" + b"".join(map(encode, item)) + b"t")
    if isinstance(item, dict):
        return Opcodes(b"}(" + b"".join(encode(key) + encode(entry) for key, entry in item.items()) + b"u")
    return Opcodes(pickletools.optimize(pickle.dumps(item, protocol=2))[2:-1])


def named(kind: str) -> Opcodes:
    module, _, name = kind.rpartition(".")
    return Opcodes(f"c{module}\n{name}\n".encode())


def call(kind: str, *arguments) -> Opcodes:
    return Opcodes(named(kind) + encode(arguments) + b"R")


def instance(kind: str, **state) -> Opcodes:
    return Opcodes(named(kind) + b")\x81" + encode(state) + b"b")


def tensor(shape, strides, offset=0, storage="DoubleStorage", key="0", device="cpu") -> Opcodes:
    entries = Opcodes(encode(("storage", named(f"torch.{storage}"), key, device, 0)) + b"Q")
    return call("torch._utils._rebuild_tensor_v2", entries, offset, shape, strides, False, {})


def pickled(item) -> bytes:
    return b"\x80\x02" + encode(item) + b"."


def archive_of(members: dict, compression=zipfile.ZIP_STORED) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, member in members.items():
            archive.writestr(f"saved/{name}", member)
    return content.getvalue()


def saved(item) -> bytes:
    return archive_of({"data.pkl": pickled(item)})

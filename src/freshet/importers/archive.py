"""A model file of any kind, as importers see it.

The zip archives of `torch.save`, TorchScript and `torch.package` are read without torch, and nothing in them is run.
"""

import io
import zipfile
import zlib
from functools import cached_property, lru_cache, partial
from typing import Any

from freshet.errors import ModelError
from freshet.graph.content import Content, LargeFile, pieces_of
from freshet.importers.inert_pickle import DeferredStorage, StandIn, Storage, unpickle

__all__ = ["Archive", "StandIn"]

# For a file that is smaller than its contents, so that a zip bomb can't exhaust the memory.
MOST_UNPACKED_BYTES = 4 << 30
MOST_MEMBERS = 100_000
MOST_TEXT_BYTES = 2 << 20
# Weights hardly compress. Code and sparse coupling tensors do, but they are small.
_MOST_COMPRESSION, _SPARE_BYTES = 20, 64 << 20

ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")

_REMEDY = "Download or copy it again."
_WRONG_FILE = "Check that it is the right file."
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, OverflowError)


class Archive:
    """A file's bytes and, if it is a zip archive, its members. Any other file has no members, and its `data` is None.

    Members are named without the one top folder that torch puts them in. Any fault raises ModelError.
    In what is unpickled, tensors are read-only numpy arrays of their own dtype, and all other objects are StandIns.
    If `defers_tensors` is set before that, tensors are Deferred.
    """

    def __init__(self, content: Content) -> None:
        self.content = content
        self.size = len(content)
        self.defers_tensors = False
        self.is_zip = content[:4].startswith(ZIP_SIGNATURES)
        self._members = self._read_directory(content) if self.is_zip else {}

    def _read_directory(self, content: Content) -> dict[str, zipfile.ZipInfo]:
        # zipfile makes an object for each entry of the directory, before anything can be checked.
        if sum(piece.count(b"PK\x01\x02") for piece in pieces_of(content)) > MOST_MEMBERS:
            raise ModelError(f"The archive has more than {MOST_MEMBERS:,} members, unlike any model. {_WRONG_FILE}")
        try:
            self._zip = zipfile.ZipFile(_Reader(content) if isinstance(content, LargeFile) else io.BytesIO(content))
        except _ZIP_ERRORS as error:
            raise ModelError(f"The zip archive is truncated or damaged, as by half a download. {_REMEDY}") from error
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        size = sum(member.file_size for member in members)
        allowed = max(len(content), min(MOST_UNPACKED_BYTES, _SPARE_BYTES + _MOST_COMPRESSION * len(content)))
        if size > allowed:
            raise ModelError(
                f"The archive would unpack to {size >> 20:,} MiB, more than the {allowed >> 20:,} MiB allowed for a "
                f"model file of its size. {_WRONG_FILE}"
            )
        return {member.filename.split("/", 1)[-1]: member for member in members}

    @property
    def names(self) -> list[str]:
        return list(self._members)

    @property
    def is_torchscript(self) -> bool:
        return "data.pkl" in self._members and "constants.pkl" in self._members

    @cached_property
    def data(self) -> Any:
        """The saved object, or None if the archive is not torch's."""
        return self._load("data.pkl", "data/{}") if "data.pkl" in self._members else None

    @cached_property
    def constants(self) -> tuple[Any, ...]:
        """What TorchScript code calls CONSTANTS.c0, CONSTANTS.c1 and so on."""
        return tuple(self._load("constants.pkl", "constants/{}")) if self.is_torchscript else ()

    @cached_property
    def extra(self) -> dict[str, str]:
        """The `_extra_files` of `torch.jit.save`."""
        return {name.removeprefix("extra/"): self.text(name) for name in self._members if name.startswith("extra/")}

    def packaged(self, name: str) -> Any:
        """An object in a `torch.package`. The Python files beside it play no part."""
        return self._load(name, ".data/{}.storage")

    def source(self, instance: StandIn) -> str:
        """The TorchScript text of an object's class."""
        module, _, name = instance.kind.rpartition(".")
        for definition in ("\n" + self.text(f"code/{module.replace('.', '/')}.py")).split("\nclass ")[1:]:
            if definition.startswith((f"{name}(", f"{name}:")):
                return "class " + definition
        raise ModelError(f"The archive lacks the code of {instance.kind}. Export the model again.")

    def text(self, name: str) -> str:
        if name in self._members and self._members[name].file_size > MOST_TEXT_BYTES:
            raise ModelError(f"The archive's {name!r} has more than {MOST_TEXT_BYTES >> 20} MiB of text. {_WRONG_FILE}")
        return self.read(name).decode(errors="replace")

    def read(self, name: str) -> bytes:
        member = self._members.get(name)
        if member is None:
            raise ModelError(f"The archive lacks its member {name!r}. {_REMEDY}")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError("The archive is compressed in a way that torch never uses. Use the original file.")
        try:
            with self._zip.open(member) as stream:
                # With a size, no more is inflated than the directory declared.
                return stream.read(member.file_size)
        except _ZIP_ERRORS as error:
            raise ModelError(f"The archive's member {name!r} is damaged ({error}). {_REMEDY}") from error

    def _load(self, name: str, storage_name: str) -> Any:
        big_endian = "byteorder" in self._members and self.text("byteorder") == "big"

        def load_storage(kind: str, key: str) -> Storage:
            return Storage.decode(kind, self.read(storage_name.format(key)), big_endian)

        latest = lru_cache(maxsize=1)(load_storage)  # one storage may be read in parts
        storages: dict[str, Storage | DeferredStorage] = {}

        def storage_of(kind: str, key: str) -> Storage | DeferredStorage:
            if key not in storages:
                storages[key] = (
                    DeferredStorage(partial(latest, kind, key)) if self.defers_tensors else load_storage(kind, key)
                )
            return storages[key]

        return unpickle(self.read(name), storage_of, self.size)


class _Reader(io.RawIOBase):
    """What zipfile needs of a file."""

    def __init__(self, content: LargeFile) -> None:
        self._content, self._position = content, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("a place before the file's start")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        piece = self._content[self._position : None if size < 0 else self._position + size]
        self._position += len(piece)
        return piece

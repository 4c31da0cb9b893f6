"""Undoes the many ways in which text is saved: compression, encodings and line ends. Memory use is constant."""

import bz2
import codecs
import gzip
import lzma
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_START = 4096  # bytes, enough to tell text from binary
_BLOCK = 1 << 16


def plain_name(path: Path) -> str:
    return _COMPRESSED_SUFFIX.sub("", path.name)


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:_START] and not content.startswith(_UTF16)


def is_plain_binary(path: Path) -> bool:
    """Whether there is nothing to undo."""
    with path.open("rb") as file:
        start = file.read(_START)
    return is_binary(start) and not start.startswith(tuple(_DECOMPRESSORS))


def tidy_blocks(path: Path) -> Iterator[bytes]:
    """The decompressed content. Text comes as whole lines of UTF-8, with Unix line ends and no blank tail."""
    with path.open("rb") as file:
        start = file.read(_START)
    opener = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    with opener(path, "rb") as file:
        block = file.read(_BLOCK)
        if is_binary(block):
            yield block
            yield from iter(lambda: file.read(_BLOCK), b"")
            return
        # Other encodings differ from UTF-8 only in comments.
        decoder = codecs.getincrementaldecoder("utf-16" if block.startswith(_UTF16) else "utf-8-sig")("replace")
        held = ""  # the last line that is not blank, and all after it
        while block:
            held += decoder.decode(block)
            filled = len(held.rstrip())
            if cut := max(held.rfind("\n", 0, filled), held.rfind("\r", 0, filled)) + 1:
                yield _tidy(held[:cut])
                held = held[cut:]
            block = file.read(_BLOCK)
        if last := (held + decoder.decode(b"", final=True)).rstrip():
            yield _tidy(last + "\n")


def tidy_lines(path: Path) -> Iterator[str]:
    """Without their line ends."""
    for block in tidy_blocks(path):
        if is_binary(block):
            raise ValueError("it is not text")
        yield from block.decode().split("\n")[:-1]


def _tidy(text: str) -> bytes:
    unix = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    return unix.replace("\N{NO-BREAK SPACE}", " ").encode()

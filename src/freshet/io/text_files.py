"""Opens files whatever their compression, encoding and line ends. Memory use is constant."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
from xopen import xopen

_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
# Each of the last two keeps ASCII as it is, so a wrong choice can change a comment but never a number.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_SAMPLE = 1 << 16  # bytes
_BLOCK_LINES = 500
_NOT_ASCII = bytes(range(128, 256))


class NamedText(io.TextIOWrapper):
    """Some of ASE's readers find the files that belong to a stream by its name."""

    name = ""


def plain_name(path: Path) -> str:
    return _COMPRESSED_SUFFIX.sub("", path.name)


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    # Given no name, xopen goes by the content. Browsers unpack a download and leave its ending.
    with path.open("rb") as file, open(file.fileno(), "rb", closefd=False) as unnamed:
        yield xopen(unnamed, "rb", threads=0)


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[NamedText]:
    with open_bytes(path) as file:
        sample = file.read(_SAMPLE).rstrip(_NOT_ASCII)  # so as not to end within a character
    # A table of numbers looks like noise to the default threshold.
    found = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1e9).best()
    assert found is not None  # any bytes are Latin-1
    encoding = "utf_8_sig" if found.encoding == "utf_8" else found.encoding
    with open_bytes(path) as file, NamedText(file, encoding, "replace") as text:
        text.name = str(path.absolute())
        yield text


def tidy_lines(path: Path) -> Iterator[str]:
    """Without their line ends, and without the blank lines at the end of the file."""
    blanks, previous = 0, ""
    with open_text(path) as text:
        text.reconfigure(newline="")
        for block in _blocks_of_lines(text):
            if not blanks and _is_tidy(whole := "".join(block)) and not any(map(str.isspace, block)):
                previous = block[-1]
                yield from whole.removesuffix("\n").split("\n")
                continue
            for line in block:
                is_repeat, previous = line == "\r\n" and previous.endswith("\r"), line
                if is_repeat:  # one line end, converted for Windows twice
                    continue
                if "\0" in line:
                    raise ValueError("it is not text. If it is UTF-16 with no byte-order mark, save it as UTF-8")
                if not line.isascii():  # files that were joined have a byte-order mark within
                    line = line.replace("\N{NO-BREAK SPACE}", " ").lstrip("\ufeff")
                if not line or line.isspace():
                    blanks += 1
                    continue
                if blanks:
                    yield from [""] * blanks
                    blanks = 0
                yield line.rstrip("\r\n")


def _is_tidy(text: str) -> bool:
    return text.isascii() and "\r" not in text and "\0" not in text


def _blocks_of_lines(text: NamedText) -> Iterator[list[str]]:
    while True:
        block: list[str] = []
        try:
            block.extend(itertools.islice(text, _BLOCK_LINES))
        except Exception:  # as in a compressed file that is cut off, whose lines up to there are good
            yield from [block] if block else []
            raise
        if not block:
            return
        yield block

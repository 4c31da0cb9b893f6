"""Which results in a journal from the first release can be kept. That release misread some files."""

import functools
import re
from collections.abc import Callable

from ase import Atoms

from freshet.io.inputs import Inputs
from freshet.io.journal import Record

_FRAME_NUMBER = re.compile(rb"freshet_source=.*?@([0-9]+)\W* freshet_status=")


def validity_check(inputs: Inputs) -> Callable[[Record], bool]:
    """Tells whether a record has the frame number and the elements of the structure that has its label now."""

    @functools.cache
    def expected() -> list[int]:
        return [
            _signature(source.rpartition("@")[2], list(atoms.symbols) if isinstance(atoms, Atoms) else [])
            for source, atoms in inputs.preview()
        ]

    def stands(record: Record) -> bool:
        _count, comment, *rows = record.frame.splitlines()
        if b"freshet_source=" not in comment:  # the format allows it, and then there is nothing to compare
            return record.label < len(expected())
        number = _FRAME_NUMBER.search(comment)
        signature = number and _signature(number[1].decode(), [row.split()[0].decode() for row in rows])
        return record.label < len(expected()) and signature == expected()[record.label]

    return stands


def _signature(frame_number: str, symbols: list[str]) -> int:
    return hash((frame_number, *symbols))

"""Which results in a journal from the first release can be kept. That release misread some files."""

import functools
import re
from collections.abc import Callable

from ase import Atoms

from freshet.errors import StructureError
from freshet.io.inputs import Inputs
from freshet.io.journal import Record

_FRAME_NUMBER = re.compile(rb"freshet_source=.*?@([0-9]+)\W* freshet_status=")


def validity_check(inputs: Inputs, relaxes_cells: bool) -> Callable[[Record], bool]:
    """Tells whether a record has the frame number and the elements of the structure that has its label now."""
    formats = inputs.formats()

    def signature_now(source: str, atoms: Atoms | StructureError) -> int | None:
        """None where that release could be wrong with the right atoms: a CIF's symmetry, or a slab's vacuum."""
        name, _, frame_number = source.rpartition("@")
        if not isinstance(atoms, Atoms):
            return _signature(frame_number, [])
        if formats[name] == "cif" or (relaxes_cells and atoms.pbc.any() and not atoms.pbc.all()):
            return None
        return _signature(frame_number, list(atoms.symbols))

    @functools.cache
    def expected() -> list[int | None]:
        return [signature_now(source, atoms) for source, atoms in inputs.preview()]

    def stands(record: Record) -> bool:
        _count, comment, *rows = record.frame.splitlines()
        if record.label >= len(expected()) or expected()[record.label] is None:
            return False
        if b"freshet_source=" not in comment:  # the format allows it, and then there is nothing to compare
            return True
        number = _FRAME_NUMBER.search(comment)
        signature = number and _signature(number[1].decode(), [row.split()[0].decode() for row in rows])
        return signature == expected()[record.label]

    return stands


def _signature(frame_number: str, symbols: list[str]) -> int:
    return hash((frame_number, *symbols))

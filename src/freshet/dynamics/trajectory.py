"""Writes an ASE trajectory, whose container `ase.io.ulm` describes.

ASE's own writer can't go back to an earlier frame, and closing it after a failed write adds the broken frame.
"""

import json
import struct
import warnings
from typing import Any, NamedTuple

import ase
import numpy as np
from ase.io.jsonio import encode
from numpy.typing import NDArray

from freshet import _core
from freshet.dynamics.replica import Replica, force_deviation, results_of
from freshet.io.growing_file import GrowingFile, Mark
from freshet.structures.electric import BORN_CHARGES
from freshet.structures.input_values import set_aside

# The file starts with a signature, the number of frames, and the place of a table with each frame's offset.
_SIGNATURE = b"- of Ulm" + b"ASE-Trajectory".ljust(16) + struct.pack("<q", 3)
_FIRST_TABLE = len(_SIGNATURE) + 16
_GROWTH = 42  # a full table is replaced by one that is so many times longer
_OPTIONAL_ARRAYS = {"tags": "tags", "magmoms": "initial_magmoms", "charges": "initial_charges"}


class Index(NamedTuple):
    frames: int = 0
    table: int = _FIRST_TABLE


class Trajectory:
    """A frame is counted only once it is all there, so the file can be read at any time."""

    def __init__(self, file: GrowingFile, replica: Replica, parameters: dict[str, Any], has_committee: bool) -> None:
        self.file, self.index = file, Index()
        self._atoms, self._parameters, self._has_committee = replica.atoms, parameters, has_committee
        # Encoded once, because this may cost more than all the rest of a frame.
        self._info = encode(_storable(replica.info))
        earlier = dict(replica.info)
        set_aside(earlier, replica.input_values)  # the output of another run has its own input_energy
        self._first_info = encode(_storable(earlier | replica.input_values))

    def append(self, frame: _core.Frame, more_results: dict[str, Any]) -> None:
        frames, table = self.index
        if frames == 0:
            self.file.append(_SIGNATURE + struct.pack("<3q", 0, table, -1))
        elif frames == _capacity(frames):
            table = self._longer_table()
        content, offset = self._encoded(frame, results_of(frame) | more_results)
        self.file.append(content)
        self.file.patch(table + 8 * frames, struct.pack("<q", offset))
        self._publish(Index(frames + 1, table))

    def rewind(self, mark: Mark, index: Index) -> None:
        if mark.size:
            self._publish(index)
        self.file.rewind(mark)
        self.index = index

    def _publish(self, index: Index) -> None:
        self.file.patch(len(_SIGNATURE), struct.pack("<2q", *index))
        self.index = index

    def _longer_table(self) -> int:
        frames, table = self.index
        with self.file.path.open("rb") as file:
            file.seek(table)
            offsets = file.read(8 * frames)
        start = self.file.mark.size
        self.file.append(offsets.ljust(8 * frames * _GROWTH, b"\0"))
        return start

    def _encoded(self, frame: _core.Frame, results: dict[str, Any]) -> tuple[bytes, int]:
        """The frame's arrays and then its JSON, and where in the file the latter will be."""
        start, content, atoms = self.file.mark.size, bytearray(), self._atoms

        def stored(values: NDArray[Any]) -> dict[str, Any]:
            offset = start + len(content)
            content.extend(values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes())
            content.extend(bytes(-len(content) % 8))
            return {"ndarray": (values.shape, values.dtype.name, offset)}

        item: dict[str, Any] = {}
        if self.index.frames == 0:
            item = {"version": 1, "ase_version": ase.__version__, "pbc": atoms.pbc.tolist()}
            item |= {f"{name}.": stored(atoms.arrays[name]) for name in ("numbers", "masses") if atoms.has(name)}
            if atoms.constraints:
                item["constraints"] = encode(atoms.constraints)
        item |= {"positions.": stored(frame.positions), "momenta.": stored(frame.momenta), "cell": frame.cell.tolist()}
        item |= {f"{key}.": stored(atoms.arrays[name]) for key, name in _OPTIONAL_ARRAYS.items() if atoms.has(name)}
        calculator = item["calculator."] = {"name": "freshet", "parameters": self._parameters}
        for name, value in results.items():
            if name in ("energies", "forces", "charges", BORN_CHARGES):
                calculator[f"{name}."] = stored(value)
            else:
                calculator[name] = np.asarray(value).tolist()
        info = self._first_info if frame.step == 0 else self._info
        if self._has_committee:
            info = f'{info[:-1]}{", " * (info != "{}")}"force_deviation": {json.dumps(force_deviation(frame))}}}'
        text = f'{json.dumps(item)[:-1]}, "info": {info}}}'.encode()
        text += b" " * (-len(text) % 8)
        return b"".join([content, struct.pack("<q", len(text)), text]), start + len(content)


def _capacity(frames: int) -> int:
    capacity = 1
    while capacity < frames:
        capacity *= _GROWTH
    return capacity


def _storable(info: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in info.items():
        try:
            encode({key: value})
        except (TypeError, ValueError):
            warnings.warn(f"info[{key!r}] is left out of the trajectory, which can't hold its type.", stacklevel=1)
        else:
            kept[key] = value
    return kept

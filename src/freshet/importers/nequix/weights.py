"""The arrays of a Nequix file. They have no names: equinox writes them in the order of its modules' fields."""

import io
import math
import tokenize

import numpy as np
from numpy.lib import format as npy

from freshet.errors import ModelError
from freshet.graph import Floats

_REMEDY = "Download or copy it again."
# numpy evaluates an array's header as a Python literal.
_HEADER_ERRORS = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, tokenize.TokenError)


class Weights:
    """What follows the last array that is taken is ignored, as upstream does. nequix-oam-1 has more there."""

    def __init__(self, content: bytes) -> None:
        self._stream = io.BytesIO(content)
        self._size = len(content)

    def take(self, name: str, *shape: int) -> Floats:
        """The next array. Its header is checked first, since `np.load` would allocate any size that it claims."""
        found, is_fortran, dtype = self._header(name)
        if found != shape:
            raise ModelError(
                f"The Nequix file's weights don't fit its settings: {name} should have the shape {shape}, but has "
                f"{found}. Save it again with the configuration that it was trained with."
            )
        if dtype.kind != "f" or dtype.itemsize not in (4, 8):
            raise ModelError(f"In the Nequix file, {name} holds {dtype.name}, not float32 or float64. {_REMEDY}")
        size = math.prod(shape) * dtype.itemsize
        if size > self._size - self._stream.tell():
            raise _truncated(name)
        array = np.frombuffer(self._stream.read(size), dtype).reshape(shape, order="F" if is_fortran else "C")
        if not np.isfinite(array).all():
            raise ModelError(
                f"In the Nequix file, {name} holds NaN or infinity. If training diverged, use an earlier checkpoint."
            )
        return np.ascontiguousarray(array, np.float64)

    def _header(self, name: str) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
        try:
            npy.read_magic(self._stream)
            return npy.read_array_header_1_0(self._stream)  # later versions are only for structured arrays
        except _HEADER_ERRORS as error:
            if self._stream.tell() == self._size:
                raise _truncated(name) from error
            raise ModelError(f"The Nequix file is damaged where {name} should start. {_REMEDY}") from error


def _truncated(name: str) -> ModelError:
    return ModelError(f"The Nequix file is truncated in {name}, as by half a download. {_REMEDY}")

"""The inputs of `freshet neb`, as one numbered sequence of paths."""

import contextlib
import itertools
from collections.abc import Container, Generator, Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import find_mic

from freshet.errors import FreshetError, StructureError
from freshet.io.inputs import Inputs

_Image = Atoms | StructureError

_JUMP = 2.0  # A; about the shortest hop of a vacancy, and more than an atom moves between two images of a band


class PathInputs(Inputs):
    """Each item is a list of images.

    Every `length` structures in a row are a path. With no length, a file of several frames is one, and so are files of
    one frame that follow each other.
    """

    def __init__(self, names: Sequence[str], ignored: Iterable[Path], length: int | None) -> None:
        super().__init__(names, ignored)
        with contextlib.closing(super().preview()) as structures:
            places = [_place(source, structure) for source, structure in structures]
        if length is not None and len(places) % length:
            raise FreshetError(f"The {len(places):,} structures don't make up paths of {length}. Check --frames.")
        self._starts = set(range(0, len(places), length)) if length else _starts(places)
        self._is_guessed = length is None
        self._path_sources: dict[int, str] = {}
        self.expected = len(self._starts)

    def structures(self, skipped: Container[int]) -> Generator[tuple[int, Any], None, None]:
        for label, (source, images) in enumerate(self.preview()):
            if label not in skipped:
                self._path_sources[label] = source
                yield label, [error] if self._is_guessed and (error := _doubt(images)) else images

    def preview(self) -> Generator[tuple[str, Any], None, None]:
        """A path's source is that of its first image."""
        first = ""
        images: list[_Image] = []
        with contextlib.closing(super().preview()) as structures:
            for place, (source, structure) in enumerate(structures):
                if place in self._starts:
                    if images:
                        yield first, images
                    first, images = source, []
                is_bad = isinstance(structure, StructureError)
                images.append(StructureError(f"{source}: {structure}") if is_bad else structure)
        if images:
            yield first, images

    def take_source(self, label: int) -> str:
        return self._path_sources.pop(label)


def _doubt(images: list[_Image]) -> StructureError | None:
    """Why these may be the ends or images of several paths, which as one band would give a meaningless barrier."""
    structures = [image for image in images if isinstance(image, Atoms)]
    if len(structures) < max(4, len(images)) or "freshet_images" in structures[0].info:
        return None
    for place, (before, after) in enumerate(itertools.pairwise(structures)):
        if not np.array_equal(before.numbers, after.numbers):
            cause = "have different atoms"
        elif (longest := _longest_move(before, after)) > _JUMP:
            cause = f"have an atom {longest:.1f} A apart"
        else:
            continue
        return StructureError(
            f"These {len(images)} structures may be several paths, since numbers {place} and {place + 1} {cause}. Say "
            f"how many make up one: --frames 2 for pairs of ends, or --frames {len(images)} for all."
        )
    return None


def _longest_move(before: Atoms, after: Atoms) -> float:
    moves = after.positions - before.positions
    far = moves[np.linalg.norm(moves, axis=1) > _JUMP]
    if not (len(far) and np.isfinite(far).all() and np.isfinite(before.cell.array).all()):
        return 0.0
    with contextlib.suppress(np.linalg.LinAlgError, RuntimeError):  # the band's own checks name a bad cell
        return float(find_mic(far, before.cell, before.pbc)[1].max())
    return 0.0


class _Place(NamedTuple):
    frame: int  # in its file
    opens: bool  # a band that we wrote
    closes: bool


def _place(source: str, structure: _Image) -> _Place:
    info = structure.info if isinstance(structure, Atoms) else {}
    image, count = info.get("freshet_image", -1), info.get("freshet_images", -1)
    is_ours = isinstance(image, Integral) and isinstance(count, Integral)
    return _Place(int(source.rpartition("@")[2]), is_ours and int(image) == 0, is_ours and int(image) == int(count) - 1)


def _starts(places: list[_Place]) -> set[int]:
    frames = [place.frame for place in places]
    is_alone = [frame == following == 0 for frame, following in zip(frames, [*frames[1:], 0], strict=True)]
    starts = {0}
    for index, (before, place) in enumerate(itertools.pairwise(places), 1):
        is_new = (place.opens or before.closes) if place.frame else not (is_alone[index - 1] and is_alone[index])
        if is_new:
            starts.add(index)
    return starts

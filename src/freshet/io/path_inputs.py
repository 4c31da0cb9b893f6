"""The inputs of `freshet neb`, as one numbered sequence of paths."""

import contextlib
import itertools
from collections.abc import Container, Generator, Iterable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from ase import Atoms

from freshet.errors import FreshetError, StructureError
from freshet.io.inputs import Inputs

_Image = Atoms | StructureError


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
        self._path_sources: dict[int, str] = {}
        self.expected = len(self._starts)

    def structures(self, skipped: Container[int]) -> Generator[tuple[int, Any], None, None]:
        for label, (source, images) in enumerate(self.preview()):
            if label not in skipped:
                self._path_sources[label] = source
                yield label, images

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

"""Splits CIF text into data blocks for gemmi's parser, so that a fault in one spoils no other."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gemmi import cif

_HEADER = re.compile(r"\s*data_", re.IGNORECASE)
_COORDINATE = re.compile(r"\s*_atom_site[_.](fract|cartn)_x\b", re.IGNORECASE)
# Many programs leave out the quotes that the standard asks for around several words.
_BARE_WORDS = re.compile(r"(\s*_\S+\s+)([^\s'\"#_]\S*(?:\s+[^\s#_]\S*)+)\s*(?:#.*)?")
_BARE_OPERATOR = re.compile(r"\s*(\d+\s+(?![\s+-]*,))?([-+\d\s./xyz]+,[-+\d\s./xyz]+,[-+\d\s./xyz]+)", re.IGNORECASE)


class Items:
    """A block's values by tag. Tags are in lower case, and with the underscore where the newer ones have a dot."""

    def __init__(self, block: Any) -> None:  # gemmi's annotations give an item's parts no type
        self._columns: dict[str, list[Sequence[str]]] = {}  # more than one if a tag is repeated
        for item in block:
            pair = item.pair or ()
            tags, values = (item.loop.tags, item.loop.values) if item.loop else (pair[:1], pair[1:])
            for index, tag in enumerate(tags):
                self._columns.setdefault(tag.lower().replace(".", "_"), []).append(values[index :: len(tags)])

    def __contains__(self, tag: str) -> bool:
        return tag in self._columns

    def column(self, *tags: str) -> list[str]:
        """The values of the first tag that has any. An unknown value, `?` or `.`, becomes empty."""
        for tag in tags:
            raw, *repeats = self._columns.get(tag, [[]])
            if any(repeat != raw for repeat in repeats):
                raise ValueError(f"it gives {tag} twice. Remove one, or begin each structure with a data_ line")
            values = ["" if (value := cif.as_string(each).strip()) in ("?", ".") else value for each in raw]
            if any(values):
                return values
        return []

    def text(self, *tags: str) -> str:
        return next(iter(self.column(*tags)), "")


class CifBlock(NamedTuple):
    first: int  # the number of its data_ line
    lines: list[str]

    def mentions_sites(self) -> bool:
        return any(map(_COORDINATE.match, self.lines))

    def items(self) -> Items:
        text = "\n".join(self.lines).encode("ascii", "backslashreplace") + b"\n"
        try:
            return Items(cif.read_string(text, check_level=0)[0])
        except (ValueError, RuntimeError) as error:
            found = re.match(r"\w*:(\d+)\S*\s*(.*)", str(error))
            line, cause = (int(found[1]) + self.first - 1, found[2]) if found else (self.first, error)
            raise ValueError(f"it is not valid CIF at or after line {line}: {cause}") from None


def cif_blocks(lines: Iterable[str]) -> Iterator[CifBlock]:
    block: CifBlock | None = None
    in_text = False
    for number, line in enumerate(lines, 1):
        if line.startswith(";"):
            in_text = not in_text
        elif not in_text:
            if _HEADER.match(line):
                if block:
                    yield block
                block, line = CifBlock(number, []), "data_block"
            elif words := _BARE_WORDS.fullmatch(line):
                line = f'{words[1]}"{words[2].replace(chr(34), "")}"'
            elif operator := _BARE_OPERATOR.fullmatch(line):
                line = (operator[1] or "") + "".join(operator[2].split())
        if block:
            block.lines.append(line)
    if block:
        yield block


def number_in(value: str, tag: str) -> float:
    """The number without its uncertainty: 4.212 for 4.212(1)."""
    number = cif.as_number(value)
    if not math.isfinite(number):
        raise ValueError(f"its {tag} is {value or '?'!r}, which is not a number")
    return number

"""Rewrites a POSCAR so that ASE reads it as VASP does."""

import itertools
import re
from fractions import Fraction

from ase.data import atomic_numbers

from freshet.cli.text_files import is_binary

_FORMULA_PART = r"([A-Z][a-z]?)(\d*)"


def tidy_poscar(content: bytes) -> bytes:
    if is_binary(content):
        raise ValueError("it is not text")
    lines = content.decode().split("\n")
    lines[5:6] = [re.sub(r"(?<!\S)[A-Za-z]{1,2}\b", lambda symbol: symbol[0].capitalize(), line) for line in lines[5:6]]
    if any(line.lstrip()[:1] in ("s", "S") for line in lines[6:8]):  # selective dynamics
        lines[7:] = [_tidy_flags(line, number) for number, line in enumerate(lines[7:], 8)]
    if len(lines) > 5 and lines[5].lstrip()[:1].isdigit():  # VASP 4 has no line of symbols
        lines.insert(5, _symbols_in_title(lines[0], lines[5]))
    return "\n".join(lines).encode()


def _symbols_in_title(title: str, count_line: str) -> str:
    """ASE would take any capitals in the title for elements, and SrTiO3 for the order of the counts 3 1 1."""
    counts = [int(word) for word in itertools.takewhile(str.isdecimal, count_line.replace("!", " !").split())]
    parts: list[tuple[str, str]] = []
    for word in re.split(r"[\s,_-]+", title.strip()):
        if (len(parts) >= len(counts) and word not in atomic_numbers) or not re.fullmatch(
            f"(?:{_FORMULA_PART})+", word
        ):
            break
        parts += re.findall(_FORMULA_PART, word)
    if len(parts) == len(counts) and all(symbol in atomic_numbers for symbol, _ in parts):
        shares = {Fraction(int(amount or 1), count or 1) for (_, amount), count in zip(parts, counts, strict=True)}
        is_list = title.split()[: len(parts)] == [symbol for symbol, _ in parts]
        if is_list or len(shares) == 1:
            return " ".join(symbol for symbol, _ in parts)
    raise ValueError(
        "its title does not show which element each count on line 6 is of. Add a line of symbols before it"
    )


def _tidy_flags(line: str, number: int) -> str:
    """VASP reads Fortran's logicals, such as f and .FALSE., but ASE frees a coordinate for all but F."""
    words = line.split()
    if len(words) < 6 or not words[0].removesuffix(".")[-1:].isdigit():
        return line
    flags = [word.removeprefix(".")[:1].upper() for word in words[3:6]]
    if not set(flags) <= {"T", "F"}:
        raise ValueError(f"line {number} should have T or F for each coordinate, but has {' '.join(words[3:6])!r}")
    return " ".join(words[:3] + flags)

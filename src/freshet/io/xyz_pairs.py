"""Parses the key=value pairs of an extended XYZ comment as ASE does, with a fast path for their usual spelling."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

# Printable ASCII but for the space, quotes, brackets, backslash and equals sign.
_WORD = r"[!#-&(-<>-Z^-z|~]+"
# What is not such a pair matches with no key, and takes the rest of the line.
_PAIR = re.compile(rf'({_WORD})=(?:({_WORD})|"([ !#-\[\]-~]+)")(?: +|\Z)|.+', re.DOTALL)
_MATRICES = ("Lattice", "stress", "virial")
_LONGEST_INTEGER = 18  # digits that are sure to fit in 64 bits
_LONGEST_REMEMBERED = 200  # characters


def parse_pairs(line: str) -> dict[str, Any]:
    info = {}
    pairs = _PAIR.findall(line.strip())
    if not pairs or not pairs[-1][0]:
        return _by_ase(line)
    for key, word, quoted in pairs:
        value = _numbers(key, word or quoted)
        info[key] = _other_value(key, f'{key}="{word or quoted}"') if value is None else value
    return info


def _numbers(key: str, text: str) -> Any:
    """The value if it is one integer, or has a decimal point and only numbers. Otherwise None."""
    if key.lower() == "uid":
        return None
    if "." not in text:
        return np.int_(text) if text.isdecimal() and len(text) <= _LONGEST_INTEGER and key not in _MATRICES else None
    try:
        words = text.split()
        if len(words) == 1 and key not in _MATRICES:
            return np.float64(float(text))
        numbers = parse_floats(words)
    except ValueError:
        return None
    if key in _MATRICES:
        return numbers.reshape(3, 3).T if len(numbers) == 9 else None
    return numbers


def parse_floats(words: list[str]) -> NDArray[np.float64]:
    return np.fromiter(_floats(words), float, len(words))


def _floats(words: list[str]) -> Iterable[float]:
    """A JSON parser is several times as fast as `float`, and rounds alike. It reads -0 as an integer, with no sign."""
    try:
        numbers: list[float] = orjson.loads(f"[{','.join(words)}]")
    except orjson.JSONDecodeError:
        numbers = []
    return numbers if len(numbers) == len(words) and set(map(type, numbers)) == {float} else map(float, words)


def _other_value(key: str, pair: str) -> Any:
    """Most such pairs are the same in every frame. No two structures may share a value that can be changed."""
    if len(pair) > _LONGEST_REMEMBERED or "_JSON" in pair:
        return _by_ase(pair)[key]
    value = _remembered(pair)[key]
    return value.copy() if isinstance(value, (list, np.ndarray)) else value


def _by_ase(line: str) -> dict[str, Any]:
    from ase.io.extxyz import key_val_str_to_dict  # slow to import

    info: dict[str, Any] = key_val_str_to_dict(line)
    return info


_remembered = functools.lru_cache(maxsize=1024)(_by_ase)

"""Parses the key=value pairs of an extended XYZ comment as ASE does, with a fast path for their usual spelling."""

import functools
import re
from typing import Any

import numpy as np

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
        numbers = list(map(float, text.split()))
    except ValueError:
        return None
    if key in _MATRICES:
        return np.array(numbers).reshape(3, 3).T if len(numbers) == 9 else None
    return np.array(numbers) if len(numbers) > 1 else np.float64(numbers[0])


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

"""e3nn's labels for features, which decide the order of a checkpoint's weights."""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

from freshet.errors import ModelError
from freshet.graph import Block


class Irrep(NamedTuple):
    """Sorts as in e3nn: by degree, then odd before even."""

    degree: int
    parity: int  # 1 or -1

    def products(self, other: "Irrep") -> list["Irrep"]:
        degrees = range(abs(self.degree - other.degree), self.degree + other.degree + 1)
        return [Irrep(degree, self.parity * other.parity) for degree in degrees]


SCALAR = Irrep(0, 1)


@dataclass(frozen=True)
class Feature:
    channels: int
    irrep: Irrep

    @property
    def block(self) -> Block:
        return Block(self.channels, self.irrep.degree)


@dataclass(frozen=True)
class Group:
    """What e3nn sees as one feature: neighbouring blocks of a value, with their channels end to end."""

    irrep: Irrep
    channels: int
    spans: dict[int, slice]  # each block's channels


def parse(text: str) -> list[Feature]:
    """Read a text such as "128x0e+64x1o"."""
    features = []
    for word in text.replace(" ", "").split("+"):
        match = re.fullmatch(r"(?:([1-9]\d{0,5})x)?(\d)([eoy])", word)
        if match is None:
            raise ModelError(f"The SevenNet checkpoint has irreps that Freshet can't read: {text!r}.")
        degree = int(match[2])
        parity = {"e": 1, "o": -1, "y": (-1) ** degree}[match[3]]
        features.append(Feature(int(match[1] or 1), Irrep(degree, parity)))
    return features


def apart(features: list[Feature]) -> list[Group]:
    return [Group(item.irrep, item.channels, {index: slice(0, item.channels)}) for index, item in enumerate(features)]


def merged(features: list[Feature]) -> list[Group]:
    groups = []
    for irrep, members in itertools.groupby(enumerate(features), key=lambda member: member[1].irrep):
        spans, channels = {}, 0
        for index, feature in members:
            spans[index] = slice(channels, channels + feature.channels)
            channels += feature.channels
        groups.append(Group(irrep, channels, spans))
    return groups

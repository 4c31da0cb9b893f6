"""The line of JSON that starts a Nequix file.

The line is the whole training configuration. Upstream's `load_model` builds the network from the keys read here, and
from `mlp_init_scale`, which only sets the first random weights. It takes the elements' energies from the weights,
not from `atom_energies`, and `kernel` chooses other code for the same function.
"""

import json
import math
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from ase.data import chemical_symbols

from freshet.errors import ModelError
from freshet.graph import Block

MOST_LINE_BYTES = 1 << 20
_MOST_DEGREE, _MOST_CHANNELS, _MOST_LAYERS = 4, 4096, 64

_IRREP = re.compile(r"(?:(\d{1,9})x)?(\d{1,2})([eoy])")


@dataclass(frozen=True)
class Settings:
    elements: list[int]
    hidden: list[Block]  # by rising degree, from 0; the parity is (-1)^l
    lmax: int  # of the harmonics
    layers: int
    cutoff: float
    basis_size: int
    envelope_power: float
    radial_widths: list[int]  # of the radial network's hidden layers
    skip_by_element: bool
    has_norm: bool
    scale: float
    shift: float
    mean_neighbours: float


def read_settings(line: bytes) -> Settings:
    if len(line) > MOST_LINE_BYTES:
        raise ModelError(
            f"The Nequix file has more than {MOST_LINE_BYTES >> 20} MiB of settings. Check that it is the right file."
        )
    config = _Config(json.loads(line))
    lmax, layers = config.integer("lmax", 0, _MOST_DEGREE), config.integer("n_layers", 1, _MOST_LAYERS)
    width = config.integer("radial_mlp_size", 1, _MOST_CHANNELS)
    return Settings(
        elements=_elements(config),
        hidden=_hidden_blocks(config, lmax, layers),
        lmax=lmax,
        layers=layers,
        cutoff=config.positive("cutoff"),
        basis_size=config.integer("radial_basis_size", 1, _MOST_CHANNELS),
        envelope_power=config.positive("radial_polynomial_p"),
        radial_widths=[width] * config.integer("radial_mlp_layers", 0, _MOST_LAYERS),
        skip_by_element=config.switch("index_weights"),
        has_norm=config.switch("layer_norm"),
        scale=config.number("scale"),
        shift=config.number("shift"),
        mean_neighbours=config.positive("avg_n_neighbors"),
    )


@dataclass(frozen=True)
class _Config:
    entries: dict[str, Any]

    def __getitem__(self, key: str) -> Any:
        if key not in self.entries:
            raise ModelError(f"The Nequix file lacks the setting {key}. Save it again with nequix.")
        return self.entries[key]

    def refusal(self, key: str, wanted: str) -> ModelError:
        return ModelError(
            f"The Nequix model has {key} = {reprlib.repr(self[key])}, but Freshet needs {wanted}. Check the settings "
            "that it was trained with, or run it with nequix."
        )

    def integer(self, key: str, lowest: int, highest: int) -> int:
        if type(self[key]) is not int or not lowest <= self[key] <= highest:
            raise self.refusal(key, f"a whole number from {lowest} to {highest}")
        return int(self[key])

    def number(self, key: str) -> float:
        if type(self[key]) not in (int, float) or not math.isfinite(self[key]):
            raise self.refusal(key, "a finite number")
        return float(self[key])

    def positive(self, key: str) -> float:
        if self.number(key) <= 0:
            raise self.refusal(key, "a positive number")
        return self.number(key)

    def switch(self, key: str) -> bool:
        if self[key] not in (True, False):
            raise self.refusal(key, "true or false")
        return bool(self[key])


def _elements(config: _Config) -> list[int]:
    numbers = config["atomic_numbers"]
    known = isinstance(numbers, list) and all(type(z) is int and 0 < z < len(chemical_symbols) for z in numbers)
    if not (known and numbers and len(set(numbers)) == len(numbers)):
        raise config.refusal("atomic_numbers", "a list of distinct atomic numbers")
    return sorted(numbers)  # upstream numbers the species in this order, whatever the list's


def _hidden_blocks(config: _Config, lmax: int, layers: int) -> list[Block]:
    key = "hidden_irreps"
    irreps = []
    for word in str(config[key]).replace(" ", "").split("+"):
        if not (match := _IRREP.fullmatch(word)):
            raise config.refusal(key, "a text such as '128x0e + 64x1o'")
        degree = int(match[2])
        irreps.append((int(match[1] or 1), degree, match[3] in ("y", "eo"[degree % 2])))
    if layers == 1:  # the last layer keeps only the even scalars
        irreps = [(channels, degree, natural) for channels, degree, natural in irreps if degree == 0 and natural]
    degrees = [degree for _, degree, _ in irreps]
    # The first layer can make nothing else from scalars and harmonics, and upstream fails there too.
    if not all(natural and degree <= lmax for _, degree, natural in irreps):
        raise config.refusal(key, f"the irreps of spherical harmonics (0e, 1o, 2e and so on) up to lmax = {lmax}")
    if degrees[:1] != [0] or degrees != sorted(set(degrees)):
        raise config.refusal(key, "each degree once, in rising order from 0e")
    if not all(0 < channels <= _MOST_CHANNELS for channels, _, _ in irreps):
        raise config.refusal(key, f"from 1 to {_MOST_CHANNELS} channels of each degree")
    return [Block(channels, degree) for channels, degree, _ in irreps]

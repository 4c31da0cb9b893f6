"""What a check of a release consists of."""

from dataclasses import dataclass, field

ELEMENTS = ["O", "Pt", "H"]
CUTOFF = 4.0
DATA = "../data.extxyz"


@dataclass
class File:
    """A model file, and the one whose results in upstream it must have."""

    path: str
    reference: str
    is_double: bool = False  # whether upstream's results are good to float64
    head: str | None = None


@dataclass
class Training:
    """Runs in a folder of its name, beside the release's earlier trainings."""

    name: str
    settings: dict  # for input.yaml
    commands: list[str]
    files: list[File]
    preset: str | None = None  # sevenn's, which the settings amend


@dataclass
class Release:
    torch: str
    packages: list[str]
    trainings: list[Training] = field(default_factory=list)


def amended(settings: dict, changes: dict) -> dict:
    """Merges nested dictionaries."""
    return settings | {
        key: amended(settings[key], item) if isinstance(item, dict) and isinstance(settings.get(key), dict) else item
        for key, item in changes.items()
    }

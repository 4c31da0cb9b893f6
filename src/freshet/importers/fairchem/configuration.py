"""Hydra's configurations, as plain data whose every key must be accounted for."""

import math
from typing import Any

from freshet.errors import ModelError
from freshet.importers.archive import StandIn

REMEDY = "Run this model with fairchem."
_MOST_ITEMS = 1_000_000


def plain(item: Any) -> Any:
    """With dictionaries and lists in place of OmegaConf's containers."""
    left = _MOST_ITEMS

    def convert(item: Any) -> Any:
        nonlocal left
        if (left := left - 1) < 0:  # a small pickle can name one list very often
            raise ValueError("its configuration is too large")
        if isinstance(item, StandIn) and item.kind.startswith("omegaconf."):
            return convert(item.state["_content" if "_content" in item.state else "_val"])
        if isinstance(item, dict):
            return {key: convert(value) for key, value in item.items()}
        return [convert(each) for each in item] if isinstance(item, list | tuple) else item

    return convert(item)


class Options:
    """The arguments of one of upstream's classes. `place` names them in messages."""

    def __init__(self, given: object, place: str) -> None:
        if not isinstance(given, dict):
            raise ModelError(f"The checkpoint's {place} is not a dictionary. {REMEDY}")
        self._unread: dict[str, Any] = dict(given)
        self._place = place

    def get(self, name: str, default: Any = None) -> Any:
        return self._unread.pop(name, default)

    def ignore(self, *names: str) -> None:
        for name in names:
            self.get(name)

    def refusal(self, name: str, value: object, reason: str) -> ModelError:
        return ModelError(f"The checkpoint's {self._place} has {name} = {value!r}, {reason}. {REMEDY}")

    def choice(self, name: str, default: Any, *supported: Any) -> Any:
        value = self.get(name, default)
        if value not in supported:
            raise self.refusal(name, value, f"and Freshet has only {' or '.join(map(repr, supported))}")
        return value

    def flag(self, name: str, default: bool) -> bool:
        return bool(self.choice(name, default, True, False))

    def integer(self, name: str, default: int, lowest: int, highest: int) -> int:
        value = self.get(name, default)
        if type(value) is not int or not lowest <= value <= highest:
            raise self.refusal(name, value, f"and Freshet takes the whole numbers from {lowest} to {highest:,}")
        return value

    def number(self, name: str, default: float) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not math.isfinite(value):
            raise self.refusal(name, value, "which is not a finite number")
        return float(value)

    def kind(self, name: str, *supported: str) -> str:
        """A class, which upstream may name with its module."""
        value = self.get(name)
        short = str(value).rpartition(".")[2]
        if short not in supported or not (value == short or value.startswith(("fairchem.", "torch."))):
            raise self.refusal(name, value, f"and Freshet has only {' or '.join(supported)}")
        return short

    def mapping(self, list_name: str) -> dict[str, str]:
        """For each data set, the one whose weights it uses. Older files give a list."""
        listed, mapping = self.get(list_name), self.get("dataset_mapping")
        if (listed is None) == (mapping is None):
            raise self.refusal(list_name, listed, "but needs either that or a dataset_mapping")
        return dict(mapping) if listed is None else {name: name for name in listed}

    def require_all_read(self) -> None:
        for name, value in self._unread.items():
            raise self.refusal(name, value, "an option that Freshet doesn't know")

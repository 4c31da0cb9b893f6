"""A saved torch module, pickled or scripted, that notes which of its tensors and children have been read."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from freshet.errors import ModelError
from freshet.graph import Floats
from freshet.importers.archive import Archive, StandIn


class Module:
    """Each family has a subclass, which gives the names for messages."""

    family: ClassVar[str]
    upstream: ClassVar[str]  # the package that can run any model of the family

    def __init__(self, saved: StandIn, archive: Archive, path: str = "") -> None:
        self.saved = saved
        self.archive = archive
        self.path = path
        self._attributes = saved.attributes
        self._children: dict[str, Module] = {}
        self._read: set[str] = set()
        if self._attributes.get("_forward_hooks") or self._attributes.get("_forward_pre_hooks"):
            raise self.refusal("has forward hooks")

    def __contains__(self, name: str) -> bool:
        return self._attributes.get(name) is not None

    @property
    def package(self) -> str:
        return python_name(self.saved.kind).partition(".")[0]

    @property
    def kind(self) -> str:
        return f"{self.package}.{self.saved.name}"

    def refusal(self, reason: str) -> ModelError:
        return ModelError(
            f"The {self.family} model's {self.path or 'top module'} ({self.saved.name}) {reason}, so this version of "
            f"Freshet can't reproduce it exactly. Run this model with {self.upstream}, or choose another."
        )

    def expect(self, *kinds: str) -> "Module":
        """Refuse any class but these, each given as "package.Class"."""
        if self.kind not in kinds:
            raise self.refusal("is not a supported kind of module")
        return self

    def setting(self, name: str, default: Any = None) -> Any:
        """A plain attribute. Only those that older files lack have a default."""
        self._read.add(name)
        if name in self:
            return self._attributes[name]
        if default is None:
            raise self.refusal(f"lacks {name}")
        return default

    def tensor(self, name: str) -> Floats:
        tensor = np.array(self.setting(name), dtype=np.float64)
        if not np.isfinite(tensor).all():
            raise ModelError(
                f"The {self.family} model has NaN or infinity in {self._path_of(name)}. Use a model from before the "
                "training diverged."
            )
        return tensor

    def number(self, name: str) -> float:
        return self.tensor(name).item()

    def child(self, name: str, *kinds: str) -> "Module":
        """With `kinds`, any other class is refused."""
        if name not in self._children:
            self._children[name] = type(self)(self.setting(name), self.archive, self._path_of(name))
        return self._children[name].expect(*kinds) if kinds else self._children[name]

    def members(self, name: str, *kinds: str) -> list["Module"]:
        """The children of a container, in order."""
        container = self.child(name)
        return [container.child(key, *kinds) for key in container.child_names()]

    def child_names(self) -> list[str]:
        return [name for name, item in self._attributes.items() if _is_module(item)]

    def ignore(self, *names: str) -> None:
        """Account for tensors and children that have no bearing on the result. They need not exist."""
        self._read.update(names)

    def python_modules(self) -> set[str]:
        """Where its class is defined, and those of the children that have been read."""
        own = python_name(self.saved.kind).rpartition(".")[0]
        return {own}.union(*(child.python_modules() for child in self._children.values()))

    def require_all_read(self) -> None:
        if unread := list(self._unread()):
            raise self.refusal(f"has parts that are not understood: {', '.join(unread)}")

    def _unread(self) -> Iterator[str]:
        for name, item in self._attributes.items():
            if name in self._children:
                yield from self._children[name]._unread()
            elif name not in self._read and _is_module(item):
                yield f"{self._path_of(name)} ({item.name})"
            elif name not in self._read and isinstance(item, np.ndarray):
                yield self._path_of(name)

    def _path_of(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name


def python_name(name: str) -> str:
    """Without what TorchScript puts before a name, which is longer if the code came from a `torch.package`."""
    return re.sub(r"^__torch__\.(_torch_package_\d+_\.)?", "", name)


def require(module: Module, **settings: object) -> None:
    """Refuse a module whose settings differ from these, which is how a custom model shows its other wiring."""
    for name, expected in settings.items():
        if name in module and module.setting(name) != expected:
            raise module.refusal(f"sets {name} to {module.setting(name)!r:.80}, not {expected!r}")


def _is_module(item: Any) -> bool:
    return isinstance(item, StandIn) and "training" in item.attributes

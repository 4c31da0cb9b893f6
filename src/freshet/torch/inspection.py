"""Recognises upstream's modules by "package.Class", without importing their packages."""

from typing import Any


def is_a(module: Any, kind: str) -> bool:
    return any(_name_of(base) == kind for base in type(module).__mro__)


def kind_of(module: Any) -> str:
    """The class whose forward method the module has. A subclass that computes the same is the same kind."""
    return _name_of(next((base for base in type(module).__mro__ if "forward" in vars(base)), type(module)))


def has_hooks(module: Any) -> bool:
    return any((module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks))


def is_unchanged(module: Any, kind: str) -> bool:
    """Whether calling it would run that kind's forward method, and nothing else."""
    return kind_of(module) == kind and "forward" not in vars(module) and not has_hooks(module)


def require_kind(module: Any, *kinds: str, hooks_run: bool = False) -> Any:
    """Unless `hooks_run`, the module's work is about to be done without calling it."""
    if kind_of(module) not in kinds:
        raise ValueError(
            f"It has a {kind_of(module)} in place of {' or '.join(kinds)}. Use the model with upstream's plain e3nn "
            "layers, or leave it as it is."
        )
    if "forward" in vars(module):
        raise ValueError(f"The forward method of its {kind_of(module)} has been replaced. Use the plain model.")
    if not hooks_run and has_hooks(module):
        raise ValueError(f"Its {kind_of(module)} has hooks, which would no longer run. Remove them.")
    return module


class View:
    """A module with some parts replaced, on which upstream's own forward method can run."""

    def __init__(self, module: Any, **parts: Any) -> None:
        vars(self).update(parts, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _name_of(cls: type) -> str:
    # torch.package imports a model's classes below a name of its own, in angle brackets.
    package, _, rest = cls.__module__.partition(".")
    if package.startswith("<"):
        package = rest.partition(".")[0]
    return f"{package}.{cls.__name__}"

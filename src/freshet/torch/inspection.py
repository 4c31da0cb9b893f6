"""Recognises upstream's modules by "package.Class", without importing their packages."""

from typing import Any


def is_a(module: Any, kind: str) -> bool:
    return any(_name_of(base) == kind for base in type(module).__mro__)


def kind_of(module: Any) -> str:
    """The class whose forward method the module has. A subclass that computes the same is the same kind."""
    return _name_of(next((base for base in type(module).__mro__ if "forward" in vars(base)), type(module)))


def require_kind(module: Any, *kinds: str, hooks_run: bool = False) -> Any:
    """Unless `hooks_run`, the module's work is about to be done without calling it."""
    if kind_of(module) not in kinds:
        raise ValueError(
            f"It has a {kind_of(module)} in place of {' or '.join(kinds)}. Use the model with upstream's plain e3nn "
            "layers, or leave it as it is."
        )
    if "forward" in vars(module):
        raise ValueError(f"The forward method of its {kind_of(module)} has been replaced. Use the plain model.")
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    if not hooks_run and any(hooks):
        raise ValueError(f"Its {kind_of(module)} has hooks, which would no longer run. Remove them.")
    return module


def _name_of(cls: type) -> str:
    # torch.package imports a model's classes below a name of its own, in angle brackets.
    package = next(part for part in cls.__module__.split(".") if not part.startswith("<"))
    return f"{package}.{cls.__name__}"

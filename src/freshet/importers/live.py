"""A torch model in memory as an archive, so that the importers read it as they read its file."""

import io
import pickle
import re
import sys
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from freshet.errors import ModelError
from freshet.importers.archive import Archive, StandIn
from freshet.importers.inert_pickle import stand_in_for

# torch.package imports a model's classes below a name of its own.
_PACKAGE_PREFIX = re.compile(r"^<torch_package_\d+>\.")


def archive_of(model: Any) -> Archive:
    torch = sys.modules["torch"]
    model = _unwrapped(model)
    content = io.BytesIO()
    if isinstance(model, torch.jit.ScriptModule):
        torch.jit.save(model, content)
        return _with_elements(Archive(content.getvalue()))
    for module in model.modules():
        _require_own_forward(module)
    if type(model).__module__.startswith("mace."):
        try:
            torch.save(model, content)
        except (pickle.PicklingError, AttributeError, TypeError, RuntimeError) as error:
            raise ModelError(f"torch.save can't write it ({error}). Remove what was added to the model.") from error
        return Archive(content.getvalue())
    # These can't always be pickled: a NequIP package's classes have no importable names, nor has SevenNet's softplus.
    zipfile.ZipFile(content, "w").close()
    archive = Archive(content.getvalue())
    archive.data = _described(model)
    return archive


def _with_elements(archive: Archive) -> Archive:
    package = archive.data.kind.removeprefix("__torch__.").partition(".")[0]
    if package == "sevenn" or (package == "nequip" and "type_names" not in archive.data.attributes):
        raise ModelError(
            "Its export keeps the elements beside the module, and torch.jit.load drops them. Pass the export's path."
        )
    return archive


def _unwrapped(model: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if type(model) is torch.nn.ModuleDict and len(model) == 1:  # as a NequIP package holds its model
        return _unwrapped(next(iter(model.values())))
    return _unwrapped(model._orig_mod) if type(model).__name__ == "OptimizedModule" else model


def _require_own_forward(module: Any) -> None:
    forward = None if isinstance(module, sys.modules["torch"].jit.ScriptModule) else vars(module).get("forward")
    if forward is not None and not type(forward).__module__.startswith("freshet.torch."):
        raise ModelError(f"The forward method of its {type(module).__name__} has been replaced. Use the plain model.")


def _described(item: Any) -> Any:
    """The item as stand-ins and numpy arrays, as `inert_pickle` would load it."""
    torch = sys.modules["torch"]
    if item is None or isinstance(item, bool | int | float | str | np.ndarray | np.generic):
        return item
    if isinstance(item, torch.Tensor):
        return (item.double() if item.is_floating_point() else item).detach().cpu().numpy()
    if isinstance(item, torch.nn.Module):
        module = _stand_in(type(item).__module__, type(item).__name__)()
        module.state = _described(_state_of(item))
        return module
    if isinstance(item, Mapping):
        return {key: _described(value) for key, value in item.items()}
    if isinstance(item, list):
        return [_described(each) for each in item]
    if isinstance(item, tuple):
        return tuple(_described(each) for each in tuple.__iter__(item))  # e3nn's irreps refuse len()
    if isinstance(item, torch.jit.ScriptFunction):
        owner, _, name = item.qualified_name.removeprefix("__torch__.").rpartition(".")
        return _stand_in(owner, name)
    named = item if hasattr(item, "__name__") else type(item)
    return _stand_in(getattr(named, "__module__", None) or "", named.__name__)


def _state_of(module: Any) -> dict[str, Any]:
    torch = sys.modules["torch"]
    if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule):  # e3nn's generated code
        return {"training": module.training, **dict(module.named_buffers()), **dict(module.named_parameters())}
    return dict(vars(module))


def _stand_in(owner: str, name: str) -> type[StandIn]:
    return stand_in_for(_PACKAGE_PREFIX.sub("", owner), name)

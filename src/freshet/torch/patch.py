"""Another forward method for one module. Its class and its state stay upstream's."""

import copy
from collections.abc import Callable
from typing import Any

from torch.nn.utils.parametrize import is_parametrized

_ATTRIBUTES = "forward", "__getstate__", "__deepcopy__", "__prepare_scriptable__"


class Patch:
    """Python and torch look these methods up on the instance. A deep copy gets a patch, and a pickle gets none."""

    def __init__(self, module: Any, forward: Callable[..., Any], prepare: Callable[[Any], Any]) -> None:
        self._module, self._forward, self._prepare = module, forward, prepare
        self._prepared = prepare(module)

    def apply(self) -> None:
        # A state dict holds e3nn's coupling tensors, whose signs differ between its releases.
        self._hook: int = self._module.register_load_state_dict_post_hook(self._refresh).id
        vars(self._module).update(zip(_ATTRIBUTES, (self, self._state, self._copy, self._plain), strict=True))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._forward(self._module, self._prepared, *arguments, **keywords)

    def _refresh(self, module: Any, _keys: object) -> None:
        self._prepared = self._prepare(module)

    def _state(self) -> dict[str, Any]:
        upstream: Any = type(self._module)
        return self._unpatched(upstream.__getstate__(self._module))

    def _unpatched(self, state: dict[str, Any]) -> dict[str, Any]:
        state = dict(state)
        for name in _ATTRIBUTES:
            del state[name]
        hooks = state["_load_state_dict_post_hooks"] = state["_load_state_dict_post_hooks"].copy()
        del hooks[self._hook]
        return state

    def _plain(self) -> Any:
        return copy.copy(self._module)

    def _copy(self, memo: dict[int, Any]) -> Any:
        module = memo[id(self._module)] = object.__new__(type(self._module))
        if is_parametrized(self._module):  # which torch copies, but refuses to pickle
            vars(module).update(copy.deepcopy(self._unpatched(vars(self._module)), memo))
        else:
            module.__setstate__(copy.deepcopy(self._state(), memo))
        Patch(module, self._forward, self._prepare).apply()
        return module

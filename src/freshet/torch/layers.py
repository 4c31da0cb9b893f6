"""Quicker forms of the layers around a convolution. They only save time, so a layer in doubt is left as it is."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from freshet.torch.form import Form
from freshet.torch.gate import Gate
from freshet.torch.harmonics import Harmonics
from freshet.torch.inspection import View, has_hooks, kind_of
from freshet.torch.linear import Linear
from freshet.torch.patch import Patch
from freshet.torch.sevennet_sums import Energies, ForcesAndStress

_FORMS: dict[str, type[Form]] = {
    "e3nn.Linear": Linear,
    "e3nn.Gate": Gate,
    "e3nn.SphericalHarmonics": Harmonics,
    "sevenn.AtomReduce": Energies,
    "sevenn.ForceStressOutputFromEdge": ForcesAndStress,
}


def layer_patches(model: Any) -> Iterator[Patch]:
    for layer in model.modules():
        if kind_of(layer) not in _FORMS or "forward" in vars(layer):
            continue
        try:
            form = _FORMS[kind_of(layer)](layer)
            ours, theirs = (_run_example(forward, form, layer) for forward in (form, type(layer).forward))
            torch.testing.assert_close(ours, theirs, rtol=1e-12, atol=1e-12)
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            continue  # it is from another release, or has options that the form lacks
        yield Patch(layer, functools.partial(_forward, form, [type(part) for part in _parts(layer)]), lambda _: None)


def _run_example(forward: Callable[[Any, Any], Any], form: Form, layer: Any) -> Any:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")

    with torch.inference_mode(False), torch.enable_grad(), torch.jit.optimized_execution(False):
        attributes, argument = form.example(layer, random)
        return forward(View(layer, **attributes), argument)


def _parts(layer: Any) -> list[Any]:
    """All modules below the layer, but for e3nn's generated code."""
    children = [each for name, each in layer._modules.items() if each is not None and not name.startswith("_compiled")]
    return children + [part for child in children for part in _parts(child)]


def _forward(form: Form, kinds: list[type], layer: Any, _prepared: None, *arguments: Any, **keywords: Any) -> Any:
    """Tracers and transforms get upstream's code, and so does a layer whose parts have hooks or other classes."""
    if len(arguments) == 1 and not keywords and form.takes(layer, arguments[0]):
        parts = _parts(layer)
        if list(map(type, parts)) == kinds and not any(map(has_hooks, parts)):
            return form(layer, arguments[0])
    return type(layer).forward(layer, *arguments, **keywords)

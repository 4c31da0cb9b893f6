"""From a path, a name or a torch module to a model that the core has accepted. A file's conversion is cached."""

import contextlib
import functools
import hashlib
import os
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from freshet.cache import cache_folder, write_atomically
from freshet.core.energy_units import require_electron_volts, unit_named
from freshet.errors import ModelError
from freshet.file_stamps import digest_of
from freshet.graph import OWN_CODE, Graph, model_file
from freshet.graph.content import Content, content_of, joined, pieces_of
from freshet.models.files import model_path, read_file
from freshet.models.loaded import LiveModel, LoadedModel, UpstreamFile, damage_explained, validate
from freshet.models.verified import require_verified


class TorchModule(Protocol):
    def state_dict(self) -> Any: ...


ModelSource = str | os.PathLike[str] | TorchModule


@dataclass(frozen=True)
class ModelChoice:
    """All that a user says about the potential."""

    source: ModelSource
    head: str | None = None
    dispersion: str | None = None
    xc: str | None = None
    types: Mapping[str, str] | None = field(default=None, hash=False)
    energy_unit: str | None = None

    def __post_init__(self) -> None:
        torch = sys.modules.get("torch")
        if not (isinstance(self.source, str | os.PathLike) or (torch and isinstance(self.source, torch.nn.Module))):
            raise TypeError(
                f"model must be a path, a name such as '7net-0' or a torch module, not a {type(self.source).__name__}."
            )
        if not isinstance(self.head, str | None):
            raise TypeError(f"head must be the name of one of the model's heads, or None, not {self.head!r}.")
        if self.dispersion is None and self.xc is not None:
            raise ModelError("xc only chooses the parameters of a dispersion. Add dispersion 'd3bj', or leave xc out.")
        object.__setattr__(self, "types", _checked_types(self.types))
        if self.energy_unit is not None:
            object.__setattr__(self, "energy_unit", unit_named(self.energy_unit))

    def load(self) -> LoadedModel:
        model = load_unverified(self) if isinstance(self.source, str | os.PathLike) else _load_live(self)
        if isinstance(model.origin, UpstreamFile) and (files := own_code(model)):
            require_verified(name_of(self.source), model.origin.digest, self.head, files)
        if self.dispersion is None:
            return model
        from freshet.models.dispersion import d3_term

        if any(each["kind"] == "Dispersion" for each in model_file.read_outline(model.content)["operators"]):
            raise ModelError(f"{name_of(self.source)} holds dispersion already. Leave dispersion and xc out.")
        if not model.has_energy:
            raise ModelError(
                f"{name_of(self.source)} has no energy to add a dispersion to. Leave dispersion and xc out."
            )
        term = d3_term(model.core.elements, self.dispersion, self.xc)
        return validate(model_file.with_dispersion(model.content, term), model.origin, model.source_digest)

    def correction(self) -> dict[str, str | None]:
        """The dispersion and functional, if there are any."""
        return {} if self.dispersion is None else {"dispersion": self.dispersion, "xc": self.xc}

    def statements(self) -> dict[str, str]:
        """The types and the unit, if they are stated."""
        types = self.types and ",".join(f"{symbol}={name}" for symbol, name in sorted(self.types.items()))
        return {key: text for key, text in (("types", types), ("energy_unit", self.energy_unit)) if text}

    def parameters(self, dtype: str) -> dict[str, str | None]:
        """What trajectories and databases record of a calculator."""
        return {
            "model": name_of(self.source),
            "dtype": dtype,
            "head": self.head,
            **self.correction(),
            **self.statements(),
        }


def _checked_types(types: object) -> dict[str, str] | None:
    """A copy, which a later change to the caller's can't reach."""
    if types is None:
        return None
    if not (isinstance(types, Mapping) and types and all(isinstance(word, str) for word in (*types, *types.values()))):
        raise TypeError(
            f"types must give the name of the model's type for each element, such as {{'O': 'oxide'}}, not {types!r}."
        )
    return {str(symbol): str(name) for symbol, name in types.items()}


def name_of(source: ModelSource) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"the {getattr(source, 'original_name', type(source).__name__)} in memory"


def load_model(
    source: ModelSource,
    head: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
) -> LoadedModel:
    """Load a torch module, or the file at `source` or, if there is none, the published model of that name.

    `types` gives a NequIP model's type name for each element symbol, and `energy_unit` its unit.
    """
    return ModelChoice(source, head, types=types, energy_unit=energy_unit).load()


def own_code(model: LoadedModel) -> str | None:
    """The source files in its upstream file that are in no known release."""
    about: dict[str, str] = model_file.read_outline(model.content)["about"]
    return about.get(OWN_CODE)


def load_unverified(choice: ModelChoice) -> LoadedModel:
    """Takes a file with code of its own too, which only `freshet verify` may do. It adds no dispersion."""
    name, head = name_of(choice.source), choice.head
    path = model_path(name)
    content = read_file(path, name)
    if not model_file.is_model_file(content):
        origin = UpstreamFile(os.path.abspath(path), digest_of(pieces_of(content)), head, choice.types)
        return replace(_convert_once(content, origin.digest, choice), origin=origin)
    for option, keyword in (("--types", "types"), ("--energy-unit", "energy_unit")):
        if getattr(choice, keyword) is not None:
            raise ModelError(
                f"{name} is converted already. Leave {option} out, or {keyword}=, or load the NequIP file."
            )
    try:
        model = validate(content)
        with damage_explained():  # the core takes some JSON that Python does not, such as an unknown escape
            held = model_file.read_outline(content)["about"].get("head")
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    if head is not None and head != held:
        holds = f"only the head {held!r}" if held else "a model with no named head"
        raise ModelError(f"{name} holds {holds}, not {head!r}. Leave the head out, or load the upstream file.")
    return model


def _load_live(choice: ModelChoice) -> LoadedModel:
    """Not cached, since a model in training is never the same twice."""
    from freshet.importers import import_live

    name = name_of(choice.source)
    simplified, layers = import_live(choice.source, name, choice.head, choice.types, choice.energy_unit)
    return _validate_conversion(simplified, name, LiveModel(layers))


def _validate_conversion(graph: Graph, name: str, origin: LiveModel | None = None) -> LoadedModel:
    content = joined(lambda: model_file.serialise_in_pieces(graph))
    try:
        model = validate(content, origin)
    except ModelError as error:
        # The core blames a damaged .freshet file, which this user does not have.
        if fault := getattr(error, "fault", None):
            raise ModelError(
                f"Can't load {name}: {fault}. Check the settings that the model was trained with, or run it with "
                "its own package."
            ) from None
        raise ModelError(f"{name}: {error}") from None
    if graph.unit_is_assumed:
        require_electron_volts(graph, model.core, name)
    return model


def _convert_once(content: Content, digest: bytes, choice: ModelChoice) -> LoadedModel:
    name, options = name_of(choice.source), (choice.head, choice.types, choice.energy_unit)
    key = hashlib.sha256(_converter_fingerprint() + digest + ascii(options).encode())
    entry = cache_folder("models") / f"{key.hexdigest()}.freshet"
    with contextlib.suppress(OSError, ModelError), entry.open("rb") as file:  # missing or corrupt: convert again
        return validate(content_of(file, str(entry)))

    from freshet.importers import import_model

    model = _validate_conversion(import_model(content, name, *options), name)
    try:
        write_atomically(entry, pieces_of(model.content))
    except OSError as error:
        warnings.warn(
            f"The converted model can't be kept in {entry.parent} ({error.strerror}), so every start converts it "
            "again. Set FRESHET_CACHE to a folder that you can write to.",
            RuntimeWarning,
            stacklevel=5,
        )
    return model


@functools.cache
def _converter_fingerprint() -> bytes:
    """A hash of the importers and the layers that they use, so that no correction to them serves an old conversion."""
    layers = [Path(__file__).parents[1] / name for name in ("importers", "core", "structures", "graph")]
    sources = sorted(path for layer in layers for pattern in ("*.py", "*.json") for path in layer.rglob(pattern))
    return hashlib.sha256(b"\0".join(source.read_bytes() for source in sources)).digest()

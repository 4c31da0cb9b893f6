"""From a path, a name or a torch module to a model that the core has accepted. A file's conversion is cached."""

import contextlib
import functools
import hashlib
import os
import stat
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from ase import Atoms

from freshet import _core
from freshet.cache import cache_folder, write_atomically
from freshet.core.energy_units import require_electron_volts, unit_named
from freshet.errors import ModelError
from freshet.graph import OWN_CODE, Graph, State, model_file
from freshet.models import named_models
from freshet.models.verified import require_verified
from freshet.structures.states import States

_MOST_FILE_BYTES = 4 << 30


class TorchModule(Protocol):
    def state_dict(self) -> Any: ...


ModelSource = str | os.PathLike[str] | TorchModule


@dataclass(frozen=True)
class UpstreamFile:
    path: str
    digest: bytes
    head: str | None
    types: Mapping[str, str] | None = None

    def graph(self) -> Graph:
        """Not simplified."""
        from freshet.importers import import_layers

        content = _read(self.path, self.path)
        if hashlib.sha256(content).digest() != self.digest:
            raise ModelError(f"{self.path} has changed since the calculator was made. Make a new calculator.")
        return import_layers(content, self.path, self.head, self.types)


@dataclass(frozen=True)
class LiveModel:
    """As it was when it was read. Training may have changed the module since."""

    layers: Graph

    def graph(self) -> Graph:
        return self.layers


@dataclass(frozen=True)
class LoadedModel:
    content: bytes  # a `.freshet` file
    core: _core.Model
    states: States | None = None  # if it depends on charge and spin
    origin: UpstreamFile | LiveModel | None = None  # has what the conversion drops

    def state_of(self, atoms: Atoms) -> State | None:
        return self.states.of(atoms) if self.states else None

    def content_fixed_at(self, state: State | None) -> bytes:
        """A file that holds for this state alone, which `state_of` or `states` has given."""
        from freshet.graph.fix_state import fix_state

        if self.states is None or self.states.fixed:
            return self.content
        assert state is not None
        with _damage_explained():
            return model_file.serialise(fix_state(model_file.deserialise(self.content), state))

    def upstream_graph(self) -> Graph:
        """Not simplified, so it has the layers' features."""
        if self.origin is None:
            raise ModelError(
                "A .freshet file keeps only what the energy needs, so it gives no descriptors. Give the calculator "
                "the file that it was converted from."
            )
        return self.origin.graph()

    def __reduce__(self) -> tuple[object, ...]:
        # A copy must not depend on the file, which may have changed or be on another machine.
        return _validate, (self.content, self.origin)

    def __deepcopy__(self, memo: object) -> "LoadedModel":
        return self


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
        object.__setattr__(self, "energy_unit", _checked_unit(self.energy_unit))

    def load(self) -> LoadedModel:
        model = load_model(self.source, self.head, self.types, self.energy_unit)
        if self.dispersion is None:
            return model
        from freshet.models.dispersion import d3_term

        term = d3_term(model.core.elements, self.dispersion, self.xc)
        return _validate(model_file.with_dispersion(model.content, term), model.origin)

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


def _checked_unit(unit: object) -> str | None:
    return None if unit is None else unit_named(unit)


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
    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        model = load_unverified(name, head, types, energy_unit)
        if isinstance(model.origin, UpstreamFile) and (files := own_code(model)):
            require_verified(name, model.origin.digest, head, files)
    else:
        model = _load_live(source, name, head, _checked_types(types), _checked_unit(energy_unit))
    return model


def own_code(model: LoadedModel) -> str | None:
    """The source files in its upstream file that are in no known release."""
    about: dict[str, str] = model_file.read_outline(model.content)["about"]
    return about.get(OWN_CODE)


def load_unverified(
    name: str, head: str | None, types: Mapping[str, str] | None, energy_unit: str | None
) -> LoadedModel:
    """Takes a file with code of its own too, which only `freshet verify` may do."""
    types, energy_unit = _checked_types(types), _checked_unit(energy_unit)
    path = model_path(name)
    content = _read(path, name)
    if not model_file.is_model_file(content):
        origin = UpstreamFile(os.path.abspath(path), hashlib.sha256(content).digest(), head, types)
        return replace(_convert_once(content, origin.digest, name, head, types, energy_unit), origin=origin)
    for option, keyword, value in (("--types", "types", types), ("--energy-unit", "energy_unit", energy_unit)):
        if value is not None:
            raise ModelError(
                f"{name} is converted already. Leave {option} out, or {keyword}=, or load the NequIP file."
            )
    try:
        model = _validate(content)
        with _damage_explained():  # the core takes some JSON that Python does not, such as an unknown escape
            held = model_file.read_outline(content)["about"].get("head")
    except ModelError as error:
        raise ModelError(f"{name}: {error}") from None
    if head is not None and head != held:
        holds = f"only the head {held!r}" if held else "a model with no named head"
        raise ModelError(f"{name} holds {holds}, not {head!r}. Leave the head out, or load the upstream file.")
    return model


def _load_live(
    module: object, name: str, head: str | None, types: Mapping[str, str] | None, energy_unit: str | None
) -> LoadedModel:
    """Not cached, since a model in training is never the same twice."""
    from freshet.importers import import_live

    simplified, layers = import_live(module, name, head, types, energy_unit)
    return _validate_conversion(simplified, name, LiveModel(layers))


def _validate_conversion(graph: Graph, name: str, origin: LiveModel | None = None) -> LoadedModel:
    content = model_file.serialise(graph)
    try:
        model = _validate(content, origin)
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


@contextlib.contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"The .freshet file is damaged or truncated ({error}). Copy or convert it again.") from error


def _validate(content: bytes, origin: UpstreamFile | LiveModel | None = None) -> LoadedModel:
    core = _core.Model(content)
    with _damage_explained():
        source = model_file.read_states(content)
        return LoadedModel(content, core, States(source) if source else None, origin)


def model_path(source: str | os.PathLike[str]) -> str:
    """The file at `source` or, if there is none, that of the published model of this name, downloaded if need be."""
    name = os.fspath(source)
    path = os.path.expanduser(name)
    return os.fspath(named_models.fetch(name)) if not os.path.isfile(path) and named_models.is_name(name) else path


def _read(path: str, name: str) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
                raise ModelError(f"{name} is a device. Give the path of a model file.")
            if status.st_size > _MOST_FILE_BYTES:
                raise ModelError(
                    f"{name} has {status.st_size >> 20:,} MiB, and a model file may have {_MOST_FILE_BYTES >> 20:,}. "
                    "Check that it is the right file."
                )
            return file.read()
    except FileNotFoundError:
        raise ModelError(
            f"The model {name!r} was not found: there is no file {os.path.abspath(path)}. {named_models.hint(name)}"
        ) from None
    except IsADirectoryError:
        raise ModelError(f"{name} is a folder. Give the path of the model file itself.") from None
    except OSError as error:
        raise ModelError(f"The model {name} can't be read: {error.strerror}.") from None


def _convert_once(
    content: bytes, digest: bytes, name: str, head: str | None, types: Mapping[str, str] | None, energy_unit: str | None
) -> LoadedModel:
    choices = ascii((head, types, energy_unit)).encode()
    key = hashlib.sha256(_converter_fingerprint() + digest + choices)
    entry = cache_folder("models") / f"{key.hexdigest()}.freshet"
    with contextlib.suppress(OSError, ModelError):  # missing or corrupt: convert again
        return _validate(entry.read_bytes())

    from freshet.importers import import_model

    model = _validate_conversion(import_model(content, name, head, types, energy_unit), name)
    try:
        write_atomically(entry, model.content)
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

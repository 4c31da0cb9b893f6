"""A model that the core has accepted, and where it came from."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ase import Atoms

from freshet import _core
from freshet.errors import ModelError
from freshet.file_stamps import digest_of
from freshet.graph import Graph, State, model_file
from freshet.graph.content import Content, LargeFile, pieces_of
from freshet.models.files import read_file
from freshet.structures.states import States


@dataclass(frozen=True)
class UpstreamFile:
    path: str
    digest: bytes
    head: str | None
    types: Mapping[str, str] | None = None

    def graph(self) -> Graph:
        """Not simplified."""
        from freshet.importers import import_layers

        content = read_file(self.path, self.path)
        if digest_of(pieces_of(content)) != self.digest:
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
    content: Content  # a `.freshet` file
    core: _core.Model
    states: States | None = None  # if it depends on charge and spin
    origin: UpstreamFile | LiveModel | None = None  # has what the conversion drops
    original_digest: bytes | None = None  # of a `.freshet` file, before a dispersion was added

    @functools.cached_property
    def has_energy(self) -> bool:
        with damage_explained():
            return model_file.has_energy(self.content)

    def state_of(self, atoms: Atoms) -> State | None:
        return self.states.of(atoms) if self.states else None

    @functools.cached_property
    def digest(self) -> bytes:
        return digest_of(pieces_of(self.content))

    @property
    def source_digest(self) -> bytes | None:
        """Of the file that was given, if one was."""
        if self.origin is None:
            return self.original_digest or self.digest
        return self.origin.digest if isinstance(self.origin, UpstreamFile) else None

    def digest_fixed_at(self, state: State | None) -> bytes:
        return self.digest if self.states is None or self.states.fixed else digest_of(self.pieces_fixed_at(state))

    def pieces_fixed_at(self, state: State | None) -> Iterator[bytes]:
        """A file that holds for this state alone, which `state_of` or `states` has given."""
        from freshet.graph.fix_state import fix_state

        if self.states is None or self.states.fixed:
            yield from pieces_of(self.content)
            return
        assert state is not None
        with damage_explained():
            yield from model_file.serialise_in_pieces(fix_state(model_file.deserialise(self.content), state))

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
        return validate, (self.content, self.origin, self.original_digest)

    def __deepcopy__(self, memo: object) -> "LoadedModel":
        return self


@contextlib.contextmanager
def damage_explained() -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"The .freshet file is damaged or truncated ({error}). Copy or convert it again.") from error


def validate(
    content: Content, origin: UpstreamFile | LiveModel | None = None, original_digest: bytes | None = None
) -> LoadedModel:
    core = _core.Model(descriptor=content.descriptor) if isinstance(content, LargeFile) else _core.Model(content)
    with damage_explained():
        source = model_file.read_states(content)
        states = States(source, model_file.read_default_state(content)) if source else None
        return LoadedModel(content, core, states, origin, original_digest)

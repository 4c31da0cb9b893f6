"""What a run computes with: one model or the mean of a committee, loaded once and with its engine kept for reuse."""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase import Atoms

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.errors import StructureError
from freshet.file_stamps import COARSE_TICK, Stamp, file_digest
from freshet.graph import State
from freshet.models.files import model_path
from freshet.models.loading import ModelChoice, ModelSource, name_of
from freshet.structures import electric
from freshet.structures.snapshot import Snapshot
from freshet.structures.states import refuse_unread_state

# An engine that holds more is not kept, since other work may need the memory.
_MOST_IDLE_BYTES = 2 << 30
_RECENT_POTENTIALS = 3
# The core reads these when it makes an engine.
_ENGINE_VARIABLES = ("OMP_NUM_THREADS", "FRESHET_ISA", "FRESHET_MAX_MEMORY_MB")


class Potential:
    """Loaded models, whose mean is the energy.

    Attributes:
        parameters: What trajectories and databases record of it.
        reads_state: Whether it depends on each structure's charge or spin.
        has_energy: False for a model of dipoles alone.
        is_long_range: Whether it has electrostatics.
        outputs: The names of the electric outputs that all of its models have alike.
    """

    def __init__(self, choices: Sequence[ModelChoice], is_committee: bool) -> None:
        self.members = [choice.load() for choice in choices]
        self._statements = list(map(_statements, choices))
        self.is_committee = is_committee
        self.reads_state = any(member.states for member in self.members)
        self.has_energy = all(member.has_energy for member in self.members)
        self.is_long_range = any(member.core.is_long_range for member in self.members)
        self._float32_length = min(member.core.float32_length for member in self.members)
        widths = {name: {member.core.output_width(name) for member in self.members} for name in electric.PROPERTIES}
        self.outputs = [name for name, found in widths.items() if len(found) == 1 and 0 not in found]
        self.parameters: dict[str, Any] = dict(choices[0].parameters("auto"))
        if is_committee:
            self.parameters["model"] = [name_of(choice.source) for choice in choices]
        self._idle: dict[Hashable, _core.Engine] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": {}}

    def resolve_dtype(
        self, settings: EngineSettings, work_needs_float64: bool = False, structures: Iterable[Snapshot] | None = None
    ) -> EngineSettings:
        """With "auto" replaced: by float64 if a member or the work needs it. Each front end calls this once a run.

        A run that does not know all its `structures` beforehand must allow for any.
        """
        if settings.dtype != "auto":
            return settings
        is_needed = work_needs_float64 or self.needs_float64(structures)
        return dataclasses.replace(settings, dtype="float64" if is_needed else "float32")

    def needs_float64(self, structures: Iterable[Snapshot] | None) -> bool:
        """Whether float32 can't be trusted with one of these structures, or for None with some structure."""
        if math.isinf(self._float32_length):
            return False
        return structures is None or any(each.length() > self._float32_length for each in structures)

    def state_of(self, atoms: Atoms) -> State | None:
        """Raises StructureError unless every member can run the structure's charge and spin."""
        for member in self.members:
            refuse_unread_state(atoms, member.states, member.has_energy)
        if self.is_long_range:
            electric.refuse_external_field(atoms)
        return self.state_read_from(atoms) if self.reads_state else None

    def state_read_from(self, atoms: Atoms) -> State | None:
        """As `state_of`, but with no regard to what the members have no input for."""
        states = {member.state_of(atoms) for member in self.members if member.states}
        if len(states) > 1:
            raise StructureError(
                "The committee's models take different charges or spins from this structure. State both in "
                "atoms.info, and use models that read the same ones."
            )
        return states.pop() if states else None

    def fingerprints(self, states: Sequence[State | None]) -> list[str]:
        """Of a run whose replicas have these states. A restart file needs one of them to match.

        The conversion's matches a converted copy. The file's still matches if a release converts it anew.
        """
        if len(set(states)) > 1:
            listed = [state.as_info() for state in states if state]
            return [f"{each}:{listed}" for each in self.fingerprints(states[:1])]
        state = states[0]
        of_conversion = ",".join(member.digest_fixed_at(state).hex() for member in self.members)
        sources = [digest.hex() for member in self.members if (digest := member.source_digest)]
        if len(sources) < len(self.members):  # a model in memory
            return [of_conversion]
        labels = (f":{state.as_info()}" if state and member.states else "" for member in self.members)
        of_files = ",".join(map("".join, zip(sources, self._statements, labels, strict=True)))
        return sorted({of_conversion, of_files})

    @contextlib.contextmanager
    def engine(self, settings: EngineSettings) -> Iterator[_core.Engine]:
        """An engine for the mean, which is the caller's alone meanwhile. The last one used is kept for the next."""
        key = (os.getpid(), settings, *map(os.environ.get, _ENGINE_VARIABLES))
        engine = self._idle.pop(key, None)
        if engine is None:
            self._idle = {}  # frees the last one's memory first
            engine = make_engine([member.core for member in self.members], settings)
        yield engine
        if engine.memory <= _MOST_IDLE_BYTES:
            self._idle = {key: engine}


class ReadyPotential:
    """The base of the calculator, which other front ends take in place of a model."""

    _potential: Potential
    _settings: EngineSettings


AnyModel = ModelSource | Sequence[ModelSource] | ReadyPotential


@dataclass(frozen=True)
class PotentialChoice:
    """All that a user says about the potential. The options apply to each model of a committee."""

    model: AnyModel
    head: str | None = None
    dispersion: str | None = None
    xc: str | None = None
    types: Mapping[str, str] | None = None
    energy_unit: str | None = None

    def members(self) -> list[ModelChoice]:
        sources: Sequence[Any] = self.model if isinstance(self.model, list | tuple) else [self.model]
        if not sources:
            raise ValueError("A committee needs at least one model.")
        return [ModelChoice(source, **self.options()) for source in sources]

    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def load(self) -> Potential:
        if not isinstance(self.model, ReadyPotential):
            return Potential(self.members(), isinstance(self.model, list | tuple))
        if given := [name for name, value in self.options().items() if value is not None]:
            raise ValueError(f"{given[0]} can't be given beside a calculator. Give it when you make the calculator.")
        return self.model._potential

    def settings(self, given: EngineSettings) -> EngineSettings:
        """A calculator's own settings fill in for those that are left at their defaults."""
        if not isinstance(self.model, ReadyPotential):
            return given
        changes = {name: value for name, value in vars(given).items() if value != getattr(EngineSettings, name)}
        return dataclasses.replace(self.model._settings, **changes)

    def load_or_recall(self) -> Potential:
        """As `load`, but a recent potential is used again if its files have not changed."""
        if isinstance(self.model, ReadyPotential):
            return self.load()
        files = [_file_of(member.source) for member in self.members()]
        versions = [_FileVersion(file) for file in files if file is not None]
        if sum(version.stamp is not None for version in versions) < len(files):  # loading says why one is missing
            return self.load()
        key = (repr(self), *files)
        with _recent_lock:
            earlier, potential = _recent.pop(key, ([], None))
        if potential is None or not all(map(_FileVersion.is_still, earlier, versions)):
            earlier, potential = [version.with_digest() for version in versions], self.load()
        with _recent_lock:
            _recent[key] = earlier, potential
            for oldest in list(_recent)[:-_RECENT_POTENTIALS]:
                del _recent[oldest]
        return potential


class _FileVersion:
    """Tells whether a file has changed, from its stamp alone once that is old enough to be trusted."""

    def __init__(self, path: Path) -> None:
        self._path, self._digest = path, b""
        self.stamp = Stamp.of(path)
        self._is_settled = self.stamp is not None and self.stamp.age() > COARSE_TICK

    def with_digest(self) -> "_FileVersion":
        if not self._is_settled:
            with contextlib.suppress(OSError):
                self._digest = file_digest(self._path)
        return self

    def is_still(self, now: "_FileVersion") -> bool:
        if self.stamp != now.stamp:
            return False
        if not self._is_settled and self._digest != file_digest(self._path):
            return False
        self._is_settled |= now._is_settled
        return True


_recent: dict[Hashable, tuple[list[_FileVersion], Potential]] = {}
_recent_lock = threading.Lock()


def forget_recent() -> None:
    """Frees the potentials that `load_or_recall` has kept."""
    _recent.clear()


def _statements(choice: ModelChoice) -> str:
    """All that is said about a model's file."""
    words = [*choice.correction().values(), *choice.statements().values()]
    return ("" if choice.head is None else f":{choice.head}") + "".join(f"+{word}" for word in words)


def _file_of(source: ModelSource) -> Path | None:
    return Path(model_path(source)).absolute() if isinstance(source, str | os.PathLike) else None

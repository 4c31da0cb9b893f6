"""A run from its start or its restart file to its last step. The function and the command share it."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from ase import Atoms, units

from freshet import _core
from freshet.core.devices import EngineSettings
from freshet.dynamics.barostat import strains_of
from freshet.dynamics.degrees_of_freedom import DegreesOfFreedom
from freshet.dynamics.electric_frames import ElectricFrames
from freshet.dynamics.output import Output
from freshet.dynamics.recorder import Recorder
from freshet.dynamics.replica import Origin, Replica, Stop
from freshet.dynamics.restart import Restart, Written
from freshet.dynamics.settings import Request, Settings, checked, contradictions, new_settings, points_of
from freshet.dynamics.velocities import needs_drawing, refuse_identical, starting_state, warn_of_surprises
from freshet.errors import FreshetError, StructureError
from freshet.graph import State
from freshet.models.born_charges import BornCharges
from freshet.models.potential import Potential
from freshet.structures.snapshot import Snapshot

_PICOSECOND = 1000 * units.fs
_BULK_MODULUS = 20 * units.GPa  # of the material that relaxes in the barostat's time
_SECONDS_A_STRETCH = 0.5  # the core comes back about this often, however rare frames are


class BreakdownError(StructureError):
    """All replicas broke down. `atoms` holds the last good frame, in the form that the run would have returned."""

    atoms: Atoms | list[Atoms]


class Run:
    """Making one checks and evaluates everything, but writes no file. Bad settings raise ValueError.

    The output must be claimed from before then until the run is complete.
    """

    def __init__(
        self,
        replicas: Sequence[Replica],
        potential: Potential,
        request: Request,
        device: EngineSettings,
        output: Output | None,
        draw_velocities: bool = False,
        born_charges: bool = False,
    ) -> None:
        self._replicas, self._output = replicas, output
        given = checked(request, len(replicas))
        saved = output.earlier_run() if output else None
        if not saved:
            structures = (Snapshot.of(each.atoms) for each in replicas)
            given.setdefault("dtype", potential.resolve_dtype(device, structures=structures).dtype)
        self.settings = saved.settings if saved else new_settings(given, len(replicas))
        self._drawn = (
            [] if saved else needs_drawing(replicas, self.settings.ensemble, "temperature" in given, draw_velocities)
        )
        # A run that has started goes on, even with a charge that its model ignores.
        states = _charges_and_spins(potential.state_read_from if saved else potential.state_of, replicas)
        self._reads_state, self._has_committee = potential.reads_state, len(potential.members) > 1
        self._freedoms = _freedoms(saved.origins if saved else [each.origin for each in replicas], self.settings)
        models = potential.fingerprints(states) if output else []
        self._start = self._resumed(saved, given, models) if saved else self._new(models, states)
        self.settings, self.first_step, self._is_resumed = self._start.settings, self._start.step, saved is not None
        self.stops, self.step = list(self._start.stops), self._start.step
        self._loan = contextlib.ExitStack()
        device = dataclasses.replace(device, dtype=self.settings.dtype)
        born = BornCharges([member.core for member in potential.members], device) if born_charges else None
        self._engine = self._loan.enter_context(potential.engine(device))
        self._parameters = {**potential.parameters, "dtype": self.settings.dtype}
        self._dynamics = _dynamics(self._engine, self._start, self._freedoms, states)
        self._electric = ElectricFrames(self._engine, self._start.origins, states, born)
        if not saved:
            warn_of_surprises(replicas, self._freedoms, self._start.states, self.settings, self._drawn)

    def heading(self, index: int, source: str | None) -> list[str]:
        atoms = self._replicas[index].atoms
        axes = " ".join(axis for axis, periodic in zip("abc", atoms.pbc, strict=True) if periodic)
        structure = [source, atoms.get_chemical_formula(), f"periodic along {axes}" if axes else "not periodic"]
        if self._is_resumed:
            start = f"resumed at step {self.first_step}"
        elif self._drawn[index]:
            start = f"velocities drawn at {self.settings.first_temperature(index):g} K"
        elif self._replicas[index].is_moving():
            start = f"velocities from the {'file' if source else 'input'}"
        else:
            start = "starting at rest"
        replica = f", replica {index} of {len(self._replicas)}" * (len(self._replicas) > 1)
        return [
            f"structure: {', '.join(filter(None, structure))}",
            f"model: {self._parameters['model']} on {self._engine.description}",
            f"dynamics: {self.settings.describe(index)}, {start}, seed {self.settings.seed}{replica}",
        ]

    def complete(self, watch: Callable[[int, bool], None], source: str | None = None) -> None:
        """Take all steps. `watch` is told each step that the core stops at, and whether it is an output frame.

        A replica that breaks down gives a warning, or BreakdownError if all have.
        """
        recorder = Recorder(self._output, self._start, self._freedoms, self._has_committee) if self._output else None
        try:
            if recorder:
                headings = [self.heading(index, source) for index in range(len(self._replicas))]
                recorder.open(self._replicas, headings, self._parameters)
            warned: set[str] = set()
            for step in self._pauses():
                self._advance(step)
                is_due = step % self.settings.interval == 0 or step == self.settings.steps or all(self.stops)
                is_frame = is_due and self.step > self._start.recorded
                if recorder:
                    frames = self._dynamics.frames()
                    recorder.reached(
                        self.step, frames, self.stops, is_frame, functools.partial(self._electric.of, frames)
                    )
                errors = self.errors()
                if len(errors) == len(self.stops):
                    where = f" {self._output} end with the last good frame." if self._output else ""
                    raise BreakdownError(f"{'All replicas broke down. ' * (len(errors) > 1)}{errors[0]}{where}")
                for error in errors:
                    if error not in warned:
                        warnings.warn(f"{error} The other replicas go on.", stacklevel=3)
                warned.update(errors)
                watch(self.step, is_frame)
                if all(self.stops):
                    break
        finally:
            if recorder:
                recorder.close()

    def errors(self) -> list[str]:
        """Of the replicas that have broken down."""
        return [
            f"Replica {index}: {stop.error}" if len(self.stops) > 1 else stop.error
            for index, stop in enumerate(self.stops)
            if stop and stop.error
        ]

    def atoms(self) -> list[Atoms]:
        frames = self._dynamics.frames()
        return [
            replica.at(frame, stop, self._has_committee, more)
            for replica, frame, stop, more in zip(
                self._replicas, frames, self.stops, self._electric.of(frames), strict=True
            )
        ]

    def close(self) -> None:
        """Hands the engine back for later runs."""
        del self._dynamics, self._electric, self._engine
        self._loan.close()

    def _advance(self, step: int) -> None:
        """Takes each replica to this step, or to its stop."""
        may_have_stopped = self.settings.max_force_deviation is not None
        while True:
            try:
                self._dynamics.run(step)
                break
            except StructureError:  # the core has stopped that replica
                may_have_stopped = True
        for index, frame in enumerate(self._dynamics.frames() if may_have_stopped else ()):
            if frame.stopped and not self.stops[index]:
                self.stops[index] = Stop(frame.step, frame.error)
        self.step = max(self.step, *(stop.step if stop else step for stop in self.stops))

    def _pauses(self) -> Iterator[int]:
        """Every output frame, and enough steps between them for progress and restart files. No result depends on it."""
        step, stride, interval = self.first_step, 1, self.settings.interval
        yield step
        while step < self.settings.steps:
            stop = min(step + stride, (step // interval + 1) * interval, self.settings.steps)
            started = time.perf_counter()
            yield stop
            seconds_a_step = max(time.perf_counter() - started, 1e-6) / (stop - step)
            step, stride = stop, max(1, int(_SECONDS_A_STRETCH / seconds_a_step))

    def _new(self, models: list[str], charges_and_spins: Sequence[State | None]) -> Restart:
        settings = self.settings
        states = []
        for index, (replica, freedom) in enumerate(zip(self._replicas, self._freedoms, strict=True)):
            with naming_replica(index, len(self._replicas) > 1):
                states.append(starting_state(replica, freedom, index, settings, self._drawn[index]))
        refuse_identical(self._replicas, states, charges_and_spins, settings)
        origins = [replica.origin for replica in self._replicas]
        return Restart(models, settings, 0, -1, origins, states, [Written()] * len(states), [None] * len(states))

    def _resumed(self, saved: Restart, given: dict[str, Any], models: list[str]) -> Restart:
        assert self._output is not None
        refusal = f"{self._output.restart} can't be resumed, because"
        if len(saved.origins) != len(self._replicas):
            differences = [f"{len(saved.origins)} replica{'s' * (len(saved.origins) > 1)}, not {len(self._replicas)}"]
        else:
            differences = contradictions(given, saved.settings)
            # Only a run of the first release has a free centre of mass.
            is_same = Origin.resembles if saved.settings.free_centre_of_mass else Origin.matches
            if not all(is_same(old, new.origin) for old, new in zip(saved.origins, self._replicas, strict=True)):
                differences.append("another structure")
        if set(models).isdisjoint(saved.models):
            differences.append("another model, head or dispersion" + ", or another charge or spin" * self._reads_state)
        if differences:
            raise FreshetError(
                f"{refusal} it was started with {'; and '.join(differences)}. Give the same as at first. To change "
                "anything but the steps, start from the trajectory's last frame, with another output."
            )
        steps = given.get("steps", saved.settings.steps)
        if steps < saved.step:
            raise FreshetError(
                f"{refusal} it is at step {saved.step}, which is past {steps}. Steps count from the start of the "
                "whole run, so ask for more."
            )
        settings = dataclasses.replace(saved.settings, steps=steps)
        return saved._replace(settings=settings, models=sorted({*saved.models, *models}))


@contextlib.contextmanager
def naming_replica(index: int, one_of_many: bool) -> Iterator[None]:
    try:
        yield
    except StructureError as error:
        raise StructureError(f"Replica {index}: {error}" if one_of_many else str(error)) from None


def _charges_and_spins(state_of: Callable[[Atoms], State | None], replicas: Sequence[Replica]) -> list[State | None]:
    states = []
    for index, replica in enumerate(replicas):
        with naming_replica(index, len(replicas) > 1):
            states.append(state_of(replica.atoms))
    return states


def _freedoms(origins: Sequence[Origin], settings: Settings) -> list[DegreesOfFreedom]:
    freedoms = []
    for index, origin in enumerate(origins):
        with naming_replica(index, len(origins) > 1):
            freedoms.append(DegreesOfFreedom(origin, settings.free_centre_of_mass))
    return freedoms


def _dynamics(
    engine: _core.Engine,
    start: Restart,
    freedoms: Sequence[DegreesOfFreedom],
    charges_and_spins: Sequence[State | None],
) -> _core.Dynamics:
    settings = start.settings
    dynamics = _core.Dynamics(
        engine,
        timestep=settings.timestep * units.fs,
        friction=settings.friction / _PICOSECOND if settings.uses("langevin") else 0,
        rescaling_rate=1 / (settings.thermostat_time * _PICOSECOND) if settings.uses("bussi") else 0,
        cell_mobility=1 / (_BULK_MODULUS * settings.barostat_time * _PICOSECOND) if settings.ensemble == "npt" else 0,
        seed=settings.seed,
        free_centre_of_mass=settings.free_centre_of_mass,
        max_force_deviation=settings.max_force_deviation or 0,
    )
    for index, (origin, state, stop) in enumerate(zip(start.origins, start.states, start.stops, strict=True)):
        constraints = origin.constraints
        with naming_replica(index, len(start.states) > 1):
            dynamics.add(
                origin.numbers,
                state.positions,
                state.cell,
                origin.pbc,
                masses=origin.masses,
                momenta=state.momenta,
                fixed=constraints.fixed,
                free_directions=constraints.free_directions if len(constraints.free_directions) else None,
                bonds=constraints.bonds,
                springs=constraints.springs,
                fix_centre_of_mass=bool(constraints.fixes_centre),
                degrees_of_freedom=freedoms[index].count,
                thermal_energy=np.multiply(points_of(settings.temperature[index]), (1, units.kB)),
                pressure=np.multiply(points_of(settings.pressure[index]), (1, units.GPa)),
                strains=strains_of(origin, settings),
                supplied_energy=state.supplied_energy,
                step=stop.step if stop else start.step,
                stopped=stop is not None,
                state=charges_and_spins[index],
            )
    dynamics.run(start.step)
    return dynamics

"""The velocities that a new run starts with."""

import warnings
from collections.abc import Sequence

import numpy as np
from ase import units

from freshet.dynamics.degrees_of_freedom import DegreesOfFreedom
from freshet.dynamics.replica import Replica, State
from freshet.dynamics.settings import Settings
from freshet.errors import StructureError

_DRAW = "draw_velocities=True (--draw-velocities)"
_NOTABLE_DRIFT = 0.5  # in Angstrom over the whole run: enough to spoil a mean square displacement


def needs_drawing(replicas: Sequence[Replica], ensemble: str, has_temperature: bool, draw: bool) -> list[bool]:
    """Whether each gets new velocities. A structure's own are replaced only if `draw` says so. Raises ValueError."""
    moving = [replica.is_moving() for replica in replicas]
    if draw and not has_temperature:
        raise ValueError("New velocities need a temperature. Give one, in K.")
    if ensemble == "nve" and has_temperature and not draw and any(moving):
        structure = f"Replica {moving.index(True)}" if len(replicas) > 1 else "The structure"
        raise ValueError(
            f"{structure} has velocities, so the temperature would have no effect in the ensemble nve. Leave it out to "
            f"keep them, add {_DRAW} to replace them, or choose the ensemble langevin."
        )
    return [has_temperature and (draw or not is_moving) for is_moving in moving]


def starting_state(replica: Replica, freedom: DegreesOfFreedom, index: int, settings: Settings, drawn: bool) -> State:
    """It obeys the constraints. Raises StructureError."""
    state = replica.as_given()
    # A bad number would spread to all atoms. In the input as it is, the core can name the one that has it.
    if not (freedom.is_sound and (drawn or np.isfinite(state.momenta).all())):
        return state
    if drawn:
        momenta = freedom.draw(settings.first_temperature(index), np.random.default_rng([settings.seed, index]))
    else:
        momenta = freedom.allowed_momenta(state.momenta)
        if settings.ensemble != "nve":  # in NVE, a total momentum may be meant, as for a projectile
            momenta = freedom.thermal_momenta(momenta)
    if settings.uses("bussi") and settings.is_heated(index) and freedom.count and not momenta.any():
        raise StructureError(
            "Bussi's thermostat only scales velocities, and this structure would start with no thermal motion. Start "
            f"above 0 K with {_DRAW}, or choose langevin."
        )
    return state._replace(positions=freedom.start_positions, momenta=momenta)


def refuse_identical(
    replicas: Sequence[Replica], states: Sequence[State], charges_and_spins: Sequence[object], settings: Settings
) -> None:
    """Replicas with one start and no noise would pass for independent samples. Raises ValueError."""
    first_with: dict[tuple[object, ...], int] = {}
    for index, (replica, state) in enumerate(zip(replicas, states, strict=True)):
        if settings.is_heated(index):
            continue
        # Adding zero makes -0.0 and 0.0 the same bytes.
        arrays = ((array + 0).tobytes() for array in (*replica.origin.arrays().values(), state.momenta))
        start = (settings.pressure[index], charges_and_spins[index], *arrays)
        if (first := first_with.setdefault(start, index)) != index:
            raise ValueError(
                f"Replicas {first} and {index} would be identical: they start alike, and no random number enters. "
                f"Give a temperature above 0 K, with {_DRAW} or the ensemble langevin."
            )


def warn_of_surprises(
    replicas: Sequence[Replica],
    freedoms: Sequence[DegreesOfFreedom],
    states: Sequence[State],
    settings: Settings,
    drawn: Sequence[bool],
) -> None:
    """Each kind once, however many replicas it concerns."""
    first_with: dict[str, int] = {}
    for index, (replica, state) in enumerate(zip(replicas, states, strict=True)):
        if surprise := _surprise(replica, freedoms[index], state, settings, drawn[index]):
            first_with.setdefault(surprise, index)
    for surprise, index in first_with.items():
        warnings.warn(f"Replica {index}: {surprise}" if len(replicas) > 1 else surprise, stacklevel=1)


def _surprise(replica: Replica, freedom: DegreesOfFreedom, state: State, settings: Settings, drawn: bool) -> str | None:
    if settings.steps == 0 or replica.origin.constraints.fixed.all():
        return None
    duration = settings.steps * settings.timestep * units.fs
    if freedom.count == 0 and not state.momenta.any():
        if len(replica.atoms) > 1:
            return "The constraints leave the atoms no motion about their centre of mass, so they stay at rest."
        return "A single atom is its own centre of mass, so it stays at rest. For thermal motion, make a supercell."
    if not (drawn or replica.is_moving()):
        return "The structure has no velocities, so it starts at rest. To draw some, give a temperature."
    if np.linalg.norm(freedom.drift(state.momenta)) * duration > _NOTABLE_DRIFT:
        return (
            f"The structure's velocities will carry its centre of mass over {_NOTABLE_DRIFT} A in this run. If that is "
            "not meant, remove the drift with ASE's Stationary, or run the ensemble langevin first."
        )
    return None

"""`freshet.md`."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ase import Atoms

from freshet.core.devices import EngineSettings
from freshet.dynamics.output import Output
from freshet.dynamics.replica import Replica
from freshet.dynamics.run import BreakdownError, Run, naming_replica
from freshet.dynamics.settings import Request, Target
from freshet.models.potential import AnyModel, Potential, PotentialChoice
from freshet.structures.from_pymatgen import from_pymatgen, is_pymatgen, is_structure


def md(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    steps: int | None = None,
    *,
    ensemble: str | None = None,
    temperature: Target | Iterable[Target] | None = None,
    draw_velocities: bool = False,
    pressure: Target | Iterable[Target] | None = None,
    timestep: float | None = None,
    thermostat: str | None = None,
    friction: float | None = None,
    thermostat_time: float | None = None,
    barostat: str | None = None,
    barostat_axes: str | None = None,
    barostat_time: float | None = None,
    max_force_deviation: float | None = None,
    seed: int | None = None,
    interval: int | None = None,
    born_charges: bool = False,
    callback: Callable[[int, Any], object] | None = None,
    output: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    dtype: str | None = "auto",
    head: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    dispersion: str | None = None,
    xc: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
) -> Atoms | list[Atoms]:
    """Run molecular dynamics, and return the last frame with its results: one Atoms for one, or else a list.

    A setting that is left out has the default in brackets or, in a resumed run, its saved value.

    Args:
        structures: One, or replicas that run together, from ASE or pymatgen. They are not changed. FixAtoms,
            FixCartesian, FixedLine, FixedPlane, FixBondLengths, FixCom and Hookean apply, and so does a FixScaled that
            fixes Cartesian coordinates.
        model: This and the arguments from `device` on are as for FreshetCalculator. A calculator may stand for them.
        steps: The length of the whole run [the ramps' last step, or 1000].
        ensemble: "nve", "nvt", "langevin" or "npt" ["nve"].
        temperature: In K: a number or a ramp such as `{0: 3000, 50000: 300}`, or one of those for each replica. A
            thermostat needs it. A structure that has no velocities gets them at this temperature, or else starts at
            rest.
        draw_velocities: Replace the structures' velocities with new ones at `temperature`.
        pressure: In GPa, in the same forms [0].
        timestep: In fs [1].
        thermostat: "bussi" or "langevin" ["bussi" in "nvt", and "langevin" in "npt"].
        friction: Of Langevin dynamics, in 1/ps [1].
        thermostat_time: Of Bussi's thermostat, in ps [0.1].
        barostat: "iso" keeps the cell's shape, "aniso" only its angles, and "tri" neither ["iso"].
        barostat_axes: The cell vectors that change, such as "ab" for a slab [the periodic ones].
        barostat_time: In ps, the volume's relaxation time for a bulk modulus of 20 GPa [1].
        max_force_deviation: In eV/A. A replica stops at the first step at which a committee disagrees by more.
        seed: Of the velocities, the thermostat and the barostat [a new one].
        interval: Steps between frames [10]. The first and last steps are frames too.
        born_charges: Give each frame its `born_effective_charges`, besides the model's charges and dipole.
        callback: Called as `callback(step, atoms)` with each frame, in the form that is returned.
        output: A name for the files NAME.traj, NAME.log and NAME.restart. With none, nothing is written.
        resume: Go on from NAME.restart, if there is one.
        overwrite: Let a new run replace files that exist.

    A replica that stops early has `freshet_status` and `freshet_steps` in its `info`. If it has broken down, there is a
    warning, and `freshet_error` says why.

    Raises:
        StructureError: If all replicas break down, its `atoms` is the last good frame.
    """
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the step and the atoms, not a {type(callback).__name__}.")
    if resume and output is None:
        raise ValueError("resume needs the output of the run to go on with. Give its name.")
    engine = choice.settings(EngineSettings(device, dtype or "auto", threads, deterministic))
    dtype = None if engine.dtype == "auto" else engine.dtype
    potential = functools.cache(choice.load_or_recall)  # it is loaded as late as possible, after the quick checks
    replicas = _replicas(structures, potential)
    if not replicas:
        return []
    files = None if output is None else Output.named(output, len(replicas), resume, overwrite)
    request = Request(
        ensemble,
        temperature,
        pressure,
        timestep,
        thermostat,
        friction,
        thermostat_time,
        barostat,
        barostat_axes,
        barostat_time,
        max_force_deviation,
        steps,
        interval,
        seed,
        dtype,
    )

    def present() -> Atoms | list[Atoms]:
        return run.atoms()[0] if is_structure(structures) else run.atoms()

    def watch(step: int, is_frame: bool) -> None:
        if is_frame and callback is not None:
            callback(step, present())

    with files.claimed() if files else contextlib.nullcontext():
        run = Run(replicas, potential(), request, engine, files, draw_velocities, born_charges)
        try:
            run.complete(watch)
        except BreakdownError as error:
            if not hasattr(error, "atoms"):  # else it comes from a run inside the callback
                error.atoms = present()
            raise
    last = present()
    run.close()
    return last


def _replicas(structures: Any, potential: Callable[[], Potential]) -> list[Replica]:
    if isinstance(structures, str | bytes | dict) or not isinstance(structures, Atoms | Iterable):
        raise TypeError(
            f"structures must be an ase.Atoms, a pymatgen structure or a list of them, not a "
            f"{type(structures).__name__}. To read a file, use ase.io.read."
        )
    replicas = []
    # Each is copied as it comes, because a generator may yield one object again and again.
    given: Iterable[Any] = [structures] if is_structure(structures) else structures
    for index, atoms in enumerate(given):
        if not is_structure(atoms):
            raise TypeError(
                f"structures[{index}] is a {type(atoms).__name__}, not an ase.Atoms or a pymatgen structure."
            )
        with naming_replica(index, not is_structure(structures)):
            if is_pymatgen(atoms):
                atoms = from_pymatgen(atoms, potential().reads_state)
            replicas.append(Replica(atoms))
    return replicas

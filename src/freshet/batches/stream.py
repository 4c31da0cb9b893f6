"""Structures in, results out as they end. The functions and the commands are both built on this."""

import dataclasses
import functools
from collections.abc import Generator, Iterable, Iterator

from ase import Atoms

from freshet import _core
from freshet.batches.additions import run_with_born_charges
from freshet.batches.descriptors import run_describing
from freshet.batches.preparation import make_job
from freshet.batches.result import Result, make_result
from freshet.batches.task import Description, Polarisation, Relaxation, Task, run_jobs
from freshet.core.devices import EngineSettings, make_engine
from freshet.core.jobs import Ending, Job, Runner
from freshet.errors import ModelError, StructureError
from freshet.graph import State
from freshet.models.born_charges import BornCharges
from freshet.models.potential import Potential
from freshet.structures.copies import attach_results, attach_values, full_copy
from freshet.structures.from_pymatgen import from_pymatgen, is_pymatgen
from freshet.structures.input_values import keep_input_values


def make_runner(potential: Potential, settings: EngineSettings, task: Task, executor: object = None) -> Runner:
    """`settings` come from `Potential.resolve_dtype`."""
    if isinstance(task, Relaxation) and not potential.has_energy:
        raise ModelError("The model has no energy or forces. Relax with another model, and evaluate with this one.")
    if executor is not None:
        from freshet.batches.dispatch import dispatch
        from freshet.batches.pools import pool_for

        contents = tuple(member.content[:] for member in potential.members)
        if isinstance(task, Description):  # it travels once, with the other models
            contents, task = (*contents, task.model), dataclasses.replace(task, model=b"")
        return functools.partial(dispatch, pool_for(executor, contents, settings, task))

    def run(jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
        with potential.engine(settings) as engine:
            if isinstance(task, Description):
                yield from run_describing(engine, make_engine(_core.Model(task.model), settings), task, jobs)
            elif isinstance(task, Polarisation):
                charges = BornCharges([member.core for member in potential.members], settings)
                yield from run_with_born_charges(engine, charges, jobs)
            else:
                yield from run_jobs(engine, task, jobs)

    with potential.engine(settings):  # a device that can't be used fails now
        return run


def stream(
    structures: Iterable[tuple[int, object]],
    task: Task,
    runner: Runner,
    potential: Potential,
    only_written: bool = False,
) -> Generator[tuple[int, Result], None, None]:
    """One result for each label. A StructureError may stand in for a structure that could not be read.

    `only_written` says that the structures were just read, and that the results will only be written. Then the
    structures themselves become the results, whose calculators hold the values and no more.
    """
    take, attach = (_taken_over, attach_values) if only_written else (own_copy, attach_results)
    running: dict[int, Atoms] = {}

    def jobs() -> Iterator[Job | Ending]:
        for label, structure in structures:
            try:
                # Copied at once, because a generator may change one object and yield it again.
                atoms = running[label] = take(structure, potential)
                job = make_job(label, atoms, task)
                if (state := state_of(atoms, structure, potential)) is not None:
                    job = job._replace(state=state)
            except StructureError as error:
                yield Ending(label, str(error))
            else:
                yield job

    for ending in runner(jobs()):
        atoms = running.pop(ending.label) if ending.label in running else Atoms()
        yield ending.label, make_result(atoms, ending, task, attach)


def state_of(atoms: Atoms, given: object, potential: Potential) -> State | None:
    """The charge and spin of `atoms`, which is our copy of `given`."""
    try:
        return potential.state_of(atoms)
    except StructureError as error:
        if not is_pymatgen(given):
            raise
        raise StructureError(
            f"{error} From pymatgen, these are the structure's charge, which is the sum of its oxidation states unless "
            "it was set, and a molecule's spin_multiplicity. Change them with set_charge or set_charge_and_spin."
        ) from None


def _taken_over(structure: object, potential: Potential) -> Atoms:
    if not isinstance(structure, Atoms):
        return own_copy(structure, potential)
    keep_input_values(structure, structure)
    structure.calc = None
    return structure


def own_copy(structure: object, potential: Potential) -> Atoms:
    """With the results that came with it set aside. Raises StructureError if it is no structure."""
    if isinstance(structure, StructureError):
        raise structure
    if not isinstance(structure, Atoms):
        if not is_pymatgen(structure):
            raise StructureError(f"This is a {type(structure).__name__}, not an ase.Atoms or a pymatgen structure.")
        structure = from_pymatgen(structure, potential.reads_state)
    try:
        copy = full_copy(structure)
        keep_input_values(structure, copy)
    except Exception as error:  # `info` and the calculator can be anything
        raise StructureError(f"The structure can't be copied: {error}. Look at its info and calculator.") from None
    return copy

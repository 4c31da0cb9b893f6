"""`freshet.neb`."""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from ase import Atoms

from freshet.batches import band_start
from freshet.batches.band import BandOptimizer, Floats, band_forces
from freshet.batches.result import fill_in
from freshet.batches.stream import own_copy, state_of
from freshet.batches.task import Relaxation, check_count, check_flag, check_positive, needs_float64
from freshet.batches.workflows import Workflow, checked, collect
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Ending, Job
from freshet.errors import StructureError
from freshet.models.potential import AnyModel, Potential, PotentialChoice
from freshet.structures.copies import full_copy
from freshet.structures.from_pymatgen import is_structure
from freshet.structures.input_values import set_labels_aside

_LOOSE = 4  # times fmax; an end with larger forces is clearly no minimum


@dataclass(frozen=True)
class NebResult:
    """What became of one path.

    Attributes:
        barrier: The highest image's energy above the first's, in eV; or None after an error.
        images: Both ends and those between them, each with its results. Atoms are not wrapped, so each moves smoothly.
            After an error, those that there were by then, with no results.
        converged: Whether the forces on the band, and on ends that were relaxed, fell below `fmax`.
        steps: The band's steps.
        error: Why the path failed, or None.
    """

    barrier: float | None
    images: list[Atoms] = field(repr=False)
    converged: bool
    steps: int
    error: str | None

    @property
    def energies(self) -> Floats | None:
        """Of the images, above the first, in eV."""
        if self.error is not None:
            return None
        energies: Floats = np.array([image.get_potential_energy() for image in self.images])
        return energies - float(energies[0])


def neb(
    paths: Iterable[Sequence[Atoms]] | Sequence[Atoms],
    model: AnyModel,
    fmax: float = 0.05,
    steps: int = 500,
    *,
    images: int = 7,
    climb: bool = True,
    spring: float = 0.1,
    relax_ends: bool | None = None,
    reorder: bool | None = None,
    device: str = "auto",
    dtype: str = "auto",
    head: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    dispersion: str | None = None,
    xc: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
) -> list[NebResult]:
    """Find the barriers of many paths together, by nudged elastic bands. One that fails has its own `error`.

    Args:
        paths: Each is a list of images, or of its two ends, which are not changed. One path may be given alone.
        model: This and the arguments from `device` on are as for `relax`.
        fmax: A band has converged when every force on it is below this, in eV/A.
        steps: The most steps for each band.
        images: How many a path gets if only its ends are given. They count too.
        climb: Let the highest image climb to the saddle point.
        spring: Between images, in eV/A^2.
        relax_ends: First relax the ends. By default that is done if only they are given.
        reorder: For a path of two ends, renumber like atoms of the last so that they move least. By default, a path
            that seems to need it fails.
    """
    study = NebStudy(fmax, steps, images, climb, spring, relax_ends, reorder)
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    settings = choice.settings(EngineSettings(device, dtype, threads, deterministic))
    return collect(_paths(paths), study, choice.load_or_recall(), settings)


def _paths(paths: object) -> Iterable[object]:
    if is_structure(paths) or isinstance(paths, str | bytes | dict) or not isinstance(paths, Iterable):
        raise TypeError(f"paths must be a list of paths, each a list of structures, not a {type(paths).__name__}.")
    rest = iter(paths)
    start = list(itertools.islice(rest, 1))
    everything = itertools.chain(start, rest)
    return [everything] if start and is_structure(start[0]) else everything


@dataclass(frozen=True)
class NebStudy:
    fmax: float
    steps: int
    images: int
    climb: bool
    spring: float
    relax_ends: bool | None
    reorder: bool | None
    most_at_once: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        self.relaxation()
        check_count("images", self.images, 3)
        check_positive("spring", self.spring, "eV/A^2")
        check_flag("climb", self.climb)
        for name in ("relax_ends", "reorder"):
            if getattr(self, name) is not None:
                check_flag(name, getattr(self, name))

    def relaxation(self) -> Relaxation:
        return Relaxation(self.fmax, False, self.steps, "lbfgs", 0.0, None)

    def needs_float64(self) -> bool:
        return needs_float64(self.relaxation())

    def failure(self, message: str) -> NebResult:
        return NebResult(None, [], False, 0, message)

    def workflow(self, given: Any, potential: Potential) -> Workflow[NebResult]:
        images, job = _own_images(given, potential)
        try:
            band_start.check_alike(images)
            if len(images) == 2 and (self.reorder is None or self.reorder):
                order = band_start.shortest_order(images[0], images[1], insist=bool(self.reorder))
                images[1] = _renumbered(images[1], order)
            positions = band_start.unwrapped(images)
            band_start.check_distinct(
                positions,
                "Nothing moves along the path. If an atom goes to its own periodic image, give the images between too.",
            )
            band_start.check_one_way(positions)
            job = job._replace(fixed=band_start.common_fixed(images, positions))
            ends, are_relaxed = yield from self._ends(job, positions)
            if len(images) == 2:
                positions = band_start.interpolated(positions, self.images, images[0], job.fixed)
                images[1:1] = [_between(images[0], each) for each in positions[1:-1]]
            inner, converged, steps = yield from self._band(job, positions, ends)
        except StructureError as error:
            return NebResult(None, images, False, 0, str(error))
        held: list[Any] = next((image.constraints for image in images if image.constraints), [])
        for image, ending in zip(images, [ends[0], *inner, ends[1]], strict=True):
            if held and not image.constraints:
                image.constraints = [each.copy() for each in held]
            fill_in(image, ending)
        energies = [image.calc.results["energy"] for image in images]
        return NebResult(max(energies) - energies[0], images, converged and are_relaxed, steps, None)

    def _ends(self, job: Job, positions: Floats) -> Workflow[tuple[list[Ending], bool]]:
        """Moves the ends among `positions`, and says whether any relaxation converged."""
        relaxes = len(positions) == 2 if self.relax_ends is None else self.relax_ends
        ends = yield [job._replace(positions=positions[end], single_point=not relaxes) for end in (0, -1)]
        for end, name in ((0, "first"), (-1, "last")):
            ending = checked(ends[end], f"The {name} end")
            assert ending.geometry is not None and ending.values is not None
            positions[end] = ending.geometry[0]
            force = np.linalg.norm(ending.values.forces * (True if job.fixed is None else ~job.fixed), axis=1).max()
            if self.relax_ends is None and not relaxes and force > _LOOSE * self.fmax:
                warnings.warn(
                    "A path has an end that is no minimum of this model, so its barrier may mislead. Give "
                    "relax_ends=True (--relax-ends) to relax the ends, or False (--no-relax-ends) to keep them.",
                    stacklevel=1,
                )
        if len(positions) == 2:
            band_start.check_distinct(
                positions, "Both ends relax to one structure, so there is no barrier between them."
            )
        return ends, not relaxes or all(ending.converged for ending in ends)

    def _band(self, job: Job, positions: Floats, ends: list[Ending]) -> Workflow[tuple[list[Ending], bool, int]]:
        """The inner images' last endings, whether they converged, and the steps."""
        free = None if job.fixed is None else ~job.fixed
        job = job._replace(fixed=None, single_point=True)
        optimizer, steps = BandOptimizer(positions[1:-1]), 0
        while True:
            inner = yield [job._replace(positions=each) for each in positions[1:-1]]
            values = [ending.values for ending in (ends[0], *inner, ends[1]) if ending.values is not None]
            if len(values) < len(positions):
                for index, ending in enumerate(inner, 1):
                    checked(ending, f"In step {steps}, image {index}")
            energies = np.array([each.energy for each in values])
            forces = np.array([each.forces for each in values[1:-1]])
            forces = band_forces(
                positions, energies, forces if free is None else forces * free, self.spring, self.climb
            )
            if free is not None:
                forces *= free
            converged = bool(np.einsum("iak,iak->ia", forces, forces).max() < self.fmax**2)
            if converged or steps == self.steps:
                return inner, converged, steps
            positions[1:-1] = optimizer.step(forces)
            steps += 1


def _own_images(path: object, potential: Potential) -> tuple[list[Atoms], Job]:
    """Copies, and the job of the first."""
    if isinstance(path, StructureError):
        raise path
    if is_structure(path) or isinstance(path, str | bytes | dict) or not isinstance(path, Iterable):
        raise StructureError(f"A path must be a list of its images or of its two ends, not a {type(path).__name__}.")
    images, states = [], set()
    for given in path:
        images.append(own_copy(given, potential))
        states.add(state_of(images[-1], given, potential))
    if len(images) < 2:
        raise StructureError(f"A path needs at least its two ends, but this has {len(images)} structure(s).")
    if len(states) > 1:
        raise StructureError("The images differ in their charge or spin. State the same ones for all.")
    first = images[0]
    return images, Job(0, first.numbers, first.positions, first.cell.array, first.pbc, state=states.pop())


def _renumbered(atoms: Atoms, order: Any) -> Atoms:
    if (order == np.arange(len(atoms))).all():
        return atoms
    renumbered: Atoms = atoms[order]
    return renumbered


def _between(first: Atoms, positions: Floats) -> Atoms:
    """With none of the results that came with the first end."""
    image = full_copy(first)
    set_labels_aside(image)
    for values in (image.info, image.arrays):
        for name in [name for name in values if str(name).startswith("input_")]:
            del values[name]
    image.arrays["positions"] = positions.copy()
    return image

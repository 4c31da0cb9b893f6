"""The plots of the batch commands. They are drawn from the finished output, so they cover a resumed run too."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms
from ase.cell import Cell

from freshet.cli import batch_command
from freshet.cli.plots import plot_path, save_figure
from freshet.io.result_frames import read_results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"converged": "tab:blue", "unconverged": "tab:red"}
_MOST_LABELS, _MOST_PANELS = 10, 12


def run_and_draw(
    options: argparse.Namespace,
    work: batch_command.Work,
    draw: Callable[[Iterator[Atoms]], "Figure"],
) -> int:
    """Returns the exit status."""
    plot = plot_path(options.plot, options.output, options.overwrite)
    status, results = batch_command.run(options, work, also_written=[plot] if plot else [])
    if plot is not None and (first := next(frames := read_results(results), None)) is not None:
        figure = draw(itertools.chain([first], frames))
        plot_path(options.plot, options.output, options.overwrite)  # another run may have drawn it meanwhile
        save_figure(figure, plot)
        print(f"Wrote {plot}.")
    return status


def draw_relaxations(frames: Iterator[Atoms]) -> "Figure":
    """The energy against the volume; or if any structure has none, in their order."""
    rows = [
        (
            atoms.info["freshet_status"],
            atoms.info["freshet_steps"],
            atoms.get_potential_energy() / len(atoms),
            atoms.get_volume() / len(atoms) if atoms.pbc.all() else None,
        )
        for atoms in frames
        if len(atoms)
    ]
    have_volumes = all(volume is not None for *_, volume in rows)
    figure = _figure(9, 4)
    energies, steps = figure.subplots(1, 2)
    for status, colour in _COLOURS.items():
        points = [(row[3] if have_volumes else place, row[2]) for place, row in enumerate(rows) if row[0] == status]
        if points:
            energies.scatter(*zip(*points, strict=True), s=12, color=colour, label=status, rasterized=True)
    energies.set(xlabel="volume (Å³/atom)" if have_volumes else "structure", ylabel="energy (eV/atom)")
    energies.legend()
    steps.hist([row[1] for row in rows], bins=30)
    steps.set(xlabel="steps", ylabel="structures")
    steps.yaxis.get_major_locator().set_params(integer=True)
    return figure


def draw_bands(frames: Iterator[Atoms]) -> "Figure":
    """The energy along each path, as ASE interpolates it from the images' energies and forces."""
    from ase.utils.forcecurve import fit_raw

    figure = _figure(7, 4.5)
    axes = figure.subplots()
    count = 0
    for source, band in itertools.groupby(frames, lambda atoms: atoms.info["freshet_source"]):
        images, count = list(band), count + 1
        energies = [image.get_potential_energy() for image in images]
        # Our images are not wrapped, so no minimum images are needed.
        fit = fit_raw(energies, [image.get_forces() for image in images], [image.positions for image in images])
        is_converged = images[0].info["freshet_status"] == "converged"
        label = _plain(source) + ("" if is_converged else " (not converged)")
        (line,) = axes.plot(fit.fit_path, fit.fit_energies, "-" if is_converged else "--", label=label)
        axes.plot(fit.path, fit.energies, "o", color=line.get_color(), markersize=4)
    axes.set(xlabel="distance along the path (Å)", ylabel="energy (eV)")
    if count <= _MOST_LABELS:
        axes.legend(fontsize="small")
    return figure


def draw_moduli(frames: Iterator[Atoms]) -> "Figure":
    points = [
        (atoms.info["freshet_bulk_modulus"], atoms.info["freshet_shear_modulus"], atoms.get_chemical_formula())
        for atoms in frames
        if atoms.info["freshet_stable"]
    ]
    figure = _figure(6, 4.5)
    axes = figure.subplots()
    axes.scatter([point[0] for point in points], [point[1] for point in points], s=14)
    for bulk, shear, formula in points if len(points) <= 3 * _MOST_LABELS else ():
        axes.annotate(formula, (bulk, shear), xytext=(4, 4), textcoords="offset points", fontsize="small")
    axes.set(xlabel="bulk modulus (GPa)", ylabel="shear modulus (GPa)", title="Stable crystals")
    return figure


def draw_phonons(folder: Path, frames: Iterator[Atoms]) -> "Figure":
    """The bands of the first crystals, along ASE's path for each lattice. `folder` is the output's."""
    import phonopy

    crystals = list(itertools.islice(frames, _MOST_PANELS))
    columns = min(3, len(crystals))
    rows = -(-len(crystals) // columns)
    figure = _figure(4.5 * columns, 3.5 * rows)
    for place, atoms in enumerate(crystals, 1):
        phonons: Any = phonopy.load(folder / atoms.info["freshet_phonopy"], is_nac=False, is_symmetry=False)
        cell = Cell(phonons.primitive.cell)
        path = cell.bandpath(npoints=300, pbc=atoms.pbc)
        distances, ticks, names = path.get_linear_kpoint_axis()
        phonons.run_qpoints(path.kpts)
        axes = figure.add_subplot(rows, columns, place)
        axes.plot(distances, phonons.qpoints.frequencies, color="tab:blue", linewidth=1)
        marks: dict[float, str] = {}
        for tick, name in zip(np.round(ticks, 6), names, strict=True):  # the path may jump
            marks[tick] = "|".join(filter(None, [marks.get(tick), name.replace("G", "Γ")]))
        axes.set_xticks(list(marks), list(marks.values()))
        axes.grid(axis="x")
        axes.axhline(0, color="grey", linewidth=0.5)
        title = f"{atoms.get_chemical_formula(empirical=True)}, {_plain(atoms.info['freshet_source'])}"
        axes.set(xlim=(0, distances[-1]), ylabel="frequency (THz)", title=title)
    return figure


def _plain(text: str) -> str:
    """Matplotlib reads mathematics between dollar signs, and hides a label that starts with an underscore."""
    return " " + text.replace("$", r"\$")


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    return Figure(figsize=(width, height), layout="constrained")

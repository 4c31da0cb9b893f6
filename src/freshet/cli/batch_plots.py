"""The plots of the batch commands. They are drawn from the finished output, so they cover a resumed run too."""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ase import Atoms

from freshet.cli import batch_command
from freshet.cli.plots import plot_path, save_figure
from freshet.io.result_frames import read_results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"converged": "tab:blue", "unconverged": "tab:red"}


def run_and_draw(
    options: argparse.Namespace,
    work: batch_command.Work,
    draw: Callable[[Iterator[Atoms]], "Figure"],
    also_written: Sequence[Path] = (),
) -> int:
    """Returns the exit status."""
    plot = plot_path(options.plot, options.output, options.overwrite)
    status, results = batch_command.run(options, work, also_written=[*also_written, *([plot] if plot else [])])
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


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    return Figure(figsize=(width, height), layout="constrained")

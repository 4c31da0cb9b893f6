"""Draws the energy and the temperature from a run's logs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from freshet.cli.plots import save_figure

_COLUMNS = (1, 2, 3, 5)
_LABELS = ("total energy (eV)", "potential energy (eV)", "temperature (K)")
_MOST_NAMED = 10  # replicas; beyond that, colours repeat


def draw_logs(logs: Sequence[Path], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import; it comes with ASE

    figure = Figure(figsize=(7, 7), layout="constrained")
    panels = figure.subplots(len(_LABELS), sharex=True)
    for replica, log in enumerate(logs):
        time, *quantities = np.loadtxt(log, usecols=_COLUMNS, ndmin=2, encoding="utf-8").T
        for axes, values in zip(panels, quantities, strict=True):
            axes.plot(time, values, linewidth=0.8, marker="." if len(time) == 1 else "", label=f"replica {replica}")
    for axes, label in zip(panels, _LABELS, strict=True):
        axes.set_ylabel(label)
        axes.ticklabel_format(useOffset=False)
    panels[-1].set_xlabel("time (ps)")
    if 1 < len(logs) <= _MOST_NAMED:
        figure.legend(handles=list(panels[0].lines), loc="outside upper center", ncols=5, frameon=False)
    save_figure(figure, path)

"""Draws the energy, the temperature and what else they have from a run's logs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from freshet.cli.plots import save_figure

_LABELS = {
    "total[eV]": "total energy (eV)",
    "potential[eV]": "potential energy (eV)",
    "T[K]": "temperature (K)",
    "volume[A^3]": "volume (Å³)",
    "conserved[eV]": "conserved (eV)",
    "deviation[eV/A]": "force deviation (eV/Å)",
}
_MOST_NAMED = 10  # replicas; beyond that, colours repeat


def draw_logs(logs: Sequence[Path], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import; it comes with ASE

    tables = list(map(_columns, logs))
    names = [name for name in _LABELS if name in tables[0]]
    figure = Figure(figsize=(7, 1 + 2 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True)
    for axes, name in zip(panels, names, strict=True):
        for replica, table in enumerate(tables):
            time = table["time[ps]"]
            axes.plot(time, table[name], linewidth=0.8, marker="." * (len(time) == 1), label=f"replica {replica}")
        axes.set_ylabel(_LABELS[name])
        axes.ticklabel_format(useOffset=False)
    panels[-1].set_xlabel("time (ps)")
    if 1 < len(logs) <= _MOST_NAMED:
        figure.legend(handles=list(panels[0].lines), loc="outside upper center", ncols=5, frameon=False)
    save_figure(figure, path)


def _columns(log: Path) -> dict[str, NDArray[np.float64]]:
    lines = log.read_text(encoding="utf-8").splitlines()
    names = next(words[1:] for line in lines if (words := line.split())[:2] == ["#", "step"])
    rows = [line.split() for line in lines if not line.startswith("#")]
    return dict(zip(names, np.array(rows, float).reshape(-1, len(names)).T, strict=True))

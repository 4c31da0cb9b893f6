"""Draws our values against the references."""

from collections.abc import Sequence
from pathlib import Path

from freshet.cli.comparison import Errors
from freshet.cli.plots import save_figure


def draw_parity(quantities: Sequence[Errors], path: Path) -> None:
    from matplotlib.figure import Figure  # slow to import; it comes with ASE

    figure = Figure(figsize=(4 * len(quantities), 4.2), layout="constrained")
    for axes, errors in zip(figure.subplots(1, len(quantities), squeeze=False)[0], quantities, strict=True):
        points = errors.sample()
        margin = 0.05 * (points.max() - points.min()) or 1.0
        limits = (points.min() - margin, points.max() + margin)
        axes.plot(limits, limits, color="0.6", linewidth=0.8, zorder=0)
        axes.scatter(*points, s=12, alpha=0.6, linewidths=0, rasterized=True)
        axes.set(xlim=limits, ylim=limits, aspect="equal")
        axes.set(xlabel=f"reference ({errors.unit})", ylabel=f"model ({errors.unit})")
        figures = f"MAE {1000 * errors.mean_absolute:.3g}, RMSE {1000 * errors.root_mean_square:.3g}"
        axes.set_title(f"{errors.name}\n{figures} {errors.error_unit}", fontsize="medium")
    save_figure(figure, path)

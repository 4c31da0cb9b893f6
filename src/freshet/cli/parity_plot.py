"""Draws our values against the references."""

import io
from collections.abc import Sequence
from pathlib import Path

from freshet.cache import write_atomically
from freshet.cli.comparison import Errors
from freshet.errors import FreshetError

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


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
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        raise FreshetError(f"{path} can't be written: {error.strerror}.") from None

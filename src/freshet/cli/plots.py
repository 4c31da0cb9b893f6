"""The file that `--plot` writes."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from freshet.cache import write_atomically
from freshet.cli.options import user_path
from freshet.errors import FreshetError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".pdf", ".svg")


def plot_path(option: str | None, output: Path, overwrite: bool) -> Path | None:
    """`option` is None for no plot, and empty for one that is named after the output."""
    if option is None:
        return None
    path = user_path(option) if option else output.parent / f"{output.stem}.png"
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise FreshetError(f"--plot needs a file that ends in {', '.join(_SUFFIXES)}, not {path}.")
    if path.exists() and not overwrite:
        raise FreshetError(f"{path} exists already. Give --plot another name, or add --overwrite.")
    return path


def save_figure(figure: "Figure", path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=150)
    try:
        write_atomically(path, content.getvalue())
    except OSError as error:
        raise FreshetError(f"{path} can't be written: {error.strerror}.") from None

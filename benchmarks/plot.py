"""Draw time an atom against size from what compare.py printed. Needs matplotlib, which comes with ASE."""

import argparse
import re
from collections import defaultdict
from pathlib import Path

from engines import FRESHET
from matplotlib.figure import Figure

_ROW = re.compile(r"^cuda +(\S+) +(\d+) (\D+?) +\d+ +([\d.]+)", re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the output of compare.py")
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    table = options.table.read_text()
    curves: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
    rows = _ROW.findall(table)
    first_sizes = {(model, engine): atoms for model, atoms, engine, _ in reversed(rows)}
    swept = {(model, engine) for model, atoms, engine, _ in rows if atoms != first_sizes[model, engine]}
    for model, atoms, engine, microseconds in rows:
        if (model, engine) not in swept:
            continue
        curves[model][engine].setdefault(int(atoms), float(microseconds))
    gpu = re.search(r"GPU: ([^,]+)", table)
    if not (curves and gpu):
        parser.error(f"{options.table} holds no GPU timings at several sizes")

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (model, engines) in zip(panels, curves.items(), strict=True):
        for engine, points in engines.items():
            axes.loglog(
                *zip(*points.items(), strict=True), "o-", label=engine, color="C0" if engine == FRESHET else "0.5"
            )
        axes.set(title=f"{model} on one {gpu[1]}", xlabel="atoms")
        axes.grid(alpha=0.3)
        axes.legend()
    panels[0].set_ylabel("µs an atom, whole ASE call")
    figure.savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()

"""Measure weak scaling in LAMMPS: each rank has a GPU of its own, and a cube of hot SrTiO3 of the same size.

Run it once, inside a job that holds all the GPUs, from a folder that every node can read:

    python benchmarks/lammps_scaling.py --ranks 8 64 --launcher 'srun -n {ranks}'
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from hot_crystal import nearest_size
from lammps_runs import Bench, Grid, LammpsRun, add_options, hot_start, parse_options

from freshet.models.loading import load_model

_ROW = "{:>6} {:>11} {:>10} {:>10} {:>10} {:>10}  {}"


def _grid(ranks: int) -> Grid:
    """The most even one."""
    divisors = [number for number in range(1, ranks + 1) if ranks % number == 0]
    grids = ((x, y, ranks // (x * y)) for x, y in itertools.product(divisors, repeat=2) if ranks % (x * y) == 0)
    return min(grids, key=sum)


def _print_row(ranks: int, atoms: int, run: LammpsRun, one: LammpsRun, predicted: str) -> None:
    times = (f"{1000 * run.step_seconds:.2f}", f"{one.step_seconds / run.step_seconds:.1%}", predicted)
    print(_ROW.format(ranks, ranks * atoms, *times, f"{run.halo_bytes / ranks / 1e6:.1f}", run.route), flush=True)
    for warning in run.warnings:
        print(f"       {warning}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, nargs="+", required=True, help="the counts to compare with one rank")
    parser.add_argument("--atoms", type=int, default=40_000, help="for each rank, rounded to a cube (default: 40000)")
    parser.add_argument("--network", type=float, default=400, help="Gb/s a GPU, for the prediction (default: 400)")
    add_options(parser, device="cuda")
    options = parse_options(parser)
    if min(options.ranks) < 1 or options.network <= 0:
        parser.error("--ranks and --network must be positive")
    model, atoms = load_model(options.model), hot_start(nearest_size(options.atoms))
    print(f"{options.model} on {options.device}, float32, {len(atoms)} atoms a rank")
    print(_ROW.format("ranks", "atoms", "ms a step", "efficiency", "predicted", "MB a rank", "route"))
    with tempfile.TemporaryDirectory(prefix="lammps-scaling-", dir=".") as folder:
        bench = Bench(Path(folder), model, atoms, options)
        one = bench.run()
        domain = bench.domain(one, bench.run(halo="images"))
        _print_row(1, len(atoms), one, one, "")
        for ranks in sorted(set(options.ranks) - {1}):
            predicted = f"{domain.efficiency(ranks, options.network):.1%}" if options.device == "cuda" else ""
            _print_row(ranks, len(atoms), bench.run(_grid(ranks)), one, predicted)


if __name__ == "__main__":
    main()

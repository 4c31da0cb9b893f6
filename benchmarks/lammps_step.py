"""Time MD of hot SrTiO3 in LAMMPS on one device: against the core alone, and with halos that go through a route."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from ase import Atoms, units
from hot_crystal import nearest_size
from lammps_runs import SPRING, TIMESTEP, WARM_STEPS, Bench, add_options, hot_start, parse_options
from numpy.typing import NDArray
from scaling_prediction import ASSUMPTIONS, NETWORKS, RANKS, Domain

from freshet.core.devices import EngineSettings, make_engine
from freshet.models.loaded import LoadedModel
from freshet.models.loading import load_model

_HOTTEST = 10_000  # K
_ROW = "{:>7} {:>6} {:>9} {:>8} {:>8} {:>7} {:>8} {:>8} {:>7} {:>8} {:>8} {:>8} {:>7}"
_LEGEND = """\
images: one rank that sends its own periodic images through {route}, as if it had neighbours on all sides.
twice: one rank with twice the atoms. 2 ranks: the same atoms on two ranks, which share a GPU if there is only one."""


def _core_step_seconds(model: LoadedModel, atoms: Atoms, steps: int, options: argparse.Namespace) -> float:
    """Verlet's steps, as in LAMMPS, with only the engine's calls on the clock. Like LAMMPS, it omits the first few."""
    engine = make_engine(model.core, EngineSettings(options.device, "float32", options.threads))
    moving, timestep = atoms.copy(), TIMESTEP * units.fs
    call_seconds = []

    def forces() -> NDArray[np.float64]:
        start = time.perf_counter()
        results = engine.compute(moving.numbers, moving.positions, moving.cell.array, moving.pbc)
        call_seconds.append(time.perf_counter() - start)
        return SPRING * (atoms.positions - moving.positions) if options.springs else results.forces

    momenta, masses = atoms.get_momenta() + timestep / 2 * forces(), atoms.get_masses()[:, None]
    for _ in range(WARM_STEPS + steps):
        moving.positions += timestep * momenta / masses
        momenta += timestep * forces()
        if np.mean(momenta**2 / masses) > units.kB * _HOTTEST:
            raise SystemExit("The crystal explodes under this model. If its weights are random, add --springs.")
    return sum(call_seconds[-steps:]) / steps


def _measure(model: LoadedModel, size: int, options: argparse.Namespace) -> tuple[Domain, str]:
    """Prints a row. Also returns the route."""
    atoms = hot_start(size)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), model, atoms, options)
        core = _core_step_seconds(model, atoms, bench.steps, options)
        one, images = bench.run(), bench.run(halo="images")
        twice, two = bench.run(copies=(2, 1, 1)), bench.run((2, 1, 1))

    def cells(seconds: float, baseline: float) -> tuple[str, str]:
        return f"{1000 * seconds:.2f}", f"{seconds / baseline:.3f}"

    row = (
        *(size, bench.steps, one.rebuilds, f"{1000 * core:.2f}"),
        *(*cells(one.step_seconds, core), f"{one.share_in_core:.1%}"),
        *(*cells(images.step_seconds, one.step_seconds), f"{images.halo_bytes / 1e6:.2f}"),
        *(f"{1000 * twice.step_seconds:.2f}", *cells(two.step_seconds, twice.step_seconds)),
    )
    print(_ROW.format(*row), *two.warnings, sep="\n", flush=True)
    return bench.domain(one, images), two.route


def _print_prediction(domains: list[Domain]) -> None:
    print("\nA PREDICTION, not a measurement: the efficiency of weak scaling, by the number of GPUs")
    print(f"{'atoms a rank':>12} {'Gb/s a GPU':>12}", *(f"{ranks:>6}" for ranks in RANKS))
    for domain in domains:
        for network in NETWORKS:
            efficiencies = (f"{domain.efficiency(ranks, network):>6.1%}" for ranks in RANKS)
            print(f"{domain.atoms:>12} {network:>12}", *efficiencies)
    print(f"It assumes:\n{ASSUMPTIONS}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[5000], help="sizes, rounded to a cube (default: 5000)")
    add_options(parser, device="cpu")
    options = parse_options(parser)
    model, mover = load_model(options.model), "springs" if options.springs else "the model"
    print(f"{options.model} on {options.device}, float32, threads a rank: {options.threads}, atoms moved by {mover}")
    print(
        _ROW.format("", "", "", "core", "1 rank", "over", "spent", "images", "over", "MB", "twice", "2 ranks", "over")
    )
    units_row = ("ms", "ms", "core", "in core", "ms", "1 rank", "a step", "ms", "ms", "twice")
    print(_ROW.format("atoms", "steps", "rebuilds", *units_row))
    measured = [_measure(model, size, options) for size in sorted(set(map(nearest_size, options.atoms)))]
    print(_LEGEND.format(route=measured[0][1] or "no route"))
    if options.device == "cuda":
        _print_prediction([domain for domain, _ in measured])


if __name__ == "__main__":
    main()

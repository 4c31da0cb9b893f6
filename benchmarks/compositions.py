"""Time a loop over many compositions, as a ratio to repeated force calls on unchanged atoms.

With --all-pairs, time the start of a batch in which all pairs of the model's elements meet.
"""

import argparse
import itertools
import resource
import sys
import time
from collections.abc import Callable

import numpy as np
from ase import Atoms
from ase.build import bulk

from freshet import FreshetCalculator, _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.graph import State
from freshet.models.loading import load_model


def alloys(elements: list[int], count: int) -> list[Atoms]:
    """Rattled cells of 16 atoms, each with two to four of the elements."""
    rng, structures = np.random.default_rng(0), []
    for _ in range(count):
        atoms = bulk("Fe", "bcc", a=3.3, cubic=True).repeat(2)
        chosen = rng.choice(elements, min(int(rng.integers(2, 5)), len(elements)), replace=False)
        atoms.numbers = rng.permutation(np.resize(chosen, len(atoms)))
        atoms.rattle(0.05, rng=rng)
        structures.append(atoms)
    return structures


def all_pairs(elements: list[int]) -> list[Atoms]:
    """Cells of 16 atoms, one for each two groups of eight elements."""
    rng, structures = np.random.default_rng(0), []
    groups = [elements[first : first + 8] for first in range(0, max(9, len(elements)), 8)]
    for first, second in itertools.combinations(groups, 2):
        atoms = bulk("Fe", "bcc", a=3.3, cubic=True).repeat(2)
        atoms.numbers = rng.permutation(np.resize(first + second, len(atoms)))
        atoms.rattle(0.05, rng=rng)
        structures.append(atoms)
    return structures


def time_all_pairs(path: str, settings: EngineSettings, clock: Callable[[], float]) -> None:
    def seconds_for(structures: list[Atoms]) -> float:
        start, batch = clock(), _core.Batch(engine)
        for label, atoms in enumerate(structures):
            batch.add(label, atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, state=State(0, 1))
        while outcomes := batch.advance():
            if errors := [outcome.error for outcome in outcomes if outcome.error]:
                sys.exit(errors[0])
        return clock() - start

    start, model = clock(), load_model(path).core
    engine, structures = make_engine(model, settings), all_pairs(list(model.elements))
    seconds_for(structures)
    seconds, count = clock() - start, sum(map(len, structures))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{len(model.elements)} elements, {len(structures)} cells and {count} atoms, on {engine.description}")
    print(f"start: {seconds:.1f} s, with {engine.memory / 1e6:.0f} MB in the engine and {peak / 1e6:.0f} on the host")
    again = seconds_for(structures)
    for atoms in structures:
        atoms.numbers = np.resize(model.elements[:3], len(atoms))
    engine = make_engine(model, settings)
    seconds_for(structures)
    print(f"again: {1e6 * again / count:.1f} us an atom, {again / seconds_for(structures):.1f} times three elements'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use it with one thread")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--all-pairs", action="store_true")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    if options.all_pairs:
        time_all_pairs(options.model, EngineSettings(options.device, options.dtype, options.threads, False), clock)
        return
    calculator = FreshetCalculator(options.model, device=options.device, threads=options.threads, dtype=options.dtype)
    structures = alloys(load_model(options.model).core.elements, options.count)

    def milliseconds(atoms: Atoms) -> float:
        start = clock()
        calculator.get_property("forces", atoms)
        return 1e3 * (clock() - start)

    def force_call(atoms: Atoms) -> float:
        """Times the fourth call, by when a GPU replays a CUDA graph."""
        moved = atoms.copy()
        for seed in range(3):
            calculator.get_property("forces", moved)
            moved.rattle(0.01, seed=seed)
        return milliseconds(moved)

    first, second, calls = (np.mean(list(map(cost, structures))) for cost in (milliseconds, milliseconds, force_call))
    print(f"force call: {calls:.2f} ms")
    print(f"first time round: {first:.2f} ms a structure, {first / calls:.2f} times its force calls")
    print(f"second time round: {second:.2f} ms a structure, {second / calls:.2f} times its force calls")


if __name__ == "__main__":
    main()

"""Time a loop over many compositions, as a ratio to repeated force calls on unchanged atoms."""

import argparse
import time

import numpy as np
from ase import Atoms
from ase.build import bulk

from freshet import FreshetCalculator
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use it with one thread")
    options = parser.parse_args()
    calculator = FreshetCalculator(options.model, device=options.device, threads=options.threads, dtype="float32")
    structures = alloys(load_model(options.model).core.elements, options.count)
    clock = time.process_time if options.cpu_time else time.perf_counter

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

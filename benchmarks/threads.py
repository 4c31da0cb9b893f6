"""The CPU's speed with more threads, as a ratio to one thread in the same run.

The machine's own limit is that ratio for as many one-thread calculators that share nothing. It is below the number of
threads where they share physical cores, caches or a power budget.
"""

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from hot_crystal import HotCrystal
from measure import median_seconds

from freshet import FreshetCalculator


def _seconds(model: str, atoms: int, threads: int) -> float:
    """Seconds per atom."""
    crystal, calculator = HotCrystal(atoms), FreshetCalculator(model, device="cpu", threads=threads)
    return median_seconds(crystal, calculator, calls=2 + threads) / len(crystal.atoms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--atoms", type=int, default=5000)
    parser.add_argument("--threads", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    options = parser.parse_args()
    alone = _seconds(options.model, options.atoms, 1)
    print(f"1 thread: {alone * 1e6:.1f} us/atom")
    for threads in options.threads:
        together = _seconds(options.model, options.atoms, threads)
        with ThreadPoolExecutor(threads) as pool:
            apart = statistics.mean(pool.map(lambda _: _seconds(options.model, options.atoms, 1), range(threads)))
        ratios = f"{alone / together:.2f} times one thread; the machine's limit is {threads * alone / apart:.2f}"
        print(f"{threads} threads: {together * 1e6:.1f} us/atom, {ratios}", flush=True)


if __name__ == "__main__":
    main()

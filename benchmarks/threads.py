"""The CPU's speed with more threads, as a ratio to one thread in the same run."""

import argparse
import os

from hot_crystal import HotCrystal
from measure import median_seconds

from freshet import FreshetCalculator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--atoms", type=int, default=5000)
    parser.add_argument("--threads", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    options = parser.parse_args()
    crystal = HotCrystal(options.atoms)
    seconds = []
    for threads in [1, *options.threads]:
        calculator = FreshetCalculator(options.model, device="cpu", threads=threads)
        seconds.append(median_seconds(crystal, calculator, calls=2 + threads))
        per_atom = seconds[-1] / len(crystal.atoms) * 1e6
        print(f"{calculator}: {per_atom:.1f} us/atom, {seconds[0] / seconds[-1]:.2f} times one thread", flush=True)


if __name__ == "__main__":
    main()

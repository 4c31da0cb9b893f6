"""Phonons and elastic constants of real crystals, and the share of the time in which the device computes."""

import argparse
import time
import warnings
from unittest import mock

from varied_structures import crystals

import freshet
from freshet import _core
from freshet.batches import workflows
from freshet.core.jobs import Ending, advance


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--count", type=int, default=100, help="of crystals (default: 100)")
    add("--min-length", type=float, default=15.0, help="of the supercells, in A (default: 15)")
    add("--no-symmetry", action="store_true", help="give phonons symmetry=False")
    add("--jobs", nargs="+", default=["elastic", "phonons"], choices=["elastic", "phonons"])
    options = parser.parse_args()

    known = crystals()
    # A stride, so that a few crystals are of all kinds too.
    structures = [known[37 * place % len(known)] for place in range(options.count)]
    calculator = freshet.FreshetCalculator(options.model, options.device, "float64")
    freshet.evaluate(structures, calculator)
    in_core: list[float] = []

    def timed(batch: _core.Batch) -> list[Ending]:
        started = time.perf_counter()
        endings = advance(batch)
        in_core.append(time.perf_counter() - started)
        return endings

    mock.patch.object(workflows, "advance", timed).start()
    warnings.simplefilter("ignore")
    for job in options.jobs:
        in_core.clear()
        started = time.perf_counter()
        if job == "elastic":
            errors = [result.error for result in freshet.elastic(structures, calculator)]
        else:
            results = freshet.phonons(
                structures, calculator, min_length=options.min_length, symmetry=not options.no_symmetry
            )
            errors = [str(result) if isinstance(result, Exception) else None for result in results]
        seconds = time.perf_counter() - started
        share = f"{sum(in_core):.2f} s ({sum(in_core) / seconds:.0%}) of it in force calls"
        print(f"{job}: {errors.count(None)} of {len(structures)} crystals in {seconds:.2f} s, {share}", flush=True)
        for atoms, error in zip(structures, errors, strict=True):
            if error is not None:
                print(f"    {atoms.get_chemical_formula()}: {error}")


if __name__ == "__main__":
    main()

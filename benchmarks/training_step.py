"""Time a whole step of training SevenNet on energies, forces and stress, with each kind of convolution.

Run it in an environment that has sevenn, and for that peer OpenEquivariance. Each side has a process of its own. They
build their models and kernels together, and are then timed in turn, from the same weights on the same batches. A ratio
is a side's time over the first side's. The last losses should agree.
"""

import argparse
import contextlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

_SIDES = ["freshet", "openequivariance", "e3nn"]


def _in_worker(function: str, *arguments: object) -> Any:
    import training_side  # and with it torch, which this process can do without

    return getattr(training_side, function)(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="7net-0", help="a SevenNet checkpoint, or sevenn's name for one")
    parser.add_argument("--head")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--structures", type=int, nargs="+", default=[32, 128, 256], help="in a batch")
    parser.add_argument("--atoms", type=int, default=40, help="in each structure")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--sides", nargs="+", default=_SIDES, choices=_SIDES)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {side: stack.enter_context(ProcessPoolExecutor(1, spawn)) for side in options.sides}
        preparations = {side: worker.submit(_in_worker, "prepare", side, options) for side, worker in workers.items()}
        wait(preparations.values())
        print(f"{'convolution':<17} {'atoms':>6} {'edges':>8} {'ms/step':>9} {'ratio':>6} {'MiB':>7} {'last loss':>10}")
        first_seconds: dict[int, float] = {}
        for side, worker in workers.items():
            if error := preparations[side].exception():
                print(f"{side} failed: {error!r}", file=sys.stderr)
                continue
            for count in options.structures:
                atoms, edges, figures = worker.submit(_in_worker, "measure", count).result()
                row = "out of memory"
                if figures is not None:
                    seconds, memory, loss = figures
                    ratio = seconds / first_seconds.setdefault(count, seconds)
                    row = f"{seconds * 1e3:9.1f} {ratio:6.2f} {memory >> 20:>7} {loss:10.5f}"
                print(f"{side:<17} {atoms:>6} {edges:>8} {row}", flush=True)


if __name__ == "__main__":
    main()

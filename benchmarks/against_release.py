"""Time this Freshet against another installation of it, such as the last release, in one run.

Each side runs in a process of its own. They compile their kernels side by side, and are then timed in turn.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from hot_crystal import HotCrystal, strontium_titanate
from measure import median_seconds

_ALLOY = [13, 22, 23, 24, 25, 26, 27, 28, 29, 42]
_MD_STEPS, _MD_INTERVAL = 500, 100


def _alloy(size: int) -> Atoms:
    atoms: Atoms = bulk("Ni", "fcc", a=3.7, cubic=True).repeat(round((size / 4) ** (1 / 3)))
    atoms.numbers = np.random.default_rng(0).choice(_ALLOY, len(atoms))
    return atoms


def _md_step_seconds(model: str, device: str, size: int, timestep: float) -> float:
    import freshet

    moments: list[float] = []
    freshet.md(
        strontium_titanate(size),
        model,
        _MD_STEPS,
        ensemble="langevin",
        temperature=1000,
        friction=1,
        timestep=timestep,
        interval=_MD_INTERVAL,
        callback=lambda *_: moments.append(time.perf_counter()),
        device=device,
        seed=0,
    )
    return (moments[-1] - moments[1]) / (_MD_STEPS - _MD_INTERVAL)


def _measure(model: str, device: str, works: list[str], calls: int) -> list[float]:
    import freshet

    calculator, seconds = freshet.FreshetCalculator(model, device), []
    for work in works:
        kind, size, *timestep = work.split(":")
        if kind == "md":
            seconds.append(_md_step_seconds(model, device, int(size), float(timestep[0]) if timestep else 1))
            continue
        crystal = HotCrystal(_alloy(int(size)) if kind == "alloy" else int(size))
        seconds.append(median_seconds(crystal, calculator, min(calls, max(3, 200_000 // int(size)))))
    return seconds


def _in_process(folder: str | None, *job: object) -> list[float]:
    path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, __file__, "--measure", json.dumps(job)]
    return list(json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})))


def main() -> None:
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(_measure(*json.loads(sys.argv[2]))))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("baseline", metavar="FOLDER", help="holds the other package, as after `pip install --target FOLDER`")
    add("cases", metavar="MODEL=WORK,...", nargs="+", help="a work is call:ATOMS, alloy:ATOMS or md:ATOMS[:TIMESTEP]")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--calls", type=int, default=200, help="the most calls to time at a size (default: 200)")
    options = parser.parse_args()
    cases = [(model, works.split(",")) for model, _, works in (case.rpartition("=") for case in options.cases)]
    sides = (options.baseline, None)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [(side, model, options.device, works[:1], 1) for model, works in cases for side in sides]
        list(pool.map(lambda job: _in_process(*job), jobs))
    print(f"{'model':<24} {'work':<14} {'baseline ms':>12} {'ms':>10} {'ratio':>6}")
    for model, works in cases:
        before, after = (_in_process(side, model, options.device, works, options.calls) for side in sides)
        for work, old, new in zip(works, before, after, strict=True):
            print(f"{Path(model).name:<24} {work:<14} {old * 1e3:12.3f} {new * 1e3:10.3f} {old / new:6.2f}", flush=True)


if __name__ == "__main__":
    main()

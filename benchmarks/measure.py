"""Measures one engine in this process. compare.py starts it with that engine's interpreter."""

import ctypes
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from engines import CALCULATORS, PREPARATIONS
from hot_crystal import HotCrystal

_WARMUP_CALLS = 3  # TorchScript optimises during the first two
_FEWEST_CALLS = 3


@dataclass(frozen=True)
class Job:
    engine: str
    model: str
    device: str
    sizes: list[int]
    calls: int  # the most to time at each size; with none, memory is measured instead
    seconds: float  # stop timing a size after this long
    cpu_time: bool = False


@dataclass(frozen=True)
class Measurement:
    atoms: int
    call_seconds: list[float]
    forces: list[list[float]]  # after the warming calls, when every engine has the same positions
    used_bytes: int
    list_seconds: list[float] = field(default_factory=list)  # the part of each call that is in PREPARATIONS


def used_bytes(device: str) -> int:
    """Memory in use, as the operating system or the GPU's driver reports it. A GPU must be otherwise idle."""
    if device == "cuda":
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        return sum(map(int, subprocess.check_output(query).split())) * 2**20
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed after loading would be reused, and not counted
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def median_seconds(crystal: HotCrystal, calculator: Any, calls: int) -> float:
    crystal.atoms.calc = calculator
    return statistics.median([crystal.timed_call(step) for step in range(_WARMUP_CALLS + calls)][_WARMUP_CALLS:])


def _clocked(method: Callable[..., Any], clock: Callable[[], float], seconds: list[float]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started = clock()
        result = method(*arguments)
        seconds.append(clock() - started)
        return result

    return call


def _measure(job: Job, calculator: Any, size: int) -> Measurement:
    crystal = HotCrystal(size)
    crystal.atoms.calc = calculator
    for step in range(_WARMUP_CALLS):
        crystal.timed_call(step)
    if job.calls == 0:
        return Measurement(len(crystal.atoms), [], [], used_bytes(job.device))
    forces = crystal.atoms.get_forces()
    clock = time.process_time if job.cpu_time else time.perf_counter
    seconds: list[float] = []
    list_seconds: list[float] = []
    if name := PREPARATIONS.get(job.engine):
        setattr(calculator, name, _clocked(getattr(calculator, name), clock, list_seconds))
    while len(seconds) < job.calls and (len(seconds) < _FEWEST_CALLS or sum(seconds) < job.seconds):
        seconds.append(crystal.timed_call(_WARMUP_CALLS + len(seconds), clock))
    return Measurement(len(crystal.atoms), seconds, forces.tolist(), 0, list(list_seconds))


def main(job: Job, output: Path) -> None:
    """Write a line for each size as it ends, so that running out of memory loses only the larger ones."""
    calculator = CALCULATORS[job.engine](job.model, job.device)
    with output.open("w") as file:
        for size in job.sizes:
            print(json.dumps(asdict(_measure(job, calculator, size))), file=file, flush=True)


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))

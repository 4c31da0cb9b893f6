"""Faults for worker processes, which import this module."""

import os
import signal
from pathlib import Path

from freshet.batches import worker

DEADLY_SIZE = 3  # atoms


def arm(folder, always=False):
    """From now on this process dies on any structure of the deadly size, and leaves a mark for each engine it makes."""
    run_jobs, make_engine = worker.run_jobs, worker.make_engine

    def deadly(engine, task, jobs):
        if always or any(len(job.numbers) == DEADLY_SIZE for job in jobs):
            os.kill(os.getpid(), signal.SIGKILL)
        return run_jobs(engine, task, jobs)

    def marking(*arguments):
        with Path(folder, f"engines-{os.getpid()}").open("a") as marks:
            marks.write("x")
        return make_engine(*arguments)

    worker.run_jobs, worker.make_engine = deadly, marking

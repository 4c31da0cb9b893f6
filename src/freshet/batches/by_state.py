"""Batches for a model that depends on charge and spin. An engine holds one state, so jobs are sorted by theirs."""

import functools
from collections.abc import Callable, Iterable, Iterator

from freshet.core.jobs import Ending, Job, Runner
from freshet.graph import State

# The atoms that are read ahead. A change of state costs a new engine, and waiting jobs cost memory.
_WINDOW = 500_000


def by_state(runner_for: Callable[[State], Runner], first: State) -> Runner:
    runner_for = functools.lru_cache(maxsize=1)(runner_for)
    runner_for(first)  # a device that can't be used fails now

    def run(jobs: Iterable[Job | Ending]) -> Iterator[Ending]:
        waiting: dict[State, list[Job]] = {}
        atoms = 0
        for job in jobs:
            if isinstance(job, Ending):
                yield job
                continue
            assert job.state is not None
            waiting.setdefault(job.state, []).append(job)
            atoms += len(job.numbers)
            if atoms > _WINDOW:
                fullest = max(waiting, key=lambda state: _atoms_in(waiting[state]))
                atoms -= _atoms_in(waiting[fullest])
                yield from runner_for(fullest)(waiting.pop(fullest))
        for state, group in waiting.items():
            yield from runner_for(state)(group)

    return run


def _atoms_in(jobs: list[Job]) -> int:
    return sum(len(job.numbers) for job in jobs)

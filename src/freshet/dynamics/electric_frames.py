"""The charges, dipoles and Born charges of a run's frames."""

from collections.abc import Sequence

from freshet import _core
from freshet.core import jobs
from freshet.dynamics.replica import Origin
from freshet.graph import Floats, State
from freshet.models.born_charges import BornCharges
from freshet.structures import electric
from freshet.structures.snapshot import Snapshot


class ElectricFrames:
    """It uses the engine of the dynamics, between its runs. A model with no such outputs gives empty results."""

    def __init__(
        self,
        engine: _core.Engine,
        origins: Sequence[Origin],
        states: Sequence[State | None],
        born_charges: BornCharges | None,
    ) -> None:
        self._engine, self._origins, self._states, self._born_charges = engine, origins, states, born_charges
        self._names = [name for name in electric.PROPERTIES if engine.output_width(name)]
        self._steps: list[int] = []
        self._results: list[dict[str, Floats]] = [{} for _ in origins]

    def of(self, frames: Sequence[_core.Frame]) -> list[dict[str, Floats]]:
        if self._names and (steps := [frame.step for frame in frames]) != self._steps:
            structures = [
                Snapshot.of_arrays(origin.numbers, frame.positions, frame.cell, origin.pbc, state)
                for origin, frame, state in zip(self._origins, frames, self._states, strict=True)
            ]
            self._results, self._steps = (
                list(map(self._in_ase_terms, structures, self._outputs(structures, frames))),
                steps,
            )
        return self._results

    def _outputs(self, structures: Sequence[Snapshot], frames: Sequence[_core.Frame]) -> list[dict[str, Floats]]:
        # The latest force call was that of a lone replica's frame. Of several, some may have got there earlier.
        if len(frames) == 1 and not frames[0].stopped:
            return [{name: self._engine.read_output(name, len(frames[0].positions)) for name in self._names}]
        queue = (jobs.Job(index, *each.arrays(), state=each.state) for index, each in enumerate(structures))
        values = {
            ending.label: ending.values for ending in jobs.feed(_core.Batch(self._engine, outputs=self._names), queue)
        }
        return [found.outputs if (found := values[index]) else {} for index in range(len(structures))]

    def _in_ase_terms(self, structure: Snapshot, outputs: dict[str, Floats]) -> dict[str, Floats]:
        results = electric.electric_results(outputs, structure.coordinates(), electric.charge_of(structure.state))
        if self._born_charges and outputs:
            results[electric.BORN_CHARGES] = self._born_charges.mean(structure)
        return results

"""Each layer's node features. They come from a graph and an engine of their own, so force calls pay nothing."""

import numbers

import numpy as np

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.graph import Floats, State, model_file
from freshet.models.loading import LoadedModel
from freshet.structures.snapshot import Snapshot


def check_layer_count(count: object) -> None:
    if not isinstance(count, numbers.Integral) or not (int(count) == -1 or int(count) >= 1):
        raise ValueError(f"num_layers must be a whole number from 1 on, or -1 for all layers, not {count!r}.")


class Describer:
    """Runs a FeatureGraph."""

    def __init__(self, model: LoadedModel, settings: EngineSettings) -> None:
        self._model, self._settings = model, settings
        self._engine: _core.Engine | None = None
        self._state: State | None = None
        outline = model_file.read_outline(model.content)
        self._blocks = [(block["channels"], block["degree"]) for block in outline["values"][outline["energy"]]]
        self._layer_sizes: list[int] = outline["layer_sizes"]

    def describe(self, structure: Snapshot, invariants_only: bool, layers: int) -> Floats:
        if self._engine is None or self._state != structure.state:
            self._engine = None  # frees the old one's memory first
            self._engine = make_engine(self._model.in_state(structure.state).core, self._settings)
            self._state = structure.state
        rows = self._engine.compute_features(*structure.arrays())
        columns, start = [], 0
        for channels, degree in self._blocks[: None if layers == -1 else sum(self._layer_sizes[:layers])]:
            size = channels * (2 * degree + 1)
            if degree == 0 or not invariants_only:
                # The core goes by component, and e3nn by channel.
                columns.append(start + np.arange(size).reshape(-1, channels).T.ravel())
            start += size
        return rows.take(np.concatenate(columns), axis=1)

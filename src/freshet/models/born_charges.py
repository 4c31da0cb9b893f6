"""Born effective charges: the derivatives of the dipole by the positions.

Along a periodic direction, the position r_i of a charge that flows is taken from the atom j that moves, as
sin(k (r_i - r_j)) / k with the cell's longest wave (Zhong et al., npj Comput. Mater. 11, 384). That does not depend on
which images are given, and converges as the cell grows.
"""

from collections.abc import Sequence

import numpy as np
from ase.geometry import minkowski_reduce

from freshet import _core
from freshet.core.devices import EngineSettings, make_engine
from freshet.errors import ModelError
from freshet.graph import Floats
from freshet.structures.electric import charge_of, shifted_charges
from freshet.structures.snapshot import Snapshot


class BornCharges:
    """Has an engine of its own for each model. Raises ModelError if one gives no dipole."""

    def __init__(self, models: Sequence[_core.Model], settings: EngineSettings, gpu: int = 0) -> None:
        require_dipoles(models)
        self._engines = [make_engine(model.for_gradients("multipoles"), settings, gpu) for model in models]

    def of_each(self, structure: Snapshot) -> list[Floats]:
        return [_born_charges(engine, structure) for engine in self._engines]

    def mean(self, structure: Snapshot) -> Floats:
        return np.asarray(np.mean(self.of_each(structure), axis=0))


def require_dipoles(models: Sequence[_core.Model]) -> None:
    if not all(model.output_width("multipoles") for model in models):
        raise ModelError("Born charges need a model that gives a dipole, such as mace-polar-1-s or mace-mdp.")


def _born_charges(engine: _core.Engine, structure: Snapshot) -> Floats:
    """[atoms, dipole's axis, position's axis], in e. The engine is one for gradients of the output "multipoles"."""
    numbers, positions, cell, pbc = structure.arrays()
    if not len(numbers):
        return np.zeros((0, 3, 3))
    multipoles = engine.compute_output("multipoles", numbers, positions, cell, pbc, state=structure.state)

    def gradient(of_charges: Floats, of_dipoles: Floats) -> Floats:
        weights = np.zeros((len(numbers), 4))
        weights[:, 0], weights[:, 1:] = of_charges - of_charges.mean(), of_dipoles
        used = weights[:, : multipoles.shape[1]]
        if not used.any():
            return np.zeros((len(numbers), 3))
        return engine.compute_gradient(used, numbers, positions, cell, pbc, state=structure.state)

    # The waves of a skewed basis are not the longest.
    vectors = np.asarray(minkowski_reduce(cell, pbc)[0])[pbc]
    fractions = positions @ np.linalg.pinv(vectors)
    heights = np.zeros_like(positions) if pbc.all() else positions - fractions @ vectors
    result = shifted_charges(multipoles, charge_of(structure.state))[:, None, None] * np.eye(3)
    for axis, unit in enumerate(np.eye(3)):
        result[:, axis] += gradient(heights[:, axis], unit)
    for vector, angles in zip(vectors, 2 * np.pi * fractions.T, strict=True):
        sines, cosines = np.sin(angles), np.cos(angles)
        flow = cosines[:, None] * gradient(sines, np.zeros(3)) - sines[:, None] * gradient(cosines, np.zeros(3))
        result += vector[:, None] * flow[:, None] / (2 * np.pi)
    return result

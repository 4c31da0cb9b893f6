"""The constraints that join atoms, fixed bonds and FixCom, at a run's start. From then on the core holds them."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from freshet.dynamics.replica import Origin
from freshet.errors import StructureError

# With each equation scaled to 1, one that follows from the others has a pivot of about the ridge.
_RIDGE, _LEAST_PIVOT = 1e-12, 1e-7
_TOLERANCE, _MOST_ITERATIONS = 1e-10, 100  # of a length, as in the core
_SHAKEN = 0.05  # A


class Equations:
    """The constraints, to first order about some positions.

    Attributes:
        rank: How many are independent.
        residuals: Of each, in A^2.
    """

    def __init__(self, origin: Origin, positions: NDArray[np.float64]) -> None:
        constraints, atoms = origin.constraints, len(positions)
        bonds, self.positions, self._masses = constraints.bonds, positions, origin.masses[:, None]
        ends = bonds[:, :2].astype(int)
        vectors = positions[ends[:, 1]] - positions[ends[:, 0]] + bonds[:, 3:] @ origin.start_cell
        places = (np.repeat(np.arange(len(bonds)), 6), (3 * ends[:, :, None] + np.arange(3)).ravel())
        gradients = sparse.csr_matrix((np.hstack([-vectors, vectors]).ravel(), places), (len(bonds), 3 * atoms))
        self.residuals = ((vectors**2).sum(axis=1) - bonds[:, 2] ** 2) / 2
        self.are_met = bool((np.abs(self.residuals) < _TOLERANCE * bonds[:, 2] ** 2).all())
        if constraints.fixes_centre:
            gradients = sparse.vstack([gradients, sparse.kron(self._masses.T / self._masses.sum(), np.eye(3))])
            self.residuals = np.append(self.residuals, np.zeros(3))
        blocks = constraints.projectors() / self._masses[:, None]
        mobility = sparse.bsr_matrix((blocks, np.arange(atoms), np.arange(atoms + 1)), (3 * atoms, 3 * atoms))
        self._gradients, self._responses = gradients.tocsr(), (mobility @ gradients.T).tocsr()
        matrix = self._gradients @ self._responses
        # An equation among atoms that can't move along it is left with rounding errors alone.
        if_free = self._gradients.power(2) @ np.repeat(1 / origin.masses, 3)
        acts = matrix.diagonal() > _RIDGE * if_free
        self._scales = acts / np.sqrt(np.where(acts, matrix.diagonal(), 1))
        scaled = sparse.diags(self._scales) @ matrix @ sparse.diags(self._scales)
        self._factors = splu((scaled + _RIDGE * sparse.identity(len(acts))).tocsc(), diag_pivot_thresh=0)
        self.rank = int((self._factors.U.diagonal() > _LEAST_PIVOT).sum())

    @classmethod
    def solved(cls, origin: Origin) -> "Equations":
        """About the nearest positions that have the bonds' lengths. Raises StructureError."""
        equations = cls(origin, origin.start_positions)
        shift = np.random.default_rng(0).normal(0, _SHAKEN, origin.start_positions.shape)
        if (
            equations.rank < len(equations.residuals)
            and cls(origin, origin.start_positions + origin.constraints.free_part(shift)).rank > equations.rank
        ):
            raise StructureError(
                "Fixed bonds can't hold a molecule exactly straight or flat, since they don't resist the start of a "
                "bend. Free the bonds that span it, such as the one between the ends of CO2."
            )
        for _ in range(_MOST_ITERATIONS):
            if equations.are_met:
                return equations
            equations = cls(origin, equations.positions + equations._correction(equations.residuals))
        raise StructureError("The atoms can't be brought to the lengths in FixBondLengths. Check its bondlengths.")

    def allowed_momenta(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        for _ in range(2):  # the second time removes what the ridge has left
            momenta = momenta + self._masses * self._correction(self._gradients @ (momenta / self._masses).ravel())
        return momenta

    def _correction(self, residuals: NDArray[np.float64]) -> NDArray[np.float64]:
        """The least change, weighted by mass, that removes them."""
        multipliers = self._scales * self._factors.solve(self._scales * residuals)
        change: NDArray[np.float64] = -(self._responses @ multipliers).reshape(-1, 3)
        return change

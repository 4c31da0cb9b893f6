"""The motion that counts as heat: that which the constraints allow, about the centre of mass."""

import numpy as np
from ase import units
from numpy.typing import NDArray

from freshet.dynamics.replica import Origin


class DegreesOfFreedom:
    """Along a direction in which nothing anchors the replica, the total momentum is conserved and takes no heat.

    With `free_centre_of_mass`, the thermostat acts on that momentum too, and it counts. Raises StructureError.

    Attributes:
        is_sound: Whether the masses, positions and cell are fit to compute with.
        start_positions: The origin's, moved if need be to give fixed bonds their lengths.
    """

    def __init__(self, origin: Origin, free_centre_of_mass: bool = False) -> None:
        self._masses, self._constraints = origin.masses[:, None], origin.constraints
        arrays = (origin.masses, origin.start_positions, origin.start_cell)
        self.is_sound = bool((origin.masses > 0).all()) and all(np.isfinite(array).all() for array in arrays)
        has_atoms, fixes_centre = len(origin.masses) > 0, bool(self._constraints.fixes_centre)
        are_joined = self.is_sound and has_atoms and (fixes_centre or len(self._constraints.bonds) > 0)
        self._equations = None
        if are_joined:
            from freshet.dynamics.holonomic import Equations  # scipy's solvers are slow to import

            self._equations = Equations.solved(origin)
        self.start_positions = self._equations.positions if self._equations else origin.start_positions
        self._may_conserve = has_atoms and not (fixes_centre or free_centre_of_mass)
        self._conserved = self._constraints.free_translations() * self._may_conserve
        coordinates = np.einsum("iaa->", self._constraints.projectors()) - np.trace(self._conserved)
        self.count: int = round(float(coordinates)) - (self._equations.rank if self._equations else 0)

    def drift(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        """The velocity of the centre of mass, along the directions in which it is conserved."""
        velocity: NDArray[np.float64] = self._conserved @ momenta.sum(axis=0) / (self._masses.sum() or 1)
        return velocity

    def allowed_momenta(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        """The part that obeys the constraints at the start."""
        free = self._constraints.free_part(momenta)
        return self._equations.allowed_momenta(free) if self._equations else free

    def thermal_momenta(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        """Of momenta that obey the constraints."""
        return momenta - self._masses * self.drift(momenta)

    def kinetic_energy(self, momenta: NDArray[np.float64]) -> float:
        return float((self.thermal_momenta(momenta) ** 2 / self._masses).sum()) / 2

    def temperature(self, momenta: NDArray[np.float64]) -> float:
        return float(2 * self.kinetic_energy(momenta) / (units.kB * self.count)) if self.count else 0.0

    def draw(self, temperature: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Maxwell-Boltzmann momenta, scaled to exactly this temperature."""
        momenta = self.allowed_momenta(rng.standard_normal((len(self._masses), 3)) * np.sqrt(self._masses))
        # A spring may be slack, and a drift would then carry a slab into its wall.
        loose = self._constraints.free_translations(with_springs=False) * self._may_conserve
        if self.count > round(np.trace(loose - self._conserved)):
            momenta = momenta - self._masses * (loose @ momenta.sum(axis=0)) / self._masses.sum()
        momenta = self.thermal_momenta(momenta)
        scale = float(np.sqrt(temperature / self.temperature(momenta))) if self.count else 0.0
        return scale * momenta

"""The motion that counts as heat: that of the free coordinates, about the centre of mass."""

import numpy as np
from ase import units
from numpy.typing import NDArray

from freshet.dynamics.replica import Origin


class DegreesOfFreedom:
    """Along an axis on which no atom is fixed, the total momentum is conserved, and so it takes no share of the heat.

    With `free_centre_of_mass`, the thermostat acts on that momentum too, and it counts.
    """

    def __init__(self, origin: Origin, free_centre_of_mass: bool = False) -> None:
        self._masses, self._fixed = origin.masses[:, None], origin.fixed
        self._conserved = ~self._fixed.any(axis=0) & (len(self._masses) > 0 and not free_centre_of_mass)
        self.count = int((~self._fixed).sum() - self._conserved.sum())

    def drift(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        """The velocity of the centre of mass, along the axes on which it is conserved."""
        velocity: NDArray[np.float64] = np.zeros(3)
        np.divide(momenta.sum(axis=0), self._masses.sum(), out=velocity, where=self._conserved)
        return velocity

    def thermal_momenta(self, momenta: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(self._fixed, 0.0, momenta - self._masses * self.drift(momenta))

    def kinetic_energy(self, momenta: NDArray[np.float64]) -> float:
        return float((self.thermal_momenta(momenta) ** 2 / self._masses).sum()) / 2

    def temperature(self, momenta: NDArray[np.float64]) -> float:
        return float(2 * self.kinetic_energy(momenta) / (units.kB * self.count)) if self.count else 0.0

    def draw(self, temperature: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Maxwell-Boltzmann momenta, scaled to exactly this temperature."""
        momenta = self.thermal_momenta(rng.standard_normal(self._fixed.shape) * np.sqrt(self._masses))
        scale = float(np.sqrt(temperature / self.temperature(momenta))) if self.count else 0.0
        return scale * momenta

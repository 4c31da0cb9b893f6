"""The unit of energy of a model whose file does not record it."""

from ase import units

from freshet.errors import ModelError
from freshet.graph import Graph
from freshet.importers.assembly import add_sum

ENERGY_UNITS = {"eV": 1.0, "kcal/mol": units.kcal / units.mol}
# The core reads this note too.
_NOTE, _ASSUMED = "unit", "assumed to be eV"


def assume_electron_volts(graph: Graph) -> None:
    graph.about[_NOTE] = _ASSUMED


def state_energy_unit(graph: Graph, unit: str) -> None:
    if graph.about.get(_NOTE) != _ASSUMED:
        raise ModelError("Its unit of energy is known, and is converted if need be. Leave --energy-unit out.")
    graph.energy = add_sum(graph, [graph.energy], ENERGY_UNITS[unit])
    graph.offsets *= ENERGY_UNITS[unit]
    graph.about[_NOTE] = f"stated to be {unit}"

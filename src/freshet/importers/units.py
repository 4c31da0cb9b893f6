"""The unit of energy of a model whose file does not record it."""

from freshet.core.energy_units import ENERGY_UNITS
from freshet.errors import ModelError
from freshet.graph import Graph
from freshet.importers.assembly import add_sum


def assume_electron_volts(graph: Graph) -> None:
    graph.unit_is_assumed = True
    graph.about["unit"] = "assumed to be eV"


def state_energy_unit(graph: Graph, unit: str) -> None:
    if not graph.unit_is_assumed:
        raise ModelError(
            "Its unit of energy is known, and is converted if need be. Leave --energy-unit out, or energy_unit=."
        )
    graph.energy = add_sum(graph, [graph.energy], ENERGY_UNITS[unit])
    graph.offsets *= ENERGY_UNITS[unit]
    graph.unit_is_assumed = False
    graph.about["unit"] = f"stated to be {unit}"

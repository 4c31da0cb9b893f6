"""Built-in structures."""

from collections.abc import Callable

from ase import Atoms


def hafnia() -> Atoms:
    """96 atoms of monoclinic HfO2."""
    from ase.spacegroup import crystal  # slow to import

    sites = [(0.276, 0.040, 0.208), (0.074, 0.332, 0.347), (0.449, 0.758, 0.480)]
    cell = crystal(["Hf", "O", "O"], sites, spacegroup=14, cellpar=[5.12, 5.18, 5.29, 90, 99.2, 90])
    return Atoms(cell.numbers, cell.positions, cell=cell.cell, pbc=True) * (2, 2, 2)  # type: ignore[no-any-return]


EXAMPLES: dict[str, Callable[[], Atoms]] = {"example:HfO2": hafnia}

"""Built-in structures."""

from collections.abc import Callable

from ase import Atoms

from freshet.cli.options import user_path
from freshet.errors import StructureError
from freshet.io.structure_files import read_structure


def hafnia() -> Atoms:
    """96 atoms of monoclinic HfO2."""
    from ase.spacegroup import crystal  # slow to import

    sites = [(0.276, 0.040, 0.208), (0.074, 0.332, 0.347), (0.449, 0.758, 0.480)]
    cell = crystal(["Hf", "O", "O"], sites, spacegroup=14, cellpar=[5.12, 5.18, 5.29, 90, 99.2, 90])
    return Atoms(cell.numbers, cell.positions, cell=cell.cell, pbc=True) * (2, 2, 2)  # type: ignore[no-any-return]


EXAMPLES: dict[str, Callable[[], Atoms]] = {"example:HfO2": hafnia}


def structure_named(name: str) -> Atoms:
    """The last frame of that file or, if there is none, the example of that name."""
    path = user_path(name)
    if path.exists():
        return read_structure(path)
    for example, build in EXAMPLES.items():
        if example.lower() == name.lower():
            return build()
    raise StructureError(f"There is no file {name}. Give a structure file, or {' or '.join(EXAMPLES)}.")

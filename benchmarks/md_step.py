"""Time a step of `freshet.md` on hot SrTiO3 with each thermostat, barostat and constraint, beside ASE's loop."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.constraints import FixBondLengths, FixCom, FixedLine, FixedPlane, Hookean
from ase.md.langevin import Langevin
from hot_crystal import strontium_titanate

import freshet

_TEMPERATURE, _FRICTION = 1000, 10  # K, 1/ps
_INTERVAL = 10


def _in_freshet(atoms: Atoms, options: argparse.Namespace, **settings: Any) -> tuple[float, Atoms]:
    """Seconds per step, after the first frames."""
    moments = []
    (last,) = freshet.md(
        [atoms],
        steps=options.steps + 2 * _INTERVAL,
        interval=_INTERVAL,
        callback=lambda *_: moments.append(time.perf_counter()),
        device=options.device,
        seed=0,
        **{"model": options.model, "temperature": _TEMPERATURE * options.inertia} | settings,
    )
    return (moments[-1] - moments[2]) / options.steps, last


def _in_ase(atoms: Atoms, options: argparse.Namespace) -> float:
    atoms.calc = freshet.FreshetCalculator(options.model, options.device)
    thermostat = {"temperature_K": _TEMPERATURE * options.inertia, "friction": _FRICTION / (1000 * units.fs)}
    dynamics = Langevin(atoms, units.fs, fixcm=False, **thermostat)
    dynamics.run(2)
    started = time.perf_counter()
    dynamics.run(options.steps)
    return float((time.perf_counter() - started) / options.steps)


def _bonds(atoms: Atoms, count: int) -> FixBondLengths:
    """So many among the titanium and the three oxygens of each cell. Three form a triangle, as in water."""
    titanium, oxygen = (np.flatnonzero(atoms.symbols == symbol) for symbol in ("Ti", "O"))
    corners = np.column_stack([titanium, oxygen.reshape(-1, 3)])
    edges = [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3)][:count]
    return FixBondLengths(corners[:, edges].reshape(-1, 2))


def _cases(atoms: Atoms, options: argparse.Namespace, folder: str) -> dict[str, tuple[list[Any], dict[str, Any]]]:
    """The constraints and the settings of each row."""
    langevin, nvt = {"ensemble": "langevin", "friction": _FRICTION}, {"ensemble": "nvt"}
    npt, count = langevin | {"ensemble": "npt", "barostat_time": 10}, len(atoms)
    ramp = {0: _TEMPERATURE * options.inertia, options.steps: 0.9 * _TEMPERATURE * options.inertia}
    guides = [FixedLine(range(0, count, 10), (1, 2, 3)), FixedPlane(range(1, count, 10), (1, 2, 3))]
    springs = [Hookean(atom, atoms.positions[atom], 1, 0.1) for atom in range(0, count, 5)]
    return {
        "Langevin": ([], langevin),
        "Langevin, with files": ([], langevin | {"output": Path(folder, "md")}),
        "NVE": ([], {}),
        "NVT, with a ramp": ([], nvt | {"temperature": ramp}),
        "NPT iso": ([], npt),
        "NPT aniso, Bussi": ([], npt | {"thermostat": "bussi", "friction": None, "barostat": "aniso"}),
        "NPT tri": ([], npt | {"barostat": "tri"}),
        "NPT in a plane": ([], npt | {"barostat": "tri", "barostat_axes": "ab"}),
        "FixCom, lines and planes": ([FixCom(), *guides], langevin),
        "Hookean on a fifth": (springs, langevin),
        "3 joined bonds, NVT": ([_bonds(atoms, 3)], nvt),
        "3 joined bonds, Langevin": ([_bonds(atoms, 3)], langevin),
        "3 joined bonds, NPT tri": ([_bonds(atoms, 3)], npt | {"barostat": "tri"}),
        "4 joined bonds, NVT": ([_bonds(atoms, 4)], nvt),
        "5 joined bonds, NVT": ([_bonds(atoms, 5)], nvt),
        "committee of two": ([], langevin | {"model": [options.model] * 2, "max_force_deviation": 1}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--repeat", type=int, nargs=3, default=[5, 4, 2], help="of the five-atom cell (default: 5 4 2)")
    add("--steps", type=int, default=1000)
    add("--inertia", type=float, default=1, help="scales masses and temperature, to keep random weights from exploding")
    add("--only", metavar="WORD", nargs="+", help="time the rows whose names hold one of these, besides Langevin")
    options = parser.parse_args()
    atoms = strontium_titanate(5).repeat(options.repeat)
    atoms.set_masses(atoms.get_masses() * options.inertia)

    atoms.rattle(0.01)  # in a small perfect cell, a bond could join either of two images
    print(f"{options.model} on {options.device}, {len(atoms)} atoms, a frame every {_INTERVAL} steps")
    seconds: dict[str, float] = {}
    ends: dict[str, Atoms] = {}

    def is_wanted(name: str) -> bool:
        return name == "Langevin" or not options.only or any(word in name for word in options.only)

    def show(name: str) -> None:
        print(
            f"{name:<26} {seconds[name] * 1000:8.3f} ms a step, {seconds[name] / seconds['Langevin']:5.2f} of Langevin"
        )

    with tempfile.TemporaryDirectory() as folder:
        for name, (constraints, settings) in _cases(atoms, options, folder).items():
            if is_wanted(name):
                seconds[name], ends[name] = _in_freshet(Atoms(atoms, constraint=constraints), options, **settings)
                show(name)
    if is_wanted(name := "Langevin in ASE"):
        seconds[name] = _in_ase(ends["Langevin"], options)
        show(name)


if __name__ == "__main__":
    main()

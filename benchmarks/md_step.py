"""Time a step of `freshet.md` on hot SrTiO3, with and without output files, beside ASE's loop over the calculator."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from ase import Atoms, units
from ase.md.langevin import Langevin
from hot_crystal import strontium_titanate

import freshet

_TEMPERATURE, _FRICTION = 1000, 10  # K, 1/ps
_INTERVAL = 10


def _in_freshet(atoms: Atoms, options: argparse.Namespace, ensemble: str, **more: Any) -> tuple[float, Atoms]:
    """Seconds per step, after the first frames."""
    moments = []
    (last,) = freshet.md(
        [atoms],
        options.model,
        options.steps + 2 * _INTERVAL,
        ensemble=ensemble,
        temperature=_TEMPERATURE * options.inertia,
        friction=None if ensemble == "nve" else _FRICTION,
        interval=_INTERVAL,
        callback=lambda *_: moments.append(time.perf_counter()),
        device=options.device,
        seed=0,
        **more,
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--repeat", type=int, nargs=3, default=[5, 4, 2], help="of the five-atom cell (default: 5 4 2)")
    add("--steps", type=int, default=1000)
    add("--inertia", type=float, default=1, help="scales masses and temperature, to keep random weights from exploding")
    options = parser.parse_args()
    atoms = strontium_titanate(5).repeat(options.repeat)
    atoms.set_masses(atoms.get_masses() * options.inertia)

    seconds = {}
    seconds["Langevin"], hot = _in_freshet(atoms, options, "langevin")
    seconds["NVE"], _ = _in_freshet(atoms, options, "nve")
    with tempfile.TemporaryDirectory() as folder:
        seconds["Langevin, with files"], _ = _in_freshet(atoms, options, "langevin", output=Path(folder, "md"))
    in_ase = seconds["Langevin in ASE"] = _in_ase(hot, options)
    print(f"{options.model} on {options.device}, {len(atoms)} atoms, a frame every {_INTERVAL} steps")
    for name, step in seconds.items():
        print(f"{name:<21} {step * 1000:8.3f} ms a step, {in_ase / step:5.2f} times ASE's speed")


if __name__ == "__main__":
    main()

"""Relax small cells with `freshet.relax` and with TorchSim, and compare an atom's step with one in a large system."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from hot_crystal import HotCrystal
from measure import median_seconds
from varied_structures import cells

import freshet

_FMAX, _STEPS = 0.05, 500
_ROW = "{:<9} {:<6} {:>9} {:>8} {:>13} {:>10} {:>13} {:>9} {:>14}"


def _torchsim(options: argparse.Namespace, optimizer: str) -> dict[str, list[float]] | None:
    path = os.pathsep.join(filter(None, [options.torchsim_path, os.environ.get("PYTHONPATH")]))
    job = {"model": options.model, "device": options.device, "count": options.count, "optimizer": optimizer}
    job |= {"fmax": _FMAX, "steps": _STEPS, "batch_atoms": options.torchsim_atoms}
    with tempfile.NamedTemporaryFile("r") as output:
        command = [options.torchsim_python, Path(__file__).with_name("torchsim_relax.py"), json.dumps(job), output.name]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
        if done.returncode:
            print("TorchSim failed:", *done.stderr.splitlines()[-15:], sep="\n    ", file=sys.stderr)
        return None if done.returncode else json.load(output)


def _print_row(engine: str, optimizer: str, count: int, seconds: float, atom_steps: int, *more: str) -> None:
    figures = (f"{seconds:.2f}", f"{count / seconds:.1f}", atom_steps, f"{seconds / atom_steps * 1e6:.2f}")
    print(_ROW.format(engine, optimizer, *more[:1], *figures, *more[1:]).rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name; TorchSim runs SevenNet checkpoints only")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--count", type=int, default=2000, help="of cells (default: 2000)")
    add("--large", type=int, default=20480, help="atoms in the large system (default: 20480)")
    add("--optimizers", nargs="+", default=["lbfgs", "fire"], choices=["lbfgs", "fire"])
    add("--no-peers", action="store_true", help="time Freshet alone")
    add("--torchsim-python", default=sys.executable, metavar="PYTHON", help="its interpreter (default: this one)")
    add("--torchsim-path", metavar="FOLDERS", help="put first on its PYTHONPATH")
    add("--torchsim-atoms", type=int, default=16000, help="in its batch, which spares it the search (default: 16000)")
    options = parser.parse_args()

    structures, crystal = cells(options.count), HotCrystal(options.large)
    sizes = np.array([len(atoms) for atoms in structures])
    large = median_seconds(crystal, freshet.FreshetCalculator(options.model, options.device), 5) / len(crystal.atoms)
    print(f"{crystal.atoms.calc}: {large * 1e6:.2f} us an atom in {len(crystal.atoms)} atoms of SrTiO3")
    crystal.atoms.calc = None
    print(f"{len(sizes)} cells of {sizes.min()} to {sizes.max()} atoms, {sizes.mean():.0f} on average")
    print(
        _ROW.format(
            "", "", "converged", "seconds", "structures/s", "atom-steps", "us/atom-step", "/ large", ""
        ).rstrip()
    )
    for optimizer in options.optimizers:
        started = time.perf_counter()
        results = freshet.relax(
            structures, options.model, _FMAX, True, _STEPS, optimizer=optimizer, device=options.device
        )
        seconds, atom_steps = time.perf_counter() - started, sizes @ [result.steps + 1 for result in results]
        converged = str(sum(result.converged for result in results))
        _print_row(
            "Freshet", optimizer, len(sizes), seconds, atom_steps, converged, f"{seconds / atom_steps / large:.2f}", ""
        )
        if options.no_peers or not (peer := _torchsim(options, optimizer)):
            continue
        peer_seconds, peer_atom_steps, peer_converged = peer["totals"]
        gaps = np.abs(np.array([result.energy for result in results], float) - peer["energies"]) / sizes
        note = f"{peer_seconds / seconds:.1f} times as long; median |dE| {np.median(gaps) * 1000:.2f} meV/atom"
        _print_row("TorchSim", optimizer, len(sizes), peer_seconds, int(peer_atom_steps), str(peer_converged), "", note)


if __name__ == "__main__":
    main()

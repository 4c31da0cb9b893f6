"""Time a LAMMPS step of hot SrTiO3 without D3, with the pair style's, and with LAMMPS's own overlaid."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from freshet.cache import write_atomically
from freshet.graph.content import pieces_of
from freshet.lammps import plugin_path
from freshet.models.loading import load_model

_MODEL = "model.freshet Sr Ti O"
_STYLES = {
    "none": "pair_style freshet device {device}\npair_coeff * * " + _MODEL,
    "freshet": "pair_style freshet device {device} dispersion d3bj xc pbe\npair_coeff * * " + _MODEL,
    # The same cutoffs, 60 and 40 Bohr.
    "lammps": "pair_style hybrid/overlay freshet device {device} dispersion/d3 bj pbe 31.75 21.17\n"
    f"pair_coeff * * freshet {_MODEL}\npair_coeff * * dispersion/d3 Sr Ti O\nneigh_modify one 20000 page 200000",
}
# Springs move the atoms, so that a model with random weights serves too.
_DECK = """\
plugin load "{plugin}"
units metal
lattice custom 3.94 basis 0 0 0 basis 0.5 0.5 0.5 basis 0.5 0.5 0 basis 0.5 0 0.5 basis 0 0.5 0.5
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 3 box
create_atoms 3 box basis 1 1 basis 2 2
mass 1 87.62
mass 2 47.867
mass 3 15.999
{style}
neighbor 1.0 bin
neigh_modify every 1 delay 0 check yes
timestep 0.002
velocity all create 2000 7
fix motion all nve
fix discard all setforce 0 0 0
fix springs all spring/self 2.0
run {steps}
"""
_ROW = "{:>7} {:>6} {:>8} {:>9} {:>10} {:>7} {:>12}"


def _run(folder: Path, deck: str, ranks: int) -> tuple[float, int]:
    """Returns the seconds of the run, and how often LAMMPS rebuilt its lists."""
    (folder / "in.lmp").write_text(deck)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = ["mpirun", "-np", str(ranks), "lmp", "-in", "in.lmp"]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    except FileNotFoundError:
        raise SystemExit('There is no mpirun. Run `pip install ".[lammps]"`.') from None
    if done.returncode:
        raise SystemExit(f"LAMMPS failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    (seconds,), (rebuilds,) = (
        re.findall(pattern, done.stdout) for pattern in (r"Loop time of (\S+)", r"list builds = (\d+)")
    )
    return float(seconds), int(rebuilds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="7net-0", help="a file or a name (default: 7net-0)")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="with one GPU, the ranks share it (default: cpu)")
    add("--cells", type=int, nargs="+", default=[4], help="along an edge, of 5 atoms each (default: 4)")
    add("--ranks", type=int, default=1, help="(default: 1)")
    add("--steps", type=int, default=20, help="of 2 fs (default: 20)")
    add("--overlay", action="store_true", help="time LAMMPS's own D3 too, which takes milliseconds an atom")
    options = parser.parse_args()
    if min(options.ranks, options.steps, *options.cells) < 1:
        parser.error("--cells, --ranks and --steps must be at least 1")

    print(f"{options.model} on {options.device}, float32")
    print(_ROW.format("atoms", "ranks", "D3", "rebuilds", "ms a step", "ratio", "D3 us/atom"))
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(Path(scratch, "model.freshet"), pieces_of(load_model(options.model).content))
        for cells in options.cells:
            atoms, steps = 5 * cells**3, {}
            for name in list(_STYLES)[: 2 + options.overlay]:
                style = _STYLES[name].format(device=options.device)
                deck = _DECK.format(plugin=plugin_path(), cells=cells, style=style, steps=options.steps)
                seconds, rebuilds = _run(Path(scratch), deck, options.ranks)
                step = steps[name] = seconds / options.steps
                added = (step - steps["none"]) / atoms
                figures = (f"{1e3 * step:.2f}", f"{step / steps['none']:.2f}", f"{1e6 * added:.2f}")
                print(_ROW.format(atoms, options.ranks, name, rebuilds, *figures), flush=True)


if __name__ == "__main__":
    main()

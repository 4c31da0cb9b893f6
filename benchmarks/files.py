"""Time reading and writing extended XYZ against ASE, and `freshet eval` against `freshet.evaluate`."""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

import freshet
from freshet import cli
from freshet.io.structure_files import structures_in
from freshet.io.xyz_writer import frame_text


def training_set(count: int, size: int) -> Iterator[Atoms]:
    """Rattled cells of TiO and SrO, of `size` atoms on average, labelled as for MACE with random numbers."""
    rng = np.random.default_rng(0)
    crystals = [bulk("TiO", "rocksalt", a=4.2), bulk("SrO", "rocksalt", a=5.16)]
    repeats = [(2, 2, max(1, round(size * share / 8))) for share in (0.8, 1.2)]
    cells = [crystal.repeat(repeat) for crystal in crystals for repeat in repeats]
    for index in range(count):
        atoms = cells[index % len(cells)].copy()
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.01, (3, 3))), scale_atoms=True)
        atoms.positions += rng.normal(0, 0.05, (len(atoms), 3))
        atoms.info = {"config_type": "bulk", "REF_energy": rng.normal(-100, 5), "REF_stress": rng.normal(0, 0.01, 6)}
        atoms.arrays["REF_forces"] = rng.normal(size=(len(atoms), 3))
        yield atoms


def _with_results(atoms: Atoms) -> Atoms:
    copy: Atoms = atoms.copy()
    forces = atoms.arrays["REF_forces"] / 3
    energy, stress = atoms.info["REF_energy"] / 3, atoms.info["REF_stress"] / 3
    copy.calc = SinglePointCalculator(
        copy, energy=energy, free_energy=energy, energies=forces[:, 0], forces=forces, stress=stress
    )
    return copy


def _fastest(works: list[Callable[[], object]], repeats: int, clock: Callable[[], float]) -> list[float]:
    """The least seconds that each takes. They take turns, so that a busy spell of the machine hits all."""

    def seconds(work: Callable[[], object]) -> float:
        started = clock()
        work()
        return clock() - started

    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _against_ase(source: Path, structures: list[Atoms], repeats: int) -> None:
    target, results = source.with_name("written.extxyz"), list(map(_with_results, structures))

    def write() -> None:
        with target.open("w") as file:
            file.writelines(frame_text(atoms, {}) for atoms in results)

    works: list[Callable[[], object]] = [
        lambda: sum(len(read()) for read in structures_in(source)),
        lambda: sum(map(len, ase.io.iread(source))),
        write,
        lambda: ase.io.write(target, results),
    ]
    times = np.array(_fastest(works, repeats, time.process_time)).reshape(2, 2) / len(structures) * 1e6
    for name, (ours, theirs) in zip(("read", "write", "both"), [*times, times.sum(axis=0)], strict=True):
        print(f"{name:<6}{ours:7.0f} us of CPU time a structure, {theirs:7.0f} in ASE: {ours / theirs:.2f} of ASE's")


def _against_function(source: Path, structures: list[Atoms], options: argparse.Namespace) -> None:
    arguments = ["eval", str(source), "--model", options.model, "--device", options.device, "--overwrite"]

    def command() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
            status = cli.main([*arguments, "--output", str(source.with_name("evaluated.extxyz"))])
        if status:
            raise SystemExit(messages.getvalue())

    def function() -> None:
        freshet.evaluate(structures, options.model, device=options.device)

    freshet.evaluate(structures[:4], options.model, device=options.device)  # converts the model and compiles kernels
    times = _fastest([command, function], options.repeats, time.perf_counter)
    for name, seconds in zip(("freshet eval", "freshet.evaluate"), times, strict=True):
        print(f"{name:<17}{len(structures) / seconds:7.0f} structures a second on {options.device}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", help="a file or a name, with O, Ti and Sr (default: time only the files)")
    add("--device", default="cuda", choices=["cpu", "cuda"])
    add("--count", type=int, default=20000, help="of cells for the model (default: 20000)")
    add("--ase-count", type=int, default=1000, help="of them for the comparison with ASE (default: 1000)")
    add("--atoms", type=int, default=20, help="in a cell, on average (default: 20)")
    add("--repeats", type=int, default=3, help="of each timing, of which the fastest counts (default: 3)")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        source, structures = Path(folder, "set.extxyz"), list(training_set(options.ase_count, options.atoms))
        print(f"Cells of {np.mean(list(map(len, structures))):.0f} atoms on average, with ASE {ase.__version__}")
        ase.io.write(source, structures)
        _against_ase(source, structures, options.repeats)
        if options.model:
            structures = list(training_set(options.count, options.atoms))
            ase.io.write(source, structures)
            _against_function(source, structures, options)


if __name__ == "__main__":
    main()

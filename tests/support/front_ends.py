"""Every way to give Freshet a structure but LAMMPS. Each returns its last structure with the results, or raises
FreshetError. Some write files into the working directory."""

import contextlib
import functools
import io
import os
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator

import freshet
from freshet import FreshetCalculator, FreshetError, _core
from freshet.cli import main


def calculator(atoms, model, **options):
    atoms.calc = FreshetCalculator(model, **options)
    atoms.get_forces()
    return atoms


def committee(atoms, model, **options):
    return calculator(atoms, [model, model], **options)


def _only(results):
    (result,) = results
    if result.error:
        assert result.energy is None and result.atoms.calc is None
        raise FreshetError(result.error)
    return result.atoms


def evaluate(atoms, model, **options):
    return _only(freshet.evaluate(atoms, model, **options))


def relax(atoms, model, **options):
    return _only(freshet.relax(atoms, model, steps=2, **options))


def md(atoms, model, **options):
    return freshet.md(atoms, model, 2, timestep=0.01, seed=0, **options)


def _command(words, output, atoms, model, **options):
    ase.io.write("in.traj", atoms)
    flags = [f"--{name}={value}" for name, value in options.items()]
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        status = main([*words, "in.traj", f"--model={model}", "--overwrite", *flags])
    if status == 3:  # the structure has failed, not the run
        assert ase.io.read(output).calc is None
        raise FreshetError(ase.io.read(output).info["freshet_error"])
    if status != 0:
        raise FreshetError(messages.getvalue())
    return ase.io.read(output)


def eval_command(*arguments, **options):
    return _command(["eval", "-o", "out.xyz"], "out.xyz", *arguments, **options)


def relax_command(*arguments, **options):
    return _command(["relax", "--steps=2", "-o", "out.xyz"], "out.xyz", *arguments, **options)


def md_command(*arguments, **options):
    return _command(["md", "--steps=2", "--timestep=0.01", "--seed=0"], "md.traj", *arguments, **options)


@functools.cache
def _c_caller():
    folder, package = tempfile.TemporaryDirectory(), Path(_core.__file__).parent
    source, program = Path(__file__).with_name("c_caller.c"), Path(folder.name, "c_caller")
    flags = ["-std=c99", "-I", package / "include", "-L", package, "-lfreshet", f"-Wl,-rpath,{package}"]
    subprocess.run([os.environ.get("CC", "cc"), source, "-o", program, *flags], check=True)
    return program, folder  # which lasts for as long as it is held


def c_api(atoms, model, dtype="float32", **_):
    given = np.concatenate([[len(atoms)], atoms.pbc, atoms.cell.array.flat, atoms.numbers, atoms.positions.flat])
    command = [_c_caller()[0], model, str(int(dtype == "float64"))]
    done = subprocess.run(command, input=" ".join(map(repr, given.tolist())), capture_output=True, text=True)
    if done.returncode in (2, 3):  # a bad model or structure
        raise FreshetError(done.stderr)
    assert done.returncode == 0, done.stderr
    totals, rows = np.split(np.array(done.stdout.split(), float), [7])
    energies, forces = np.split(rows.reshape(-1, 4), [1], axis=1)
    stress = totals[1:] / atoms.get_volume() if atoms.cell.rank == 3 else None
    atoms.calc = SinglePointCalculator(atoms, energy=totals[0], energies=energies[:, 0], forces=forces, stress=stress)
    return atoms


FUNCTIONS = [calculator, committee, evaluate, relax, md]
COMMANDS = [eval_command, relax_command, md_command]

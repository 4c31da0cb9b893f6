"""Runs one release's own commands, and records its results for every file that they write.

train_mace.py PACKAGES FOLDER [OPTION...]

With options for mace_run_train, it trains. With none, it exports the *.model that is already in the folder.
"""

import contextlib
import importlib
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from ase.stress import full_3x3_to_voigt_6_stress

sys.path.insert(0, sys.argv[1])
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # old releases predate torch's safe default

from mace.tools import CheckpointHandler
from mace_weights import batch_of, enliven, structures

COMMON = (
    "--name=trained --train_file=small.xyz --valid_fraction=0.34 --energy_key=REF_energy --forces_key=REF_forces "
    "--stress_key=REF_stress --batch_size=2 --valid_batch_size=2 --max_num_epochs=1 --eval_interval=1 --device=cpu"
)


def write_data():
    """Random labels. Only large.xyz has carbon, which fine-tuning on small.xyz can then leave out."""
    generator = np.random.default_rng(0)
    for name, formula in {"small": "SiOHHSiO", "large": "SiOHHCO"}.items():
        frames = [structures()[0] for _ in range(6)]
        for atoms in frames:
            atoms.symbols = formula
            atoms.rattle(0.05, rng=generator)
            atoms.info.update(REF_energy=generator.normal(-30), REF_stress=generator.normal(0, 0.01, 6))
            atoms.arrays["REF_forces"] = generator.normal(0, 0.15, (len(atoms), 3))
        ase.io.write(f"{name}.xyz", frames)


def command(name, *arguments):
    torch.set_default_dtype(torch.float32)  # as in a new process
    with mock.patch.object(sys, "argv", [name, *arguments]), mock.patch("builtins.input", lambda _: "1"):
        importlib.import_module(f"mace.cli.{name}").main()


def has_command(name):
    return importlib.util.find_spec(f"mace.cli.{name}") is not None


def train(options):
    """A few steps leave the many-body terms tiny, so a new model's weights are redrawn just before it is saved."""
    load_latest = CheckpointHandler.load_latest

    def load_lively(handler, state, **keywords):
        epoch = load_latest(handler, state, **keywords)
        if not any(option.startswith("--foundation_model=") for option in options):
            enliven(state.model, structures(), seed=2)
        return epoch

    write_data()
    with mock.patch.object(CheckpointHandler, "load_latest", load_lively):
        command("run_train", *COMMON.split(), *options)


def export():
    path = "trained.model"
    heads = getattr(torch.load(path), "heads", [])
    if has_command("create_lammps_model"):
        with contextlib.suppress(RuntimeError):  # some releases can't script the blocks of MH-1 or OMOL
            command("create_lammps_model", path)
    if has_command("convert_device"):
        command("convert_device", path, "--output_file=moved.model")
    if has_command("select_head") and len(heads) > 1:
        command("select_head", path, f"--head_name={heads[-1]}", "--output_file=selected.model")


def write_results(path):
    """FILE.HEAD.traj for each head, in float64. TorchScript runs its own code."""
    torch.set_default_dtype(torch.float64)
    if path.name.endswith("-lammps.pt"):
        model = torch.jit.load(path).model.double()
    else:
        model = (torch.jit.load if "_compiled" in path.name else torch.load)(path).double()
    embedded = []  # MACE has this term in the energy, but leaves it out of the atoms' energies
    if hasattr(model, "embedding_readout"):
        model.embedding_readout.register_forward_hook(lambda _module, _inputs, output: embedded.append(output))
    for index, head in enumerate(getattr(model, "heads", [None])):
        frames = structures()
        for atoms in frames:
            periodic = bool(atoms.pbc.any())
            batch = {key: item for key, item in batch_of(model, [atoms]).items() if torch.is_tensor(item)}
            output = model(batch | {"head": torch.tensor([index])}, compute_stress=periodic)
            energy, energies, forces = (output[name].detach().numpy() for name in ("energy", "node_energy", "forces"))
            if embedded:
                energies = energies + embedded.pop()[:, index].detach().numpy()
            stress = full_3x3_to_voigt_6_stress(output["stress"][0].detach().numpy()) if periodic else None
            atoms.calc = SinglePointCalculator(
                atoms, energy=energy.item(), energies=energies, forces=forces, stress=stress
            )
        ase.io.write(f"{path}.{head or 'Default'}.traj", frames)


def model_files():
    return sorted([*Path().glob("*.model"), *Path().glob("*-lammps.pt")])


def main(folder, *options):
    warnings.simplefilter("ignore")
    os.chdir(folder)
    with torch.jit.optimized_execution(False):  # optimising takes longer than these runs
        if options:
            train(options)
        export()
        for path in model_files():
            write_results(path)


if __name__ == "__main__":
    main(*sys.argv[2:])

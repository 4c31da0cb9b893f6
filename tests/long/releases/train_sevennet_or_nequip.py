"""Runs a release's own commands, and records what it computes with each file. Runs in that release's environment.

train_sevennet_or_nequip.py FOLDER TRAINING...

Each training's folder holds its training.json. Every step is a fork, which spares importing torch again.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import re
import sys
import warnings
from importlib import import_module, metadata
from pathlib import Path

import ase.io
import numpy as np
import torch
import yaml
from ase.neighborlist import neighbor_list
from trainings import amended

# torch_geometric patches torch in a way that breaks NequIP's exports.
SLOW_IMPORTS = {"sevenn": ["torch_geometric", "sklearn.linear_model"], "nequip": ["lightning", "torch._dynamo"]}


def write_settings(training):
    settings = training["settings"]
    if training["preset"]:
        presets = Path(import_module("sevenn").__file__).with_name("presets")
        preset = yaml.safe_load((presets / f"{training['preset']}.yaml").read_text())
        preset["data"] = {key: item for key, item in preset["data"].items() if not key.startswith("load_")}
        settings = amended(preset, settings)
    Path("input.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(settings)), sort_keys=False))


def run_command(command):
    sys.argv = [word.format(folder=Path.cwd()) for word in command.split()]
    (script,) = metadata.entry_points(group="console_scripts", name=sys.argv[0])
    script.load()()


def sevennet_results(file, structures):
    from sevenn import util

    try:
        from sevenn.calculator import SevenNetCalculator
    except ImportError:
        from sevenn.sevennet_calculator import SevenNetCalculator

    def widen(_module, _inputs, data):
        for key in ("x", "node_attr"):
            if key in data and data[key].is_floating_point():
                data[key] = data[key].double()

    # sevenn has no switch for float64, and its float32 rounding would hide a small fault.
    calculator = SevenNetCalculator(
        file["reference"], device="cpu", **({"modal": file["head"]} if file["head"] else {})
    )
    for module in calculator.model.double().children():
        module.register_forward_hook(widen)
    util.dtype_correct = functools.partial(util.dtype_correct, float_dtype=torch.float64)
    torch.set_default_dtype(torch.float64)
    for structure in structures:
        calculator.calculate(structure)
        yield calculator.results


def nequip_results(file, structures):
    path = file["reference"]
    if path.endswith(".zip"):
        from nequip.model import ModelFromPackage
        from nequip.utils.global_state import set_global_state

        set_global_state(**({"allow_tf32": False} if "allow_tf32" in set_global_state.__code__.co_varnames else {}))
        (model,) = ModelFromPackage(path).eval().values()
        notes = model.metadata
    else:
        notes = dict.fromkeys(("type_names", "r_max", "config"), b"")
        model = torch.jit.load(path, _extra_files=notes).eval()
        notes = {key: text.decode() for key, text in notes.items()}
    names, dtype = notes["type_names"].split(), torch.float64
    if notes.get("config"):  # from release 0.5 or 0.6
        dtype = getattr(torch, re.search(r"^default_dtype: (\w+)", notes["config"], re.MULTILINE)[1])
    torch.set_default_dtype(dtype)
    for structure in structures:
        receivers, senders, shifts = neighbor_list("ijS", structure, float(notes["r_max"]))
        floats = {"pos": structure.positions, "cell": structure.cell.array[None], "edge_cell_shift": shifts}
        integers = {
            "atom_types": list(map(names.index, structure.symbols)),
            "edge_index": np.stack([receivers, senders]),
        }
        data = {key: torch.tensor(item, dtype=dtype) for key, item in floats.items()}
        output = model(data | {key: torch.tensor(item) for key, item in integers.items()})
        output = {key: item.detach().double().numpy() for key, item in output.items()}
        results = {"energy": output["total_energy"].sum(), "energies": output["atomic_energy"].ravel()}
        results["forces"] = output["forces"]
        if "stress" in output:
            results["stress"] = output["stress"].ravel()[[0, 4, 8, 5, 2, 1]]
        yield results


def record(training, index):
    torch._C._set_graph_executor_optimize(False)  # optimising takes longer than these few calls
    compute = sevennet_results if training["preset"] else nequip_results
    found = {}
    for number, results in enumerate(compute(training["files"][index], ase.io.read("../structures.traj", ":"))):
        found |= {f"{name} {number}": item for name, item in results.items()}
    np.savez(f"results-{index}.npz", **found)


def in_fork(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode == 0


def main(folder, *names):
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(Path(folder, "packages")))
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # old releases predate torch's safe default
    torch.set_num_threads(1)
    for module in SLOW_IMPORTS[Path(folder).name.partition("-")[0]]:
        with contextlib.suppress(ImportError):
            import_module(module)
    for name in names:
        os.chdir(Path(folder, name))
        with open("log", "w") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        training = json.loads(Path("training.json").read_text())
        in_fork(write_settings, training)
        if all(in_fork(run_command, command) for command in training["commands"]):
            for index in range(len(training["files"])):
                in_fork(record, training, index)


if __name__ == "__main__":
    main(*sys.argv[1:])

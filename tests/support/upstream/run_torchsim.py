"""Runs Freshet under the real TorchSim. Arguments: the folder that holds Freshet, a model, and a folder to work in."""

import copy
import importlib.util
import json
import pickle
import shutil
import sys
import types
from importlib.metadata import version
from pathlib import Path

import ase.io
import torch

sys.path.append(sys.argv[1])
OLD = version("torch-sim-atomistic").startswith("0.3.")
if OLD and importlib.util.find_spec("vesin_torch"):
    # The last TorchSim for Python 3.11 imports this by a name that no build for our torch has.
    sys.modules["vesin.torch"] = importlib.import_module("vesin_torch")

import torch_sim as ts  # noqa: E402
from torch_sim.models import interface  # noqa: E402

from freshet import StructureError  # noqa: E402
from freshet.torchsim import FreshetModel  # noqa: E402

CPU = torch.device("cpu")
STATE_FIELDS = ("atomic_numbers", "system_idx", "positions", "cell", "pbc")


def outputs(model, structures):
    state = ts.io.atoms_to_state(structures, CPU, model.dtype)
    computed = model(state)
    assert all(tensor.dtype == model.dtype for tensor in computed.values())
    return {name: tensor.tolist() for name, tensor in computed.items()}


def relaxed(model, structures):
    method = {"optimizer": ts.optimizers.frechet_cell_fire} if OLD else {"optimizer": ts.Optimizer.fire}
    if not OLD:
        method["cell_filter"] = ts.CellFilter.frechet
    return ts.io.state_to_atoms(ts.optimize(structures, model, max_steps=10, **method))


def main(path, folder):
    crystals, molecules = (ase.io.read(folder / f"{name}.traj", ":") for name in ("crystals", "molecules"))
    model = FreshetModel(path, "cpu", torch.float64, threads=1)
    interface.validate_model_outputs(model, CPU, torch.float64)
    report = {}
    try:
        outputs(model, [crystals[0], ase.Atoms("U", cell=[3, 3, 3], pbc=True)])
    except StructureError as error:
        report["error"] = str(error)
    ions = ts.io.atoms_to_state(ase.io.read(folder / "ions.traj", ":"), CPU, torch.float64)
    # Older releases of TorchSim have no such fields, and newer ones read them from `info`.
    ions = types.SimpleNamespace(**{name: getattr(ions, name) for name in STATE_FIELDS})
    ions.charge, ions.spin = torch.tensor([0.0, -1.0, 0.0]), torch.tensor([0.0, 2.0, 3.0])
    report["ions"] = FreshetModel(folder / "charged.freshet", "cpu", torch.float64)(ions)["energy"].tolist()
    uma = FreshetModel(folder / "uma_s_1p2.pt", "cpu", torch.float64, head="omat")
    report["uma"] = outputs(uma, ase.io.read(folder / "uma.traj", ":"))
    for name in ("crystals", "molecules"):
        long_range = FreshetModel(folder / "long_range.freshet", "cpu", torch.float64)
        report[f"long-range {name}"] = outputs(long_range, ase.io.read(folder / f"{name}.traj", ":"))
    report["crystals"], report["molecules"] = outputs(model, crystals), outputs(model, molecules)
    report["float32"] = outputs(FreshetModel(path, threads=1, device="cpu"), crystals)
    report["deepcopy"] = outputs(copy.deepcopy(model), crystals)
    used = FreshetModel(shutil.copy(path, folder / "gone.freshet"), "cpu", torch.float64, threads=1)
    outputs(used, molecules)
    pickled = pickle.dumps(used)
    (folder / "gone.freshet").unlink()
    report["pickled"] = outputs(pickle.loads(pickled), crystals)
    ase.io.write(folder / "relaxed.traj", relaxed(model, crystals))
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[2], Path(sys.argv[3]))

"""Upstream's results for one structure: `upstream_script.py FOLDER` turns its request.json into answer.json.

This runs in the user's environment, which need not have Freshet. Packages are imported where they are used, so that a
missing one can be named. It is the only code in Freshet that lets a model file run.
"""

from __future__ import annotations

import functools
import json
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

_MACE_TYPES = {"PolarMACE": "PolarMACE", "AtomicDielectricMACE": "DipolePolarizabilityMACE"}
_COULOMB_EV, _COULOMB_KCAL = 14.399645, 332.06371


class Request(NamedTuple):
    family: str
    model: str
    head: str | None
    types: dict[str, str] | None
    structure: dict[str, Any]  # the arguments of ase.Atoms

    @property
    def atoms(self) -> Any:
        from ase import Atoms

        return Atoms(**self.structure)


class RefusalError(Exception):
    pass


def run_mace(request: Request) -> dict[str, Any]:
    if _is_torchscript(request.model):
        return _answer("torch", True, _mace_export(request))
    import torch
    from mace.calculators import MACECalculator

    model = torch.load(request.model, map_location="cpu", weights_only=False)
    kind = _MACE_TYPES.get(type(model).__name__)
    options = {
        "device": "cpu",
        "default_dtype": "float64",
        "head": request.head,
        **({"model_type": kind} if kind else {}),
    }
    calculator, atoms = MACECalculator(models=model.double(), **options), request.atoms
    latent: dict[str, Any] = {}
    if hasattr(model, "les"):
        model.register_forward_hook(lambda _model, _inputs, output: latent.update(charges=output.get("latent_charges")))
        if atoms.pbc.any() and atoms.cell.handedness < 0:  # which upstream would sum as an open structure
            atoms.set_cell(-atoms.cell.array)
    calculator.calculate(atoms)
    names = ("energy", "forces", "stress", "charges", "dipole", "polarizability")
    results = {name: (latent | calculator.results).get(name) for name in names}
    return _answer("mace-torch", True, {name: value for name, value in results.items() if value is not None})


def _mace_export(request: Request) -> dict[str, Any]:
    """mace-torch's calculator passes arguments that exports from before 0.3.13 lack, so this calls one directly."""
    import numpy as np
    import torch
    from ase.neighborlist import neighbor_list

    torch.set_default_dtype(torch.float64)
    atoms, export = request.atoms, _load_export(request.model)[0].double()
    model = export.model if export.original_name == "LAMMPS_MACE" else export
    heads = list(getattr(model, "heads", []))
    if len(heads) < 2:
        head = 0
    elif request.head is not None:
        head = heads.index(request.head)
    else:
        head = int(export.head) if hasattr(export, "head") else [name.lower() for name in heads].index("default")
    centres, others, shifts = neighbor_list("ijS", atoms, float(model.r_max))
    cell = atoms.cell.complete().array
    integers = {"edge_index": [centres, others], "batch": [0] * len(atoms), "ptr": [0, len(atoms)], "head": [head]}
    floats = {"positions": atoms.positions, "cell": cell, "unit_shifts": shifts, "shifts": shifts @ cell}
    floats["node_attrs"] = atoms.numbers[:, None] == model.atomic_numbers.numpy()
    floats |= {"total_charge": [atoms.info.get("charge", 0)], "total_spin": [atoms.info.get("spin", 1)]}
    data = {key: torch.tensor(np.array(item), dtype=torch.int64) for key, item in integers.items()}
    data |= {key: torch.tensor(np.array(item), dtype=torch.float64) for key, item in floats.items()}
    output = model(data, compute_stress=True)
    return {"energy": output["energy"].sum(), "forces": output["forces"], "stress": _voigt(output["stress"][0])}


def run_sevennet(request: Request) -> dict[str, Any]:
    if _is_torchscript(request.model):
        return _answer("torch", False, _sevennet_export(request))
    import torch
    from sevenn import util
    from sevenn.calculator import SevenNetCalculator

    def widen_one_hots(_module: Any, _inputs: Any, data: Any) -> None:
        for key in ("x", "node_attr"):
            if key in data and data[key].is_floating_point():
                data[key] = data[key].double()

    # sevenn has no switch for float64, and its float32 rounding would hide a small fault.
    calculator = SevenNetCalculator(request.model, device="cpu", modal=request.head)
    for module in calculator.model.double().children():
        module.register_forward_hook(widen_one_hots)
    util.dtype_correct = functools.partial(util.dtype_correct, float_dtype=torch.float64)
    return _answer("sevenn", True, _calculate(calculator, request.atoms))


def _sevennet_export(request: Request) -> dict[str, Any]:
    """sevenn no longer loads its exports, so this calls one as its LAMMPS pair style does."""
    import numpy as np
    import torch
    from ase.neighborlist import neighbor_list

    atoms = request.atoms
    model, notes = _load_export(request.model, "chemical_symbols_to_index", "cutoff")
    symbols = notes["chemical_symbols_to_index"].split()
    centres, others, vectors, shifts = neighbor_list("ijDS", atoms, float(notes["cutoff"]))
    cell = atoms.cell.complete()
    integers = {"x": list(map(symbols.index, atoms.symbols)), "edge_index": np.array([centres, others])}
    integers |= {"num_atoms": [len(atoms)], "nlocal": [len(atoms)], "batch": [0] * len(atoms)}
    # Older exports take all but the edge vectors, and find the forces themselves.
    floats = {"edge_vec": vectors, "pos": atoms.positions, "pbc_shift": shifts}
    floats |= {"cell_lattice_vectors": cell.array, "cell_volume": cell.volume}
    data = {key: torch.tensor(item, dtype=torch.int64) for key, item in integers.items()}
    data |= {key: torch.tensor(item, dtype=torch.float32, requires_grad=True) for key, item in floats.items()}
    output = model(dict(data))
    energy = output["atomic_energy"].double().sum()
    if "inferred_force" in output:
        stress = -output["inferred_stress"].ravel()[[0, 1, 2, 4, 5, 3]]
        return {"energy": energy, "forces": output["inferred_force"], "stress": stress}
    slopes = torch.autograd.grad(energy, data["edge_vec"])[0].double().numpy()
    forces = np.zeros((len(atoms), 3))
    np.add.at(forces, centres, slopes)
    np.subtract.at(forces, others, slopes)
    return {"energy": energy, "forces": forces, "stress": _voigt(vectors.T @ slopes) / cell.volume}


def run_nequip(request: Request) -> dict[str, Any]:
    import torch

    is_export = _is_torchscript(request.model)
    model, values = _nequip_export(request) if is_export else _nequip_package(request)
    is_double = all(weights.dtype == torch.float64 for weights in model.parameters())
    unit = _nequip_energy_unit(model)
    return _answer("torch" if is_export else "nequip", is_double, {name: unit * each for name, each in values.items()})


def _nequip_package(request: Request) -> tuple[Any, dict[str, Any]]:
    from nequip.data.transforms import ChemicalSpeciesToAtomTypeMapper, NeighborListTransform
    from nequip.model.saved_models import ModelFromPackage
    from nequip.utils.global_state import set_global_state

    try:
        from nequip.integrations.ase import NequIPCalculator
    except ImportError:  # an older release
        from nequip.ase import NequIPCalculator

    set_global_state()
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "model.nequip.zip")  # nequip insists on this ending
        link.symlink_to(request.model)
        models = ModelFromPackage(str(link))
    model = (models[request.head] if request.head else next(iter(models.values()))).eval()
    names = model.metadata["type_names"].split()
    mapper = ChemicalSpeciesToAtomTypeMapper(
        model_type_names=names, chemical_species_to_atom_type_map=_nequip_types(request, names)
    )
    transforms = [mapper, NeighborListTransform(r_max=float(model.metadata["r_max"]))]
    return model, _calculate(NequIPCalculator(model, device="cpu", transforms=transforms), request.atoms)


def _nequip_export(request: Request) -> tuple[Any, dict[str, Any]]:
    """Each release of nequip loads only its own exports, so this calls one as their LAMMPS pair styles do."""
    import numpy as np
    import torch
    from ase.neighborlist import neighbor_list

    atoms = request.atoms
    model, notes = _load_export(request.model, "type_names", "r_max", "default_dtype")
    names = notes["type_names"].split()
    types = _nequip_types(request, names)
    centres, others, shifts = neighbor_list("ijS", atoms, float(notes["r_max"]))
    integers = {"atom_types": [names.index(types[symbol]) for symbol in atoms.symbols], "edge_index": [centres, others]}
    floats = {"pos": atoms.positions, "cell": atoms.cell.complete().array[None], "edge_cell_shift": shifts}
    dtype = getattr(torch, notes["default_dtype"] or "float64")
    torch.set_default_dtype(dtype)
    data = {key: torch.tensor(np.array(item), dtype=torch.int64) for key, item in integers.items()}
    output = model(data | {key: torch.tensor(item, dtype=dtype) for key, item in floats.items()})
    values = {"energy": output["total_energy"].sum(), "forces": output["forces"]}
    return model, values | ({"stress": _voigt(output["stress"].reshape(3, 3))} if "stress" in output else {})


def _nequip_types(request: Request, names: list[str]) -> dict[str, str]:
    if request.types is None and not set(request.atoms.symbols) <= set(names):
        raise RefusalError(
            f"NequIP must be told the elements of the types {', '.join(names)}. Add --types ELEMENT={names[0]},..."
        )
    return request.types or {symbol: symbol for symbol in request.atoms.symbols}


def _nequip_energy_unit(model: Any) -> float:
    """In eV. It shows only in a ZBL term's Coulomb constant, which is halved, and divided by any overall scale."""
    constant = 2.0
    for name, buffer in model.named_buffers():
        if name.endswith(("_qqr2exesquare", "scale_by")) and buffer.numel() == 1:
            constant *= float(buffer)
    return _COULOMB_EV / _COULOMB_KCAL if abs(constant - _COULOMB_KCAL) < 1e-3 else 1.0


def run_nequix(request: Request) -> dict[str, Any]:
    """nequix's calculator rounds to float32, and drops a slab's or wire's periodic images, so this calls its model."""
    import equinox
    import jax
    import jraph
    import numpy as np
    from nequix.data import atomic_numbers_to_indices, dict_to_graphstuple, preprocess_graph
    from nequix.model import load_model

    jax.config.update("jax_platforms", "cpu")
    model, config = load_model(request.model)
    jax.config.update("jax_enable_x64", True)  # after loading, which expects float32
    model = jax.tree.map(lambda weights: np.asarray(weights, np.float64), model)
    atoms = request.atoms
    inputs = preprocess_graph(atoms, atomic_numbers_to_indices(config["atomic_numbers"]), config["cutoff"], False)
    graph = dict_to_graphstuple(inputs | {"positions": atoms.positions, "cell": atoms.cell.complete().array})
    padded = jraph.pad_with_graphs(graph, n_node=len(atoms) + 1, n_edge=len(graph.senders) + 1)
    energy, forces, stress = map(np.asarray, equinox.filter_jit(model)(padded))
    return _answer("nequix", True, {"energy": energy[0], "forces": forces[: len(atoms)], "stress": _voigt(stress[0])})


def run_fairchem(request: Request) -> dict[str, Any]:
    import torch
    from fairchem.core import FAIRChemCalculator
    from fairchem.core.units.mlip_unit import load_predict_unit
    from fairchem.core.units.mlip_unit.api.inference import InferenceSettings

    atoms = request.atoms
    atoms.info = {key: int(atoms.info[key]) for key in ("charge", "spin") if key in atoms.info}
    # It has a float64 mode only in its later releases.
    is_double = hasattr(InferenceSettings, "base_precision_dtype")
    settings = InferenceSettings(base_precision_dtype=torch.float64) if is_double else "default"
    calculator = FAIRChemCalculator(load_predict_unit(request.model, settings, device="cpu"), task_name=request.head)
    return _answer("fairchem-core", is_double, _calculate(calculator, atoms))


def _is_torchscript(path: str) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _load_export(path: str, *keys: str) -> tuple[Any, dict[str, str]]:
    import torch

    notes = dict.fromkeys(keys, b"")
    model = torch.jit.load(path, map_location="cpu", _extra_files=notes)
    return model.eval(), {key: text.decode() for key, text in notes.items()}


def _calculate(calculator: Any, atoms: Any) -> dict[str, Any]:
    calculator.get_forces(atoms)
    return {name: calculator.results[name] for name in ("energy", "forces", "stress") if name in calculator.results}


def _voigt(tensor: Any) -> Any:
    return ((tensor + tensor.T) / 2)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]


def _answer(distribution: str, is_double: bool, values: dict[str, Any]) -> dict[str, Any]:
    code = "the export's own code on " * (distribution == "torch")
    return {
        "maker": f"{code}{distribution} {metadata.version(distribution)}, cpu, float{64 if is_double else 32}",
        "is_double": is_double,
        "values": {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()},
    }


def _run_in_torch(request: Request) -> dict[str, Any]:
    import torch

    run = {"MACE": run_mace, "SevenNet": run_sevennet, "NequIP": run_nequip, "Allegro": run_nequip}[request.family]
    with torch.jit.optimized_execution(False):  # optimising takes longer than one evaluation
        return run(request)


def main(folder: Path) -> None:
    request = Request(**json.loads((folder / "request.json").read_text()))
    try:
        run = {"Nequix": run_nequix, "UMA": run_fairchem, "eSEN": run_fairchem}.get(request.family, _run_in_torch)
        answer = run(request)
    except ModuleNotFoundError as error:
        answer = {"missing": error.name}
    except RefusalError as error:
        answer = {"refusal": str(error)}
    (folder / "answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Write small MACE models that read charge and spin, and their results. Runs in MACE's environment."""

import sys
from pathlib import Path

import ase.io
import torch
from ase.calculators.singlepoint import SinglePointCalculator
from generate_mace import build, build_published_nonlinear, load, structures
from mace.modules import blocks
from mace_weights import enliven, evaluate


def table(size, offset):
    return {"type": "categorical", "per": "graph", "in_dim": 1, "emb_dim": 3, "num_classes": size, "offset": offset}


def build_omol():
    return build_published_nonlinear(
        embedding_specs={"total_spin": table(5, 0), "total_charge": table(5, 2)},
        use_embedding_readout=True,
        use_last_readout_only=True,
        readout_cls=blocks.NonLinearBiasReadoutBlock,
        heads=["omol"],
        num_interactions=3,
        correlation=2,
    )


def build_continuous():
    charge = {"type": "continuous", "per": "graph", "in_dim": 1, "emb_dim": 3}
    heads = ["pbe", "Default"]
    return build(embedding_specs={"total_charge": charge}, use_embedding_readout=True, heads=heads, max_ell=1)


# The model, its head, and the state of each structure.
VARIANTS = {
    "omol": (build_omol, "omol", [{"charge": -2, "spin": 3}, {"charge": 2, "spin": 4}]),
    "continuous": (build_continuous, "Default", [{"charge": 0.4}, {"charge": -1.0}]),
}


def with_results(model, atoms, head):
    # MACE has this term in the energy, but leaves it out of the atoms' energies.
    embedded = []
    hook = model.embedding_readout.register_forward_hook(lambda _module, _inputs, output: embedded.append(output))
    results = evaluate(model, atoms, head)
    hook.remove()
    results["energies"] = results["energies"] + embedded[0][:, model.heads.index(head)].detach().numpy()
    names = ["energy", "energies", "forces"] + ["stress"] * bool(atoms.pbc.any())
    atoms.calc = SinglePointCalculator(atoms, **{name: results[name] for name in names})
    return atoms


def main(folder):
    torch.set_default_dtype(torch.float64)
    for name, (variant, head, states) in VARIANTS.items():
        model, frames = variant(), structures()
        enliven(model, frames, seed=2)
        torch.save(model, folder / f"{name}.model")
        model = load(folder / f"{name}.model")
        for atoms, state in zip(frames, states, strict=True):
            atoms.info.update(state)
        ase.io.write(folder / f"{name}.{head}.traj", [with_results(model, atoms, head) for atoms in frames])
        if name == "omol":
            ase.io.write(folder / "unstated.traj", with_results(model, structures()[0], head))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

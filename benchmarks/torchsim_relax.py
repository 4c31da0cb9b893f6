"""Times TorchSim with sevenn's own model, and OpenEquivariance on a GPU. batches.py starts it in their environment."""

import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from varied_structures import cells

_WARMUP_CELLS = 12


def main(job: dict[str, Any], output: Path) -> None:
    ts, on_gpu = import_module("torch_sim"), job["device"] == "cuda"
    model = import_module("sevenn.torchsim").SevenNetModel(job["model"], device=job["device"], enable_oeq=on_gpu)
    if on_gpu and not any(type(module).__name__ == "TensorProductConv" for module in model.modules()):
        raise SystemExit("sevenn did not use OpenEquivariance, and would run on e3nn.")
    if not import_module("torch_sim.neighbors").ALCHEMIOPS_AVAILABLE:
        raise SystemExit("TorchSim lacks its fastest neighbour list.")
    has_converged = ts.generate_force_convergence_fn(job["fmax"], include_cell_forces=True)
    atom_steps: list[int] = []
    model.register_forward_pre_hook(lambda _, arguments: atom_steps.append(arguments[0].n_atoms))

    def relax(structures: list[Any], steps: int) -> Any:
        batcher = ts.InFlightAutoBatcher(model, memory_scales_with="n_atoms", max_memory_scaler=job["batch_atoms"])
        choices = {"optimizer": ts.Optimizer[job["optimizer"]], "cell_filter": ts.CellFilter.frechet}
        return ts.optimize(
            structures, model, convergence_fn=has_converged, max_steps=steps, autobatcher=batcher, **choices
        )

    structures = cells(job["count"])
    relax(structures[:_WARMUP_CELLS], 3)
    atom_steps.clear()
    started = time.perf_counter()
    state = relax(structures, job["steps"])
    energies = state.energy.tolist()
    totals = [time.perf_counter() - started, sum(atom_steps), int(has_converged(state, None).sum())]
    output.write_text(json.dumps({"totals": totals, "energies": energies}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))

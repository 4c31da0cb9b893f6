"""One of the implementations that training_step.py compares, in a process of its own."""

import argparse
import contextlib
import gc
import resource
import statistics
import sys
import time
import warnings
from typing import Any

import numpy as np
import torch
from hot_crystal import strontium_titanate
from sevenn.atom_graph_data import AtomGraphData
from sevenn.train.dataload import unlabeled_atoms_to_graph
from sevenn.util import load_checkpoint
from torch_geometric.data import Batch  # type: ignore[import-not-found]

from freshet.torch import accelerate

_WARMUP_STEPS = 3  # TorchScript optimises e3nn's layers during the first two
_DISTINCT_STRUCTURES = 8


class _Trainer:
    def __init__(self, side: str, options: argparse.Namespace) -> None:
        with contextlib.redirect_stdout(sys.stderr):
            model = load_checkpoint(options.model).build_model(enable_oeq=side == "openequivariance")
        # sevenn only warns, and goes on with e3nn.
        if side == "openequivariance" and not any(type(each).__name__ == "OEQConvolution" for each in model.modules()):
            raise RuntimeError("sevenn can't use OpenEquivariance here")
        self._model = (accelerate(model) if side == "freshet" else model).to(options.device).train()
        self._weights = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        self._graphs = [_graph(seed, options.atoms, model.cutoff, options.head) for seed in range(_DISTINCT_STRUCTURES)]
        self._device, self._steps = options.device, options.steps

    def batch(self, structures: int) -> Any:
        graphs = [self._graphs[index % len(self._graphs)] for index in range(structures)]
        return Batch.from_data_list(graphs).to(self._device)

    def train(self, batch: Any, steps: int | None = None) -> tuple[list[float], float]:
        """Each step's time after the warming steps, and the last loss."""
        self._model.load_state_dict(self._weights)
        optimiser = torch.optim.Adam(self._model.parameters(), lr=1e-5)
        seconds = []
        for _ in range(_WARMUP_STEPS + (self._steps if steps is None else steps)):
            start = time.perf_counter()
            loss = self._step(optimiser, batch)
            seconds.append(time.perf_counter() - start)
        return seconds[_WARMUP_STEPS:], loss

    def _step(self, optimiser: Any, batch: Any) -> float:
        optimiser.zero_grad()
        output = self._model(batch.clone())
        # The labels are zero, which takes the same work as any others.
        errors = output["inferred_total_energy"] / batch.num_atoms, output["inferred_force"], output["inferred_stress"]
        loss = torch.stack([error.square().mean() for error in errors]).sum()
        loss.backward()
        optimiser.step()
        return float(loss.item())  # which waits for the GPU


def _graph(seed: int, atoms: int, cutoff: float, head: str | None) -> Any:
    crystal = strontium_titanate(atoms)
    crystal.positions += np.random.default_rng(seed).normal(0, 0.1, crystal.positions.shape)
    graph = AtomGraphData.from_numpy_dict(unlabeled_atoms_to_graph(crystal, cutoff))
    if head is not None:
        graph["data_modality"] = head
    return graph


_trainer: _Trainer


def prepare(side: str, options: argparse.Namespace) -> None:
    global _trainer
    warnings.simplefilter("ignore")
    _trainer = _Trainer(side, options)
    _trainer.train(_trainer.batch(min(2, *options.structures)), steps=0)


def measure(structures: int) -> tuple[int, int, tuple[float, int, float] | None]:
    """Atoms and edges; then, if it fits, the median time, the peak memory and the last loss.

    The memory is the most that torch's allocator has handed out on a GPU, or else the process's largest size so far.
    """
    batch = _trainer.batch(structures)
    on_gpu, figures = batch.pos.is_cuda, None
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    try:
        seconds, loss = _trainer.train(batch)
        memory = torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF)[2] << 10
        figures = statistics.median(seconds), memory, loss
    except RuntimeError as error:  # TorchScript does not keep torch's own class for it
        if "out of memory" not in str(error):
            raise
    gc.collect()
    torch.cuda.empty_cache()  # for the next side
    return batch.num_nodes, batch.num_edges, figures

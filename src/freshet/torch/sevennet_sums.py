"""SevenNet's sums over a batch. Upstream reads the batch's size from the GPU, which then idles until the host is ahead
again. Here it comes from the shapes."""

from typing import Any

import torch
from torch import Tensor

from freshet.torch.eager import is_eager
from freshet.torch.form import Form, Random

_LEAST_VOLUME = 1e-3  # for a structure with no cell


class _OfBatch(Form):
    def takes(self, layer: Any, data: Any) -> bool:
        """torch_geometric's `ptr` has each structure's first atom, and then the end."""
        return is_eager() and layer._is_batch_data and "ptr" in data and is_eager(data["ptr"], data["batch"])


class Energies(_OfBatch):
    def __call__(self, layer: Any, data: Any) -> Any:
        data[layer.key_output] = _by_structure(data, data[layer.key_input].squeeze(1)) * layer.constant
        return data

    def example(self, layer: Any, random: Random) -> tuple[dict[str, Any], Any]:
        return {"_is_batch_data": True}, _example_batch() | {layer.key_input: random(5, 1)}


class ForcesAndStress(_OfBatch):
    def __call__(self, layer: Any, data: Any) -> Any:
        vectors, (centres, neighbours) = data[layer.key_edge], data[layer.key_edge_idx]
        energy, atoms = data[layer.key_energy].sum(), data["batch"].shape[0]
        (slopes,) = torch.autograd.grad(energy, vectors, create_graph=layer.training, allow_unused=True)
        if slopes is None:
            return data
        data[layer.key_force] = _sums(slopes, centres, atoms) - _sums(slopes, neighbours, atoms)
        # xx, yy, zz, and then xy, yz, zx.
        virials = -_sums(torch.cat([vectors * slopes, vectors * slopes.roll(-1, 1)], 1), neighbours, atoms)
        if layer.use_atomic_virial:
            data[layer.key_atomic_virial] = virials
        volumes = data[layer.key_cell_volume].clamp_(min=_LEAST_VOLUME)  # in place, as upstream does
        data[layer.key_stress] = _by_structure(data, virials) / volumes.unsqueeze(-1)
        return data

    def example(self, layer: Any, random: Random) -> tuple[dict[str, Any], Any]:
        vectors = random(6, 3).requires_grad_()
        return {"_is_batch_data": True}, _example_batch() | {
            layer.key_edge: vectors,
            layer.key_edge_idx: torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 1, 4, 2, 3]], device="cpu"),
            layer.key_energy: (vectors * random(6, 3)).sin().view(2, -1).sum(1),
            layer.key_cell_volume: vectors.new_tensor([0, 7]),
        }


def _sums(rows: Tensor, places: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, *rows.shape[1:]).index_add_(0, places, rows)


def _by_structure(data: Any, rows: Tensor) -> Tensor:
    return _sums(rows, data["batch"], data["ptr"].shape[0] - 1)


def _example_batch() -> dict[str, Tensor]:
    lists = {"batch": [0, 0, 1, 1, 1], "ptr": [0, 2, 5], "num_atoms": [2, 3]}
    return {name: torch.tensor(each, device="cpu") for name, each in lists.items()}

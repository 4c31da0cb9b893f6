"""The convolution as a module."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from freshet.graph import angular
from freshet.graph.tensor_product import Instruction, TensorProduct, describe, from_text
from freshet.torch.operators import convolve


class Convolution(torch.nn.Module):  # type: ignore[misc]
    """The sum, at each receiver, of e3nn's TensorProduct(features[senders], harmonics, hidden @ weight).

    Irreps are text, or e3nn's. An instruction is (input, edge, output, "uvu" or "uvw", True), and may go on with a
    path weight. The layouts and the normalisations are e3nn's. The module has no parameters.
    """

    def __init__(
        self,
        irreps_in: object,
        irreps_edge: object,
        irreps_out: object,
        instructions: Iterable[Sequence[Any]],
        *,
        irrep_normalization: str = "component",
        path_normalization: str = "element",
    ) -> None:
        super().__init__()
        instructions = list(instructions)
        if any(len(fields) > 6 for fields in instructions):
            raise ValueError("A TensorProduct's own instructions are normalised already. Use Convolution.from_e3nn.")
        product = describe(irreps_in, irreps_edge, irreps_out, instructions)
        self._product = product.normalised(irrep_normalization, path_normalization).to_text()

    @classmethod
    def from_e3nn(cls, tensor_product: Any) -> "Convolution":
        """With the irreps, the path weights and the coupling tensors' signs of an e3nn TensorProduct."""
        irreps = tensor_product.irreps_in1, tensor_product.irreps_in2, tensor_product.irreps_out
        product = describe(*irreps, tensor_product.instructions)
        stored = {name.rpartition(".")[2]: tensor for name, tensor in tensor_product.named_buffers()}
        signed = [each._replace(scale=each.scale * _sign(product, each, stored)) for each in product.instructions]
        convolution = cls(*irreps, [])
        convolution._product = TensorProduct(product.inputs, product.edges, product.outputs, tuple(signed)).to_text()
        return convolution

    @property
    def weight_numel(self) -> int:
        """The columns of `weight`."""
        return from_text(self._product).widths[2]

    def forward(
        self,
        features: Tensor,
        harmonics: Tensor,
        hidden: Tensor,
        weight: Tensor,
        senders: Tensor,
        receivers: Tensor,
        num_receivers: int | None = None,
    ) -> Tensor:
        """The shapes are [nodes, irreps_in], [edges, irreps_edge], [edges, H], [H, weight_numel], and twice [edges].

        The result is [num_receivers, irreps_out], with a row for each node by default.
        """
        count = features.shape[0] if num_receivers is None else num_receivers
        return convolve(self._product, (features, harmonics, hidden, weight), senders, receivers, count)

    def extra_repr(self) -> str:
        product = from_text(self._product)
        inputs, edges, outputs = ("+".join(map(str, each)) for each in (product.inputs, product.edges, product.outputs))
        return f"{inputs} x {edges} -> {outputs} | {len(product.instructions)} paths | {self.weight_numel} weights"


def _sign(product: TensorProduct, instruction: Instruction, stored: dict[str, Tensor]) -> int:
    """e3nn's signs have changed between releases. It stores no tensor where a scalar takes part."""
    degrees = [irrep.degree for irrep in product.ends(instruction)]
    name = "_w3j_{}_{}_{}".format(*degrees)
    if name not in stored and (0 in degrees or 0 in product.weight_shape(instruction)):
        return 1
    ours = angular.wigner_3j(*degrees)
    for sign in (1, -1) if name in stored else ():
        if np.allclose(stored[name].detach().cpu().double().numpy().reshape(ours.shape), sign * ours, atol=1e-6):
            return sign
    raise ValueError(f"The tensor product's coupling tensor {name} is missing, or is not e3nn's. Keep to e3nn for it.")

"""Random convolutions, and e3nn's results for them."""

import itertools
import random
from dataclasses import dataclass

import e3nn
import torch
from e3nn import o3

from freshet.torch import Convolution

e3nn.set_optimization_defaults(jit_script_fx=False, optimize_einsums=False)


def e3nn_product(*description, **normalisation):
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # that of its coupling tensors
    try:
        return o3.TensorProduct(*description, shared_weights=False, internal_weights=False, **normalisation)
    finally:
        torch.set_default_dtype(before)


def random_description(seed, modes, channels=(1, 3, 8, 33, 70), most_degree=4, paths=7):
    """With repeated and unused irreps, outputs that several paths share, and edge irreps in any order."""
    rng = random.Random(seed)

    def irreps(count, multiplicities):
        return [(rng.choice(multiplicities), (rng.randint(0, most_degree), rng.choice((1, -1)))) for _ in range(count)]

    inputs, edges, outputs = irreps(3, channels), irreps(4, (1, 1, 2)), irreps(1, (0, 2))
    instructions = []
    for mode in itertools.islice(itertools.cycle(modes), paths):
        source, edge = rng.randrange(3), rng.randrange(4)
        count, first = inputs[source]
        irrep = rng.choice(list(o3.Irrep(first) * o3.Irrep(edges[edge][1])))
        target = (count if mode == "uvu" else rng.choice(channels)), (irrep.l, irrep.p)
        if target not in outputs or rng.random() < 0.3:
            outputs.append(target)
        instructions.append((source, edge, outputs.index(target), mode, True, rng.uniform(0.5, 2)))
    return o3.Irreps(inputs), o3.Irreps(edges), o3.Irreps(outputs), instructions


@dataclass
class Case:
    description: tuple
    senders: torch.Tensor
    receivers: torch.Tensor
    nodes: int
    outputs: int
    hidden: int = 5

    def __post_init__(self):
        self.product = e3nn_product(*self.description)
        self.convolution = Convolution(*self.description)

    def factors(self, seed=0):
        generator = torch.Generator().manual_seed(seed)
        product, edges = self.product, len(self.senders)
        shapes = [
            (self.nodes, product.irreps_in1.dim),
            (edges, product.irreps_in2.dim),
            (edges, self.hidden),
            (self.hidden, product.weight_numel),
            (self.outputs, product.irreps_out.dim),
        ]
        return [torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes]

    def by_e3nn(self, x, y, h, w):
        messages = self.product(x[self.senders], y, h @ w)
        return x.new_zeros(self.outputs, self.product.irreps_out.dim).index_add(0, self.receivers, messages)

    def by_freshet(self, x, y, h, w):
        return self.convolution(x, y, h, w, self.senders.to(x.device), self.receivers.to(x.device), self.outputs)

    def three_orders(self, function, device="cpu", dtype=torch.float64, pushed=(0, 1, 2, 3)):
        """The output, the gradients, and the gradients of the `pushed` ones among those."""
        factors = [each.to(device, dtype).requires_grad_() for each in self.factors()]
        pushes = [each.to(device, dtype) for each in self.factors(seed=1)]
        return [each.detach().cpu().double() for each in differentiate_twice(function, factors, pushes, pushed)]


def differentiate_twice(function, factors, pushes, pushed=(0, 1, 2, 3)):
    output = function(*factors[:4])
    first = torch.autograd.grad(output, factors[:4], factors[4], create_graph=True)
    second = torch.autograd.grad(
        [first[i] for i in pushed], factors, [pushes[i] for i in pushed], materialize_grads=True
    )
    return output, *first, *second


def random_case(description, seed=0, nodes=9, outputs=7, edges=150, hidden=5):
    generator = torch.Generator().manual_seed(seed)
    senders, receivers = (torch.randint(count, (edges,), generator=generator) for count in (nodes, outputs))
    return Case(description, senders, receivers, nodes, outputs, hidden)


def assert_close(results, expected, dtype):
    """To a share of the largest entry."""
    share = 1e-12 if dtype == torch.float64 else 2e-5
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        scale = float(wanted.abs().max()) if wanted.numel() else 0
        torch.testing.assert_close(result, wanted, rtol=0, atol=share * scale, msg=lambda text, i=index: f"{i}: {text}")


# Both families, with an output that they share.
SMALL = (
    "3x0e + 2x1o",
    "0e + 1o",
    "3x0e + 2x1o + 2x1e",
    [(0, 0, 0, "uvu", True), (1, 1, 0, "uvw", True), (0, 1, 1, "uvw", True), (1, 1, 2, "uvu", True)],
)

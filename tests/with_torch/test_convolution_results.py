"""The operator gives e3nn's results, at three orders."""

import pytest
import torch
from convolutions import SMALL, Case, assert_close, differentiate_twice, e3nn_product, random_case, random_description

from freshet import _core
from freshet.torch import Convolution, kernels

DTYPES = [torch.float32, torch.float64]


def compare(case, device, dtypes=DTYPES, **options):
    expected = case.three_orders(case.by_e3nn, **options)
    for dtype in dtypes:
        assert_close(case.three_orders(case.by_freshet, device, dtype, **options), expected, dtype)


@pytest.mark.parametrize("seed, hidden", [(0, 64), (1, 7), (2, 100)])
@pytest.mark.parametrize("modes", [["uvu"], ["uvw"], ["uvu", "uvw"]], ids="+".join)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_random_irreps_and_graphs(device, modes, seed, hidden, dtype):
    compare(random_case(random_description(seed + 10 * len(modes), modes), seed, hidden=hidden), device, [dtype])


@pytest.mark.parametrize("mode", ["uvu", "uvw"])
def test_a_wide_layer(device, mode):
    outputs = [(0, 0), (0, 1), (1, 1), (1, 0), (1, 2)]
    pairs = [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]
    irreps = "+".join(f"{128 if mode == 'uvu' else 20}x{degree}{'eo'[degree % 2]}" for _, degree in outputs)
    instructions = [(*pair, index, mode, True) for index, pair in enumerate(pairs)]
    compare(random_case(("128x0e+128x1o", "0e+1o", irreps, instructions), edges=400, hidden=64), device)


@pytest.mark.parametrize("outputs, edges", [(700, 1500), (40, 3000), (4100, 900)])
def test_six_paths_of_one_block_with_an_output_each(device, outputs, edges):
    """As in real models. A GPU takes all six in one job, and sorts few receivers in one block."""
    ends = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1), (2, 2)]
    instructions = [(0, edge, index, "uvu", True) for index, (edge, _) in enumerate(ends)]
    description = "40x1e", "0e+1e+2e", "+".join(f"40x{degree}e" for _, degree in ends), instructions
    compare(random_case(description, nodes=30, outputs=outputs, edges=edges, hidden=64), device)


GRAPHS = {
    "no edges": ([], [], 3, 3),
    "no nodes": ([], [], 0, 0),
    "isolated nodes": ([1, 4], [4, 1], 6, 6),
    "repeated edges and loops": ([0, 0, 0, 2, 2], [1, 1, 1, 2, 2], 3, 3),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_odd_graphs(device, name):
    senders, receivers, nodes, outputs = GRAPHS[name]
    case = Case(SMALL, *(torch.tensor(each, dtype=torch.int32) for each in (senders, receivers)), nodes, outputs)
    if senders:
        compare(case, device)
    else:
        results = case.three_orders(case.by_freshet, device)
        assert results[0].shape == (outputs, 15)
        assert not any(result.any() for result in results)


def test_one_node_with_100000_edges(device):
    case = random_case(SMALL, nodes=50, outputs=3, edges=100_100)
    case.receivers[:100_000] = 1
    compare(case, device)


@pytest.mark.gpu
@pytest.mark.parametrize("outputs, edges", [(40_000, 2_000_000), (300_000, 400_000)])
def test_more_edges_than_one_wave_of_blocks_takes(outputs, edges):
    """Warps then store the rows of most receivers whole, and only the other rows are cleared."""
    description = ("2x0e+1x1o", "1o", "2x1o+1x0e", [(0, 0, 0, "uvu", True), (1, 0, 1, "uvu", True)])
    case = random_case(description, nodes=30_000, outputs=outputs, edges=edges)
    compare(case, "cuda")
    factors = [each.cuda().float() for each in case.factors()[:4]]
    case.senders[7] = -1
    assert case.by_freshet(*factors).isnan().all()
    with pytest.raises(ValueError, match="edge 7 runs from -1"):
        case.by_freshet(*factors)


def test_more_receivers_than_the_state_holds(device):
    description = ("32x0e+32x2e", "2e", "4x2e+4x4e", [(0, 0, 0, "uvw", True), (1, 0, 1, "uvw", True)])
    compare(random_case(description, nodes=20, outputs=700, edges=1500, hidden=64), device)


@pytest.mark.gpu
def test_kernels_that_overlap_take_turns_with_the_state():
    """In a CUDA graph, the host can't fall behind and so keep them apart. Some turns have no edges."""
    description = ("32x0e+32x2e", "2e", "4x2e+70x4e", [(0, 0, 0, "uvw", True), (1, 0, 1, "uvw", True)])
    case = random_case(description, nodes=20, outputs=6000, edges=6000, hidden=64)
    case.receivers[case.receivers // 1000 == 2] += 1000
    expected = case.three_orders(case.by_e3nn)
    case.senders, case.receivers = case.senders.cuda(), case.receivers.cuda()
    factors, pushes = ([each.cuda().float().requires_grad_() for each in case.factors(seed)] for seed in (0, 1))
    assert_close(case.three_orders(case.by_freshet, "cuda", torch.float32), expected, torch.float32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = differentiate_twice(case.by_freshet, factors, pushes)
    for _ in range(5):
        graph.replay()
        assert_close([each.detach().cpu().double() for each in results], expected, torch.float32)


def test_more_hidden_columns_than_any_kernel_takes(device):
    compare(random_case(SMALL, hidden=300), device)


@pytest.mark.parametrize("pushed", [(0,), (1, 2), (0, 2), (0, 1)], ids=str)
def test_some_gradients_alone_are_differentiated(device, pushed):
    compare(random_case(SMALL), device, pushed=pushed)


@pytest.mark.parametrize("factor", range(4))
def test_one_input_alone_needs_a_gradient(device, factor):
    case = random_case(SMALL)

    def gradient(function, device):
        *factors, adjoint = (each.to(device) for each in case.factors())
        factors[factor].requires_grad_()
        function(*factors).backward(adjoint)
        return [factors[factor].grad.cpu()]

    assert_close(gradient(case.by_freshet, device), gradient(case.by_e3nn, "cpu"), torch.float64)


def test_the_third_derivative(device):
    case = random_case(SMALL, edges=20)

    def third(function, device):
        factors = [each.to(device).requires_grad_() for each in case.factors()[:4]]
        results = [function(*factors)]
        for _ in range(3):
            results = torch.autograd.grad(
                sum((each / 30).square().sum() for each in results), factors, create_graph=True
            )
        return [each.detach().cpu() for each in results]

    assert_close(third(case.by_freshet, device), third(case.by_e3nn, "cpu"), torch.float64)


@pytest.mark.parametrize("scales", [(1e-9, 1, 1e9, 1e-7, 1e5), (1e6, 1e6, 1e-12, 1e8, 1e-10)], ids=str)
def test_factors_far_outside_the_range_of_float16(device, scales):
    """In which a GPU multiplies their parts. The tangents keep their size, and so are far from the factors'."""
    case = random_case(SMALL, hidden=64)
    factors = case.factors
    case.factors = lambda seed=0: [
        each * (1 if seed else scale) for each, scale in zip(factors(seed), scales, strict=True)
    ]
    compare(case, device, [torch.float32])


def test_each_receiver_is_exact_however_large_the_others_are(device):
    case = random_case(SMALL, nodes=7, hidden=64)
    x, y, h, w, _ = case.factors()
    h *= 1e5 ** (case.receivers[:, None] - 3.0)
    case.senders = case.receivers
    x[0] = h[case.receivers == 1] = torch.nan
    result, expected = case.by_freshet(*(each.to(device).float() for each in (x, y, h, w))), case.by_e3nn(x, y, h, w)
    assert result[:2].isnan().all()
    assert_close(result[2:].cpu().double(), expected[2:], torch.float32)


def test_arrays_that_are_not_aligned_or_strided_or_lazily_negated(device):
    case = random_case(SMALL, hidden=8)
    expected = case.three_orders(case.by_e3nn)

    def shifted(tensor):
        return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view_as(tensor)

    for change in (shifted, lambda tensor: tensor.T.contiguous().T, lambda tensor: torch._neg_view(-tensor)):
        results = case.three_orders(lambda *each, f=change: case.by_freshet(*map(f, each)), device, torch.float32)
        assert_close(results, expected, torch.float32)


@pytest.mark.parametrize("by_irrep, by_path", [("norm", "path"), ("none", "none"), ("component", "path")])
def test_normalisations(by_irrep, by_path):
    options = {"irrep_normalization": by_irrep, "path_normalization": by_path}
    case = random_case(random_description(5, ["uvu", "uvw"], channels=(2, 3), most_degree=1, paths=9))
    case.product = e3nn_product(*case.description, **options)
    factors = case.factors()[:4]
    for convolution in (Convolution(*case.description, **options), Convolution.from_e3nn(case.product)):
        case.convolution = convolution
        assert case.convolution.weight_numel == case.product.weight_numel
        assert_close([case.by_freshet(*factors)], [case.by_e3nn(*factors)], torch.float64)


def test_from_e3nn_follows_the_signs_of_the_coupling_tensors():
    case = random_case(SMALL)
    coupling = case.product._compiled_main_left_right._w3j_1_1_1
    coupling.neg_()
    case.convolution = Convolution.from_e3nn(case.product)
    factors = case.factors()[:4]
    assert_close([case.by_freshet(*factors)], [case.by_e3nn(*factors)], torch.float64)
    coupling.mul_(2)
    with pytest.raises(ValueError, match="_w3j_1_1_1"):
        Convolution.from_e3nn(case.product)


@pytest.mark.parametrize("name", _core.instruction_sets())
def test_each_instruction_set_on_several_threads(name, monkeypatch):
    monkeypatch.setenv("FRESHET_ISA", name)
    monkeypatch.setattr(kernels, "_make_core", kernels._make_core.__wrapped__)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    compare(random_case(random_description(7, ["uvu", "uvw"], channels=(3, 33), paths=4)), "cpu")

"""The operator under torch's own checks, its compilers and its streams, and its errors."""

import copy
import importlib
import io
import pickle
from pathlib import Path

import pytest
import torch
from convolutions import SMALL, assert_close, random_case

from freshet.torch import Convolution
from freshet.torch.kernels import G, H, X


@pytest.fixture
def case():
    return random_case(SMALL, nodes=4, outputs=4, edges=6, hidden=2)


def arguments(case, device, dtype=torch.float64):
    factors = [each.to(device, dtype).requires_grad_() for each in case.factors()[:4]]
    return [*factors, case.senders.to(device), case.receivers.to(device)]


def test_gradcheck_and_gradgradcheck(case, device):
    factors = arguments(case, device)[:4]
    # Atomic sums come in any order.
    assert torch.autograd.gradcheck(case.by_freshet, factors, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(case.by_freshet, factors, nondet_tol=1e-12)


def test_opcheck(case, device):
    *factors, senders, receivers = arguments(case, device)
    product, operators = case.convolution._product, torch.ops.freshet
    # The edges of one receiver come in any order, so each gets only one.
    torch.library.opcheck(
        operators.order_edges.default, (product, factors[X].detach(), senders[:4], torch.arange(4, device=device), 4)
    )
    order = operators.order_edges(product, factors[X].detach(), senders, receivers, 4)
    adjoint = case.factors()[G].to(device).requires_grad_()
    torch.library.opcheck(operators.derive.default, (product, [G], order, 4, *factors, None))
    torch.library.opcheck(operators.derive.default, (product, [X, H], order, 4, *factors, adjoint))


def with_gradients(module, given):
    output = module(*given)
    return [output.detach(), *torch.autograd.grad(output.square().sum(), given[:4])]


def test_compile_with_graphs_of_any_size(case, device):
    compiled = torch.compile(
        case.convolution, fullgraph=True, dynamic=True, backend="aot_eager" if device == "cpu" else "inductor"
    )
    for nodes, edges in ((5, 11), (8, 30)):
        given = arguments(random_case(SMALL, nodes=nodes, outputs=nodes, edges=edges), device)
        assert_close(with_gradients(compiled, given), with_gradients(case.convolution, given), torch.float64)


def test_export_save_and_load(case, device):
    nodes, edges = {0: torch.export.Dim("nodes")}, {0: torch.export.Dim("edges")}
    program = torch.export.export(
        case.convolution, tuple(arguments(case, device)), dynamic_shapes=(nodes, edges, edges, None, edges, edges)
    )
    torch.export.save(program, file := io.BytesIO())
    given = arguments(random_case(SMALL, nodes=7, outputs=7, edges=19, hidden=2), device)
    assert_close(
        with_gradients(torch.export.load(file).module(), given), with_gradients(case.convolution, given), torch.float64
    )


def test_traced_forces_can_be_trained(case, device):
    """As NequIP compiles for training: make_fx turns the backward pass into part of the forward one."""

    def forces(*given):
        return torch.autograd.grad(case.convolution(*given).square().sum(), given[1], create_graph=True)[0]

    given = arguments(case, device)
    traced = torch.fx.experimental.proxy_tensor.make_fx(forces, tracing_mode="symbolic")(*given)
    assert_close(with_gradients(traced, given), with_gradients(forces, given), torch.float64)


def test_the_stored_description_keeps_its_meaning():
    text = '["1x1o","1x1o","1x1e",[[0,0,0,"uvu",2.0]]]'
    x, y, one, zero = torch.eye(3)[:1], torch.eye(3)[1:2], torch.ones(1, 1), torch.zeros(1, dtype=torch.int64)
    order = torch.ops.freshet.order_edges(text, x, zero, zero, 1)
    (output,) = torch.ops.freshet.derive(text, [G], order, 1, x, y, one, one, None)
    torch.testing.assert_close(output, torch.tensor([[0, 0, 2 / 6**0.5]]))


def test_copies_work_and_there_is_no_state(case):
    given = arguments(case, "cpu")
    assert not case.convolution.state_dict()
    for other in (copy.deepcopy(case.convolution), pickle.loads(pickle.dumps(case.convolution))):
        assert torch.equal(other(*given), case.convolution(*given))


@pytest.mark.parametrize(
    "index, change, error, message",
    [
        (0, lambda x: x[:, 1:], ValueError, r"features has the shape \[4, 8\].*\[4, 9\]"),
        (0, lambda x: x.half(), TypeError, "float32 or float64"),
        (1, lambda y: y[1:], ValueError, r"harmonics has the shape \[5, 4\].*\[6, 4\]"),
        (2, lambda h: h[:, 0], ValueError, "hidden has the shape"),
        (2, lambda h: h.float(), TypeError, "hidden is torch.float32"),
        (3, lambda w: w.T, ValueError, "weight has the shape"),
        (3, lambda w: w.to("meta"), ValueError, "weight is on meta"),
        (4, lambda senders: senders.float(), TypeError, "senders must hold"),
        (4, lambda senders: senders[1:], ValueError, r"not \[5\] and \[6\]"),
        (5, lambda receivers: receivers.to("meta"), ValueError, "receivers is on meta"),
    ],
)
def test_bad_arguments(case, device, index, change, error, message):
    given = arguments(case, device)
    given[index] = change(given[index])
    with pytest.raises(error, match=message):
        case.convolution(*given)


@pytest.mark.parametrize("which, index", [(4, 4), (4, -1), (5, 4), (5, 2**40)])
def test_an_index_out_of_range(case, device, which, index):
    good, bad = arguments(case, device), arguments(case, device)
    bad[which] = bad[which].clone()
    bad[which][3] = index
    if device == "cuda":
        assert case.convolution(*bad).isnan().all()
    with pytest.raises(ValueError, match=rf"out of range.*edge 3 runs .*{index}.* 4 senders and 4 receivers"):
        case.convolution(*(good if device == "cuda" else bad))
    assert case.convolution(*good).isfinite().all()


@pytest.mark.parametrize(
    "description, message",
    [
        (("2x0q", "0e", "2x0e", []), "not a sum of irreps"),
        (("2x0e", "0e", "2x0e", [(0, 1, 0, "uvu", True)]), "does not exist"),
        (("2x0e", "0e", "2x0e", [(0, 0, 0, "uuu", True)]), "mode other than"),
        (("2x0e", "0e", "2x0e", [(0, 0, 0, "uvu", False)]), "with weights"),
        (("2x0e", "0e", "3x0e", [(0, 0, 0, "uvu", True)]), "Use 'uvw'"),
        (("2x0e", "1o", "2x0o", [(0, 0, 0, "uvu", True)]), "no part of degree 0"),
        (("2x0e", "1o", "2x1e", [(0, 0, 0, "uvu", True)]), "parity"),
        (("2x0e", "5o", "2x5o", [(0, 0, 0, "uvu", True)]), "l above 4"),
        (("2x0e", "0e", "2x0e", [(0, 0, 0, "uvu", True, 1.0, (2, 1))]), "from_e3nn"),
    ],
)
def test_bad_descriptions(description, message):
    with pytest.raises(ValueError, match=message):
        Convolution(*description)


def test_deterministic_algorithms(device, monkeypatch):
    case = random_case(SMALL, nodes=200, outputs=200, edges=5000)
    given = arguments(case, device, torch.float32)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    if device == "cuda":
        with pytest.raises(RuntimeError, match="no fixed order"):
            case.convolution(*given)
    else:
        assert all(map(torch.equal, *(with_gradients(case.convolution, given) for _ in range(2))))


def test_the_benchmark_measures_each_order(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("convolution")
    costs = benchmark.measure_sizes("Freshet", "uvu", "MACE", "cpu", [20])
    assert [case.order for case, cost in costs.items() if cost.seconds > 0] == ["forward", "backward", "double"]


@pytest.mark.gpu
def test_it_runs_on_the_current_stream_and_never_waits():
    """Recording a CUDA graph fails on any wait, and misses what goes to another stream."""
    case = random_case(SMALL, outputs=9)
    given = arguments(case, "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        with_gradients(case.convolution, given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = with_gradients(case.convolution, given)
    with torch.no_grad():
        given[0].mul_(2)
        given[5].copy_(given[5].flip(0))
    graph.replay()
    assert_close(results, with_gradients(case.convolution, given), torch.float64)

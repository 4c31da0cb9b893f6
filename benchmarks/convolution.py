"""Times freshet.torch.Convolution beside e3nn, OpenEquivariance (OEQ), cuEquivariance (cuEq) and LunaTP.

A time is that of one of the three orders' own pass. Memory is the peak up to that order, without the arguments.
Each engine and layer has a process. They compile side by side, and are then measured one at a time.
"""

import argparse
import functools
import itertools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any, NamedTuple

import torch
from convolution_engines import ENGINES, HIDDEN, LAYERS, Engine, Layer, neighbour_list
from torch import Tensor

ORDERS = "forward", "backward", "double"
_SAMPLES, _SAMPLE_SECONDS = 5, 0.005
_LONG_SECONDS = 0.03  # such a pass is timed once, after one to warm up
_COMPILE_TIMEOUT_SECONDS = 400  # for all to compile; those that take longer are measured last
_CAPACITY_FACTOR = 100


class Case(NamedTuple):
    family: str
    layer: str
    order: str
    edges: int


class Cost(NamedTuple):
    seconds: float
    bytes: int


def _wait(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _prepare(engine: Engine, layer: Layer, order: str, edges: int, device: str) -> tuple[Callable[[], Any], int]:
    """The order's own pass, and the bytes of its arguments. The second order is that of training on forces."""
    torch.manual_seed(0)
    graph = neighbour_list(edges, device)
    rows = graph.nodes, len(graph.senders), len(graph.senders), HIDDEN, graph.nodes
    widths = layer.inputs.dim, layer.edges.dim, HIDDEN, layer.weights, layer.outputs.dim
    shapes = list(zip(rows, widths, strict=True))[: 4 if order == "forward" else 5]
    factors = [torch.randn(shape, device=device, requires_grad=order != "forward") for shape in shapes]
    pushes = [torch.randn_like(factor) for factor in factors[:3] if order == "double"]
    arguments = 0
    if device == "cuda":
        arguments = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()

    def forward() -> Tensor:
        return engine(factors[0], factors[1], factors[2], factors[3], graph)

    if order == "forward":
        return lambda: [forward()], arguments
    output = forward()
    if order == "backward":
        return lambda: torch.autograd.grad(output, factors[:4], factors[4], retain_graph=True), arguments
    first = torch.autograd.grad(output, factors[:3], factors[4], create_graph=True)
    return lambda: torch.autograd.grad(first, factors, pushes, retain_graph=True), arguments


def measure(engine: Engine, layer: Layer, order: str, edges: int, device: str, samples: int = _SAMPLES) -> Cost:
    run, arguments = _prepare(engine, layer, order, edges, device)

    def timed(calls: int) -> float:
        start = _wait(device)
        for _ in range(calls):
            run()
        return (_wait(device) - start) / calls

    seconds = timed(1)
    peak = torch.cuda.max_memory_allocated() - arguments if device == "cuda" else 0
    if samples:
        seconds = timed(1)
    if samples and seconds < _LONG_SECONDS:
        seconds = statistics.median(timed(max(1, int(_SAMPLE_SECONDS / seconds))) for _ in range(samples))
    return Cost(seconds, peak)


def _deviation_from_e3nn(engine: Engine, layer: Layer, device: str) -> float:
    engines = engine, ENGINES["e3nn"](layer, device)
    ours, theirs = (_prepare(each, layer, "double", 300, device)[0]() for each in engines)
    return max(float((a - b).abs().max() / b.abs().max()) for a, b in zip(ours, theirs, strict=True))


@functools.cache
def _built(name: str, family: str, layer_name: str, device: str) -> tuple[Engine, Layer]:
    layer = Layer(layer_name, family)
    return ENGINES[name](layer, device), layer


def _warm(name: str, family: str, layer_name: str, device: str) -> None:
    engine, layer = _built(name, family, layer_name, device)
    for order in ORDERS * 3:  # TorchScript optimises during the first two calls
        measure(engine, layer, order, 200, device, samples=0)
    if name in ("Freshet", "LunaTP") and not (deviation := _deviation_from_e3nn(engine, layer, device)) < 2e-5:
        raise RuntimeError(f"The second derivatives differ from e3nn's by {deviation:.1e} of the largest.")
    torch.cuda.empty_cache()


def measure_sizes(name: str, family: str, layer_name: str, device: str, sizes: list[int]) -> dict[Case, Cost]:
    engine, layer = _built(name, family, layer_name, device)
    costs = {}
    for order in ORDERS:
        for edges in sorted(sizes):
            try:
                costs[Case(family, layer_name, order, edges)] = measure(engine, layer, order, edges, device)
            except RuntimeError as error:
                if "out of memory" not in str(error):
                    print(f"{name} fails for {layer_name} {family} {order} {edges}: {error}", file=sys.stderr)
                break
    torch.cuda.empty_cache()
    return costs


def _measure_all(options: argparse.Namespace) -> dict[str, dict[Case, Cost]]:
    cases = itertools.product(options.families, options.layers, options.engines)
    jobs = [(name, family, layer, options.device) for family, layer, name in cases]
    pools = {job: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for job in jobs}
    warming = {job: pool.submit(_warm, *job) for job, pool in pools.items()}
    wait(warming.values(), timeout=_COMPILE_TIMEOUT_SECONDS)
    costs: dict[str, dict[Case, Cost]] = {name: {} for name in options.engines}
    for job, pool in sorted(pools.items(), key=lambda item: not warming[item[0]].done()):
        try:
            warming[job].result()
            measured = pool.submit(measure_sizes, *job, options.edges).result()
            costs[job[0]].update(measured)
            print(*job, {case[2:]: tuple(cost) for case, cost in measured.items()}, file=sys.stderr)
        except Exception as error:
            print(*job, f"failed: {error!r}", file=sys.stderr)
        pool.shutdown(wait=False)
    return costs


def _report(ours: dict[Case, Cost], peers: dict[str, dict[Case, Cost]], families: Sequence[str]) -> None:
    def cells(cost: Cost | None) -> str:
        return f"{cost.seconds * 1e3:.3f} | {cost.bytes / 1e6:.0f}" if cost else "| "

    names = " | ".join(f"{name}, ms | MB" for name in ("Freshet", *peers))
    print(f"| paths | layer | order | edges | {names} | times as fast | less memory |")
    print("|---|---|---|" + "--:|" * (5 + 2 * len(peers)))
    ratios: dict[str, list[float]] = {family: [] for family in families}
    for case, cost in sorted(ours.items(), key=lambda item: item[0][:2]):
        theirs = [costs[case] for costs in peers.values() if case in costs]
        verdict = "| "
        if theirs:
            ratios[case.family].append(min(each.seconds for each in theirs) / cost.seconds)
            least = min(each.bytes for each in theirs)
            verdict = f"{ratios[case.family][-1]:.2f} | " + (f"{1 - cost.bytes / least:.1%}" if least else "")
        row = *case, cells(cost), *(cells(costs.get(case)) for costs in peers.values()), verdict
        print("|", " | ".join(map(str, row)), "|")
    for family, values in ratios.items():
        if values:
            mean, worst = statistics.geometric_mean(values), min(values)
            print(f"{family}: {mean:.2f} times the best peer over {len(values)} cases, and at least {worst:.2f}")


def _report_capacity(peer: dict[Case, Cost]) -> None:
    """Runs a multiple of the edges with which OpenEquivariance would fill the whole GPU."""
    largest = {case[:3]: (case, cost) for case, cost in sorted(peer.items()) if case.family == "uvw"}
    for case, cost in largest.values():
        bound = case.edges * torch.cuda.mem_get_info()[1] // cost.bytes
        layer = Layer(case.layer, case.family)
        ours = measure(ENGINES["Freshet"](layer, "cuda"), layer, case.order, _CAPACITY_FACTOR * bound, "cuda", 0)
        print(
            f"uvw {case.layer} {case.order}: OEQ has room for {bound} edges; Freshet ran {_CAPACITY_FACTOR} times as "
            f"many in {ours.seconds:.2f} s and {ours.bytes / 1e9:.1f} GB"
        )
        torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--families", nargs="+", choices=["uvu", "uvw"], default=["uvu", "uvw"])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--edges", nargs="+", type=int, default=[10**4, 10**5, 10**6, 10**7])
    parser.add_argument("--capacity", action="store_true", help="also run 100 times OEQ's largest uvw graph")
    options = parser.parse_args()
    costs = _measure_all(options)
    _report(costs.pop("Freshet"), costs, options.families)
    if options.capacity:
        _report_capacity(costs["OEQ"])


if __name__ == "__main__":
    main()

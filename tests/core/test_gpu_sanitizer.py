"""compute-sanitizer's four tools find nothing in the GPU's kernels.

A tool waits for each launch, and racecheck follows every access to shared memory on the host. So a case has a few atoms
and as few launches as reach its kernels. `pytest -n 12` runs the cases side by side.
"""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import synthetic
import test_convolution_plans
import test_coulomb
import test_direct_networks
from ase import Atoms
from backends import Backend, compute, disordered, load, model_of
from calculator_helpers import environment_with
from electrostatic import electrostatic_model
from fairchem_fixtures import graph_of
from md_helpers import RUNS, argon, write_pair_model
from synthetic import natural
from test_batch_core import mixture, run
from test_dynamics_core import NPT, hot, start
from test_frame_plans import RandomLayers

import freshet
from freshet import graph as g
from freshet.models.dispersion import d3_term

TOOLS = ["memcheck", "initcheck", "synccheck", "racecheck"]
FLOAT32, FLOAT64 = Backend("cuda", "float32"), Backend("cuda", "float64")


def crystal():
    """Its atoms have several tiles of edges each."""
    return disordered((1, 2, 2))


def tensor_cores():
    """A folded layer, and low-rank convolutions with their own and with shared pieces."""
    engine = FLOAT32.engine(model_of("contract"))
    for atoms in (crystal(), Atoms("H")):
        compute(engine, atoms)
    engine = FLOAT32.engine(test_convolution_plans.model_of("divided"))
    for elements in [(5, 2), test_convolution_plans.ELEMENTS]:
        compute(engine, test_convolution_plans.alloy(*elements, pbc=False))


def large_maps():
    """Each shape of map. The largest blocks must fill the GPU, which these maps do with few atoms."""
    b = synthetic.Builder(0)
    message = b.convolve(b.linear(natural(8, 0), biased=True), 3, natural(0, 3), envelope=g.XplorEnvelope(3), scale=0.1)
    wide = b.linear(natural(1024, 3), shared=[b.linear(natural(256, 3), shared=[message])])
    b.graph.energy = b.linear(natural(1, 0), shared=[b.contract(b.linear(natural(32, 3), shared=[wide]), 0)])
    compute(FLOAT32.engine(load(b.graph)), Atoms("H280", np.outer(3.5 * np.arange(280), [1, 0, 0])))


def many_receivers():
    """So many that a convolution's block takes several."""
    compute(FLOAT32.engine(model_of("contract")), disordered((1, 1, 1600), pbc=(False, False, True)))


def splines():
    compute(FLOAT32.engine(model_of("gate"), deterministic=True), crystal())
    compute(FLOAT64.engine(model_of("contract")), crystal())
    compute(FLOAT32.engine(model_of("exotic")), disordered((1, 1, 2)))


def edge_values_and_direct_networks():
    compute(FLOAT32.engine(model_of("edges")), crystal())
    chain = test_direct_networks.cell(test_direct_networks.ELEMENTS[:40], (1, 1, 40), pbc=False)
    for style in ("mh1", "edges"):
        compute(FLOAT32.engine(test_direct_networks.model_of(style), megabytes=test_direct_networks.MEGABYTES), chain)


def frames():
    for variant in ("fine_tuned", "esen_wide"):
        compute(FLOAT32.engine(load(graph_of(variant))), disordered((1, 2, 2), pbc=False))


def wide_frames():
    """Rotations that make their own weights, and ones that don't."""
    for order in (2, 1):
        compute(FLOAT32.engine(load(RandomLayers(128, 2, order).graph)), crystal())


def long_range():
    """D3, and Coulomb sums over waves and pairs."""
    for damping, backend in [("d3bj", FLOAT32), ("d3zero", FLOAT64)]:
        graph = synthetic.make_graph("gate")
        graph.dispersion = d3_term(synthetic.ELEMENTS, damping, "pbe")
        engine = backend.engine(load(graph), deterministic=backend is FLOAT64)
        for atoms in (disordered((1, 1, 6), pbc=(False, False, True)), disordered(pbc=False)):
            compute(engine, atoms)
    engine = FLOAT32.engine(electrostatic_model("dipoles", conserves=True))
    for atoms in (test_coulomb.slab((2, 1, 1)), test_coulomb.cluster()):
        test_coulomb.compute(engine, atoms)


def batches():
    """Structures that relax together, and replicas. Later calls on the same atoms replay recorded launches."""
    engine = FLOAT32.engine(model_of("gate"))
    structures = [disordered((1, 1, 1)), Atoms(), disordered((1, 1, 2), pbc=False), Atoms("H")]
    assert not any(outcome.error for outcome in run(engine, structures, steps=2))
    start(engine, [hot((1, 1, 2)), hot((1, 1, 1))], NPT).run(2)


def integrators():
    """Each thermostat, barostat and constraint, and a committee. The model is a pair potential, with few launches."""
    soft, stiff = write_pair_model("soft.freshet", 1), write_pair_model("stiff.freshet", 2)
    for name, (atoms, options) in RUNS.items():
        settings = {"ensemble": "nve", "temperature": 600, "seed": 1, "timestep": 2} | options
        model = [soft, stiff] if name == "everything" else soft
        freshet.md([argon(7), atoms], model, 2, device="cuda", dtype="float64", threads=1, **settings)


def training():
    """The torch operator's three orders, with both kinds of path."""
    import torch

    from freshet.torch import Convolution

    paths = [(0, 0, 0, "uvu", True), (0, 1, 1, "uvu", True), (1, 0, 1, "uvu", True), (1, 1, 0, "uvw", True)]
    convolution = Convolution("40x0e + 40x1o", "0e + 1o", "40x0e + 40x1o", paths)
    shapes = [(5, 160), (70, 4), (70, 16), (16, convolution.weight_numel), (5, 160)]
    *factors, adjoint = (torch.randn(shape).cuda().requires_grad_() for shape in shapes)
    output = convolution(*factors, *torch.randint(5, (2, 70)).cuda())
    first = torch.autograd.grad(output, factors, adjoint, create_graph=True)
    second = torch.autograd.grad(first[:3], [*factors, adjoint], [each.detach() for each in factors[:3]])
    assert all(each.cpu().isfinite().all() for each in second)


def dense_systems():
    """A mesh for a Coulomb sum, several patches for D3, and a varied batch. These are too much for racecheck."""
    test_coulomb.compute(FLOAT32.engine(electrostatic_model("quadrupoles")), disordered().repeat((5, 6, 5)))
    graph = synthetic.make_graph("gate")
    graph.dispersion = d3_term(synthetic.ELEMENTS, "d3bj", "pbe")
    engine = FLOAT32.engine(load(graph))
    compute(engine, disordered((2, 2, 40), pbc=(False, False, True)))
    run(engine, mixture(), steps=1)
    start(engine, [hot(), hot((1, 1, 2))], NPT).run(2)


CASES = [
    tensor_cores,
    large_maps,
    many_receivers,
    splines,
    edge_values_and_direct_networks,
    frames,
    wide_frames,
    long_range,
    batches,
    integrators,
    dense_systems,
    pytest.param(training, marks=pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")),
]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit's compute-sanitizer")
@pytest.mark.parametrize("case", CASES)
def test_no_fault_is_found(case, tmp_path):
    command = [sys.executable, "-c", f"import {Path(__file__).stem} as cases; cases.{case.__name__}()"]
    # torch's own allocator would hide the ends of its arrays.
    settings = {"env": environment_with(PYTORCH_NO_CUDA_MEMORY_CACHING=1), "cwd": tmp_path, "timeout": 900}
    faults = {}
    for tool in TOOLS[:-1] if case is dense_systems else TOOLS:
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
        done = subprocess.run([*sanitizer, *command], capture_output=True, text=True, **settings)
        if done.returncode != 0 or "SUMMARY: 0 " not in done.stdout:
            faults[tool] = done.stdout[:6000] + done.stderr[-3000:]
    assert not faults, "\n".join(f"{tool}:\n{report}" for tool, report in faults.items())

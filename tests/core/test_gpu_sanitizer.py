"""compute-sanitizer finds nothing in any GPU kernel.

Racecheck is thousands of times slower than a plain run, so it gets only the small structures. `pytest -n 16` runs all
tools side by side.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import synthetic
import test_convolution_plans
import test_direct_networks
from ase import Atoms
from backends import Backend, compute, disordered, load, model_of
from calculator_helpers import environment_with
from synthetic import natural
from test_batch_core import mixture, run
from test_dynamics_core import NPT, hot, start

from freshet import graph as g
from freshet.models.dispersion import d3_term


def exercise(engine, large=None):
    """Force calls, a relaxation and dynamics. Later calls on the same atoms replay recorded launches."""
    cell, dimer = disordered((1, 2, 2)), disordered((1, 1, 2), pbc=False)
    for atoms in (cell, cell, Atoms("H")):
        compute(engine, atoms)
    run(engine, [disordered((1, 1, 1)), dimer], steps=1)
    start(engine, [hot((1, 1, 2)), hot((1, 1, 1))], NPT).run(2)
    if large:
        for atoms in (large, large):
            compute(engine, atoms)
        run(engine, mixture(), steps=2)
        start(engine, [hot(), hot((1, 1, 2))], NPT).run(8)


def tensor_cores(is_small):
    """A folded layer, low-rank convolutions with their own and with shared pieces, and each shape of map."""
    gpu = Backend("cuda", "float32")
    exercise(gpu.engine(model_of("contract")), None if is_small else disordered((3, 3, 3)))
    engine = gpu.engine(test_convolution_plans.model_of("divided"))
    for elements in [(5, 2), test_convolution_plans.ELEMENTS]:
        compute(engine, test_convolution_plans.alloy(*elements, pbc=not is_small))
    # The largest blocks must fill the GPU, which these maps do with few atoms.
    b = synthetic.Builder(0)
    message = b.convolve(b.linear(natural(8, 0), biased=True), 3, natural(0, 3), envelope=g.XplorEnvelope(3), scale=0.1)
    wide = b.linear(natural(1024, 3), shared=[b.linear(natural(256, 3), shared=[message])])
    b.graph.energy = b.linear(natural(1, 0), shared=[b.contract(b.linear(natural(32, 3), shared=[wide]), 0)])
    compute(gpu.engine(load(b.graph)), Atoms("H280", np.outer(3.5 * np.arange(280), [1, 0, 0])))


def splines(is_small):
    for style, dtype, deterministic in [("gate", "float32", True), ("contract", "float64", False)]:
        engine = Backend("cuda", dtype).engine(model_of(style), deterministic=deterministic)
        exercise(engine, None if is_small else disordered((3, 3, 3)))
    compute(Backend("cuda", "float32").engine(model_of("exotic")), disordered((1, 1, 2), pbc=not is_small))


def edge_values_and_direct_networks(is_small):
    gpu = Backend("cuda", "float32")
    exercise(gpu.engine(model_of("edges")), None if is_small else disordered((3, 3, 3)))
    chain = test_direct_networks.cell(test_direct_networks.ELEMENTS[:40], (1, 1, 40), pbc=not is_small)
    for style in ("mh1", "edges"):
        compute(gpu.engine(test_direct_networks.model_of(style), megabytes=test_direct_networks.MEGABYTES), chain)


def dispersion(is_small):
    for damping, dtype in [("d3bj", "float32"), ("d3zero", "float64")]:
        graph = synthetic.make_graph("gate")
        graph.dispersion = d3_term(synthetic.ELEMENTS, damping, "pbe")
        engine = Backend("cuda", dtype).engine(load(graph), deterministic=dtype == "float64")
        wire = disordered((1, 1, 6), pbc=(False, False, True))
        for atoms in (wire, wire, disordered(pbc=False), Atoms("H")):
            compute(engine, atoms)
        if is_small:
            continue
        # Each element of this wire has more than one patch.
        compute(engine, disordered((2, 2, 40), pbc=(False, False, True)))
        run(engine, mixture()[:3], steps=1)
        start(engine, [hot((1, 1, 2)), hot((1, 1, 1))], NPT).run(3)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit's compute-sanitizer")
@pytest.mark.parametrize("tool", ["racecheck", "memcheck", "initcheck", "synccheck"])
@pytest.mark.parametrize("work", [tensor_cores, splines, edge_values_and_direct_networks, dispersion])
def test_no_fault_is_found(work, tool):
    code = f"import {Path(__file__).stem} as cases; cases.{work.__name__}({tool == 'racecheck'})"
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", sys.executable, "-c", code]
    done = subprocess.run(command, env=environment_with(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[:6000] + done.stderr
    assert "SUMMARY: 0 " in done.stdout

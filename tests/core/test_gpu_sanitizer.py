"""compute-sanitizer finds nothing in any GPU kernel."""

import shutil
import subprocess
import sys

import pytest
from calculator_helpers import environment_with

MODELS = """
from ase import Atoms
from backends import Backend, compute, disordered, model_of
from synthetic import STYLES
from test_batch_core import mixture, run
from test_dynamics_core import NPT, hot, start

for style, dtype in [*((style, "float32") for style in STYLES), ("contract", "float64")]:
    engine = Backend("cuda", dtype).engine(model_of(style), deterministic=style == "gate")
    crystal = disordered((3, 3, 3))
    # The second call on the crystal replays recorded launches.
    for atoms in (crystal, crystal, disordered((1, 1, 2)), disordered(pbc=False), Atoms("H")):
        compute(engine, atoms)
    run(engine, mixture(), steps=2)
    start(engine, [hot(), hot((1, 1, 2))], NPT).run(8)
"""

DISPERSION = """
from ase import Atoms
from backends import Backend, compute, disordered, load
from synthetic import ELEMENTS, make_graph
from test_batch_core import mixture, run
from test_dynamics_core import NPT, hot, start

from freshet.models.dispersion import d3_term

for dispersion, dtype in [("d3bj", "float32"), ("d3zero", "float64")]:
    graph = make_graph("gate")
    graph.dispersion = d3_term(ELEMENTS, dispersion, "pbe")
    engine = Backend("cuda", dtype).engine(load(graph), deterministic=dtype == "float64")
    # Each element of the wire has more than one patch.
    wire = disordered((2, 2, 40), pbc=(False, False, True))
    for atoms in (wire, wire, disordered((1, 1, 2)), disordered(pbc=False), Atoms("H")):
        compute(engine, atoms)
    run(engine, mixture()[:3], steps=1)
    start(engine, [hot((1, 1, 2)), hot((1, 1, 1))], NPT).run(3)
"""


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit's compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
@pytest.mark.parametrize("work", [MODELS, DISPERSION], ids=["models", "dispersion"])
def test_no_fault_is_found(work, tool):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", sys.executable, "-c", work]
    done = subprocess.run(command, env=environment_with(), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[:6000] + done.stderr
    assert "SUMMARY: 0 " in done.stdout

"""Changed model files are refused with a ModelError, or run. Nothing else may happen."""

import collections
import contextlib
import os
import random
import subprocess
import sys
from pathlib import Path

import allegro_fixtures
import nequip_fixtures
import numpy as np
import pytest
import sevennet_fixtures
from backends import disordered
from calculator_helpers import environment_with
from folders import DATA
from lengths import LONG, SEED, length
from mace_fixtures import parity_models
from model_file_mutants import Parts, mutant, smuggle_text
from sanitize import CORE, FLAGS, compile_objects, core_objects, link
from synthetic import STYLES, make_graph
from tiny_models import tiny_graph

from freshet import FreshetCalculator, FreshetError, _core
from freshet.cli import main
from freshet.core.devices import nvrtc_libraries
from freshet.graph.model_file import serialise

HERE = Path(__file__).parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's sanitizers and limits")


@pytest.fixture(scope="module")
def originals():
    """The stored files are small, and so are taken most often."""
    stored = [Parts(path.read_bytes()) for path in sorted(DATA.glob("stored_formats/*.freshet"))]
    return stored * 10 + [Parts(serialise(make_graph(style))) for style in (*STYLES, "mixed")]


def seeds(short, long):
    return range(SEED, SEED + length(short, long))


def build_harness(target):
    harness, flags = HERE / "model_file_harness.cpp", [*FLAGS["address"], "-O0"]
    if LONG:
        return link([*compile_objects([harness], [*flags, "-DWHOLE_CORE"]), *core_objects("address")], flags, target)
    names = (
        "container",
        "json",
        "load",
        "model",
        "pair_loader",
        "frame_loader",
        "frames",
        "expert_matrices",
        "open_file",
    )
    parser = [CORE / "model" / f"{name}.cpp" for name in names] + [CORE / "support" / "host_memory.cpp"]
    return link(compile_objects([harness, *parser], flags), flags, target)


@linux_only
def test_the_cores_loader_under_sanitizers(originals, tmp_path):
    program = build_harness(tmp_path / "harness")
    # A small file that takes much memory is a fault too.
    environment = os.environ | {
        "ASAN_OPTIONS": "max_allocation_size_mb=200:hard_rss_limit_mb=800:quarantine_size_mb=32"
    }
    counts = collections.Counter()
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as harness:
        for seed in seeds(500, 10_000):
            content = mutant(originals, seed)
            harness.stdin.write(len(content).to_bytes(8, "little") + content)
            harness.stdin.flush()
            outcome = harness.stdout.readline().strip().decode()
            assert outcome in ("accepted", "refused"), f"FRESHET_FUZZ_SEED={seed}"
            counts[outcome] += 1
    assert harness.returncode == 0  # it looks for leaks as it ends
    assert min(counts["accepted"], counts["refused"]) > counts.total() / 8


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutants_through_the_calculator(originals, tmp_path, capsys):
    path, atoms, ran = tmp_path / "mutant.freshet", disordered((1, 1, 2)), 0
    for seed in (rounds := seeds(300, 3000)):
        path.write_bytes(mutant(originals, seed))
        capsys.readouterr()
        print(f"FRESHET_FUZZ_SEED={seed}")
        if main(["info", str(path)]) != 0:
            continue
        with contextlib.suppress(FreshetError):
            calculator = FreshetCalculator(path, device="cpu", dtype=["float32", "float64"][seed % 5 == 0], threads=1)
            atoms.info = {"charge": 1, "spin": 2} if calculator._potential.reads_state else {}
            assert np.isfinite(calculator.get_forces(atoms)).all()
            ran += 1
    assert ran > len(rounds) / 8


UPSTREAM_FILES = {
    "mace": lambda: parity_models() / "density.model",
    "mace-script": lambda: parity_models() / "density.model-lammps.pt",
    "sevennet-checkpoint": lambda: sevennet_fixtures.checkpoint("like-sevennet-0"),
    "sevennet-frozen-code": lambda: sevennet_fixtures.export("relu-readout"),
    "nequip-package": lambda: nequip_fixtures.package("pair-cutoffs"),
    "nequip-script": lambda: nequip_fixtures.export("pair-cutoffs"),
    "allegro-package": lambda: allegro_fixtures.package("pair-cutoffs"),
}


@linux_only
@pytest.mark.upstream
@pytest.mark.parametrize("kind", UPSTREAM_FILES)
def test_the_archive_pickle_and_frozen_code_readers(kind):
    command = [
        sys.executable,
        HERE / "fuzz_archives.py",
        str(length(20, 1000)),
        str(SEED),
        UPSTREAM_FILES[kind](),
    ]
    done = subprocess.run(command, env=environment_with(OPENBLAS_NUM_THREADS=1), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    imported, refused, _ = map(int, done.stdout.split()[::2])
    assert imported > 0 and refused > 0


@pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")
def test_no_text_of_a_file_reaches_the_gpus_source(tmp_path):
    parts = Parts(serialise(tiny_graph()))
    for seed in range(20):
        smuggle_text(random.Random(seed), parts)
    content = parts.joined()
    assert content.count(b"SMUGGLED") > 20
    _core.compile_kernels(_core.Model(content), 90, nvrtc=nvrtc_libraries(), kernel_cache=str(tmp_path))
    entries = b"".join(path.read_bytes() for path in tmp_path.iterdir())  # they hold the sources
    assert b"__global__" in entries and b"SMUGGLED" not in entries

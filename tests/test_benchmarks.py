"""The benchmarks run. Their figures are not judged here."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_compare_times_freshet_when_the_peer_fails(small_model, tmp_path):
    (tmp_path / "sevenn.py").write_text("raise ImportError('no peer here')")
    options = "--device cpu --model 7net-0 --atoms 42 --threads 1 --calls 4 --memory-atoms 40 5000"
    command = [sys.executable, BENCHMARKS / "compare.py", *options.split()]
    done = subprocess.run(
        [*command, "--sevennet", small_model, "--sevenn-path", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "no peer here" in done.stderr
    *_, timing, memory = done.stdout.splitlines()
    assert timing.split()[:5] == ["cpu", "7net-0", "40", "Freshet", "4"]
    assert float(memory.partition("memory:")[2].split()[0]) > 0


def run(script, *arguments):
    done = subprocess.run([sys.executable, BENCHMARKS / script, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_capacity_checks_the_forces(small_model):
    atoms, *_, deviation = run("capacity.py", small_model, 1000, "--device", "cpu")[-1].split()
    assert int(atoms) == 1250
    assert float(deviation) < 1e-4


def test_threads(small_model):
    assert "3 threads" in run("threads.py", small_model, "--atoms", 40, "--threads", 3)[-1]


def test_startup(small_model):
    assert [line.split(":")[0] for line in run("startup.py", small_model)] == ["cpu cold", "cpu warm"]

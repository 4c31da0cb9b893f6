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

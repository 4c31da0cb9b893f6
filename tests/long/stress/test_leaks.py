"""Long runs and many calculators leave nothing behind, on the host or on the GPU."""

import ctypes
import json
import subprocess
import sys
from pathlib import Path

import pytest
from calculator_helpers import DEVICES, environment_with
from lengths import length
from tiny_models import write_tiny_model

pytestmark = pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")

COUNTS = {"steps": length(3000, 100_000), "dynamics": length(3000, 100_000), "calculators": length(40, 1000)}
# The same for any count. malloc's smallest block is 32 bytes, and a GPU's driver takes a page of 2 MiB at a time.
ALLOWED = {"heap": 24_000, "objects": 300, "resident": 4 << 20, "gpu": 2 << 20, "threads": 0, "files": 0}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("work", COUNTS)
def test_nothing_leaks(work, device, tmp_path):
    model = write_tiny_model(tmp_path / "tiny.freshet")
    command = [sys.executable, Path(__file__).with_name("leaks.py"), work, str(COUNTS[work]), device, model]
    # malloc counts the blocks in its threads' caches as used.
    environment = environment_with(GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    growth = json.loads(subprocess.check_output(command, env=environment))
    print(growth)
    # The driver gives only the whole GPU's use.
    assert growth["gpu"] >= -ALLOWED["gpu"], "another process freed GPU memory, which would hide a leak"
    assert all(growth[name] <= most for name, most in ALLOWED.items()), growth

"""A program with no Python in it, built against the installed header and library."""

import os
import subprocess
from pathlib import Path

import pytest
from folders import SUPPORT

from freshet import _core
from freshet.core.devices import nvrtc_libraries

PACKAGE = Path(_core.__file__).parent


@pytest.mark.parametrize("backend", [pytest.param(0, id="cpu"), pytest.param(1, id="cuda", marks=pytest.mark.gpu)])
def test_nothing_is_allocated_in_steady_steps_not_even_for_a_new_list(small_model, tmp_path, backend):
    source, program = SUPPORT / "steady_steps.cpp", tmp_path / "steps"
    flags = ["-std=c++17", "-I", PACKAGE / "include", "-L", PACKAGE, "-lfreshet", f"-Wl,-rpath,{PACKAGE}"]
    subprocess.run([os.environ.get("CXX", "c++"), source, "-o", program, *flags], check=True)
    output = subprocess.check_output([program, small_model, str(backend), *nvrtc_libraries()])
    allocations, growth, list_builds = map(int, output.split())
    assert list_builds > 5
    assert allocations == growth == 0

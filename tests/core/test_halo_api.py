"""freshet_halo.h as a program other than LAMMPS uses it. The routes themselves are tested in LAMMPS."""

import os
import subprocess
import sys

import numpy as np
import pytest
from folders import SUPPORT
from synthetic import write_model
from test_c_api import PACKAGE


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_two_ranks_share_a_molecule_and_one_outlives_the_other(tmp_path):
    program = tmp_path / "program"
    flags = ["-std=c++17", "-pthread", "-I", PACKAGE / "include", "-L", PACKAGE, "-lfreshet", f"-Wl,-rpath,{PACKAGE}"]
    subprocess.run([os.environ.get("CXX", "c++"), SUPPORT / "halo_caller.cpp", "-o", program, *flags], check=True)
    output = subprocess.check_output([program, write_model(tmp_path / "model.freshet", "gate")], text=True, timeout=120)
    printed = dict(line.split(": ", 1) for line in output.splitlines())
    assert printed["connect"] == printed["compute"] == "ok"
    assert printed["route"] == "the host's shared memory"
    np.testing.assert_allclose(np.array(printed["differences"].split(), float), np.zeros(13), atol=1e-10)
    assert "not those of its halo" in printed["too few exports"]
    assert "freshet_engine_set_domain again" in printed["stale domain"]
    assert "Rank 1 has stopped" in printed["alone"]

"""The memory limits of batch systems and containers, in both versions of Linux's control groups."""

import os
import subprocess

import pytest
from folders import ROOT, SUPPORT

CPP = ROOT / "cpp"
SLURM_V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n",
    "sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes": "9000\n",
    "sys/fs/cgroup/memory/slurm/job_7/memory.stat": "rss 0\ntotal_cache 700\ntotal_rss 2000\n",
    "sys/fs/cgroup/memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712\n",
}
# A container sees its own group at the root, though under the host's name.
DOCKER_V1 = {"proc/self/cgroup": "3:cpuset,memory:/docker/ab\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n"}
VERSION_2 = {
    "proc/self/cgroup": "0::/job/task\n",
    "sys/fs/cgroup/job/memory.max": "4000\n",
    "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 500\n",
    "sys/fs/cgroup/job/task/memory.max": "max\n",
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "room"
    sources = [SUPPORT / "control_groups.cpp", CPP / "support" / "host_memory.cpp"]
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", "-I", CPP, *sources, "-o", path], check=True)
    return path


@pytest.mark.parametrize(("files", "room"), [(SLURM_V1, 7000), (DOCKER_V1, 5000), (VERSION_2, 3000), ({}, 2**64 - 1)])
def test_the_tightest_limit_counts(program, tmp_path, files, room):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert int(subprocess.check_output([program, tmp_path])) == room

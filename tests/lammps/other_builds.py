"""LAMMPS from elsewhere than the `lammps` extra, each installed on first use and then kept."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys

import pytest
from upstream.environments import cache_folder

CONDA_FORGE = "lammps=2025.07.22=cpu*mpi_openmpi*"


def conda_forge_environment(build=CONDA_FORGE):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    if build != CONDA_FORGE:
        dry_run = ["micromamba", "create", *options, "--dry-run", "--prefix", cache_folder() / "dry-run", build]
        if subprocess.run(dry_run, capture_output=True).returncode != 0:
            pytest.skip(f"the channel can't supply {build} with its dependencies")
    return _installed(build, lambda folder: [["micromamba", "create", *options, "--prefix", folder, build]])


def wheel_environment(version):
    requirements = [f"lammps=={version}", "mpich"]

    def commands(folder):
        return [[sys.executable, "-m", "venv", folder], [folder / "bin" / "pip", "install", *requirements]]

    return _installed((requirements, sys.version, sys.base_prefix), commands)


def _installed(recipe, commands):
    folder = cache_folder() / f"lammps-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # An environment can't be renamed into place, so a mark tells it from an interrupted install.
        if not (folder / "finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            for command in commands(folder):
                done = subprocess.run(command, env=environment, capture_output=True, text=True)
                assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
            (folder / "finished").touch()
    return folder

"""Finds a LAMMPS, and runs it under mpirun so that a hang is a failure."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

BESIDE_PYTHON = Path(sys.executable).parent
TIMEOUT = 180  # s

_MPI_SETTINGS = {
    # There may be more ranks than cores, so a rank that waits must give its core away.
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "16",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Containers often have no other user.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass(frozen=True)
class Output:
    status: int
    text: str

    def lines_with(self, pattern):
        return [line for line in self.text.splitlines() if re.search(pattern, line)]

    def printed(self, label):
        """The numbers on all lines that the deck printed as `LABEL: NUMBER...`."""
        return [float(word) for line in self.lines_with(f"^{label}: ") for word in line.partition(": ")[2].split()]

    @property
    def halo_bytes(self):
        """A step, for each run that took one."""
        return [int(count) for count in re.findall(r"^Freshet on .* (\d+) halo bytes a step", self.text, re.MULTILINE)]

    def assert_success(self):
        assert self.status == 0, self.text[-4000:]
        return self

    def assert_one_error(self, pattern):
        assert self.status != 0, self.text[-4000:]
        assert not self.lines_with(r"Segmentation|signal (6|11)|terminate called"), self.text[-4000:]
        assert len(self.lines_with(r"^ERROR")) == 1, self.text[-4000:]
        message = self.text[self.text.index("ERROR") :].partition("Last input line")[0]
        assert re.search(pattern, message, re.DOTALL), message


@dataclass(frozen=True)
class Lammps:
    program: Path
    mpirun: Path | None  # None for a build without MPI
    plugin: Path | None  # None leaves it to LAMMPS to find
    variables: dict = field(default_factory=dict)  # of the environment; None removes one
    switches: tuple = ()  # for every launch

    def run(self, folder, script, ranks=1, arguments=(), wrapper=()):
        """Returns once every rank has closed its output. `wrapper` is a command that starts each rank."""
        path = os.pathsep.join([str(BESIDE_PYTHON), os.environ["PATH"]])
        merged = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", **_MPI_SETTINGS, **self.variables}
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        assert self.mpirun or ranks == 1
        launcher = [self.mpirun, "-np", ranks] if self.mpirun else []
        command = [*launcher, *wrapper, self.program, "-in", script, "-nonbuf", *self.switches, *arguments]
        with subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            try:
                text = process.communicate(timeout=TIMEOUT)[0]
            except subprocess.TimeoutExpired as expired:
                pytest.fail(f"LAMMPS hangs after:\n{(expired.output or b'').decode(errors='replace')[-4000:]}")
            finally:
                process.terminate()  # unlike a kill, mpirun passes this on to the ranks
        return Output(process.returncode, text)


def freshet_command(*arguments):
    done = subprocess.run([sys.executable, "-m", "freshet", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def lammps_at(program, switches=()):
    """With the `mpirun` beside it, or else this environment's."""
    program = Path(program).absolute()
    path = os.pathsep.join([str(program.parent), str(BESIDE_PYTHON), os.environ["PATH"]])
    mpirun = shutil.which("mpirun", path=path)
    return Lammps(program, mpirun and Path(mpirun), Path(freshet_command("lammps-plugin")), switches=tuple(switches))


@functools.cache
def installed_lammps():
    """FRESHET_TEST_LMP runs the tests with another LAMMPS. It is the program and any switches, as in a shell."""
    if words := shlex.split(os.environ.get("FRESHET_TEST_LMP", "")):
        return lammps_at(words[0], words[1:])
    path = os.pathsep.join([str(BESIDE_PYTHON), os.environ["PATH"]])
    program, mpirun = (shutil.which(name, path=path) for name in ("lmp", "mpirun"))
    if not (program and mpirun):
        (pytest.fail if os.environ.get("CI") else pytest.skip)('needs lmp and mpirun: pip install ".[lammps]"')
    return Lammps(Path(program), Path(mpirun), Path(freshet_command("lammps-plugin")))

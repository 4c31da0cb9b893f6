"""Installs Freshet in a clean environment outside the checkout, and uses it there as a new user would.

    python tests/platforms/install.py wheel sdist git
    python tests/platforms/install.py dist/freshet-*.whl

`wheel` and `sdist` are built from the working tree, and `git` is the URL of this clone, and so its last commit.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-4  # eV, between front ends that all compute in float32
LICENCES = {"LICENSE", "NOTICE", "LICENSE-GPL-2.0", "LICENSE-pybind11", "LICENSE-nlohmann-json"}
WANTED_FILES = {*LICENCES, "freshet.h", "freshet-config.cmake", "layout.cpp"}

CALCULATOR = """
import json, ase.build, ase.io, freshet
from importlib import metadata

atoms = ase.build.bulk("Si", cubic=True)
atoms.rattle(0.1, seed=0)
ase.io.write("si.extxyz", atoms)
ase.io.write("si.data", atoms, format="lammps-data", masses=True)
atoms.calc = freshet.FreshetCalculator("7net-0")
energy = atoms.get_potential_energy()
atoms.calc = freshet.FreshetCalculator("7net-0", dispersion="d3bj", xc="pbe")
print(json.dumps({
    "energy": energy,
    "dispersion": atoms.get_potential_energy() - energy,
    "package": freshet.__file__,
    "files": [file.name for file in metadata.files("freshet")],
}))
"""

DECK = """
units metal
read_data si.data
pair_style freshet
pair_coeff * * 7net-0 Si
run 0
print "Energy: $(pe:%.8f)"
"""


class Environment:
    """A new virtual environment, with an empty cache and a working folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        venv.create(folder / "venv", with_pip=True)
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.variables["FRESHET_CACHE"] = str(folder / "cache")

    def run(self, program, *arguments):
        command = [str(word) for word in (self.folder / "venv" / "bin" / program, *arguments)]
        # The PyPI lmp starts programs that it expects on the PATH, as after `activate`.
        variables = {**self.variables, "PATH": os.pathsep.join([str(self.folder / "venv" / "bin"), os.environ["PATH"]])}
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        require(done.returncode == 0, f"{' '.join(command)} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}")
        return done.stdout

    def energy_in(self, name):
        return float(re.search(r"\benergy=(\S+)", (self.folder / name).read_text())[1])


def require(condition, complaint):
    if not condition:
        sys.exit(complaint)


def url_of(source, folder):
    if source == "git":
        return CHECKOUT.as_uri().replace("file://", "git+file://localhost", 1)  # pip 23 needs a host
    if source not in ("wheel", "sdist"):
        require(Path(source).is_file(), f"There is no file {source}. Give a package's file, or wheel, sdist or git.")
        return Path(source).resolve().as_uri()
    builder = Environment(folder / "builder")
    builder.run("pip", "install", "build")
    builder.run("python", "-m", "build", f"--{source}", "--outdir", folder / "dist", CHECKOUT)
    (package,) = (folder / "dist").iterdir()
    return package.as_uri()


def check_calculator(user):
    found = json.loads(user.run("python", "-c", CALCULATOR))
    require(Path(found["package"]).is_relative_to(user.folder), f"Another Freshet was imported: {found['package']}")
    missing = WANTED_FILES - set(found["files"])
    require(not missing, f"The package lacks {missing}.")
    require(-44 < found["energy"] < -40, f"Eight atoms of silicon have {found['energy']} eV.")
    require(-4 < found["dispersion"] < -1, f"D3 adds {found['dispersion']} eV.")
    return found["energy"]


def check_commands(user, energy):
    user.run("freshet", "doctor")
    require("7net-0" in user.run("freshet", "models"), "`freshet models` lacks 7net-0.")
    user.run("freshet", "convert", "7net-0", "-o", "model.freshet")
    require("Si" in user.run("freshet", "info", "model.freshet"), "`freshet info` does not list silicon.")
    user.run("freshet", "eval", "si.extxyz", "--model", "model.freshet", "-o", "single.extxyz")
    require(abs(user.energy_in("single.extxyz") - energy) < TOLERANCE, "`freshet eval` differs from the calculator.")
    user.run("freshet", "relax", "si.extxyz", "--model", "model.freshet", "-o", "relaxed.extxyz")
    require(user.energy_in("relaxed.extxyz") < energy - 0.1, "`freshet relax` did not lower the energy.")
    user.run("freshet", "md", "example:HfO2", "--model", "7net-0", "--steps", "2")
    require((user.folder / "md.log").read_text().splitlines()[-1].split()[0] == "2", "`freshet md` stopped short.")


def check_lammps(user, energy):
    plugin = Path(user.run("freshet", "lammps-plugin").strip())
    require(plugin.is_file() and plugin.is_relative_to(user.folder), f"The plugin is said to be {plugin}.")
    (user.folder / "si.lmp").write_text(DECK)
    printed = user.run("mpirun", "-np", "2", "lmp", "-in", "si.lmp")
    found = float(re.search(r"^Energy: (\S+)", printed, re.MULTILINE)[1])
    require(abs(found - energy) < TOLERANCE, f"LAMMPS gives {found} eV, and the calculator {energy}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", help="wheel, sdist, git, or the path of a package's file")
    for source in parser.parse_args().sources:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="freshet-") as name:
            folder = Path(name).resolve()
            url = url_of(source, folder)
            user = Environment(folder / "a user")
            user.run("pip", "install", "--no-compile", f"freshet[lammps] @ {url}")
            energy = check_calculator(user)
            check_commands(user, energy)
            check_lammps(user, energy)
        print(f"{source}: the calculator, the commands and LAMMPS work ({time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()

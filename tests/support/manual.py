"""The manual's pages and code, and a folder with the files that a reader is taken to have."""

import re
from dataclasses import dataclass
from pathlib import Path

import ase.io
import nequip_fixtures
import sevennet_fixtures
from ase.build import bulk
from electrostatic import write_electrostatic_model
from folders import ROOT
from mace_fixtures import parity_models
from synthetic import write_charged_model
from upstream import environments

from freshet import _core

PAGES = [page for pattern in ("*.md", "[!.]*/README.md", "docs/**/*.md") for page in sorted(ROOT.glob(pattern))]
OTHER_PROGRAMS = ROOT / "docs/guide/other-programs.md"  # which tests/long/programs runs
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: Path
    language: str
    number: int  # among the page's blocks in that language
    code: str

    def __str__(self):
        return f"{name_of(self.page)}-{self.number}"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(language, pages=PAGES):
    """Without a GPU, the CPU stands in for it."""
    for page in pages:
        found = [code for label, code in FENCED.findall(page.read_text()) if label == language]
        for number, code in enumerate(found, 1):
            yield Block(page, language, number, code if _core.gpus() else code.replace('"cuda"', '"cpu"'))


def _silicon(seed=0):
    atoms = bulk("Si", cubic=True)
    atoms.rattle(0.03, seed=seed)
    return atoms


def _write_frames(path):
    frames = [_silicon(seed) for seed in range(2)]
    for atoms in frames:
        atoms.info["REF_energy"] = -43.0
    ase.io.write(path, frames)


def _write_cifs(path):
    path.mkdir()
    ase.io.write(path / "1.cif", _silicon())


def _hop():
    first = bulk("Al", cubic=True).repeat((2, 1, 1))
    vacancy = first.pop(0).position
    last = first.copy()
    last.positions[0] = vacancy
    return first, last


def _link(find):
    return lambda path: path.symlink_to(find())


_READERS_FILES = {
    "POSCAR": lambda path: ase.io.write(path, _silicon()),
    "candidates.extxyz": _write_frames,
    "in.extxyz": _write_frames,
    "test.extxyz": _write_frames,
    "more.traj": _write_frames,
    "initial.vasp": lambda path: ase.io.write(path, _hop()[0]),
    "final.vasp": lambda path: ase.io.write(path, _hop()[1]),
    "hops.extxyz": lambda path: ase.io.write(path, _hop()),
    "cifs": _write_cifs,
    "examples": _link(lambda: ROOT / "examples"),
    "my.model": _link(lambda: parity_models() / "density.model"),
    "my.model-lammps.pt": _link(lambda: parity_models() / "density.model-lammps.pt"),
    "deployed_serial.pt": _link(lambda: sevennet_fixtures.export("like-sevennet-0")),
    "my.nequip.zip": _link(lambda: nequip_fixtures.package("parity")),
    "my.nequip.pth": _link(lambda: nequip_fixtures.export("float32")),
    "envs/mace": _link(lambda: environments.interpreter("mace").parents[1]),
    "envs/sevenn": _link(lambda: environments.interpreter("sevenn").parents[1]),
    # A file wins over a name, which spares the download.
    "mace-omol-0": write_charged_model,
    "mace-polar-1-s": lambda path: write_electrostatic_model(path, conserves=True),
}


def provide_files(folder, code):
    """Makes those that the code names outside its comments."""
    code = re.sub(r"#.*", "", code)
    for name, make in _READERS_FILES.items():
        if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", code):
            (folder / name).parent.mkdir(exist_ok=True)
            make(folder / name)

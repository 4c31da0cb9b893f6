"""The manual's lines for LAMMPS give the calculator's energy."""

import re

import ase.io
import pytest
from ase import Atoms
from ase.data import chemical_symbols
from manual import blocks, provide_files

from freshet import FreshetCalculator

pytestmark = pytest.mark.upstream


@pytest.mark.parametrize("block", list(blocks("lammps")), ids=str)
def test_lines_from_the_manual(lammps, tmp_path, block):
    code = block.code.replace("/path/to/freshet/freshetplugin.so", f'"{lammps.plugin}"')
    provide_files(tmp_path, code)
    words = re.search(r"^pair_coeff +\* \* ([^#\n]+)", code, re.MULTILINE)[1].split()
    elements = [word for word in words if word in chemical_symbols]
    models = [tmp_path / word if (tmp_path / word).exists() else word for word in words[: -len(elements)]]
    atoms = Atoms(elements, [(1.9 * n, 0.4 * n, 0) for n in range(len(elements))], cell=[6, 4, 4], pbc=True)
    ase.io.write(tmp_path / "atoms.data", atoms, format="lammps-data", specorder=elements, masses=True)
    deck = "units metal\n" + code.replace("pair_coeff", "read_data atoms.data\npair_coeff", 1)
    (tmp_path / "deck.lmp").write_text(deck + 'run 0\nprint "Energy: $(pe:%.8f)"\n')

    (line,) = lammps.run(tmp_path, "deck.lmp").assert_success().lines_with("^Energy: ")
    keywords = dict(re.findall(r" (dispersion|xc) (\S+)", code))
    atoms.calc = FreshetCalculator(models if len(models) > 1 else models[0], **keywords)
    assert float(line.split()[1]) == pytest.approx(atoms.get_potential_energy(), abs=1e-4)

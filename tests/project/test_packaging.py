"""What an installation offers besides the Python API: its version, and a CMake package for C programs."""

import re
import subprocess

import pytest
from ase import Atoms
from folders import ROOT

import freshet
from freshet import cli

PAGE = (ROOT / "docs/reference/c-api.md").read_text()


def test_the_version_is_the_same_everywhere(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--version"])
    assert capsys.readouterr().out == f"freshet {freshet.__version__}\n"
    assert f"\nversion: {freshet.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_manuals_c_program_builds_with_find_package(small_model, tmp_path, capsys):
    (tmp_path / "dimer.c").write_text(block("c").replace("{14, 14}", "{8, 8}"))  # the small model has no silicon
    exact_version = f"find_package(freshet {freshet.__version__} EXACT"
    (tmp_path / "CMakeLists.txt").write_text(block("cmake").replace("find_package(freshet", exact_version))
    assert cli.main(["cmake-dir"]) == 0
    package = capsys.readouterr().out.strip()
    subprocess.run(["cmake", "-B", "build", f"-Dfreshet_DIR={package}"], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "build/dimer", small_model], text=True)

    dimer = Atoms("O2", [(0, 0, 0), (0, 0, 2.3)], calculator=freshet.FreshetCalculator(small_model, "cpu"))
    found = [float(number) for number in re.findall(r"(\S+) eV", printed)]
    assert found == pytest.approx([dimer.get_potential_energy(), dimer.get_forces()[1, 2]], abs=1e-5)


def test_the_readmes_first_command_prints_only_its_result(small_model, tmp_path, monkeypatch, capsys):
    command = re.search(r"bin/freshet (md .*)", (ROOT / "README.md").read_text())[1]
    monkeypatch.chdir(tmp_path)
    Atoms("O2", [(0, 0, 0), (0, 0, 1.2)]).write("O2.xyz")
    words = [{"example:HfO2": "O2.xyz", "7net-0": str(small_model)}.get(word, word) for word in command.split()]
    assert cli.main([*words, "--steps", "2"]) == 0
    printed = capsys.readouterr()
    assert re.fullmatch(r"Ran 2 steps at .* Wrote md.traj.*\n", printed.out + printed.err)

"""The code in the README and the manual runs, and their links lead somewhere. tests/lammps runs their decks.

A page's Python blocks run in order as one script, and each shell block runs alone. Runs are cut to two steps.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ase import Atoms
from manual import FENCED, OTHER_PROGRAMS, PAGES, ROOT, blocks, name_of, provide_files
from upstream import environments

import freshet
from freshet import cli

# Shell commands that are too long or need more than one machine, and what runs them instead.
RUN_ELSEWHERE = {
    r"pip (install|wheel)|tests/(run|platforms/)": "tests/platforms",
    r"^mpirun .* examples/": "tests/lammps/test_lammps_examples.py",
    r"^freshet lammps-plugin --build": "tests/lammps/test_lammps_other_builds.py",
    r"^cmake .*(_lammps_INCLUDE|lammps/build)|^freshet lammps-plugin --add-to|^make -C ~/lammps": (
        "tests/lammps/test_lammps_built_in.py"
    ),
    r"^dask |--scheduler|^\(umask 077; openssl |^tls=|^rm -f scheduler": "tests/cli/test_scheduler.py",
    r"^python benchmarks/": "tests/project/test_benchmarks.py",
}

SHELL_START = """
set -euo pipefail
freshet() {
    local words=()
    while (($#)); do
        if [[ $1 == --steps ]]; then shift; else words+=("$1"); fi
        shift
    done
    case ${words[0]} in md | relax | neb) words+=(--steps 2) ;; esac
    python -m freshet "${words[@]}"
}
"""

PYTHON_START = """
import inspect, sys
sys.path.append({packages!r})

def shorten(package, name):
    function = getattr(package, name)
    def short(*arguments, **keywords):
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.arguments["steps"] = 2
        return function(*bound.args, **bound.kwargs)
    setattr(package, name, short)

shorten(__import__("freshet"), "md")
"""


def run(command, folder, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    assert not re.search(r"\bnan\b", done.stdout), done.stdout
    return done.stdout


def family_for(code):
    """The upstream environment that the code needs, if any."""
    imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))
    if "mace" in imported:
        return "mace"
    return "sevenn" if imported & {"torch", "e3nn", "sevenn", "nequip"} else None


def python_scripts():
    for page in sorted({*PAGES} - {OTHER_PROGRAMS}):
        scripts = {}
        for block in blocks("python", [page]):
            scripts.setdefault(family_for(block.code), []).append(block.code)
        for family, parts in scripts.items():
            yield pytest.param(family, "\n".join(parts), id=name_of(page) + (f"-{family}" if family else ""))


def for_old_torchsim(code):
    """The tests' environment has 0.3, whose form the page gives in its text."""
    if sys.version_info < (3, 11):
        pytest.skip("TorchSim needs Python 3.11")
    start = 'import vesin_torch; sys.modules["vesin.torch"] = vesin_torch\n'
    return start + code.replace("ts.Optimizer.fire, cell_filter=ts.CellFilter.frechet", "ts.frechet_cell_fire")


@pytest.mark.upstream
@pytest.mark.parametrize(("family", "code"), list(python_scripts()))
def test_python(family, code, tmp_path):
    provide_files(tmp_path, code)
    start = PYTHON_START.format(packages=str(Path(freshet.__file__).parents[1]))
    script = start + (for_old_torchsim(code) if "torch_sim" in code else code)
    python = environments.interpreter(family) if family else sys.executable
    run([python, "-c", script], tmp_path, PYTHONDONTWRITEBYTECODE="")


def commands_of(block):
    lines = block.code.replace("\\\n", "").splitlines()
    return "\n".join(line for line in lines if not any(re.search(pattern, line) for pattern in RUN_ELSEWHERE))


def run_commands(block, folder):
    provide_files(folder, commands_of(block))
    for source in blocks("c", [block.page]):
        (folder / re.match(r"// (\S+)", source.code)[1]).write_text(source.code)
    # `~` stands for this folder, but HOME stays, for pip's settings.
    return run(["bash", "-c", SHELL_START + commands_of(block).replace(" ~/", ' "$PWD"/')], folder)


@pytest.mark.upstream
@pytest.mark.parametrize("block", [block for block in blocks("sh") if commands_of(block)], ids=str)
def test_shell(block, tmp_path):
    printed = run_commands(block, tmp_path)
    if (tmp_path / "dimer.c").exists():
        dimer = Atoms("Si2", [(0, 0, 0), (0, 0, 2.3)], calculator=freshet.FreshetCalculator("7net-0", "cpu"))
        found = [float(number) for number in re.findall(r"(\S+) eV", printed.splitlines()[-1])]
        assert found == pytest.approx([dimer.get_potential_energy(), dimer.get_forces()[1, 2]], abs=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_in_a_language_that_is_run_or_is_marked_as_text(page):
    languages = {language for language, _ in FENCED.findall(page.read_text())}
    assert languages <= {"python", "sh", "c", "cmake", "lammps", "mermaid", "text"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_the_index_links_to_every_page():
    assert set(ROOT.glob("docs/*/*.md")) <= {path for path, _ in links(ROOT / "docs/index.md")}


def test_the_command_line_page_has_every_option_and_no_other(capsys):
    offered = set()
    for command in cli._COMMANDS:
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
        offered |= set(re.findall(r"(?<=\[| )--[a-z-]+", capsys.readouterr().out.partition("\n\n")[0]))
    documented = set(re.findall(r"--[a-z][a-z-]+", (ROOT / "docs/reference/command-line.md").read_text()))
    assert offered == documented - {"--output"}

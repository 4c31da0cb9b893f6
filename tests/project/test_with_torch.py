"""Runs the tests of `with_torch` in an upstream environment, unless torch is here and they have been collected."""

import importlib.util
import sys
from pathlib import Path

import pytest
from calculator_helpers import run_python
from folders import TESTS
from upstream import environments

import freshet

FOLDER = TESTS / "with_torch"
# Each run's environment and files. Torch is slow to start, so SevenNet and NequIP share a run.
RUNS = {path.stem: ("sevenn", [path]) for path in sorted(FOLDER.glob("test_*.py")) if "_live_" not in path.name} | {
    "test_live_mace": ("mace", [FOLDER / "test_live_mace.py"]),
    "test_live_others": ("sevenn", [FOLDER / "test_live_sevennet.py", FOLDER / "test_live_nequip.py"]),
}
# That environment borrows pytest and Freshet from this one, and prefers its own packages.
SCRIPT = "import os, sys; sys.path += sys.argv[1].split(os.pathsep); import pytest; sys.exit(pytest.main(sys.argv[2:]))"


@pytest.mark.upstream
@pytest.mark.skipif(importlib.util.find_spec("e3nn") is not None, reason="they run in this environment")
@pytest.mark.parametrize("name", RUNS)
def test_in_an_environment_with_torch(name, monkeypatch):
    family, files = RUNS[name]
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    borrowed = ":".join(str(Path(package.__file__).parents[1]) for package in (freshet, pytest))
    report = environments.run(family, "-c", SCRIPT, borrowed, *files, "-qrs", "-p", "no:cacheprovider")
    assert " passed" in report.splitlines()[-1]
    assert "could not import" not in report


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="torch is installed")
def test_without_torch_the_import_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "freshet.torch", raising=False)
    with pytest.raises(ImportError, match=r"\[torch\] extra"):
        import freshet.torch  # noqa: F401


def test_a_file_needs_no_torch(small_model, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    code = """
        import sys
        sys.path.insert(0, sys.argv[2])
        import freshet, freshet.importers
        print(freshet.FreshetCalculator(sys.argv[1], "cpu").name)
    """
    assert run_python(code, small_model, tmp_path) == "freshet"

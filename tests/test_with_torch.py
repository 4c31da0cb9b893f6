"""Runs the tests of `with_torch` in an upstream environment, unless torch is here and they have been collected."""

import importlib.util
import sys
from pathlib import Path

import pytest
from upstream import environments

import freshet

FILES = sorted(Path(__file__).with_name("with_torch").glob("test_*.py"))
# That environment borrows pytest and Freshet from this one, and prefers its own packages.
SCRIPT = "import os, sys; sys.path += sys.argv[1].split(os.pathsep); import pytest; sys.exit(pytest.main(sys.argv[2:]))"


@pytest.mark.upstream
@pytest.mark.skipif(importlib.util.find_spec("e3nn") is not None, reason="they run in this environment")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_in_an_environment_with_torch(path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    borrowed = ":".join(str(Path(package.__file__).parents[1]) for package in (freshet, pytest))
    report = environments.run("sevenn", "-c", SCRIPT, borrowed, path, "-q", "-p", "no:cacheprovider")
    assert " passed" in report.splitlines()[-1]


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="torch is installed")
def test_without_torch_the_import_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "freshet.torch", raising=False)
    with pytest.raises(ImportError, match=r"\[torch\] extra"):
        import freshet.torch  # noqa: F401

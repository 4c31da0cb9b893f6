"""A NequIP package whose layers' source is in no known release runs only once `freshet verify` has passed on it."""

import dataclasses
import hashlib
import zipfile

import pytest
from fake_archives import archive_of
from nequip_fixtures import package
from upstream import environments

from freshet import ModelError
from freshet.cli import main
from freshet.importers.archive import Archive
from freshet.importers.nequip import source
from freshet.importers.nequip.source import fingerprint, unknown_files
from freshet.models.loading import load_model
from freshet.models.named_models.catalogue import MODELS

LAYER = '''class Layer:
    """Doubles."""

    def forward(self, x, *, name=f"{1:>3}"):
        return 2 * x + 1.0
'''
TIDIED = "\ufeff# ours\r\nclass Layer():\r\n\tdef forward(self,x,*,name=f'{1:>3}',):\r\n\t\treturn (2*x)+1.  # again"


def test_a_fingerprint_ignores_comments_and_formatting():
    assert fingerprint(LAYER) == fingerprint(TIDIED) == "dc3e0b9f5e5a63a0"  # in every version of Python


@pytest.mark.parametrize(
    ("old", "new"), [("2 * x", "3 * x"), ("2 * x + 1.0", "2 * (x + 1.0)"), ("+", "-"), ("1.0", "1"), ("return", "(")]
)
def test_any_change_to_the_code_shows(old, new):
    assert fingerprint(LAYER.replace(old, new)) != fingerprint(LAYER)


def test_all_files_must_be_of_one_release(monkeypatch):
    old, new = LAYER, LAYER.replace("2 *", "3 *")
    files = {f"nequip/nn/{name}.py": {fingerprint(old): "0.7 0.8", fingerprint(new): "0.9"} for name in "abc"}
    monkeypatch.setattr(source, "_table", lambda: {"nequip": files})

    def unknown(changes):
        return unknown_files(Archive(archive_of(dict.fromkeys(files, old) | changes)), ["nequip.mine", "torch.nn"])

    assert unknown(dict.fromkeys(files, new)) == []
    assert unknown({"nequip/utils/logger.py": "print()", "nequip/nn/_tp_scatter_oeq.py": "print()"}) == []
    for file in ("nequip/nn/b.py", "nequip/nn/added.py", "nequip/mine.py"):
        assert unknown({file: new}) == [file]


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """Writes a package with one file edited."""

    def write(file, old, new):
        with zipfile.ZipFile(package("parity")) as original, zipfile.ZipFile(tmp_path / "my fork.zip", "w") as copy:
            for name in original.namelist():
                content = original.read(name)
                if name.endswith(file):
                    assert old.encode() in content
                    content = content.replace(old.encode(), new.encode(), 1)
                copy.writestr(name, content)
        return tmp_path / "my fork.zip"

    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return write


def verify(path, *words):
    return main(["verify", *map(str, [path, *words, "--python", environments.interpreter("sevenn"), "--device=cpu"])])


@pytest.mark.upstream
def test_comments_do_not_matter_and_nothing_is_run(fork, tmp_path):
    assert load_model(fork("nequip/nn/mlp.py", "import torch\n", "import torch  # ours\n\n")).core.cutoff == 4
    for file in ("nequip/nn/mlp.py", "e3nn/nn/_gate.py"):
        with pytest.raises(ModelError, match=rf"\({file}\).*freshet verify '.*my fork.zip'"):
            load_model(fork(file, "import torch\n", f"import torch\nopen({str(tmp_path / 'ran')!r}, 'w')\n"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.upstream
def test_a_harmless_fork_loads_once_that_very_file_is_verified(fork):
    path = fork("nequip/nn/mlp.py", "import torch\n", "import torch\nOURS = 1\n")
    assert verify(path, "--energy-unit=kcal/mol") == 0
    assert load_model(path).core.cutoff == 4
    with pytest.raises(ModelError, match="freshet verify"):
        load_model(fork("nequip/nn/mlp.py", "import torch\n", "import torch\nOURS = 2\n"))


@pytest.mark.upstream
def test_a_fork_that_computes_something_else_stays_refused(fork, tmp_path, capsys):
    """Even if the user's structure does not show it."""
    path = fork("nequip/nn/embedding/cutoffs.py", "return out", "return 1.1 * out")
    (tmp_path / "atom.xyz").write_text("1\n\nO 0 0 0\n")
    assert verify(path, tmp_path / "atom.xyz") == 1
    assert "known releases in nequip/nn/embedding/cutoffs.py" in capsys.readouterr().err
    with pytest.raises(ModelError, match="freshet verify"):
        load_model(path)


@pytest.mark.upstream
def test_a_published_model_needs_no_verifying(fork, monkeypatch):
    path = fork("nequip/nn/mlp.py", "import torch\n", "import torch\nOURS = 1\n")
    published = dataclasses.replace(MODELS["nequip-oam-s"], sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setitem(MODELS, published.name, published)
    assert load_model(path).core.cutoff == 4

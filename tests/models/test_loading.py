"""Finding a model, and the cache of conversions."""

import os
import shutil
from pathlib import Path

import pytest
from calculator_helpers import run_python

import freshet
import freshet.importers
from freshet import ModelError
from freshet.cache import cache_folder, write_atomically
from freshet.cli.probe import probe_graph
from freshet.graph.model_file import read_outline, serialise
from freshet.models import loading, named_models
from freshet.models.loading import load_model


@pytest.fixture
def conversions(monkeypatch, tmp_path):
    """An empty cache, and an importer for files that hold only a cutoff. Returns the heads that it was asked for."""
    heads = []

    def import_model(content, name, head, types, energy_unit):
        heads.append(head)
        graph = probe_graph()
        graph.cutoff = float(content)
        graph.about = {"head": head} if head else {}
        return graph

    monkeypatch.setattr(freshet.importers, "import_model", import_model)
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))
    return heads


@pytest.fixture
def upstream_file(tmp_path):
    path = tmp_path / "upstream.model"
    path.write_text("4.5")
    return path


@pytest.mark.parametrize("spell", [str, Path])
def test_a_home_path_with_spaces_accents_and_any_ending(small_model, tmp_path, monkeypatch, spell):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(small_model, tmp_path / "mon modèle.pt")
    assert load_model(spell("~/mon modèle.pt")).content == small_model.read_bytes()


def test_a_missing_file_points_to_the_names(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.pt.*not found.*`freshet models`"):
        load_model(tmp_path / "absent.pt")


def test_a_folder(tmp_path):
    with pytest.raises(ModelError, match="is a folder"):
        load_model(tmp_path)


def test_a_truncated_file_is_named(small_model, tmp_path):
    (tmp_path / "half.freshet").write_bytes(small_model.read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"half\.freshet"):
        load_model(tmp_path / "half.freshet")


def test_a_file_wins_over_a_name_but_a_folder_does_not(small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(named_models, "fetch", lambda name: small_model)
    Path("7net-0").mkdir()
    assert load_model("7net-0").content == small_model.read_bytes()
    Path("7net-0").rmdir()
    Path("7net-0").write_bytes(serialise(probe_graph()))
    assert load_model("7net-0").content == serialise(probe_graph())


def test_content_is_converted_once_whatever_its_name(conversions, upstream_file):
    first = load_model(upstream_file)
    assert load_model(upstream_file.rename(upstream_file.with_name("renamed"))).content == first.content
    assert len(conversions) == 1


def test_a_file_replaced_with_the_same_size_and_date(conversions, upstream_file):
    before = upstream_file.stat()
    assert load_model(upstream_file).core.cutoff == 4.5
    upstream_file.write_text("3.5")
    os.utime(upstream_file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_model(upstream_file).core.cutoff == 3.5


def test_each_head_has_its_own_entry(conversions, upstream_file):
    for head in [None, "None", "pbe"] * 2:
        assert read_outline(load_model(upstream_file, head).content)["about"].get("head") == head
    assert conversions == [None, "None", "pbe"]


def test_a_corrected_importer_converts_again(conversions, upstream_file, tmp_path, monkeypatch):
    package = shutil.copytree(
        Path(freshet.__file__).parent, tmp_path / "package", ignore=shutil.ignore_patterns("*.so")
    )
    monkeypatch.setattr(loading, "__file__", str(package / "models" / "loading.py"))
    monkeypatch.setattr(loading, "_converter_fingerprint", loading._converter_fingerprint.__wrapped__)
    load_model(upstream_file)
    for count, source in enumerate(["importers/__init__.py", "graph/simplify.py", "graph/model_file.py"], start=2):
        with (package / source).open("a") as file:
            file.write("# corrected\n")
        load_model(upstream_file)
        assert len(conversions) == count


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:200], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_a_corrupt_entry_is_repaired(conversions, upstream_file, spoil):
    content = load_model(upstream_file).content
    (entry,) = cache_folder("models").iterdir()
    entry.write_bytes(spoil(content))
    assert load_model(upstream_file).content == content
    assert entry.read_bytes() == content


def test_an_unwritable_cache_only_warns(conversions, upstream_file, monkeypatch):
    monkeypatch.setenv("FRESHET_CACHE", str(upstream_file / "below a file"))  # unwritable even for root
    with pytest.warns(RuntimeWarning, match="FRESHET_CACHE"):
        assert load_model(upstream_file).core.cutoff == 4.5


def test_a_warm_load_imports_no_importer(conversions, upstream_file):
    load_model(upstream_file)
    code = """
        import sys
        from freshet import FreshetCalculator
        FreshetCalculator(sys.argv[1], device="cpu")
        print([name for name in sys.modules if name.startswith("freshet.importers")])
    """
    assert run_python(code, upstream_file) == "[]"


def test_a_converted_file_holds_one_head(conversions, upstream_file, small_model, tmp_path):
    path = tmp_path / "pbe.freshet"
    path.write_bytes(load_model(upstream_file, "pbe").content)
    assert load_model(path, "pbe").content == load_model(path).content
    with pytest.raises(ModelError, match="only the head 'pbe', not 'scan'"):
        load_model(path, "scan")
    with pytest.raises(ModelError, match="no named head"):
        load_model(small_model, "scan")


def test_the_cache_folder_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "shared"))
    monkeypatch.setenv("FRESHET_CACHE", "~/chosen")
    assert cache_folder("models") == tmp_path / "chosen/models"
    monkeypatch.delenv("FRESHET_CACHE")
    assert cache_folder("models") == tmp_path / "shared/freshet/models"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder("models").is_relative_to(tmp_path)


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(OSError):
        write_atomically(tmp_path / "taken", b"content")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_an_upstream_model_that_the_core_refuses_is_not_called_a_damaged_conversion(conversions, upstream_file):
    upstream_file.write_text("-4.5")
    with pytest.raises(ModelError, match=r"Can't load .*upstream\.model: .*cutoff.*trained with") as refusal:
        load_model(upstream_file)
    assert ".freshet" not in str(refusal.value)

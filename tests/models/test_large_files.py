"""A large file stays open in place of being held. Here every file counts as large."""

import hashlib
import pickle
import tempfile

import numpy as np
import pytest
from fairchem_fixtures import assert_agrees, cases, content_of, graph_of, written
from folders import DATA

from freshet import FreshetCalculator, ModelError, cli
from freshet.graph import State, content, model_file
from freshet.graph.fix_state import fix_state
from freshet.models.loading import ModelChoice, load_model
from freshet.models.potential import Potential

VARIANT, HEAD = "uma_s_1p2", "omat"


@pytest.fixture(autouse=True)
def all_files_are_large(monkeypatch, tmp_path):
    monkeypatch.setattr(content, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(content, "_BLOCK", 1000)
    monkeypatch.setenv("FRESHET_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def converted():
    return model_file.serialise(graph_of(VARIANT, HEAD))


@pytest.fixture
def path(converted, tmp_path):
    (tmp_path / "model.freshet").write_bytes(converted)
    return tmp_path / "model.freshet"


def calculator_of(path, **options):
    return FreshetCalculator(path, "cpu", "float64", head=HEAD, **options)


def with_one_expert_changed(converted):
    graph = model_file.deserialise(converted)
    next(each for each in graph.operators if hasattr(each, "real")).real[0][1, 2, 3] += 1
    return model_file.serialise(graph)


def test_the_conversion_is_that_of_a_small_file(converted, tmp_path):
    for _ in ("converted", "cached"):
        model = load_model(written(VARIANT, tmp_path), HEAD)
        assert isinstance(model.content, content.LargeFile)
        assert model.content[:] == converted


def test_with_no_room_for_a_temporary_file(converted, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert load_model(written(VARIANT, tmp_path), HEAD).content == converted


def test_experts_merge_alike_from_the_file_and_once_they_are_held(path):
    calculator, (first, *others) = calculator_of(path, deterministic=True), cases(VARIANT, HEAD)
    expected = calculator.get_forces(first[1])
    for _, atoms, results in others:
        assert_agrees(calculator, atoms, results)
    path.write_bytes(b"")  # they are held by now
    np.testing.assert_array_equal(calculator.get_forces(first[1]), expected)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_file_may_be_deleted_or_replaced(path, converted, is_replaced):
    calculator = calculator_of(path)
    path.unlink()
    if is_replaced:
        path.write_bytes(with_one_expert_changed(converted))
    for each in (calculator, pickle.loads(pickle.dumps(calculator))):
        assert_agrees(each, *cases(VARIANT, HEAD)[0][1:])


@pytest.mark.parametrize("change", [with_one_expert_changed, lambda converted: converted[: len(converted) // 2]])
def test_a_file_that_is_overwritten_gives_no_result(path, converted, change):
    calculator = calculator_of(path)
    path.write_bytes(change(converted))
    with pytest.raises(ModelError, match="overwritten since it was loaded"):
        calculator.get_forces(cases(VARIANT, HEAD)[0][1])
    with pytest.raises(ModelError, match="overwritten since it was loaded"):
        pickle.dumps(calculator)
    path.write_bytes(converted)
    assert_agrees(calculator, *cases(VARIANT, HEAD)[0][1:])


def test_a_checkpoint_that_is_overwritten_during_its_conversion(tmp_path, monkeypatch):
    checkpoint, serialise = written(VARIANT, tmp_path), model_file.serialise_in_pieces

    def overwrite_and_serialise(graph):
        checkpoint.write_bytes(content_of(VARIANT)[::-1])
        return serialise(graph)

    monkeypatch.setattr(model_file, "serialise_in_pieces", overwrite_and_serialise)
    with pytest.raises(ModelError, match="overwritten since it was loaded"):
        load_model(checkpoint, HEAD)
    assert not list(tmp_path.rglob("*.freshet"))


def test_damage_is_found_at_once(path, converted, tmp_path):
    path.write_bytes(converted[:-9] + bytes(9))
    with pytest.raises(ModelError, match="checksum"):
        load_model(path)
    graph = model_file.deserialise(converted)
    next(each for each in graph.operators if hasattr(each, "real")).imaginary[0][-1, -1, -1] = np.inf
    path.write_bytes(model_file.serialise(graph))
    with pytest.raises(ModelError, match="NaN or infinity"):
        load_model(path)


def test_a_fixed_state_and_a_dispersion_give_a_small_files_bytes(path, converted, tmp_path):
    output, state = tmp_path / "fixed.freshet", State(1.0, 2.0)
    cli.main(["convert", str(path), "--charge", "1", "--spin", "2", "-o", str(output)])
    fixed = model_file.serialise(fix_state(model_file.deserialise(converted), state))
    assert output.read_bytes() == fixed
    corrected = Potential([ModelChoice(path, dispersion="d3bj", xc="pbe")], False)
    graph = model_file.deserialise(corrected.members[0].content[:])
    assert graph.dispersion is not None
    assert model_file.serialise(graph) == corrected.members[0].content[:]
    assert f"{hashlib.sha256(converted).hexdigest()}+d3bj+pbe:{state.as_info()}" in corrected.fingerprints([state])
    assert hashlib.sha256(fixed).hexdigest() in Potential([ModelChoice(path)], False).fingerprints([state])


@pytest.mark.parametrize("stored", sorted(DATA.glob("stored_formats/*.freshet")), ids=lambda path: path.name)
def test_other_models_open_too(stored):
    assert load_model(stored).content[:] == stored.read_bytes()


def test_a_wrong_file_is_explained(tmp_path):
    (tmp_path / "page.pt").write_text("<html>Access is restricted")
    (tmp_path / "half.pt").write_bytes(content_of(VARIANT)[:20_000])
    for name, message in (("page.pt", "HTML"), ("half.pt", "half a download")):
        with pytest.raises(ModelError, match=message):
            load_model(tmp_path / name)

"""The `.freshet` file, and the core's checks of it."""

import contextlib
import json
import zlib

import numpy as np
import pytest
import safetensors.numpy
from backends import REFERENCE, Backend, compute, disordered, load
from synthetic import make_graph

from freshet import FreshetError, ModelError, _core
from freshet import graph as g
from freshet.graph.model_file import read_outline, read_states, serialise

CONTENT = serialise(make_graph("contract"))


def with_graph_text(content, edit):
    """The file with its graph edited, and a checksum that matches."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    metadata = header["__metadata__"]
    metadata["graph"] = edit(metadata["graph"])
    metadata["crc32"] = str(zlib.crc32(content[end:], zlib.crc32(metadata["graph"].encode())))
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + content[end:]


def test_the_safetensors_library_reads_it():
    np.testing.assert_array_equal(safetensors.numpy.load(CONTENT)["t0"], make_graph("contract").offsets)


def test_any_text_about_the_model_is_accepted():
    graph = make_graph("gate")
    graph.about["source"] = 'é \\ "quoted"\n\t\u2603 }'
    assert load(graph).elements == graph.elements


@pytest.mark.parametrize("length", [60, 5_000, len(CONTENT) // 2, len(CONTENT) - 1])
def test_a_truncated_file(length):
    with pytest.raises(ModelError, match="truncated"):
        _core.Model(CONTENT[:length])


@pytest.mark.parametrize("content", [b"", b"freshet", safetensors.numpy.save({"a": np.ones(99)})])
def test_a_foreign_file(content):
    with pytest.raises(ModelError, match=r"not a \.freshet file"):
        _core.Model(content)


@pytest.mark.parametrize("place", [CONTENT.index(b"4.0"), len(CONTENT) - 9], ids=["graph", "weights"])
def test_one_changed_bit(place):
    with pytest.raises(ModelError, match="checksum"):
        _core.Model(CONTENT[:place] + bytes([CONTENT[place] ^ 1]) + CONTENT[place + 1 :])


def test_a_newer_format():
    with pytest.raises(ModelError, match=r"version 9.*Upgrade"):
        _core.Model(CONTENT.replace(b'"version":"1"', b'"version":"9"'))


def test_only_a_file_with_new_parts_is_closed_to_older_releases():
    assert read_outline(CONTENT)["version"] == 1
    assert read_outline(serialise(make_graph("exotic")))["version"] == 2
    assert read_outline(serialise(make_graph("edges")))["version"] == 3


@pytest.mark.parametrize("field", ["norms", "receivers", "senders", "last_bias"])
def test_a_pair_network_with_a_part_too_short(field):
    graph = make_graph("exotic")
    radial = next(op.radial for op in graph.operators if isinstance(getattr(op, "radial", None), g.PairRadial))
    setattr(radial, field, getattr(radial, field)[:-1])
    with pytest.raises(ModelError, match=r"wrong shape|do not match"):
        load(graph)


def test_a_weight_that_is_not_finite():
    graph = make_graph("gate")
    graph.operators[-1].terms[0].weight[0, 0, 0] = np.nan
    with pytest.raises(ModelError, match="NaN or infinity"):
        load(graph)


def test_a_degree_above_the_limit():
    graph = make_graph("gate")
    graph.add_value([g.Block(1, 5)])
    with pytest.raises(ModelError, match=r"l = 5.*up to l = 4"):
        load(graph)


@pytest.mark.parametrize(
    ("envelope", "length", "message"),
    [(g.PolynomialEnvelope(6), 4.1, "exceeds the model's"), (g.XplorEnvelope(2.0), 3.0, "polynomial envelope")],
)
def test_pair_cutoffs_that_can_not_be_kept(envelope, length, message):
    graph = make_graph("gate")
    radial = next(op for op in graph.operators if isinstance(op, g.Convolve)).radial
    radial.envelope, radial.transform = envelope, g.PairCutoffs(np.full((4, 4), length))
    with pytest.raises(ModelError, match=message):
        load(graph)


@pytest.mark.parametrize("onset", [4.0, 4.5])
@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", "float64"), ("cpu", "float32"), pytest.param("cuda", "float32", marks=pytest.mark.gpu)],
)
def test_an_envelope_that_starts_at_the_cutoff_is_always_one(device, dtype, onset):
    """As in SevenNet-0's first export."""

    def model(onset):
        graph = make_graph("gate")
        for operator in graph.operators:
            if isinstance(operator, g.Convolve):
                operator.radial.envelope = g.XplorEnvelope(onset)
        return load(graph)

    atoms = disordered()
    expected = compute(REFERENCE.engine(model(4.0 - 1e-9)), atoms).forces
    actual = compute(Backend(device, dtype).engine(model(onset)), atoms).forces
    np.testing.assert_allclose(actual, expected, atol=(1e-7 if dtype == "float64" else 1e-4) * np.abs(expected).max())


def test_a_state_is_seen_in_every_version_that_can_hold_one():
    for style, version in [("gate", 2), ("edges", 3)]:
        graph = make_graph(style)
        assert read_states(serialise(graph)) is None
        graph.state = g.State(1.0, 2.0)
        assert (read_outline(serialise(graph))["version"], read_states(serialise(graph))) == (version, graph.state)


def test_a_radial_network_with_kinks_is_refused_and_not_approximated():
    graph = make_graph("gate")
    next(op for op in graph.operators if isinstance(op, g.Convolve)).radial.activation = "abs"
    with pytest.raises(ModelError, match="not smooth enough"):
        compute(Backend("cpu", "float32").engine(load(graph)), disordered())


@pytest.mark.parametrize("style", ["contract", "gate", "edges"])
def test_a_wrong_index_or_size_is_refused_or_runs_the_same_everywhere(style):
    content, rng, atoms = serialise(make_graph(style)), np.random.default_rng(0), disordered((1, 1, 2))

    def change_one_integer(text):
        def integers(node):
            for key, item in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(item, dict | list):
                    yield from integers(item)
                elif type(item) is int:
                    yield node, key

        graph = json.loads(text)
        places = list(integers(graph))
        node, key = places[rng.integers(len(places))]
        node[key] = int(rng.choice([-1, 0, 1, 2, node[key] - 1, node[key] + 1, 2**31]))
        return json.dumps(graph)

    ran = 0
    for _ in range(150):
        with contextlib.suppress(FreshetError):
            model = _core.Model(with_graph_text(content, change_one_integer))
            expected = compute(REFERENCE.engine(model), atoms)
            actual = compute(Backend("cpu", "float32").engine(model), atoms)
            np.testing.assert_allclose(actual.forces, expected.forces, rtol=1e-4, atol=1e-4)
            ran += 1
    assert 0 < ran < 75

"""What the core takes for JSON in a `.freshet` file."""

import pytest
from test_model_file import CONTENT, with_graph_text

from freshet import ModelError, _core


def with_member(member):
    return with_graph_text(CONTENT, lambda text: "{" + member + "," + text[1:])


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ('"cutoff":1', "same key twice"),
        ('"cut\\u006fff":1', "same key twice"),
        *((f'"x":{value}', "not valid JSON") for value in ("NaN", "Infinity", "1e999", "01", "[1,]", '"\\s"')),
        ('"x":' + "[" * 17 + "]" * 17, "nested more than 16 deep"),
        pytest.param('"x":' + "[" * 100_000, "nested more than 16 deep", id="deep"),
        pytest.param('"x":[' + "0," * 250_000 + "0]", "more than 250000 values", id="long"),
    ],
)
def test_refusals(member, message):
    with pytest.raises(ModelError, match=message):
        _core.Model(with_member(member))


@pytest.mark.parametrize("tail", ["}", " x", "\0"])
def test_nothing_may_follow_the_graph(tail):
    with pytest.raises(ModelError, match="not valid JSON"):
        _core.Model(with_graph_text(CONTENT, lambda text: text + tail))


@pytest.mark.parametrize("member", ['"x":"\\u00c5\\n\\ud83d\\ude00"', '"x":' + "[" * 16 + "]" * 16, '"x":1e-999'])
def test_an_unknown_member_is_ignored(member):
    assert _core.Model(with_member(member)).cutoff == _core.Model(CONTENT).cutoff

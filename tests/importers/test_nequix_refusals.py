"""Nequix files that are damaged, hostile or beyond what Freshet runs. None of this needs upstream."""

import contextlib
import io
import json
import random
import tracemalloc

import numpy as np
import pytest
from fake_archives import saved
from nequix_fixtures import BASE
from nqx_files import joined

from freshet import _core
from freshet.errors import ModelError
from freshet.graph.model_file import serialise
from freshet.importers import import_model

CONFIG = BASE | {"hidden_irreps": "2x0e", "lmax": 0, "n_layers": 1, "radial_mlp_layers": 0}
SHAPES = [(3,), (8, 3), (3, 3), (3, 2), (3, 2), (2,), (2, 1)]
ARRAYS = [np.random.default_rng(seed).normal(size=shape).astype(np.float32) for seed, shape in enumerate(SHAPES)]
CONTENT = joined(CONFIG, ARRAYS)


def converted(content, head=None):
    return serialise(import_model(content, "my.nqx", head))


def assert_refused(content, message, head=None):
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=rf"Can't load my\.nqx\. .*{message}"):
            converted(content, head)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return stream.getvalue()


SAME_MODEL = {
    "a line break at the end": CONTENT + b"\n",
    "more arrays at the end": joined(CONFIG, [*ARRAYS, np.arange(3), np.True_]),
    "Fortran order": joined(CONFIG, map(np.asfortranarray, ARRAYS)),
    "big-endian float64": joined(CONFIG, [array.astype(">f8") for array in ARRAYS]),
    "training settings": joined(CONFIG | {"kernel": True, "mlp_init_scale": 1, "atom_energies": None}, ARRAYS),
    "elements in another order": joined(CONFIG | {"atomic_numbers": [72, 8, 1]}, ARRAYS),
}


@pytest.mark.parametrize("case", SAME_MODEL)
def test_what_does_not_change_the_model(case):
    assert converted(SAME_MODEL[case]) == converted(CONTENT)


@pytest.mark.parametrize(
    ("key", "values"),
    {
        "lmax": [5, -1, 10**9, 2.0, "3"],
        "n_layers": [0, 10**9, True],
        "radial_mlp_layers": [10**9, None],
        "radial_mlp_size": [0, 10**9],
        "radial_basis_size": [0, 10**9],
        "radial_polynomial_p": [0, float("nan")],
        "cutoff": [-1, float("inf"), "6"],
        "avg_n_neighbors": [0, None],
        "scale": [float("nan"), [1.0]],
        "shift": [None],
        "layer_norm": ["false"],
        "index_weights": [None],
        "atomic_numbers": [[], [1, 1, 8], [0, 1, 8], [1, 8, 119], ["H", "O", "Hf"], [[1]], 3],
        "hidden_irreps": ["", "two", 3, "2x1o", "2x1o+2x0e", "2x0e+2x0e", "2x0e+2x1e", "2x0e+2x2e", "0x0e", "9999x0e"],
    }.items(),
)
def test_a_setting_is_refused_by_name(key, values):
    config = CONFIG | {"n_layers": 2, "lmax": 1}
    for value in values:
        assert_refused(joined(config | {key: value}, ARRAYS), f"has {key} = .*Freshet needs")
    others = {name: value for name, value in config.items() if name != key}
    assert_refused(joined(others, ARRAYS), f"lacks the setting {key}")


def with_second_array(array):
    return joined(CONFIG, [ARRAYS[0], array, *ARRAYS[2:]])


VAST = {"radial_basis_size": 4096, "radial_mlp_size": 4096, "radial_mlp_layers": 64}
FILES = {
    "a transposed array": (with_second_array(ARRAYS[1].T), r"radial_mlp should have the shape \(8, 3\).*\(3, 8\)"),
    "another model's settings": (joined(CONFIG | {"layer_norm": False}, ARRAYS), "don't fit its settings: readout"),
    "a pickle": (with_second_array(ARRAYS[1].astype(object)), "holds object"),
    "integers": (with_second_array(ARRAYS[1].astype(np.int32)), "holds int32"),
    "NaN": (with_second_array(np.nan * ARRAYS[1]), "NaN.*earlier checkpoint"),
    "a vast array": (joined(CONFIG, []) + header((1 << 40,)), "should have the shape"),
    "vast settings": (joined(CONFIG | VAST, ARRAYS[:1]) + header((4096, 4096)), "truncated"),
    "a vast line": (joined(CONFIG | {"notes": " " * (2 << 20)}, ARRAYS), "more than 1 MiB of settings"),
    "deep JSON": (json.dumps(CONFIG)[:-1].encode() + b', "x": ' + b"[" * 100_000 + b"\n", "damaged"),
    "changed line ends": (CONTENT.replace(b"\n", b"\r\n"), "damaged"),
    "the torch back end's file": (joined(CONFIG, []) + saved({}), r"torch back end.*\*\.nqx"),
}


@pytest.mark.parametrize("case", FILES)
def test_the_error_gives_the_cause(case):
    assert_refused(*FILES[case])


def test_there_are_no_heads():
    assert_refused(CONTENT, "no heads", head="mp")


def test_a_file_cut_anywhere_is_called_truncated():
    for length in range(2, len(CONTENT)):
        with pytest.raises(ModelError, match="truncated"):
            converted(CONTENT[:length])


@pytest.mark.filterwarnings("ignore")  # numpy's, about the headers
def test_damaged_bytes_give_a_model_or_a_model_error():
    rng, loaded = random.Random(0), 0
    for _ in range(1500):
        damaged = bytearray(CONTENT)
        damaged[rng.randrange(len(damaged))] = rng.choice(b"\0\xff\n\"'(){}[],-019eL\\")
        with contextlib.suppress(ModelError):
            _core.Model(converted(bytes(damaged)))
            loaded += 1
    assert 0 < loaded < 750

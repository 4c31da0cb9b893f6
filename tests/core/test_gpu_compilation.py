"""Every GPU kernel compiles, and the disk cache is sound. None of this needs a GPU."""

import pytest
from backends import load, model_of
from synthetic import STYLES, Builder, natural

from freshet import DeviceError, _core
from freshet import graph as g
from freshet.core.devices import nvrtc_libraries

pytestmark = pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")


def compile_kernels(model, architecture=90, **options):
    return _core.compile_kernels(model, architecture, nvrtc=nvrtc_libraries(), **options)


def tiny_model(seed=0, channels=4):
    b = Builder(seed)
    embedding = b.linear(natural(channels, 0), biased=True)
    message = b.convolve(embedding, 0, natural(0, 0), envelope=g.PolynomialEnvelope(5), scale=1)
    b.graph.energy = b.linear(natural(1, 0), shared=[message])
    return load(b.graph)


# Hopper has instructions of its own, so each precision is compiled for one architecture with them and one without.
@pytest.mark.parametrize("float64", [False, True])
@pytest.mark.parametrize("style, architecture", [*((style, 90) for style in STYLES), ("contract", 75)])
def test_every_kernel_compiles(style, architecture, float64):
    assert compile_kernels(model_of(style), architecture, float64=float64) > 100_000


@pytest.mark.parametrize("float64", [False, True])
def test_the_deterministic_kernels_compile(float64):
    assert compile_kernels(model_of("contract"), float64=float64, deterministic=True) > 100_000


def test_the_cache_serves_models_of_one_shape_and_mends_damage(tmp_path):
    size = compile_kernels(tiny_model(), kernel_cache=str(tmp_path))
    entries = list(tmp_path.iterdir())
    entry = entries[0]
    content, identity = entry.read_bytes(), entry.stat().st_ino
    assert compile_kernels(tiny_model(seed=1), kernel_cache=str(tmp_path)) == size
    assert entry.stat().st_ino == identity
    assert len(list(tmp_path.iterdir())) == len(entries)

    for damaged in (content[:-100], content[:-100] + bytes([content[-100] ^ 1]) + content[-99:]):
        entry.write_bytes(damaged)
        assert compile_kernels(tiny_model(), kernel_cache=str(tmp_path)) == size
        assert entry.read_bytes() != damaged

    compile_kernels(tiny_model(channels=40), kernel_cache=str(tmp_path))
    assert len(list(tmp_path.iterdir())) > len(entries)


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert compile_kernels(tiny_model(), kernel_cache=str(tmp_path / "file" / "kernels")) > 0


@pytest.mark.parametrize(
    "architecture, message", [(999, "too old.*upgrade nvidia-cuda-nvrtc`"), (30, "too new.*nvidia-cuda-nvrtc-cu12`")]
)
def test_an_architecture_that_nvrtc_lacks(architecture, message):
    with pytest.raises(DeviceError, match=f"sm_{architecture}.*{message}"):
        compile_kernels(tiny_model(), architecture)

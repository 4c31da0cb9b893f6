import os

import gpu_emulator
import pytest

from freshet.cache import cache_root
from freshet.models.potential import forget_recent


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="run the GPU's kernels on the CPU")
    parser.addoption("--require-gpu", action="store_true", help="make GPU tests fail, not skip, if there is no GPU")


def pytest_configure(config):
    # Tests leave the user's cache alone. Theirs is kept between runs, because it holds downloads.
    folder = os.environ.get("FRESHET_TEST_CACHE") or cache_root().with_name("freshet-tests")
    os.environ["FRESHET_CACHE"] = os.environ["FRESHET_TEST_CACHE"] = str(folder)
    if config.getoption("--emulate-gpu"):
        os.environ.setdefault("FRESHET_EMULATED_THREADS", "100000")
        gpu_emulator.activate()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if "more threads than FRESHET_EMULATED_THREADS" in str(error):
            pytest.skip("too large for the emulated GPU: see FRESHET_EMULATED_THREADS")
        raise


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from freshet import _core

        if not _core.gpus():
            if item.config.getoption("--require-gpu"):
                pytest.fail("needs a CUDA device, and there is none", pytrace=False)
            pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def no_engines_from_earlier_tests():
    yield
    forget_recent()


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The path of a small random model of H, O, Ti and Sr."""
    from synthetic import write_model

    return write_model(tmp_path_factory.mktemp("model") / "small.freshet")

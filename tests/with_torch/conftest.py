import importlib.util

import pytest

# Elsewhere, test_with_torch.py runs them.
collect_ignore_glob = [] if importlib.util.find_spec("e3nn") else ["test_*.py"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cuda" and request.config.getoption("--emulate-gpu"):
        # torch can't use the emulator, but the emulator's default stream can use the CPU's tensors.
        import torch

        from freshet.torch import kernels

        def core_for(product, tensor):
            return kernels._make_core(product, 0, tensor.dtype == torch.float64, 0), 0

        monkeypatch.setattr(kernels, "_core_for", core_for)
        return "cpu"
    return request.param


@pytest.fixture(autouse=True)
def skip_what_needs_torch_on_a_gpu(request):
    emulated = request.config.getoption("--emulate-gpu") and request.node.get_closest_marker("gpu")
    if emulated and "device" not in request.fixturenames:
        pytest.skip("needs torch on a real GPU")

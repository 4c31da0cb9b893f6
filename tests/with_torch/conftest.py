import importlib.util

import pytest

# Elsewhere, test_with_torch.py runs them.
collect_ignore_glob = [] if importlib.util.find_spec("e3nn") else ["test_*.py"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param

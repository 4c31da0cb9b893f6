import pytest
from batch_helpers import write_soft_spheres


@pytest.fixture(scope="session")
def spheres(tmp_path_factory):
    return write_soft_spheres(tmp_path_factory.mktemp("model") / "spheres.freshet")

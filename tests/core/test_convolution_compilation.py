"""The standalone convolution's GPU kernels compile, and fit each GPU's shared memory. This needs no GPU or torch."""

import pytest

from freshet.core.devices import nvrtc_libraries
from freshet.graph.tensor_product import describe

pytestmark = pytest.mark.skipif(not nvrtc_libraries(), reason="needs the [cuda] extra")


# The most shared memory that a block can have, in KB. Each of these has its own way to multiply matrices.
@pytest.mark.parametrize("architecture, shared, float64", [(75, 64, True), (86, 99, False), (90, 227, False)])
def test_every_kernel_compiles(architecture, shared, float64):
    product = describe("40x0e", "1o", "40x1o + 8x1o", [(0, 0, 0, "uvu", True), (0, 0, 1, "uvw", True)]).for_core()
    assert product.compile(architecture, shared * 1024, float64=float64, nvrtc=nvrtc_libraries()) > 100_000


def test_high_degrees_take_narrower_jobs_to_fit_shared_memory():
    product = describe("1x2e", "4e", "1x6e", [(0, 0, 0, "uvu", True)]).for_core()
    assert product.compile(90, 227 * 1024, nvrtc=nvrtc_libraries()) > 100_000

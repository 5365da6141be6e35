"""Devices that no mesh names change no program."""

import jax
import pytest

import named_axis as na
from tests.lowered import abstract, cost, with_gradient

pytestmark = pytest.mark.four_devices


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("groups", "size"), [(256, 7), (32, 3)])
def test_a_grouped_convolution_is_xlas_own(groups, size, platform):
    def convolve(x, weight):
        return na.conv(x, weight, ("y", "x"), "c", "o", groups=groups)

    x, weight = abstract(n=32, c=256, y=56, x=56), abstract(o=256, c=256 // groups, y=size, x=size)
    found = cost(jax.jit(with_gradient(convolve)).trace(x, weight), platform)
    assert found.operations["convolution"] == 3


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_top_k_is_xlas_own(platform):
    found = cost(jax.jit(lambda x: x.top_k("v", 8)).trace(abstract(n=8, v=128256)), platform)
    assert "top_k" in found.text
    assert "sort" not in found.operations

"""The CPU's dense convolution: its rewritten geometries, and the memory that its gradient takes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu import planar_convolution as planar
from named_axis.kernels.cpu.dense_convolution import channels_last
from named_axis.testing import assert_close
from tests.helpers import NAN, rand, temporary_bytes

REWRITES = (
    channels_last,
    planar.by_phases,
    planar.by_planes,
    planar.weight_grad_by_planes,
    planar.padded_first,
    planar.weight_grad_in_blocks,
)

# The op, the input, the weight and the options. Past 16 channels, XLA uses YNNPACK.
GEOMETRIES = {
    "a stride that skips inputs": (
        na.conv, dict(n=2, w=8, c=17, h=9), dict(o=2, c=17, h=2, w=1), dict(stride=(3, 2))
    ),
    "a stride and a dilation with a common factor": (
        na.conv, dict(c=2, n=2, w=23), dict(o=3, c=2, w=4), dict(stride=4, dilation=2, padding=3)
    ),
    "more padding than the kernel reaches": (
        na.conv, dict(n=2, c=2, h=2, w=3), dict(o=17, c=2, h=3, w=2), dict(padding=3)
    ),
    "examples that leave a short last block": (
        na.conv, dict(n=7, c=2, h=2, w=2), dict(o=3, c=2, h=3, w=3), dict(padding=1)
    ),
    "rows that leave a short last block": (
        na.conv, dict(n=2, c=2, h=13, w=4), dict(o=3, c=2, h=3, w=2), dict(stride=2, padding=(1, 0))
    ),
    "a shifted cotangent, in blocks of strided rows": (
        na.conv,
        dict(n=2, c=2, h=13, w=4),
        dict(o=3, c=2, h=2, w=3),
        dict(stride=(2, 1), dilation=(1, 2), padding=(1, 5)),
    ),
    "a transposed result that is cropped": (
        na.conv_transpose,
        dict(n=2, h=4, w=5, c=3),
        dict(o=17, c=3, h=3, w=4),
        dict(stride=(2, 3), padding=(3, 1), dilation=(3, 1), output_padding=(1, 2)),
    ),
    "a volume of one channel": (
        na.conv,
        dict(c=1, d=7, h=3, w=4),
        dict(o=4, c=1, d=3, h=2, w=2),
        dict(dilation=(2, 1, 1), padding=1),
    ),
    "a transposed volume": (
        na.conv_transpose,
        dict(n=2, c=3, d=3, h=2, w=3),
        dict(o=2, c=3, d=3, h=2, w=2),
        dict(stride=(2, 1, 1), padding=(1, 0, 0)),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("op", "image", "kernel", "options"), GEOMETRIES.values(), ids=GEOMETRIES)
def test_a_rewritten_convolution_agrees_with_xlas(op, image, kernel, options):
    spatial = [name for name in kernel if name not in "oc"]

    def loss(x, weight):
        y = op(x, weight, spatial, "c", "o", **options)
        return y.sin().sum(), y

    def run(*forms):
        with tuning.force(*forms, block=8):
            return jax.jit(na.grad(loss, (0, 1), has_aux=True))(rand(**image), rand(1, **kernel))

    assert_close(run(*REWRITES), run(), rtol=1e-4, atol=1e-4)


def test_a_nan_reaches_only_the_outputs_that_its_kernel_covers():
    x = na.Tensor([[1, NAN, 1, 1]], ("c", "w"))
    y = x.conv_transpose(na.ones(dict(c=1, o=1, w=3)), "w", "c", "o", stride=2)
    assert np.flatnonzero(np.isnan(y.to_numpy())).tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("batch", "width", "extents", "per_example"),
    [
        (1, 32, (128, 128, 128), False),
        (4, 32, (32, 32, 32), True),
        (16, 32, (64, 64), False),
        (16, 32, (64, 64), True),
        (1, 64, (256, 256), False),
        (4, 64, (96, 96), True),
    ],
)
def test_the_gradient_takes_scratch_of_the_order_of_the_input(batch, width, extents, per_example):
    spatial = ("d", "h", "w")[-len(extents) :]

    def loss(x, weight):
        x = na.Tensor(x, ("n", "c", *spatial)[-x.ndim :])
        weight = na.Tensor(weight, ("o", "c", *spatial))
        return x.conv(weight, spatial, "c", "o", padding=1).square().sum().array

    gradient = jax.grad(loss, (0, 1))
    if per_example:
        gradient = jax.vmap(gradient, (0, None))
    x = jax.ShapeDtypeStruct((batch, width, *extents), jnp.float32)
    weight = jnp.zeros((width, width, *[3] * len(extents)))
    assert temporary_bytes(gradient, x, weight) <= 8 * x.size * x.dtype.itemsize

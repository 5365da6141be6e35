"""Values and gradients on the default device, against the CPU's.

In a small run the CPU plays both parts: it stands in for the GPU with an accelerator's forms.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.kernels import tuning

TOLERANCES = {"float32": 1e-3, "float16": 0.01, "bfloat16": 0.03}
"""A few roundings, of terms that are as large as the largest result."""


def with_gradients(f, *xs):
    """The results of ``f``, which are floats, and the gradients of a weighted sum of them."""

    def weights(y):  # These are exact in every dtype.
        return (0.5 + jnp.arange(y.size) % 7 / 8).reshape(y.shape).astype(y.dtype)

    ys, pullback = jax.vjp(f, *xs)
    return ys, pullback(jax.tree.map(weights, ys))


def on_the_cpu(f, *operands):
    cpu = jax.devices("cpu")[0]
    with jax.default_device(cpu):
        return jax.jit(f)(*jax.device_put(operands, cpu))


def as_on_a_gpu():
    return tuning.as_on("cuda")


def assert_agree(found, expected, tolerance):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        ours, theirs = np.asarray(ours, np.float32), np.asarray(theirs, np.float32)
        defined = np.isfinite(theirs)  # The gradient beside a NaN is not.
        atol = tolerance * np.abs(theirs[defined]).max() + 1e-6
        np.testing.assert_allclose(ours[defined], theirs[defined], rtol=0, atol=atol)


def compare(
    f, operands, dtype="float32", *, precision="highest", tolerance=None, within=as_on_a_gpu
):
    """Check ``f`` in ``dtype`` against float32 on the CPU. Returns it lowered, and compiled."""
    operands = [x.astype(dtype) for x in operands]
    run = partial(with_gradients, f)
    with within(), jax.default_matmul_precision(precision):
        lowered = jax.jit(run).lower(*operands)
    compiled = lowered.compile()
    expected = on_the_cpu(run, *(x.astype(float) for x in operands))
    assert_agree(compiled(*operands), expected, tolerance or TOLERANCES[dtype])
    return lowered, compiled

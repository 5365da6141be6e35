"""Max pooling on an accelerator."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import ACCELERATORS
from named_axis.kernels.windows.pooling import max_pool
from named_axis.kernels.windows.unfolding import Slidings

_FLOATS = jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64


def _xla_max(x: Array, slidings: Slidings) -> Array:
    """XLA gives a tie to the first in row-major order, so the pooled axes are put in theirs."""
    axes = [s.axis for s in slidings]
    places = sorted(axes)
    sizes, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for place, s in zip(places, slidings, strict=True):
        sizes[place] = s.size
        strides[place] = s.stride
        padding[place] = s.before, s.after(x.shape[s.axis])
    x = jnp.moveaxis(x, axes, places)
    return jnp.moveaxis(
        lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding), places, axes
    )


def _xla_max_grad(x: Array, _: None, cotangent: Array, *, slidings: Slidings) -> Array:
    """XLA's gradient, with NaN ranked above every number and ``-inf`` above the padding."""
    x = lax.stop_gradient(x)
    limit = jnp.finfo(x.dtype).max
    ranks = jnp.where(jnp.isnan(x), jnp.inf, jnp.clip(x, -limit, limit))
    grad: Array = jax.vjp(partial(_xla_max, slidings=slidings), ranks)[1](cotangent)[0]
    return grad


def _has_xla_gradient(x: Array, *, slidings: Slidings, indices: bool) -> bool:
    """JAX cannot lower a select-and-scatter whose padding is symbolic."""
    is_fixed = all(is_static(s.size, s.after(x.shape[s.axis])) for s in slidings)
    return x.dtype in _FLOATS and is_fixed and all(s.dilation == 1 for s in slidings)


@max_pool.form(ACCELERATORS, valid=_has_xla_gradient)
def xla_max_pool(x: Array, *, slidings: Slidings, indices: bool) -> tuple[Array, ...]:
    """XLA's pooling, whose gradient is a select-and-scatter. The plain kernel scatters by index."""
    plain = partial(max_pool.plain, slidings=slidings, indices=indices)

    def plain_tangent(t: Array, y: Array, x: Array) -> Array:
        """JAX 0.12's own forward mode may pick another winner."""
        tangent: Array = jax.jvp(lambda x: plain(x)[0], (x,), (t,))[1]
        return tangent

    pool = derivative(plain_tangent)(partial(_xla_max, slidings=slidings))
    backward = partial(_xla_max_grad, slidings=slidings)
    best: Array = with_backward(lambda x: (pool(x), None), backward, x, looks_linear=False)
    return (best, plain(lax.stop_gradient(x))[1]) if indices else (best,)

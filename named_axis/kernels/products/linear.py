"""The affine map."""

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.precision import numeric
from named_axis.kernels.products.contraction import Groups, contract


def linear(
    x: Array, weight: Array, bias: Array | None, *, groups: Groups, order: tuple[int, ...]
) -> Array:
    """``x . weight + bias`` as ``(*rows, *columns)``, then permuted by ``order``."""
    y = contract(x, weight, groups=groups)
    if bias is not None:
        y = numeric(jnp.add)(y, bias)
    return y.transpose(order)

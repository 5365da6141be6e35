"""Convolution on a mesh that only ``in_shardings`` names, before JAX 0.12.1."""

from functools import partial

import jax
from jax import Array

from named_axis.kernels.cpu.convolution import in_working_dtype
from named_axis.kernels.windows.convolution import Convolution, convolve, convolve_by_taps
from named_axis.kernels.windows.spatial_sharding import may_be_affected_unseen


@convolve.form("cpu", when=lambda x, w, *_, plan: may_be_affected_unseen(x, w), priority=3)
@in_working_dtype
def by_taps(x: Array, weight: Array, plan: Convolution) -> Array:
    """XLA partitions matrix products rightly. With no mesh, nothing can constrain a convolution."""
    y: Array = jax.checkpoint(partial(convolve_by_taps, plan=plan))(x, weight)
    return y

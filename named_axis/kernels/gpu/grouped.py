"""The grouped product on an accelerator."""

from jax import Array

from named_axis.kernels.products.grouped import grouped_dot
from named_axis.kernels.products.grouped_primitive import ragged_dot, transformable
from named_axis.kernels.tuning import ACCELERATORS


@grouped_dot.form(ACCELERATORS)
def by_ragged_dot(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """XLA's own op can multiply each row by its group's matrix alone."""
    return transformable(ragged_dot, x, weight, sizes, inner_last)

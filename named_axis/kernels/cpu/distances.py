"""``cdist`` in blocks that stay in the cache."""

from jax import Array

from named_axis.kernels.products.distance_blocks import has_more_differences, in_row_blocks
from named_axis.kernels.products.distances import from_differences

_BLOCK = 2**18


@from_differences.form(
    "cpu",
    when=lambda a, b, p, special: has_more_differences(a, b, _BLOCK),
    valid=lambda a, b, p, special: has_more_differences(a, b, 0),
    block=_BLOCK,
)
def cdist_in_blocks(a: Array, b: Array, p: Array, *, special: float | None, block: int) -> Array:
    """Only ``block`` differences are held at a time, in place of ``m * k * n``."""
    return in_row_blocks(a, b, p, special=special, block=block)

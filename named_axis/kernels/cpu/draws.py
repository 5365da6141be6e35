"""Random draws that compile quickly."""

import math
from collections.abc import Callable

from jax import Array
from jax.typing import DTypeLike

from named_axis.kernels.random.draws import draw


@draw.form("cpu", unsharded=True)
def flat_draw(
    key: Array, *, sample: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """Drawn flat and reshaped, the same values compile several times faster."""
    return sample(key, (math.prod(shape),), dtype).reshape(shape)

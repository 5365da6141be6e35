"""Comparing sizes that ``jax.export`` may have left symbolic."""

from typing import Any

import jax.numpy as jnp
from jax import Array, export


def known_above(size: int, limit: int) -> bool:
    """Whether ``size > limit``. A size that ``jax.export`` leaves free counts as small."""
    return not export.is_symbolic_dim(size) and size > limit


def is_static(*sizes: int) -> bool:
    """Whether ``jax.export`` leaves none of the sizes free."""
    return not any(map(export.is_symbolic_dim, sizes))


def has_static_floats(x: Array, **_: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating) and is_static(*x.shape)

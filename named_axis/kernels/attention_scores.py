"""What every form of attention does between the product of queries and keys, and the softmax."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Rows(NamedTuple):
    """What has an entry for each query, on the axis before the last, or one for all of them."""

    q: Array
    mask: Array | None
    bias: Array | None
    last_visible: Array | None
    scale: Array | None = None
    """For the scores. None if it is in ``q`` already."""


def kept(rows: Rows, key_positions: Array) -> Array | None:
    """The mask and the causal limit as one."""
    if rows.last_visible is None:
        return rows.mask
    visible = jnp.expand_dims(key_positions, range(rows.q.ndim - 1)) <= rows.last_visible
    return visible if rows.mask is None else visible & rows.mask


def scores_from(products: Array, rows: Rows, key_positions: Array) -> Array:
    """The products scaled and biased, with ``-inf`` for each key that is hidden."""
    scores = products if rows.scale is None else products * rows.scale
    if rows.bias is not None:
        scores += rows.bias
    keep = kept(rows, key_positions)
    return scores if keep is None else jnp.where(keep, scores, -jnp.inf)

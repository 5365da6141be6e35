"""What every form of attention does between the product of queries and keys, and the softmax."""

import operator
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Rows(NamedTuple):
    """The queries, and what broadcasts against their scores, ``(*batch, *group, query, key)``."""

    q: Array
    mask: Array | None = None
    bias: Array | None = None
    first_visible: Array | None = None
    last_visible: Array | None = None
    query_segment: Array | None = None
    key_segment: Array | None = None
    scale: Array | None = None
    """For the scores. None if it is in ``q`` already."""
    softcap: Array | None = None

    def beside_q(self) -> dict[str, Array]:
        """The other fields that are present."""
        return {name: x for name, x in self._asdict().items() if x is not None and name != "q"}


def kept(rows: Rows, key_positions: Array) -> Array | None:
    """The mask, the limits and the segments as one."""
    key_positions = jnp.expand_dims(key_positions, range(rows.q.ndim - 1))
    conditions = []
    if rows.first_visible is not None:
        conditions.append(key_positions >= rows.first_visible)
    if rows.last_visible is not None:
        conditions.append(key_positions <= rows.last_visible)
    if rows.query_segment is not None and rows.key_segment is not None:
        conditions.append(rows.query_segment == rows.key_segment)
    if rows.mask is not None:
        conditions.append(rows.mask)
    return reduce(operator.and_, conditions) if conditions else None


def scores_from(products: Array, rows: Rows, key_positions: Array) -> Array:
    """The products scaled, capped and biased, with ``-inf`` for each key that is hidden."""
    scores = products if rows.scale is None else products * rows.scale
    if rows.softcap is not None:
        scores = rows.softcap * jnp.tanh(scores * (1 / rows.softcap))
    if rows.bias is not None:
        scores += rows.bias
    keep = kept(rows, key_positions)
    return scores if keep is None else jnp.where(keep, scores, -jnp.inf)

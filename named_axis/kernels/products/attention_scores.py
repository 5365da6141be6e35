"""Attention's scores: their masks, bias, scale and soft cap, and the keys that they cover."""

import operator
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.sizes import known_above


class Rows(NamedTuple):
    """The queries, and what modifies their rows of scores, ``(*batch, *group, query, key)``."""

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

    def modifiers(self) -> dict[str, Array]:
        """The fields other than ``q`` that are present. Each broadcasts against the scores."""
        return {name: x for name, x in self._asdict().items() if x is not None and name != "q"}


def combined_mask(rows: Rows, key_positions: Array) -> Array | None:
    """One mask from the given mask, the first and last visible keys, and the segments."""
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


def masked_scores(products: Array, rows: Rows, key_positions: Array) -> Array:
    """The products scaled, capped and biased, with ``-inf`` for each key that is hidden."""
    scores = products if rows.scale is None else products * rows.scale
    if rows.softcap is not None:
        scores = rows.softcap * jnp.tanh(scores * (1 / rows.softcap))
    if rows.bias is not None:
        scores += rows.bias
    keep = combined_mask(rows, key_positions)
    return scores if keep is None else jnp.where(keep, scores, -jnp.inf)


def slice_keys(
    rows: Rows, k: Array, v: Array, start: Array | int, count: int
) -> tuple[Rows, Array, Array]:
    """The operands for ``count`` keys, which are then numbered from 0."""

    def cut(x: Array, axis: int) -> Array:
        if x.shape[axis] == 1:
            return x
        if isinstance(start, int):
            return lax.slice_in_dim(x, start, start + count, axis=axis)
        return lax.dynamic_slice_in_dim(x, start, count, axis, allow_negative_indices=False)

    fields = {name: cut(x, x.ndim - 1) for name, x in rows.modifiers().items()}
    for name in ("first_visible", "last_visible"):
        if name in fields:
            fields[name] -= start
    return rows._replace(**fields), cut(k, k.ndim - 1), cut(v, k.ndim - 2)


def within_window(rows: Rows, k: Array, v: Array, window: int | None) -> tuple[Rows, Array, Array]:
    """The operands without the keys that lie outside the window of every query."""
    first = rows.first_visible
    queries = rows.q.shape[-2]
    keys = k.shape[-1]
    if window is None or first is None or any(extent != 1 for extent in first.shape[:-2]):
        return rows, k, v
    count = queries + window - 1
    if not (known_above(queries, 0) and known_above(keys, count)):
        return rows, k, v
    return slice_keys(rows, k, v, jnp.clip(first.min(), 0, keys - count), count)

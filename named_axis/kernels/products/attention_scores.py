"""Attention's scores: their masks, bias, scale and soft cap, and the keys that they cover."""

import operator
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import tunable


class Structure(NamedTuple):
    """What is known statically about the mask and the operands. It changes no result."""

    on_diagonal: bool
    """Whether query ``i`` sees no key after ``i``."""
    window: int | None = None
    """The most keys that one query sees, if those of the next query start one key later."""
    inner_heads: int = 0
    """How many of the last batch axes come after the key axis, as ``k`` and ``v`` are stored."""
    covers_keys: bool = False
    """Whether every key that the mask and the bias leave to all queries is seen by some query."""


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
    seen: Array | None = None
    """Whether any query sees each key. None if all are seen, or the others are zero already."""
    mask_rows: Array | None = None
    """With these two, the mask is a table: they hold each query's row, and each key's column."""
    mask_columns: Array | None = None
    bias_rows: Array | None = None
    """Likewise for the bias."""
    bias_columns: Array | None = None

    def tables(self) -> dict[str, tuple[Array, Array]]:
        """The rows and columns of the fields that are tables."""
        indices = {
            "mask": (self.mask_rows, self.mask_columns),
            "bias": (self.bias_rows, self.bias_columns),
        }
        return {name: (i, j) for name, (i, j) in indices.items() if i is not None and j is not None}

    def modifiers(self) -> dict[str, Array]:
        """The fields that are present, but for ``q`` and tables. Each broadcasts as the scores."""
        others = "q", *self.tables()
        return {
            name: x for name, x in self._asdict().items() if x is not None and name not in others
        }

    def by_query(self) -> dict[str, Array]:
        """The fields that have a row for each query, unless there is only one query."""
        return {
            name: x for name, x in {"q": self.q, **self.modifiers()}.items() if x.shape[-2] != 1
        }

    def with_expanded(self, **fields: Array) -> "Rows":
        """With these fields, which broadcast as the scores, in place of the tables."""
        rows = self._replace(**fields)
        return rows._replace(mask_rows=None, mask_columns=None, bias_rows=None, bias_columns=None)


def look_up(table: Array, index: Array, axis: int) -> Array:
    return jnp.take(table, index.ravel(), axis, mode="clip")


def _expanded(rows: Rows) -> Rows:
    fields = {
        name: look_up(look_up(getattr(rows, name), i, -2), j, -1)
        for name, (i, j) in rows.tables().items()
    }
    return rows.with_expanded(**fields)


def _conditions(rows: Rows, key_positions: Array) -> list[Array]:
    """What has to hold for a query to see a key."""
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
    return conditions


def combined_mask(rows: Rows, key_positions: Array) -> Array | None:
    """One mask from the given mask, the first and last visible keys, and the segments."""
    conditions = _conditions(_expanded(rows), key_positions)
    return reduce(operator.and_, conditions) if conditions else None


def _varies_by_query(x: Array | None) -> bool:
    return x is not None and x.shape[-2] != 1


@tunable
def seen_by_any(rows: Rows, *, keys: int) -> Array:
    """Whether any query sees each key. A bias of ``-inf`` hides a key too."""
    rows = _expanded(rows)
    conditions = _conditions(rows, jnp.arange(keys))
    if rows.bias is not None:
        conditions.append(rows.bias != -jnp.inf)
    shared = [x for x in conditions if not _varies_by_query(x)]
    if by_query := [x for x in conditions if _varies_by_query(x)]:
        shared.append(reduce(operator.and_, by_query).any(-2, keepdims=True))
    seen: Array = reduce(operator.and_, shared)
    return seen


def _with_any_row(rows: Rows) -> Rows:
    """With one row in place of the table, which hides the keys that all of its rows hide."""
    ((name, (_, columns)),) = rows.tables().items()
    table = getattr(rows, name)
    shows = table if name == "mask" else table != -jnp.inf
    seen = look_up(shows.any(-2, keepdims=True), columns, -1)
    return rows.with_expanded(**{name: seen if name == "mask" else jnp.where(seen, 0, -jnp.inf)})


def with_seen_keys(rows: Rows, k: Array, structure: Structure) -> Rows:
    """With ``seen``, which is found without visiting each pair of a query and a key if possible."""
    hiding = rows._replace(scale=None, softcap=None)
    first, last = rows.first_visible, rows.last_visible
    tables = rows.tables()
    if len(tables) == 1 and len(hiding.by_query().keys() - {"q"}) == 1:
        hiding = _with_any_row(hiding)  # Only the table tells the queries apart.
    elif not (tables or _varies_by_query(rows.mask) or _varies_by_query(rows.bias)):
        if structure.covers_keys:
            hiding = Rows(rows.q, rows.mask, rows.bias)
        elif rows.query_segment is None and last is not None:
            if first is None:
                hiding = hiding._replace(last_visible=last.max(-2, keepdims=True, initial=-1))
            elif structure.window is not None:  # The windows leave no gap.
                hiding = hiding._replace(
                    first_visible=first[..., :1, :], last_visible=last[..., -1:, :]
                )
    if not hiding.modifiers():
        return rows
    groups = tuple(range(k.ndim - 2, rows.q.ndim - 2))
    seen = seen_by_any(hiding, keys=k.shape[-1]).any(groups, keepdims=True)
    return rows._replace(seen=seen)


def seen_per_key(rows: Rows, k: Array) -> Array | None:
    """``rows.seen`` as ``(*batch, key)``."""
    if rows.seen is None:
        return None
    seen = rows.seen.squeeze(tuple(range(k.ndim - 2, rows.q.ndim - 1)))
    return jnp.broadcast_to(seen, (*k.shape[:-2], k.shape[-1]))


def zero_unseen(rows: Rows, k: Array, v: Array) -> tuple[Rows, Array, Array]:
    """With zeros for the keys and values that no query sees: a weight of 0 does not hide NaN."""
    if (seen := seen_per_key(rows, k)) is None:
        return rows, k, v
    k = jnp.where(seen[..., None], k.mT, 0).mT  # Keys are usually stored with the features last.
    v = jnp.where(jnp.expand_dims(seen, range(seen.ndim, v.ndim)), v, 0)
    return rows._replace(seen=None), k, v


def masked_scores(products: Array, rows: Rows, key_positions: Array) -> Array:
    """The products scaled, capped and biased, with ``-inf`` for each key that is hidden."""
    rows = _expanded(rows)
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

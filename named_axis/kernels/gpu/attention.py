"""Attention on an accelerator: in half precision, by cuDNN, or in large blocks of queries."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.gpu import cudnn
from named_axis.kernels.precision import DType, product_dtype, working_dtype
from named_axis.kernels.products.attention import (
    Dropout,
    attend,
    attend_in,
    attend_scaled,
)
from named_axis.kernels.products.attention_blocks import is_long, map_query_blocks, scores_per_query
from named_axis.kernels.products.attention_scores import (
    Rows,
    Structure,
    combined_mask,
    with_seen_keys,
    within_window,
    zero_unseen,
)
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import ACCELERATORS

_FEWEST_QUERIES = 256
"""With fewer in a block, an accelerator would spend its time reading the keys and values."""

_MOST_SCORES = 2**27
"""That is 512 MiB."""


def _is_half(*_: Any, dtype: DType, **__: Any) -> bool:
    return product_dtype(dtype) != working_dtype(dtype)


@attend.form(ACCELERATORS, valid=_is_half)
def in_half_precision(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, dtype: DType
) -> Array:
    """Matrix units multiply half precision fastest. The softmax stays in float32."""
    return attend_in(dtype, rows, k, v, drop, structure).astype(dtype)


def _has_scores(rows: Rows, k: Array, *_: Any, **__: Any) -> bool:
    return known_above(rows.q.shape[-2] * scores_per_query(rows.q, k), 0)


def _is_large(rows: Rows, k: Array, *_: Any, **__: Any) -> bool:
    queries = rows.q.shape[-2]
    return queries > _FEWEST_QUERIES and queries * scores_per_query(rows.q, k) > _MOST_SCORES


@attend_scaled.form(ACCELERATORS, valid=_has_scores, when=_is_large, block=_MOST_SCORES)
def in_large_blocks(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, block: int
) -> Array:
    """Blocks of queries with about ``block`` scores bound the memory."""
    multiple = max(block // (scores_per_query(rows.q, k) * _FEWEST_QUERIES), 1)
    return map_query_blocks(rows, k, v, drop, structure=structure, block=multiple * _FEWEST_QUERIES)


def _like_cudnn(operands: cudnn.Operands, options: cudnn.Options) -> Array:
    """What cuDNN computes, in a form that has every derivative."""
    q, k, v, keep = operands
    causal, window, scale = options
    position = coordinates(q.shape, q.ndim - 2)
    rows = Rows(
        q,
        keep,
        first_visible=None if window is None else position - (window - 1),
        last_visible=position if causal else None,
        scale=jnp.asarray(scale),
    )
    structure = Structure(causal, window, covers_keys=True)
    return attend_in(q.dtype, rows, k.mT, v, None, structure).astype(q.dtype)


def _has_mask(rows: Rows) -> bool:
    return rows.mask is not None or rows.query_segment is not None


def _is_only_causal(rows: Rows, structure: Structure) -> bool:
    """Whether cuDNN's own causal mask and window hide all that is hidden."""
    has_traced_window = rows.first_visible is not None and structure.window is None
    return structure.on_diagonal and not _has_mask(rows) and not has_traced_window


def _needs_a_bias(rows: Rows, structure: Structure) -> bool:
    """cuDNN takes any other mask as a bias for every pair of a query and a key."""
    is_masked = _has_mask(rows) or rows.last_visible is not None
    return is_masked and not _is_only_causal(rows, structure)


def _cudnn_accepts(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure, **_: Any
) -> bool:
    if rows.bias is not None or rows.softcap is not None or drop is not None:
        return False
    if rows.q.dtype == jnp.float16 and _needs_a_bias(rows, structure):
        return False  # That bias is only -32768, so a hidden key could outweigh it.
    return cudnn.accepts(rows.q, k, v)


def _is_worth_a_bias(rows: Rows, k: Array, *_: Any, structure: Structure, **__: Any) -> bool:
    """A bias has to be small. And a step of decoding must not copy a cache to zero unseen keys."""
    if not _needs_a_bias(rows, structure):
        return True
    queries = rows.q.shape[-2]
    is_decoding = queries < 64 and 8 * queries <= k.shape[-1]
    return not is_decoding and not is_long(rows, k)


@attend.form("cuda", valid=_cudnn_accepts, when=_is_worth_a_bias, priority=1, saves_operands=True)
def by_cudnn(
    rows: Rows, k: Array, v: Array, drop: None, *, structure: Structure, **_: Any
) -> Array:
    """cuDNN's fused kernel never holds the scores."""
    causal = _is_only_causal(rows, structure)
    window = structure.window
    rows, k, v = within_window(rows, k, v, window)
    rows, k, v = zero_unseen(with_seen_keys(rows, k, structure), k, v)
    q = rows.q
    keys = k.shape[-1]
    scale = 1 / math.sqrt(q.shape[-1])
    if rows.scale is not None:  # cuDNN needs its scale before tracing.
        q = (q.astype(jnp.float32) * rows.scale.astype(jnp.float32)).astype(q.dtype)
        scale = 1.0
    keep = None if causal else combined_mask(rows, jnp.arange(keys))
    if not causal or (window is not None and window >= keys):
        window = None
    options = cudnn.Options(causal, window, scale)
    return cudnn.attention(cudnn.Operands(q, k.mT, v, keep), _like_cudnn, options)

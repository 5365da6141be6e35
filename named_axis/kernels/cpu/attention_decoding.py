"""Attention of a few queries, for which a copy of the keys and values would take most of the time.

So neither is copied to zero the unseen keys. A sum over the keys is tried as they are, and only
repeated with those zeros if it gave NaN.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.autodiff.derivatives import differentiated_as
from named_axis.kernels.cpu.attention import can_fold, queries_per_head
from named_axis.kernels.holding import held
from named_axis.kernels.indexing.slice_scatter import overwritten, step_index
from named_axis.kernels.products.attention import Dropout, attend_scaled, softmax_weights
from named_axis.kernels.products.attention_scores import Rows, Structure, seen_per_key
from named_axis.kernels.products.contraction import weights_are_sliced
from named_axis.kernels.sizes import known_above


class _Product(NamedTuple):
    """The operands of a product with the keys or the values."""

    rows: Array
    """As ``(batch, head, query, any)``."""
    stored: Array
    """As ``(batch, key, head, feature)``. Heads that are stored before the keys count as batch."""
    seen: Array | None
    """As ``(batch, head, 1, key)``."""


@custom_vmap
def _any(x: Array) -> Array:
    """Over the axes of ``vmap`` too, which would otherwise run both branches of a conditional."""
    return x.any()


@_any.def_vmap
def _any_mapped(size: int, mapped: Any, x: Array) -> tuple[Array, bool]:
    return _any(x), False


def _feature_sums(product: _Product) -> Array:
    """Each head's queries meet every head's keys, and the pairs of unlike heads are dropped."""
    batch, heads, queries, features = product.rows.shape
    rows = product.rows.reshape(batch, -1, features)
    stored = product.stored.reshape(batch, -1, features)
    if heads == 1:
        return (rows @ stored.mT)[:, None]
    pairs = (stored @ rows.mT).reshape(batch, -1, heads, heads, queries)
    return jnp.transpose(jnp.diagonal(pairs, 0, 2, 3), (0, 3, 2, 1))


def _key_sums(product: _Product) -> Array:
    batch, heads, queries, keys = product.rows.shape
    rows = product.rows.reshape(batch, -1, keys)
    stored = product.stored.reshape(batch, keys, -1)
    pairs = (rows @ stored).reshape(batch, heads, queries, heads, -1)
    sums = pairs[:, :, :, 0] if heads == 1 else jnp.diagonal(pairs, 0, 1, 3).transpose(0, 3, 1, 2)

    def again(example: _Product) -> Array:
        rows = example.rows.reshape(heads, queries, keys)
        stored = example.stored.reshape(keys, heads, -1)
        return _with_zeros(_Product(rows, stored, example.seen), over_keys=True)

    if product.seen is not None:
        # In another shape than the product's, XLA would compute the operands a second time.
        one_by_one = partial(lax.map, again, _Product(rows, stored, product.seen))
        is_spoiled = _any(jnp.isnan(sums[:, :, 0]))  # An unseen NaN reaches every query.
        sums = lax.cond(is_spoiled, one_by_one, lambda: sums)
    return sums


def _with_zeros(product: _Product, *, over_keys: bool) -> Array:
    """The plain product, with or without the batch axis."""
    rows, stored, seen = product
    x = stored.swapaxes(-3, -2)
    if seen is not None:
        x = jnp.where(seen.mT, x, 0)
    return rows @ (x if over_keys else x.mT)


def _multiply(product: _Product, *, over_keys: bool, clean: bool = True) -> Array:
    """The sum over the keys or over the features. Each is the other's transpose.

    Unless it has to be ``clean``, a sum over the features of an unseen key is arbitrary.
    """

    def fast(product: _Product) -> Array:
        if over_keys:
            return _key_sums(product)
        sums = _feature_sums(product)
        return jnp.where(product.seen, sums, 0) if clean and product.seen is not None else sums

    def backward(product: _Product, _: None, cotangent: Array) -> _Product:
        rows_grad = _multiply(product._replace(rows=cotangent), over_keys=not over_keys)
        factors = (product.rows, cotangent) if over_keys else (cotangent, product.rows)
        return _Product(rows_grad, jnp.einsum("bhqk,bhqf->bkhf", *factors), None)

    forward = differentiated_as(partial(_with_zeros, over_keys=over_keys), fast)
    y: Array = with_backward(lambda x: (forward(x), None), backward, product, looks_linear=False)
    return y


def _attend(rows: Rows, k: Array, v: Array, drop: Dropout | None, heads: int) -> Array:
    """With the last ``heads`` of the batch after the keys."""
    *batch, _, keys = k.shape
    stack = math.prod(batch) // heads, heads
    queries = rows.q.shape[:-1]
    if (seen := seen_per_key(rows, k)) is not None:
        seen = seen.reshape(*stack, 1, keys)

    def product(a: Array, x: Array) -> _Product:
        stored = x.reshape(*stack, keys, -1).swapaxes(1, 2)
        return _Product(a.reshape(*stack, -1, a.shape[-1]), stored, seen)

    is_only_masked = rows.bias is None and rows.softcap is None
    products = _multiply(product(rows.q, k.mT), over_keys=False, clean=not is_only_masked)
    weights = softmax_weights(products.reshape(*queries, keys), rows, drop)
    y = _multiply(product(weights, v), over_keys=True)
    return y.reshape(*queries, *v.shape[len(batch) + 1 :])


def _inner_heads(k: Array, structure: Structure) -> int:
    return math.prod(k.shape[-2 - structure.inner_heads : -2])


def _has_inner_heads(rows: Rows, k: Array, v: Array, _: Any, *, structure: Structure) -> bool:
    return structure.inner_heads > 0 and can_fold(rows, k, v)


def _is_decoding(rows: Rows, k: Array, *_: Any, structure: Structure) -> bool:
    heads = _inner_heads(k, structure)
    return heads > 1 and heads * queries_per_head(rows, k) <= 32 and k.shape[-1] >= 64


@attend_scaled.form("cpu", valid=_has_inner_heads, when=_is_decoding, unsharded=True, priority=3)
def across_heads(
    rows: Rows, k: Array, v: Array, drop: Dropout | None, *, structure: Structure
) -> Array:
    """XLA would copy the keys and values to put the heads first, which is slower than this."""
    return _attend(rows, k, v, drop, _inner_heads(k, structure))


def _hides_keys(rows: Rows, k: Array, v: Array, *_: Any, **__: Any) -> bool:
    return rows.seen is not None and can_fold(rows, k, v)


def _has_few_queries(rows: Rows, k: Array, *_: Any, structure: Structure) -> bool:
    """With inner heads there is a copy anyway, and the zeros cost nothing more."""
    is_copied = _inner_heads(k, structure) > 1
    return not is_copied and queries_per_head(rows, k) <= 256 and k.size >= 2**12


@attend_scaled.form("cpu", valid=_hides_keys, when=_has_few_queries, unsharded=True, priority=1)
def without_copies(rows: Rows, k: Array, v: Array, drop: Dropout | None, **_: Any) -> Array:
    """The keys and values are read once, where they lie."""
    return _attend(rows, k, v, drop, 1)


def _is_appending(x: Array, new: Array, start: Array, **_: Any) -> bool:
    return weights_are_sliced.value and known_above(x.size, 2 * new.size)


@overwritten.form("cpu", when=_is_appending, unsharded=True)
def appended_once(x: Array, new: Array, start: Array, *, axis: int) -> Array:
    """XLA would write to one copy of a layer's cache for attention, and to another to stack it."""
    result: Array = held(overwritten.plain(x, new, start, axis=axis))
    return result


def _is_worth_threads(index: Array, *, size: int) -> bool:
    return jax.__version_info__ >= (0, 12) and known_above(size, 2**19)


@step_index.form("cpu", when=_is_worth_threads)
def through_a_sort(index: Array, **_: Any) -> Array:
    """Unless a loop holds a library call, such as a sort, XLA runs all of it on one thread."""
    return lax.sort(jnp.stack([index, index + 1]))[0]

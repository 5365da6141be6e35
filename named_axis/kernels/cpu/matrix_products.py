"""Matrix products in the shapes and dtypes for which XLA has its fastest CPU code."""

import math
import os
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.autodiff.derivatives import differentiated_as
from named_axis.kernels.cpu.barriers import materialised
from named_axis.kernels.holding import held
from named_axis.kernels.products.contraction import ProductShape, dot, weights_are_sliced
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_alike, vary_like


def _as_matrices(a: Array, b: Array, shape: ProductShape) -> tuple[Array, Array]:
    rows, inner, columns = map(math.prod, (shape.rows, shape.inner, shape.columns))
    matrix = (columns, inner) if shape.inner_last else (inner, columns)
    return a.reshape(*shape.batch, rows, inner), b.reshape(*shape.batch, *matrix)


def _unfolded(product: Array, shape: ProductShape) -> Array:
    return product.reshape((*shape.batch, *shape.rows, *shape.columns))


def _rounded_product(a: Array, b: Array, *, inner_last: bool) -> Array:
    """The product of stacks of matrices. It and its gradients are rounded from float32."""
    batch = tuple(range(a.ndim - 2))

    def multiply(a: Array, b: Array, left: int, right: int) -> Array:
        numbers = ((len(batch) + left,), (len(batch) + right,)), (batch, batch)
        return lax.dot_general(a, b, numbers, preferred_element_type=jnp.float32).astype(a.dtype)

    def forward(operands: tuple[Array, Array]) -> tuple[Array, None]:
        return multiply(*operands, 1, int(inner_last)), None

    def backward(operands: tuple[Array, Array], _: None, cotangent: Array) -> tuple[Array, Array]:
        a, b = operands
        left, right = (cotangent, a) if inner_last else (a, cotangent)
        return multiply(cotangent, b, 1, int(not inner_last)), multiply(left, right, 0, 0)

    return with_backward(forward, backward, (a, b))


def _is_bfloat16(a: Array, b: Array, **_: Any) -> bool:
    return a.dtype == b.dtype == jnp.bfloat16


def _copying_is_slower(*_: Array, shape: ProductShape, **__: Any) -> bool:
    """On JAX 0.10, many rows are multiplied faster after a copy to float32."""
    return jax.__version_info__ >= (0, 11) or not known_above(math.prod(shape.rows), 32)


@dot.form("cpu", valid=_is_bfloat16, when=_copying_is_slower, unsharded=True)
def in_bfloat16(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> Array:
    """Asked for a float32 result, XLA multiplies bfloat16 as it is stored.

    Asked for bfloat16, it first copies both operands to float32.
    """
    a, b = _as_matrices(a, b, shape)
    rows = a.shape[-2]
    if rows == 1:  # JAX 0.10 widens the matrix for a single row, but not for two.
        a = jnp.concatenate([a, jnp.zeros_like(a)], a.ndim - 2)
    return _unfolded(_rounded_product(a, b, inner_last=shape.inner_last)[..., :rows, :], shape)


def _has_one_weight(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> bool:
    return not shape.batch and known_above(a.size, 0) and known_above(b.size, 0)


def _is_decoding(b: Array, shape: ProductShape, most_rows: int) -> bool:
    """Whether a few rows meet a large weight, so that reading it takes most of the time."""
    is_large = b.size >= 2**17 and min(math.prod(shape.inner), math.prod(shape.columns)) >= 256
    return is_large and math.prod(shape.rows) <= most_rows


def _decoding(
    multiply: Callable[[Array, Array], Array], a: Array, b: Array, shape: ProductShape
) -> Array:
    """``multiply`` on matrices. A gradient, or the rows that ``vmap`` adds, take XLA's product."""

    def general(a: Array, b: Array) -> Array:
        if _is_bfloat16(a, b):
            return _rounded_product(a, b, inner_last=shape.inner_last)
        if b.dtype == jnp.float32:
            return weight_first(a, b, shape=shape, precision=None).reshape(len(a), -1)
        return a @ (b.T if shape.inner_last else b)

    def mapped(size: int, is_mapped: list[bool], a: Array, b: Array) -> tuple[Array, bool]:
        return jax.vmap(general, [0 if each else None for each in is_mapped])(a, b), True

    unmapped = custom_vmap(lambda a, b: multiply(held(a.astype(jnp.float32)), b).astype(a.dtype))
    unmapped.def_vmap(mapped)
    operands = vary_alike(_as_matrices(a, b, shape))
    return _unfolded(differentiated_as(general, unmapped)(*operands), shape)


def _has_half_weight(a: Array, b: Array, **static: Any) -> bool:
    is_half = a.dtype == b.dtype and b.dtype in (jnp.float16, jnp.bfloat16)
    return is_half and _has_one_weight(a, b, **static)


def _has_fewest_rows(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> bool:
    if b.dtype == jnp.bfloat16 and jax.__version_info__ < (0, 11):  # It widens the weight first.
        return False
    return _is_decoding(b, shape, most_rows=3 if shape.inner_last else 1)


@dot.form(
    "cpu", valid=_has_half_weight, when=_has_fewest_rows, unsharded=True, block=16, priority=2
)
def widened_in_registers(a: Array, b: Array, *, shape: ProductShape, block: int, **_: Any) -> Array:
    """One loop reads the weight as it is stored, and adds the products of ``block`` slices of it.

    What is left to sum is small. XLA's product first copies a float16 weight to float32.
    """
    if jax.__version_info__ < (0, 11) and shape.inner_last and math.prod(shape.rows) == 1:
        row, weight = _as_matrices(a, b, shape)
        return _unfolded(row @ weight.T, shape)  # Of this spelling, JAX 0.10 makes a faster loop.
    axis = int(shape.inner_last)

    def multiply(a: Array, b: Array) -> Array:
        # The axes are (columns, rows, inner) or (inner, rows, columns).
        left, right = a[None] if shape.inner_last else a.T[..., None], b[:, None]
        inner = a.shape[1]
        width = max(inner // block, 1)

        def sum_of_slices(starts: range, width: int) -> Array:
            def cut(x: Array, start: int) -> Array:
                return lax.slice_in_dim(x, start, start + width, axis=2 * axis).astype(a.dtype)

            terms = reduce(jnp.add, (cut(left, i) * cut(right, i) for i in starts))
            ones = jnp.ones(width, a.dtype)  # A sum would be fused with the terms, and slowly.
            if shape.inner_last:
                return (terms.reshape(-1, width) @ ones).reshape(-1, len(a)).T
            return (ones @ terms.reshape(width, -1)).reshape(len(a), -1)

        end = inner - inner % width
        total = sum_of_slices(range(0, end, width), width)
        return total if end == inner else total + sum_of_slices(range(end, end + 1), inner - end)

    return _decoding(multiply, a, b, shape)


def _has_few_float16_rows(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> bool:
    return b.dtype == jnp.float16 and b.size > 2**21 and _is_decoding(b, shape, most_rows=32)


@dot.form(
    "cpu",
    valid=_has_half_weight,
    when=_has_few_float16_rows,
    unsharded=True,
    block=2**19,
    priority=1,
)
def widened_in_blocks(a: Array, b: Array, *, shape: ProductShape, block: int, **_: Any) -> Array:
    """The float32 copy of ``block`` weights stays in the cache, and that of them all would not."""

    def multiply(a: Array, b: Array) -> Array:
        size = min(max(block // b.shape[1], 1), len(b))

        def add_block(total: Array, start: Array | int, size: int) -> Array:
            part = lax.dynamic_slice_in_dim(b, start, size).astype(a.dtype)
            if shape.inner_last:
                return lax.dynamic_update_slice_in_dim(total, part @ a.T, start, 0)
            return total + lax.dynamic_slice_in_dim(a, start, size, 1) @ part

        steps, rest = divmod(len(b), size)
        extents = (len(b), len(a)) if shape.inner_last else (len(a), b.shape[1])
        total: Array = vary_like(jnp.zeros(extents, a.dtype), b)
        total = lax.fori_loop(0, steps, lambda i, total: add_block(total, i * size, size), total)
        if rest:
            total = add_block(total, steps * size, rest)
        return total.T if shape.inner_last else total

    return _decoding(multiply, a, b, shape)


def _has_inner_last(*_: Array, shape: ProductShape, **__: Any) -> bool:
    return shape.inner_last and not shape.batch


def _has_few_wide_rows(a: Array, b: Array, *, shape: ProductShape, **static: Any) -> bool:
    if math.prod(shape.rows) == 1:
        return bool(b.dtype != jnp.float16)  # Its conversion would be fused into a scalar loop.
    is_float32 = b.dtype == jnp.float32 and _has_one_weight(a, b, shape=shape)
    return is_float32 and _is_decoding(b, shape, most_rows=16)


@dot.form("cpu", valid=_has_inner_last, when=_has_few_wide_rows, unsharded=True)
def weight_first(
    a: Array, b: Array, *, shape: ProductShape, precision: lax.Precision | None
) -> Array:
    """XLA reads a left operand in place, and copies a right one, which for a few rows is slow."""
    a, b = _as_matrices(a, b, shape)
    if a.shape[0] == 1:
        return _unfolded(lax.dot(b, a[0], precision=precision), shape)
    (product,) = materialised(jnp.matmul(b, a.T, precision=precision))
    return _unfolded(product.T, shape)


def _has_float_rows(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> bool:
    is_narrow = a.dtype == b.dtype and b.dtype in (jnp.float32, jnp.float16, jnp.bfloat16)
    return is_narrow and shape.inner_last and _has_one_weight(a, b, shape=shape)


def _would_copy_weight(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> bool:
    if b.dtype == jnp.bfloat16 and jax.__version_info__ < (0, 11):  # It widens the weight first.
        return False
    # Several rows are limited by arithmetic, which XLA's product spreads over every core.
    most_rows = 4 if (os.cpu_count() or 1) <= 4 else 1
    is_large = b.size >= 2**15 and math.prod(shape.inner) >= 256
    return weights_are_sliced.value and is_large and math.prod(shape.rows) <= most_rows


def _fused_sum(terms: Array) -> Array:
    """The sum over the last axis, in one vectorised loop that also computes the terms.

    XLA splits an ordinary sum, or hands it to a library, and either way stores its operands first.
    It does neither to a reduction with two results, so this one also combines some zeros.
    """

    def combine(x: tuple[Array, Array], y: tuple[Array, Array]) -> tuple[Array, Array]:
        return x[0] + y[0], x[1] | y[1]  # A second sum of floats would not be vectorised.

    operands = vary_alike((terms, jnp.zeros(terms.shape, jnp.int32)))
    starts = vary_like((jnp.zeros((), terms.dtype), jnp.zeros((), jnp.int32)), terms)
    sums, zeros = lax.reduce(operands, starts, combine, (terms.ndim - 1,))
    total: Array = sums + zeros.astype(sums.dtype)
    return total


@dot.form("cpu", valid=_has_float_rows, when=_would_copy_weight, unsharded=True, priority=3)
def within_stack(a: Array, b: Array, *, shape: ProductShape, **_: Any) -> Array:
    """The slice of a weight fuses into a sum. XLA's product would copy it out of the stack."""

    def multiply(a: Array, b: Array) -> Array:
        # Each sum runs on one thread, which keeps up with memory only for one row.
        parts = jnp.array_split(b, min(len(a), 2))
        sums = [_fused_sum(part[:, None].astype(a.dtype) * a[None]) for part in parts]
        return jnp.concatenate(sums).T

    return _decoding(multiply, a, b, shape)


def _is_not_folded(*_: Array, shape: ProductShape, **__: Any) -> bool:
    return not len(shape.rows) == len(shape.inner) == len(shape.columns) == 1


@dot.form("cpu", valid=_is_not_folded, unsharded=True)
def folded(a: Array, b: Array, *, shape: ProductShape, precision: lax.Precision | None) -> Array:
    """With one axis each for rows, columns and the sum, the gradients need fewer transposes."""
    batch = tuple(range(len(shape.batch)))
    summed = (len(batch) + 1,), (len(batch) + int(shape.inner_last),)
    product = lax.dot_general(*_as_matrices(a, b, shape), (summed, (batch, batch)), precision)
    return _unfolded(product, shape)

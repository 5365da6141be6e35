"""Matrix products in the shapes and dtypes for which XLA has its fastest CPU code."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.products.contraction import ProductShape, dot
from named_axis.kernels.sizes import known_above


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


def _is_one_row(*_: Array, shape: ProductShape, **__: Any) -> bool:
    return shape.inner_last and not shape.batch and math.prod(shape.rows) == 1


@dot.form("cpu", valid=_is_one_row, unsharded=True)
def one_row(a: Array, b: Array, *, shape: ProductShape, precision: lax.Precision | None) -> Array:
    """A single row, as in decoding, is multiplied faster with the weight on the left."""
    inner = math.prod(shape.inner)
    matrix = b.reshape(math.prod(shape.columns), inner)
    return _unfolded(lax.dot(matrix, a.reshape(inner), precision=precision), shape)


def _is_not_folded(*_: Array, shape: ProductShape, **__: Any) -> bool:
    return not len(shape.rows) == len(shape.inner) == len(shape.columns) == 1


@dot.form("cpu", valid=_is_not_folded, unsharded=True)
def folded(a: Array, b: Array, *, shape: ProductShape, precision: lax.Precision | None) -> Array:
    """With one axis each for rows, columns and the sum, the gradients need fewer transposes."""
    batch = tuple(range(len(shape.batch)))
    summed = (len(batch) + 1,), (len(batch) + int(shape.inner_last),)
    product = lax.dot_general(*_as_matrices(a, b, shape), (summed, (batch, batch)), precision)
    return _unfolded(product, shape)

"""The ordinary sum of products."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype


class Groups(NamedTuple):
    """Operands come as ``(*batch, *rows, *inner)`` and ``(*batch, *inner, *columns)``."""

    batch: int
    inner: int
    order: tuple[int, ...]
    """The permutation from ``(*batch, *rows, *columns)`` to the result."""
    inner_last: bool = False
    """Whether the right operand is ``(*batch, *columns, *inner)``, as a layer's weight is."""


def _dimension_numbers(a: Array, batch: int, inner: int, start: int) -> lax.DotDimensionNumbers:
    """``start`` is where the right operand's summed axes begin."""
    batch_axes = tuple(range(batch))
    left_inner = tuple(range(a.ndim - inner, a.ndim))
    right_inner = tuple(range(start, start + inner))
    return (left_inner, right_inner), (batch_axes, batch_axes)


def _bfloat16_product(a: Array, b: Array, *, inner_last: bool) -> Array:
    """The product of stacks of matrices. It and its gradients ask for float32, and are rounded."""
    batch = tuple(range(a.ndim - 2))

    def dot(a: Array, b: Array, left: int, right: int) -> Array:
        numbers = ((len(batch) + left,), (len(batch) + right,)), (batch, batch)
        return lax.dot_general(a, b, numbers, preferred_element_type=jnp.float32).astype(a.dtype)

    def forward(operands: tuple[Array, Array]) -> tuple[Array, None]:
        return dot(*operands, 1, int(inner_last)), None

    def backward(operands: tuple[Array, Array], _: None, cotangent: Array) -> tuple[Array, Array]:
        a, b = operands
        left, right = (cotangent, a) if inner_last else (a, cotangent)
        return dot(cotangent, b, 1, int(not inner_last)), dot(left, right, 0, 0)

    return with_backward(forward, backward, (a, b))


def matrix_product(
    a: Array,
    b: Array,
    batch: int,
    inner: int,
    inner_last: bool = False,
    precision: lax.Precision | None = None,
) -> Array:
    """The product of operands grouped as in ``Groups``, as ``(*batch, *rows, *columns)``."""
    numbers = _dimension_numbers(a, batch, inner, b.ndim - inner if inner_last else batch)
    _, (batch_axes, _) = numbers
    shared = a.shape[:batch]
    rows = a.shape[batch : a.ndim - inner]
    columns = b.shape[batch : b.ndim - inner] if inner_last else b.shape[batch + inner :]
    height = math.prod(rows)
    depth = math.prod(a.shape[a.ndim - inner :])
    width = math.prod(columns)

    def reference(a: Array, b: Array) -> Array:
        return lax.dot_general(a, b, numbers, precision)

    def as_matrices(a: Array, b: Array) -> tuple[Array, Array]:
        matrix = (width, depth) if inner_last else (depth, width)
        return a.reshape(*shared, height, depth), b.reshape(*shared, *matrix)

    def folded(a: Array, b: Array) -> Array:
        summed = (batch + 1,), (batch + 1 if inner_last else batch,)
        product = lax.dot_general(*as_matrices(a, b), (summed, (batch_axes, batch_axes)), precision)
        return product.reshape((*shared, *rows, *columns))

    def in_bfloat16(a: Array, b: Array) -> Array:
        a, b = as_matrices(a, b)
        if height == 1:  # JAX 0.10 widens the matrix for a single row, but not for two.
            a = jnp.concatenate([a, jnp.zeros_like(a)], batch)
        product = _bfloat16_product(a, b, inner_last=inner_last)[..., :height, :]
        return product.reshape((*shared, *rows, *columns))

    def one_row(a: Array, b: Array) -> Array:
        product = lax.dot(b.reshape(width, depth), a.reshape(depth), precision=precision)
        return product.reshape((*rows, *columns))

    is_bfloat16 = a.dtype == b.dtype == jnp.bfloat16
    is_folded = len(rows) == inner == len(columns) == 1
    return lowering.choose(
        lowering.BFLOAT16_PRODUCT.offer(in_bfloat16, valid=is_bfloat16, rows=height),
        lowering.ROW_PRODUCT.offer(one_row, valid=inner_last and batch == 0 and height == 1),
        lowering.FOLDED_PRODUCT.offer(folded, valid=not is_folded),
        reference=reference,
        operands=(a, b),
        saves_operands=True,
    )


# JAX's own rule would multiply the float32 cotangent by an operand, which is a float32 product.
@derivative(
    lambda t, y, a, b, numbers: lax.dot_general(t, b, numbers).astype(y.dtype),
    lambda t, y, a, b, numbers: lax.dot_general(a, t, numbers).astype(y.dtype),
)
def _half_product(a: Array, b: Array, *, numbers: lax.DotDimensionNumbers) -> Array:
    return lax.dot_general(a, b, numbers, preferred_element_type=jnp.float32)


def wide_product(a: Array, b: Array, batch: int = 0, inner: int = 1) -> Array:
    """As ``matrix_product``, with ``a`` rounded to the dtype of ``b``, and the result not rounded.

    In half precision the result is float32, and the gradient's products are in half precision too.
    """
    a = a.astype(b.dtype)
    if working_dtype(b.dtype) == b.dtype:
        return matrix_product(a, b, batch, inner)
    return _half_product(a, b, numbers=_dimension_numbers(a, batch, inner, batch))


@jax.custom_jvp
def _with_tangent_of(x: Array, wide: Array) -> Array:
    return x


@_with_tangent_of.defjvp
def _with_tangent_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return _with_tangent_of(*primals), tangents[1].astype(primals[0].dtype)


def loop_constant(x: Array) -> Callable[[], Array]:
    """A function that gives ``x`` in each step of a loop, whose gradients add up in float32.

    JAX would add them in the dtype of ``x``. The widened copy is never read, so it is never made.
    """
    if working_dtype(x.dtype) == x.dtype:
        return lambda: x
    return partial(_with_tangent_of, lax.stop_gradient(x), x.astype(working_dtype(x.dtype)))


def contract(a: Array, b: Array, *, groups: Groups) -> Array:
    """The product in the operands' common dtype, with its axes in the order of the result."""
    a, b = cast_all(result_dtype(a, b), a, b)
    product = matrix_product(a, b, groups.batch, groups.inner, groups.inner_last)
    return product.transpose(groups.order)


def diagonal(x: Array, *, axes: tuple[int, int]) -> Array:
    """The diagonal of two axes, in place of the earlier one."""
    return jnp.moveaxis(jnp.diagonal(x, 0, *axes), -1, min(axes))

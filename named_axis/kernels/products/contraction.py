"""The ordinary sum of products."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.tuning import tunable_product

weights_are_sliced = jax.make_user_context(False)
"""True while the body of a loop is traced that slices each step's weights out of a stack."""


class Groups(NamedTuple):
    """Operands come as ``(*batch, *rows, *inner)`` and ``(*batch, *inner, *columns)``."""

    batch: int
    inner: int
    order: tuple[int, ...]
    """The permutation from ``(*batch, *rows, *columns)`` to the result."""
    inner_last: bool = False
    """Whether the right operand is ``(*batch, *columns, *inner)``, as a layer's weight is."""


class ProductShape(NamedTuple):
    """The extents of each of a product's ``Groups`` of axes."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    inner: tuple[int, ...]
    columns: tuple[int, ...]
    inner_last: bool

    @property
    def dimension_numbers(self) -> lax.DotDimensionNumbers:
        batch = tuple(range(len(self.batch)))
        left = len(batch) + len(self.rows)
        right = len(batch) + (len(self.columns) if self.inner_last else 0)
        inner = range(len(self.inner))
        return (tuple(left + i for i in inner), tuple(right + i for i in inner)), (batch, batch)


def _shape(a: Array, b: Array, batch: int, inner: int, inner_last: bool = False) -> ProductShape:
    split = a.ndim - inner
    columns = b.shape[batch : b.ndim - inner] if inner_last else b.shape[batch + inner :]
    return ProductShape(a.shape[:batch], a.shape[batch:split], a.shape[split:], columns, inner_last)


@tunable_product
def dot(a: Array, b: Array, *, shape: ProductShape, precision: lax.Precision | None) -> Array:
    return lax.dot_general(a, b, shape.dimension_numbers, precision)


def matrix_product(
    a: Array,
    b: Array,
    batch: int,
    inner: int,
    inner_last: bool = False,
    precision: lax.Precision | None = None,
) -> Array:
    """The product of operands grouped as in ``Groups``, as ``(*batch, *rows, *columns)``."""
    return dot(a, b, shape=_shape(a, b, batch, inner, inner_last), precision=precision)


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
    return _half_product(a, b, numbers=_shape(a, b, batch, inner).dimension_numbers)


@jax.custom_jvp
def _with_tangent_of(x: Array, wide: Array) -> Array:
    return x


@_with_tangent_of.defjvp
def _with_tangent_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return _with_tangent_of(*primals), tangents[1].astype(primals[0].dtype)


def loop_constant(x: Array) -> Callable[[], Array]:
    """A function that returns ``x`` in each step of a loop, whose cotangents add up in float32.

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

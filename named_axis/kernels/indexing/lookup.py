"""Reading and writing by index. An out-of-range read is invalid, and such a write is dropped."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import extremum
from named_axis.kernels.elementwise.masks import checked_read
from named_axis.kernels.integers import as_fill, as_index, as_write_index, in_range
from named_axis.kernels.precision import cast_all, working_dtype

_Scatter = Callable[..., Array]


class Window(NamedTuple):
    """A box within an array. Its corner is an operand, so moving it compiles nothing."""

    axes: tuple[int, ...]
    spans: tuple[int, ...]
    steps: tuple[int | None, ...]
    """None drops the axis."""

    def split(self, operands: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
        """The starts, one for each of the window's axes, and the index arrays that follow them."""
        return operands[: len(self.axes)], operands[len(self.axes) :]

    def corner(self, x: Array, starts: Sequence[Array]) -> list[Array]:
        """Where the box starts, on every axis of ``x``."""
        given = dict(zip(self.axes, starts, strict=True))
        return [jnp.asarray(given.get(axis, 0), int) for axis in range(x.ndim)]

    def box(self, x: Array, starts: Sequence[Array]) -> Array:
        """The part of ``x`` that the window spans."""
        if not self.axes:
            return x
        spans = dict(zip(self.axes, self.spans, strict=True))
        sizes = [spans.get(axis, extent) for axis, extent in enumerate(x.shape)]
        return lax.dynamic_slice(x, self.corner(x, starts), sizes, allow_negative_indices=False)

    def within_box(self, ndim: int) -> tuple[int | slice, ...]:
        """The index that takes the steps within the box."""
        steps = dict(zip(self.axes, self.steps, strict=True))
        each = [steps.get(axis, 1) for axis in range(ndim)]
        return tuple(0 if step is None else slice(None, None, step) for step in each)


class Lookup(NamedTuple):
    """Which axes index arrays address. The arrays have the selection's other axes, in order."""

    indexed: tuple[int, ...]
    batched: tuple[int, ...]
    """The array's axes that the index arrays have too."""
    index_batched: tuple[int, ...]
    """The positions of those axes in the index arrays."""
    passed: tuple[int, ...]
    """Where the selection has the array's remaining axes."""

    def dimension_numbers(self) -> tuple[tuple[int, ...], ...]:
        """The fields of XLA's dimension numbers, which a gather and a scatter share."""
        collapsed = tuple(sorted(self.indexed))
        return self.passed, collapsed, self.indexed, self.batched, self.index_batched


def stacked(indices: Sequence[Array]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*map(as_index, indices)), -1)


def gather(x: Array, index: Array, lookup: Lookup) -> Array:
    """Look up ``index``, whose last axis has an entry for each indexed axis."""
    if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
        data = jax.random.key_data(x)
        last = index.ndim - 1 + len(lookup.passed)
        data = gather(data, index, lookup._replace(passed=(*lookup.passed, last)))
        keys: Array = jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return keys
    dtype = x.dtype
    x = x.astype(working_dtype(dtype))  # The gradient is a sum.
    inside = [in_range(index[..., i], x.shape[axis]) for i, axis in enumerate(lookup.indexed)]
    valid = lax.expand_dims(reduce(jnp.logical_and, inside), lookup.passed)
    if empty := [axis for axis in lookup.indexed if x.shape[axis] == 0]:
        widths = [(0, int(axis in empty)) for axis in range(x.ndim)]
        x = jnp.pad(x, widths)
    single = {*lookup.indexed, *lookup.batched}
    sizes = [1 if axis in single and n != 0 else n for axis, n in enumerate(x.shape)]
    numbers = lax.GatherDimensionNumbers(*lookup.dimension_numbers())
    # With "clip", the NaN cotangent of a bad index reaches the gradient and is not dropped.
    return checked_read(lax.gather(x, index, numbers, sizes, mode="clip"), valid).astype(dtype)


def read(x: Array, *operands: Array, window: Window, lookup: Lookup | None) -> Array:
    """Cut out a window, then look up in it. Operands are its corner, then the index arrays."""
    starts, indices = window.split(operands)
    region = window.box(x, starts)[window.within_box(x.ndim)]
    return region if lookup is None else gather(region, stacked(indices), lookup)


def narrow(x: Array, start: Array, *, axes: tuple[int], length: int) -> Array:
    """``length`` positions from ``start``, or invalid values if those are out of range."""
    (axis,) = axes
    start = as_index(start)
    piece = lax.dynamic_slice_in_dim(x, start, length, axis, allow_negative_indices=False)
    return checked_read(piece, in_range(start, x.shape[axis] - length + 1))


def _factor_rule(
    t: Array,
    y: Array,
    x: Array,
    index: Array,
    factors: Array,
    *,
    numbers: lax.ScatterDimensionNumbers,
) -> Array:
    """The tangent of each factor times all the others, without dividing by zero.

    Where factors are zero, its own derivative is exact too, but no higher one.
    """

    def summed(values: Array) -> Array:
        return lax.scatter_add(jnp.zeros_like(x), index, values, numbers, mode="drop")

    is_zero = factors == 0
    nonzero = jnp.where(is_zero, 1, factors)
    zero_count = summed(is_zero.astype(x.dtype))
    product = _scatter_multiply(x, index, nonzero, numbers=numbers)
    zeros, zero_tangents = jnp.where(is_zero, factors, 0), jnp.where(is_zero, t, 0)
    through_nonzero = summed(jnp.where(is_zero, 0, t) / nonzero)
    through_zeros = summed(zero_tangents)
    through_a_zero = jnp.where(zero_count == 1, through_zeros, 0)
    tangent = product * jnp.where(zero_count == 0, through_nonzero, through_a_zero)

    # The terms with just one zero among their other factors vanish, but their derivatives do not.
    beside_one = summed(zeros) * through_nonzero
    beside_two = summed(zeros) * through_zeros - summed(zeros * zero_tangents)
    vanishing = jnp.where(zero_count == 1, beside_one, jnp.where(zero_count == 2, beside_two, 0))
    return tangent + jnp.where(jnp.isfinite(product), product, 0) * vanishing


def _target_rule(
    t: Array,
    y: Array,
    x: Array,
    index: Array,
    factors: Array,
    *,
    numbers: lax.ScatterDimensionNumbers,
) -> Array:
    return t * _scatter_multiply(jnp.ones_like(x), index, factors, numbers=numbers)


# JAX differentiates a scattered product only if the indices are promised to be unique.
@derivative(_target_rule, None, _factor_rule)
def _scatter_multiply(
    x: Array, index: Array, factors: Array, *, numbers: lax.ScatterDimensionNumbers
) -> Array:
    return lax.scatter_mul(x, index, factors, numbers, mode="drop")


_SCATTERS: dict[str, _Scatter] = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
}


def scatter(x: Array, index: Array, values: Array, lookup: Lookup, how: str) -> Array:
    if x.size == 0:
        return x
    numbers = lax.ScatterDimensionNumbers(*lookup.dimension_numbers())
    if how == "multiply":
        return _scatter_multiply(x, index, values, numbers=numbers)
    return _SCATTERS[how](x, index, values, numbers, mode="drop")


def write(
    x: Array,
    value: Array,
    *operands: Array,
    window: Window,
    lookup: Lookup | None,
    how: str,
    selection: tuple[int, ...],
) -> Array:
    """Update what ``read`` would select, which has the shape ``selection``."""
    starts, indices = window.split(operands)
    if how in ("add", "multiply"):
        work = working_dtype(x.dtype)
    else:
        work = x.dtype
        value = as_fill(value, work)
    box, value = cast_all(work, window.box(x, starts), value)
    value = jnp.broadcast_to(value, selection)
    inner = window.within_box(x.ndim)
    if lookup is None and how in ("min", "max"):
        # XLA makes a plain maximum of a scatter over a whole array, and that can lose NaN.
        box = box.at[inner].set(extremum(box[inner], value, largest=how == "max", left_share=0.5))
    elif lookup is None:
        box = getattr(box.at[inner], how)(value)
    else:
        box = box.at[inner].set(scatter(box[inner], stacked(indices), value, lookup, how))
    box = box.astype(x.dtype)
    if not window.axes:
        return box
    return lax.dynamic_update_slice(x, box, window.corner(x, starts), allow_negative_indices=False)


def scatter_add(x: Array, index: Array, *, lookup: Lookup, shape: tuple[int, ...]) -> Array:
    """Sum ``x`` into zeros of ``shape``."""
    dtype = jnp.result_type(int) if x.dtype == bool else x.dtype
    x = x.astype(working_dtype(dtype))
    return scatter(jnp.zeros(shape, x.dtype), stacked([index]), x, lookup, "add").astype(dtype)


def bincount(index: Array, *, buckets: int) -> Array:
    """How often each bucket occurs. An index out of range is not counted."""
    zeros = jnp.zeros(buckets, int)
    if buckets == 0:
        return zeros
    return zeros.at[as_write_index(index, buckets)].add(1, mode="drop", wrap_negative_indices=False)

"""Reading and writing by index. A read or a write that is out of range gives invalid values."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import extremum
from named_axis.kernels.elementwise.masks import checked_read, invalid_unless, nan_gradient_unless
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.integers import as_fill, as_index, as_write_index, in_range
from named_axis.kernels.precision import broadcast_as, cast_all, working_dtype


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


def _holds_keys(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _is_inside(index: Array, shape: tuple[int, ...], lookup: Lookup) -> Array:
    inside = [in_range(index[..., i], shape[axis]) for i, axis in enumerate(lookup.indexed)]
    return reduce(jnp.logical_and, inside)


def gather(x: Array, index: Array, lookup: Lookup) -> Array:
    """Look up ``index``, whose last axis has an entry for each indexed axis."""
    if _holds_keys(x):
        data = jax.random.key_data(x)
        last = index.ndim - 1 + len(lookup.passed)
        data = gather(data, index, lookup._replace(passed=(*lookup.passed, last)))
        keys: Array = jax.random.wrap_key_data(data, impl=jax.random.key_impl(x))
        return keys
    dtype = x.dtype
    x = x.astype(working_dtype(dtype))  # The gradient is a sum.
    valid = lax.expand_dims(_is_inside(index, x.shape, lookup), lookup.passed)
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


_SCATTERS: dict[str, Callable[..., Array]] = {
    "set": lax.scatter,
    "add": lax.scatter_add,
    "min": lax.scatter_min,
    "max": lax.scatter_max,
}


def scatter(x: Array, index: Array, values: Array, lookup: Lookup, how: str) -> Array:
    """Combine ``values`` into ``x``, but drop those whose index is out of range."""
    if x.size == 0:
        return x
    numbers = lax.ScatterDimensionNumbers(*lookup.dimension_numbers())
    if how == "multiply":
        return _scatter_multiply(x, index, values, numbers=numbers)
    return _SCATTERS[how](x, index, values, numbers, mode="drop")


def _tie_rule(
    t: Array, y: Array, x: Array, index: Array, values: Array, *, lookup: Lookup, of_target: bool
) -> Array:
    """The share of the tangent that the target, or else the values, have among all the ties."""
    stays = x == y
    wins = values == gather(y, index, lookup)
    ties = scatter(stays.astype(int), index, wins.astype(int), lookup, "add")
    if of_target:
        total = jnp.where(stays, t, 0)
    else:
        total = scatter(jnp.zeros_like(y), index, jnp.where(wins, t, 0), lookup, "add")
    return total / jnp.maximum(ties, 1).astype(t.dtype)


def _scatter_extreme(x: Array, index: Array, values: Array, lookup: Lookup, how: str) -> Array:
    """JAX's own rule would count a dropped value among the ties."""
    rule = partial(_tie_rule, lookup=lookup)
    sharing = derivative(partial(rule, of_target=True), None, partial(rule, of_target=False))
    x, values = held_for_gradient((x, values))
    return sharing(partial(scatter, lookup=lookup, how=how))(x, index, values)


def _checked_entries(
    indices: Sequence[Array],
    values: Array,
    mask: Array | None,
    shape: tuple[int, ...],
    lookup: Lookup,
) -> tuple[Array, Array, Array]:
    """The index and the values to scatter into ``shape``, and which slices of it stay valid.

    An entry that the mask leaves out gets the index -1. Any other that is out of range makes its
    slice along the batched axes invalid.
    """
    index = stacked(indices)
    valid = _is_inside(index, shape, lookup)
    if mask is not None:
        index = jnp.where(mask[..., None], index, -1)
        valid |= ~mask
        if not _holds_keys(values):  # A NaN that is left out must not reach a gradient.
            keep = lax.expand_dims(jnp.broadcast_to(mask, valid.shape), lookup.passed)
            values = jnp.where(keep, values, jnp.zeros_like(values))
    values = nan_gradient_unless(values, lax.expand_dims(valid, lookup.passed))
    valid = valid.all([axis for axis in range(valid.ndim) if axis not in lookup.index_batched])
    unbatched = [axis for axis in range(len(shape)) if axis not in lookup.batched]
    return index, values, lax.expand_dims(valid, unbatched)


def _checked_scatter(
    x: Array, indices: Sequence[Array], values: Array, mask: Array | None, lookup: Lookup, how: str
) -> Array:
    """A bad index makes just the last position invalid, so that ``x`` can be updated in place."""
    index, values, valid = _checked_entries(indices, values, mask, x.shape, lookup)
    y = (_scatter_extreme if how in ("min", "max") else scatter)(x, index, values, lookup, how)
    if y.size == 0 or _holds_keys(y):  # No key is invalid.
        return y
    last = tuple(
        slice(-1, None) if axis in lookup.indexed else slice(None) for axis in range(y.ndim)
    )
    corner = [n - 1 if axis in lookup.indexed else 0 for axis, n in enumerate(y.shape)]
    return lax.dynamic_update_slice(y, invalid_unless(y[last], valid), corner)


def _combined(old: Array, value: Array, mask: Array | None, how: str) -> Array:
    """The update of each element, where the mask is true."""
    if mask is not None:
        return jnp.where(mask, _combined(old, jnp.where(mask, value, old), None, how), old)
    if how in ("min", "max"):
        # XLA makes a plain maximum of a scatter over a whole array, and that can lose NaN.
        return extremum(old, value, largest=how == "max", left_share=0.5)
    updated: Array = getattr(old.at[...], how)(value)
    return updated


def write(
    x: Array,
    value: Array,
    mask: Array | None,
    *operands: Array,
    window: Window,
    lookup: Lookup | None,
    how: str,
    selection: tuple[int, ...],
) -> Array:
    """Update what ``read`` would select, which has the shape ``selection``."""
    starts, indices = window.split(operands)
    work = x.dtype if how == "set" else working_dtype(x.dtype)
    if how in ("add", "multiply"):
        value = broadcast_as(work, value, selection)
    else:
        value = broadcast_as(x.dtype, as_fill(value, x.dtype), selection)
    box, value = cast_all(work, window.box(x, starts), value)
    inner = window.within_box(x.ndim)
    if lookup is not None:
        box = box.at[inner].set(_checked_scatter(box[inner], indices, value, mask, lookup, how))
    elif mask is None and how not in ("min", "max"):
        box = getattr(box.at[inner], how)(value)
    else:
        box = box.at[inner].set(_combined(box[inner], value, mask, how))
    box = box.astype(x.dtype)
    if not window.axes:
        return box
    return lax.dynamic_update_slice(x, box, window.corner(x, starts), allow_negative_indices=False)


def scatter_add(x: Array, index: Array, *, lookup: Lookup, shape: tuple[int, ...]) -> Array:
    """Sum ``x`` into zeros of ``shape``."""
    dtype = jnp.result_type(int) if x.dtype == bool else x.dtype
    x = x.astype(working_dtype(dtype))
    return scatter(jnp.zeros(shape, x.dtype), stacked([index]), x, lookup, "add").astype(dtype)


def into_buckets(
    x: Array,
    index: Array,
    mask: Array | None,
    *,
    reduction: Callable[..., Array],
    lookup: Lookup,
    shape: tuple[int, ...],
    **static: str,
) -> Array:
    """A reduction such as ``scatter_add``. A bad index makes every bucket of its slice invalid."""
    index, x, valid = _checked_entries([index], x, mask, shape, lookup)
    return invalid_unless(reduction(x, index[..., 0], lookup=lookup, shape=shape, **static), valid)


def bincount(index: Array, mask: Array, *, buckets: int) -> Array:
    """How often each bucket occurs where the mask is true. A bad index makes them all invalid."""
    counts = jnp.zeros(buckets, int)
    if buckets == 0:
        return counts
    slots = jnp.where(mask, as_write_index(index, buckets), -1)
    counts = counts.at[slots].add(1, mode="drop", wrap_negative_indices=False)
    return invalid_unless(counts, (in_range(index, buckets) | ~mask).all())

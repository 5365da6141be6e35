"""Channels-last convolutions, rewritten into those that XLA is fast at on the CPU.

Those have at most two spatial axes, and no dilation of the input.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.tuning import tunable
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.convolution import Geometry, dimension_numbers

_Shape = tuple[int, ...]
_Index = Array | int


class _Axis(NamedTuple):
    """A spatial axis of a convolution, with the extents of its input and its kernel."""

    extent: int
    size: int
    stride: int
    padding: tuple[int, int]
    input_dilation: int
    kernel_dilation: int

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.size - 1) * self.kernel_dilation

    @property
    def last_input(self) -> int:
        """Its position once the input is dilated and padded."""
        return self.padding[0] + (self.extent - 1) * self.input_dilation

    @property
    def outputs(self) -> int:
        return (self.last_input + self.padding[1] - self.reach) // self.stride + 1

    @property
    def last_start(self) -> int:
        """Where the last window starts."""
        return (self.outputs - 1) * self.stride

    def for_input_grad(self) -> "_Axis":
        """The flipped kernel slides over the cotangent."""
        padding = self.reach - self.padding[0], self.last_input - self.last_start
        return _Axis(
            self.outputs, self.size, self.input_dilation, padding, self.stride, self.kernel_dilation
        )

    def for_weight_grad(self) -> "_Axis":
        """The cotangent slides over the input."""
        padding = self.padding[0], self.last_start + self.reach - self.last_input
        return _Axis(
            self.extent,
            self.outputs,
            self.kernel_dilation,
            padding,
            self.input_dilation,
            self.stride,
        )


_Axes = tuple[_Axis, ...]


def spatial_axes(x: Array, weight: Array, geometry: Geometry) -> _Axes:
    return tuple(map(_Axis, x.shape[1:-1], weight.shape[:-2], *geometry))


@tunable
def convolve(x: Array, weight: Array, *, axes: _Axes) -> Array:
    """Convolve ``(batch, *spatial, in)`` with ``(*spatial, in, out)``."""
    return lax.conv_general_dilated(
        x,
        weight,
        [axis.stride for axis in axes],
        [axis.padding for axis in axes],
        [axis.input_dilation for axis in axes],
        [axis.kernel_dilation for axis in axes],
        dimension_numbers(x.ndim),
    )


@tunable
def _correlate(x: Array, cotangent: Array, *, axes: _Axes) -> Array:
    """The weight's gradient: a convolution in which the batch and the channels change places."""
    swapped = tuple(axis.for_weight_grad() for axis in axes)
    grad = convolve(x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2), axes=swapped)
    return jnp.moveaxis(grad, 0, -2)


def _flipped(weight: Array) -> Array:
    return lax.rev(weight, range(weight.ndim - 2)).mT


def gradients(x: Array, weight: Array, cotangent: Array, geometry: Geometry) -> tuple[Array, Array]:
    axes = spatial_axes(x, weight, geometry)
    transposed = tuple(axis.for_input_grad() for axis in axes)
    inputs, outputs = weight.shape[-2:]
    is_dilated = set(geometry.input_dilation) != {1}
    if set(geometry.strides) == {1} and (is_dilated or outputs < min(inputs, 32)):
        # This way no input is dilated, and the vectorised axis is the wider of the two channels.
        weight_grad = _flipped(_correlate(cotangent, x, axes=transposed))
    else:
        weight_grad = _correlate(x, cotangent, axes=axes)
    return convolve(cotangent, _flipped(weight), axes=transposed), weight_grad


def _is_static(x: Array, axes: _Axes) -> bool:
    """Whether all sizes but the batch are known, and there is something to compute."""
    known = is_static(*x.shape[1:], *(axis.size for axis in axes))
    return known and all(axis.extent > 0 and axis.outputs > 0 for axis in axes)


# A dilated input. Outputs that are ``input_dilation`` apart meet it with the same taps.


def _phase_count(axes: _Axes) -> int:
    return math.prod(axis.input_dilation for axis in axes)


def _has_phases(x: Array, weight: Array, *, axes: _Axes) -> bool:
    is_strided = any(axis.stride > 1 for axis in axes)
    return _is_static(x, axes) and _phase_count(axes) > 1 and not is_strided


def _phase(axis: _Axis, phase: int) -> tuple[range, _Axis]:
    """The taps that make the outputs of one phase, and how they slide over the plain input."""
    period = axis.input_dilation
    common = math.gcd(period, axis.kernel_dilation)
    offsets = [phase - axis.padding[0] + tap * axis.kernel_dilation for tap in range(axis.size)]
    first = next((tap for tap, offset in enumerate(offsets) if offset % period == 0), None)
    if first is None:
        return range(0), axis
    taps = range(first, axis.size, period // common)
    rows = -(-axis.outputs // period)
    padding = -(offsets[first] // period), offsets[taps[-1]] // period + rows - axis.extent
    return taps, _Axis(axis.extent, len(taps), 1, padding, 1, axis.kernel_dilation // common)


def _has_few_phases(x: Array, weight: Array, *, axes: _Axes) -> bool:
    """On a plane, XLA is as fast with many phases, and in JAX 0.12 with unequal ones."""
    if len(axes) != 2:
        return _phase_count(axes) <= 16
    are_equal = all(axis.size % axis.input_dilation == 0 for axis in axes)
    return _phase_count(axes) <= 4 and (are_equal or jax.__version_info__ < (0, 12))


@convolve.form("cpu", when=_has_few_phases, valid=_has_phases, unsharded=True)
def by_phases(x: Array, weight: Array, *, axes: _Axes) -> Array:
    """A plain convolution for each phase. XLA multiplies by the zeros between the inputs.

    This is a transposed convolution, or the input's gradient of a strided one. It gains most on
    volumes, where ``by_planes`` would store those zeros.
    """
    periods = [axis.input_dilation for axis in axes]
    rows = [-(-axis.outputs // axis.input_dilation) for axis in axes]
    shape = (x.shape[0], *rows, weight.shape[-1])

    def convolve_phase(phases: _Shape) -> Array:
        taps, undilated = zip(*map(_phase, axes, phases), strict=True)
        if not all(taps):
            return jnp.zeros(shape, x.dtype)
        kernel = weight[tuple(slice(each.start, each.stop, each.step) for each in taps)]
        return convolve(x, kernel, axes=undilated)

    y = jnp.stack([convolve_phase(phases) for phases in product(*map(range, periods))])
    after_their_rows = range(2, 2 * len(axes) + 1, 2)
    y = jnp.moveaxis(y.reshape(*periods, *shape), range(len(axes)), after_their_rows)
    y = y.reshape(shape[0], *map(math.prod, zip(rows, periods, strict=True)), shape[-1])
    return y[(slice(None), *(slice(axis.outputs) for axis in axes))]


# A volume. Its first spatial axis joins the batch, once for each tap along that axis.


def _pad_depth(x: Array, depth: _Axis) -> Array:
    widths = [(0, 0, 0)] * x.ndim
    widths[1] = (*depth.padding, depth.input_dilation - 1)
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def _planes(padded: Array, depth: _Axis, tap: Array | int) -> Array:
    """What a tap along the depth reads, as a batch of planes."""
    read = lax.dynamic_slice_in_dim(padded, tap * depth.kernel_dilation, depth.last_start + 1, 1)
    return lax.collapse(read[:, :: depth.stride], 0, 2)


def _is_volume(x: Array, other: Array, *, axes: _Axes) -> bool:
    return len(axes) > 2 and _is_static(x, axes)


@convolve.form("cpu", valid=_is_volume, unsharded=True)
def by_planes(x: Array, weight: Array, *, axes: _Axes) -> Array:
    """XLA's own convolution over three axes is three to six times slower."""
    depth, others = axes[0], axes[1:]
    padded = _pad_depth(x, depth)
    inputs, outputs = weight.shape[-2:]
    shape = (x.shape[0], *(axis.outputs for axis in axes), outputs)
    if depth.size * inputs <= outputs:  # All of the taps together are no larger than the result.
        stacked = jnp.concatenate([_planes(padded, depth, tap) for tap in range(depth.size)], -1)
        return convolve(stacked, jnp.concatenate(list(weight), -2), axes=others).reshape(shape)

    def add_tap(tap: Array, total: Array) -> Array:
        planes = _planes(padded, depth, tap)
        return total + convolve(planes, weight[tap], axes=others).reshape(shape)

    zeros = vary_like(jnp.zeros(shape, x.dtype), (x, weight))
    result: Array = lax.fori_loop(0, depth.size, add_tap, zeros)
    return result


@_correlate.form("cpu", valid=_is_volume, unsharded=True)
def weight_grad_by_planes(x: Array, cotangent: Array, *, axes: _Axes) -> Array:
    """As in ``by_planes``, XLA is slow over three axes."""
    depth, others = axes[0], axes[1:]
    padded = _pad_depth(x, depth)
    planes = lax.collapse(cotangent, 0, 2)
    grad: Array = lax.map(
        lambda tap: _correlate(_planes(padded, depth, tap), planes, axes=others),
        jnp.arange(depth.size),
    )
    return grad


# A plane. Its shape decides whether XLA calls YNNPACK or Eigen.


def _is_plane_or_line(x: Array, weight: Array, *, axes: _Axes) -> bool:
    return len(axes) <= 2 and _phase_count(axes) == 1 and _is_static(x, axes)


def _is_plane(x: Array, weight: Array, *, axes: _Axes) -> bool:
    return len(axes) == 2 and _is_plane_or_line(x, weight, axes=axes)


def _runs_on_one_core(x: Array, weight: Array, *, axes: _Axes) -> bool:
    inputs, outputs = weight.shape[-2:]
    is_cheap = axes[0].extent + 1 <= 1.2 * axes[0].outputs
    return jax.__version_info__ < (0, 11) and is_cheap and inputs >= 16 and 16 <= outputs <= 64


@convolve.form("cpu", when=_runs_on_one_core, valid=_is_plane, unsharded=True)
def with_extra_rows(x: Array, weight: Array, *, axes: _Axes) -> Array:
    """Pad until the result has more rows than the input, which makes XLA call Eigen, and crop it.

    In JAX 0.10, YNNPACK runs up to 64 channels on one core.
    """
    rows, columns = axes
    before, after = rows.padding
    added = max((rows.extent + 1 - rows.outputs) * rows.stride, 0)
    y = convolve.plain(x, weight, axes=(rows._replace(padding=(before, after + added)), columns))
    return y[:, : rows.outputs]


def _exceeds_input(x: Array, weight: Array, *, axes: _Axes) -> bool:
    return any(max(axis.outputs, axis.size) > axis.extent for axis in axes)


@convolve.form("cpu", when=_exceeds_input, valid=_is_plane_or_line)
def padded_first(x: Array, weight: Array, *, axes: _Axes) -> Array:
    """XLA does not call YNNPACK if the result or the kernel is larger than the input."""
    widths = [(0, 0, 0), *((*axis.padding, 0) for axis in axes), (0, 0, 0)]
    # Without the barrier, XLA would fold the padding back into the convolution.
    x = lax.optimization_barrier(lax.pad(x, jnp.zeros((), x.dtype), widths))
    return convolve.plain(x, weight, axes=tuple(axis._replace(padding=(0, 0)) for axis in axes))


# The weight's gradient, a block of the cotangent at a time.


def _sum_of_blocks(
    term: Callable[[_Index, int], Array], extent: int, most: int, zeros: Array
) -> Array:
    """Add up ``term(start, size)`` over runs of at most ``most`` that cover ``range(extent)``."""
    if extent <= most:
        return term(0, extent)
    size = next((size for size in range(most, most // 2, -1) if extent % size == 0), most)
    steps, rest = divmod(extent, size)
    first = term(extent - rest, rest) if rest else zeros
    total: Array = lax.fori_loop(0, steps, lambda i, total: total + term(i * size, size), first)
    return total


def _has_blocks(x: Array, cotangent: Array, *, axes: _Axes) -> bool:
    has_values = known_above(x.size, 0) and known_above(cotangent.size, 0)
    return len(axes) == 2 and _phase_count(axes) == 1 and has_values


def _is_large(x: Array, cotangent: Array, *, axes: _Axes) -> bool:
    """A small convolution, or one with many taps, gains less than it takes to compile."""
    multiplications = cotangent.size * x.shape[-1] * math.prod(axis.size for axis in axes)
    return max(axis.size for axis in axes) <= 8 and multiplications > 5 * 10**7


def _padded(x: Array, dimension: int, padding: tuple[int, int]) -> Array:
    widths = [(0, 0, 0)] * x.ndim
    widths[dimension] = (*padding, 0)
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def _shifts(padded: Array, dimension: int, axis: _Axis) -> list[Array]:
    """What each tap along ``axis`` reads."""
    span = padded.shape[dimension] - axis.reach
    starts = range(0, axis.reach + 1, axis.kernel_dilation)
    return [lax.slice_in_dim(padded, at, at + span, axis.stride, dimension) for at in starts]


@_correlate.form("cpu", when=_is_large, valid=_has_blocks, unsharded=True, block=2048)
def weight_grad_in_blocks(x: Array, cotangent: Array, *, axes: _Axes, block: int) -> Array:
    """A matrix product for ``block`` positions, which stay in the cache: a few examples, or rows.

    The input is shifted for each row of the kernel, and the cotangent for each column. So a 3x3
    kernel copies each of them three times, where a matrix of patches copies the input nine times.
    """
    rows, columns = axes
    inputs, outputs = x.shape[-1], cotangent.shape[-1]
    x = jnp.moveaxis(x, -1, 1)
    # The input takes both shifts if the cotangent would gain many zeros, or is the larger by far.
    is_dense = columns.stride == 1 and columns.extent <= 1.25 * columns.outputs
    shifts_cotangent = is_dense and outputs <= rows.size * inputs
    middle = (inputs, columns.size) if shifts_cotangent else (columns.size, inputs)
    shape = (rows.size, *middle, outputs)
    zeros = vary_like(jnp.zeros(shape, x.dtype), (x, cotangent))
    cut = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)

    def of_rows(images: Array, grads: Array, row: _Index, height: int) -> Array:
        span = (height - 1) * rows.stride + rows.reach + 1
        images, grads = cut(images, row * rows.stride, span, 2), cut(grads, row, height, 1)
        if shifts_cotangent:
            grads = _padded(grads, 2, columns.for_input_grad().padding)
            grads = jnp.concatenate(_shifts(grads, 2, columns)[::-1], -1)
        else:
            images = _padded(images, 3, columns.for_weight_grad().padding)
            images = jnp.concatenate(_shifts(images, 3, columns))
        images = jnp.concatenate(_shifts(images, 2, rows))
        return (lax.collapse(images, 1) @ lax.collapse(grads, 0, 3)).reshape(shape)

    def of_examples(example: _Index, examples: int) -> Array:
        images = cut(x, example, examples).swapaxes(0, 1)
        images = _padded(images, 2, rows.for_weight_grad().padding)
        of_block = partial(of_rows, images, cut(cotangent, example, examples))
        return _sum_of_blocks(of_block, rows.outputs, max(block // columns.outputs, 1), zeros)

    most_examples = max(block // (rows.outputs * columns.outputs), 1)
    grad = _sum_of_blocks(of_examples, len(x), most_examples, zeros)
    return grad.swapaxes(1, 2) if shifts_cotangent else grad

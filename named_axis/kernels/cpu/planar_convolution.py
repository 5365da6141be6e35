"""Channels-last convolutions, rewritten into those that XLA is fast at on the CPU.

Those have at most two spatial axes, and no dilation of the input.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.xla_convolution import Geometry, xla_conv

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


def _axes(x: Array, weight: Array, geometry: Geometry) -> _Axes:
    return tuple(map(_Axis, x.shape[1:-1], weight.shape[:-2], *geometry))


def _by_xla(x: Array, weight: Array, axes: _Axes) -> Array:
    geometry = Geometry(
        strides=tuple(axis.stride for axis in axes),
        padding=tuple(axis.padding for axis in axes),
        input_dilation=tuple(axis.input_dilation for axis in axes),
        kernel_dilation=tuple(axis.kernel_dilation for axis in axes),
    )
    return xla_conv(x, weight, geometry)


def _padded_first(x: Array, weight: Array, axes: _Axes) -> Array:
    widths = [(0, 0, 0), *((*axis.padding, 0) for axis in axes), (0, 0, 0)]
    # Without the barrier, XLA would fold the padding back into the convolution.
    x = lax.optimization_barrier(lax.pad(x, jnp.zeros((), x.dtype), widths))
    return _by_xla(x, weight, tuple(axis._replace(padding=(0, 0)) for axis in axes))


def _overhanging(x: Array, weight: Array, axes: _Axes) -> Array:
    """Pad until the result has more rows than the input, and crop it."""
    rows, columns = axes
    before, after = rows.padding
    added = (rows.extent + 1 - rows.outputs) * rows.stride
    y = _by_xla(x, weight, (rows._replace(padding=(before, after + max(added, 0))), columns))
    return y[:, : rows.outputs]


# A dilated input. Outputs that are ``input_dilation`` apart meet it with the same taps.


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


def _by_phases(x: Array, weight: Array, axes: _Axes) -> Array:
    periods = [axis.input_dilation for axis in axes]
    rows = [-(-axis.outputs // axis.input_dilation) for axis in axes]
    shape = (x.shape[0], *rows, weight.shape[-1])

    def convolve_phase(phases: _Shape) -> Array:
        taps, undilated = zip(*map(_phase, axes, phases), strict=True)
        if not all(taps):
            return jnp.zeros(shape, x.dtype)
        kernel = weight[tuple(slice(each.start, each.stop, each.step) for each in taps)]
        return _convolve(x, kernel, undilated)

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


def _by_planes(x: Array, weight: Array, axes: _Axes) -> Array:
    depth, others = axes[0], axes[1:]
    padded = _pad_depth(x, depth)
    inputs, outputs = weight.shape[-2:]
    shape = (x.shape[0], *(axis.outputs for axis in axes), outputs)
    if depth.size * inputs <= outputs:  # All of the taps together are no larger than the result.
        stacked = jnp.concatenate([_planes(padded, depth, tap) for tap in range(depth.size)], -1)
        return _convolve(stacked, jnp.concatenate(list(weight), -2), others).reshape(shape)

    def add_tap(tap: Array, total: Array) -> Array:
        return total + _convolve(_planes(padded, depth, tap), weight[tap], others).reshape(shape)

    zeros = vary_like(jnp.zeros(shape, x.dtype), (x, weight))
    result: Array = lax.fori_loop(0, depth.size, add_tap, zeros)
    return result


def _is_static(x: Array, axes: _Axes) -> bool:
    """Whether the spatial extents are known, and there is something to compute."""
    return is_static(*x.shape[1:]) and all(axis.extent > 0 and axis.outputs > 0 for axis in axes)


def _convolve(x: Array, weight: Array, axes: _Axes) -> Array:
    is_known = is_static(*weight.shape) and _is_static(x, axes)
    phases = math.prod(axis.input_dilation for axis in axes)
    is_strided = any(axis.stride > 1 for axis in axes)
    is_plane = is_known and phases == 1 and len(axes) == 2
    outgrows = is_plane and any(max(axis.outputs, axis.size) > axis.extent for axis in axes)
    return lowering.choose(
        lowering.CONV_BY_PHASES.offer(
            partial(_by_phases, axes=axes),
            valid=is_known and phases > 1 and not is_strided,
            phases=phases,
        ),
        lowering.CONV_BY_PLANES.offer(
            partial(_by_planes, axes=axes), valid=is_known and len(axes) > 2
        ),
        lowering.OVERHANGING_CONV.offer(
            partial(_overhanging, axes=axes),
            valid=is_plane,
            rows=axes[0].outputs,
            input_rows=axes[0].extent,
            inputs=weight.shape[-2],
            outputs=weight.shape[-1],
        ),
        lowering.PADDED_CONV.offer(partial(_padded_first, axes=axes), valid=outgrows),
        reference=partial(_by_xla, axes=axes),
        operands=(x, weight),
    )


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


def _correlate_in_blocks(x: Array, cotangent: Array, axes: _Axes, *, block: int) -> Array:
    """A block is a few examples, or else a few rows of one.

    XLA multiplies matrices whose rows run along a convolution's last spatial axis. So that axis
    holds the channels, once for each tap along the columns, and the columns join the batch.
    """
    rows, columns = axes
    inputs, outputs = x.shape[-1], cotangent.shape[-1]
    row_padding, column_padding = ((*axis.for_weight_grad().padding, 0) for axis in axes)
    widths = [(0, 0, 0), row_padding, (0, 0, 0), column_padding]
    padded = lax.pad(x.mT, jnp.zeros((), x.dtype), widths)
    geometry = Geometry(
        strides=(rows.kernel_dilation, 1),
        padding=((0, 0), (0, 0)),
        input_dilation=(1, 1),
        kernel_dilation=(rows.stride, 1),
    )
    shape = (rows.size, columns.size, inputs, outputs)
    zeros = vary_like(jnp.zeros(shape, x.dtype), (x, cotangent))

    def of_block(example: _Index, examples: int, row: _Index, height: int) -> Array:
        def cut(array: Array, row: _Index, height: int) -> Array:
            run = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
            return run(run(array, example, examples), row, height, axis=1)

        span = (height - 1) * rows.stride + rows.reach + 1
        read = jnp.moveaxis(cut(padded, row * rows.stride, span), 0, 2)
        taps = [
            lax.slice_in_dim(read, start, start + columns.last_start + 1, columns.stride, axis=3)
            for start in range(0, columns.reach + 1, columns.kernel_dilation)
        ]
        image = jnp.stack(taps, 1).reshape(1, span, columns.size * inputs, -1)
        kernel = cut(cotangent, row, height).swapaxes(0, 1).reshape(height, 1, -1, outputs)
        return xla_conv(image, kernel, geometry).reshape(shape)

    def of_examples(example: _Index, examples: int) -> Array:
        most_rows = max(block // columns.outputs, 1)
        return _sum_of_blocks(partial(of_block, example, examples), rows.outputs, most_rows, zeros)

    most_examples = max(block // (rows.outputs * columns.outputs), 1)
    return _sum_of_blocks(of_examples, len(x), most_examples, zeros)


def _correlate(x: Array, cotangent: Array, axes: _Axes) -> Array:
    """The weight's gradient: a convolution in which the batch and the channels change places."""

    def reference(x: Array, cotangent: Array) -> Array:
        swapped = tuple(axis.for_weight_grad() for axis in axes)
        grad = _convolve(x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2), swapped)
        return jnp.moveaxis(grad, 0, -2)

    def by_planes(x: Array, cotangent: Array) -> Array:
        depth, others = axes[0], axes[1:]
        padded = _pad_depth(x, depth)
        planes = lax.collapse(cotangent, 0, 2)
        grad: Array = lax.map(
            lambda tap: _correlate(_planes(padded, depth, tap), planes, others),
            jnp.arange(depth.size),
        )
        return grad

    is_static = _is_static(x, axes)
    is_dilated = any(axis.input_dilation > 1 for axis in axes)
    has_values = known_above(x.size, 0) and known_above(cotangent.size, 0)
    return lowering.choose(
        lowering.CONV_BY_PLANES.offer(by_planes, valid=len(axes) > 2 and is_static),
        lowering.CONV_GRAD_BLOCKS.offer(
            partial(_correlate_in_blocks, axes=axes),
            valid=len(axes) == 2 and has_values and not is_dilated,
            sizes=[axis.size for axis in axes],
            inputs=x.shape[-1],
            outputs=cotangent.shape[-1],
            results=cotangent.size,
        ),
        reference=reference,
        operands=(x, cotangent),
    )


def _flipped(weight: Array) -> Array:
    """The weight of the transposed convolution."""
    return lax.rev(weight, range(weight.ndim - 2)).mT


def convolve(x: Array, weight: Array, geometry: Geometry) -> Array:
    """Convolve ``(batch, *spatial, in)`` with ``(*spatial, in, out)``."""
    return _convolve(x, weight, _axes(x, weight, geometry))


def gradients(x: Array, weight: Array, cotangent: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The gradients of ``convolve`` with respect to ``x`` and ``weight``."""
    axes = _axes(x, weight, geometry)
    transposed = tuple(axis.for_input_grad() for axis in axes)
    inputs, outputs = weight.shape[-2:]
    weight_grad = lowering.choose(
        lowering.TRANSPOSED_CONV_GRAD.offer(
            lambda x, cotangent: _flipped(_correlate(cotangent, x, transposed)),
            valid=set(geometry.strides) == {1},
            is_dilated=set(geometry.input_dilation) != {1},
            inputs=inputs,
            outputs=outputs,
        ),
        reference=partial(_correlate, axes=axes),
        operands=(x, cotangent),
    )
    return _convolve(cotangent, _flipped(weight), transposed), weight_grad

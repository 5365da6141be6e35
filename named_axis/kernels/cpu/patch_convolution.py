"""Convolution as one matrix product, beside unfolding the input or folding the result."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.cpu.convolution import in_working_dtype
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.windows.convolution import Convolution, convolve
from named_axis.kernels.windows.unfolding import Sliding, add_windows, read_windows


def _apply_matrix(x: Array, matrix: Array, channel: int, groups: int) -> Array:
    """``matrix``, which is ``(out, in)``, applied to each group along the axis ``channel``."""
    leading, trailing = x.shape[:channel], x.shape[channel + 1 :]
    examples, positions = math.prod(leading), math.prod(trailing)
    grouped = (groups,) if groups > 1 else ()
    outputs, inputs = len(matrix) // groups, matrix.shape[1]
    matrix = matrix.reshape(*grouped, outputs, inputs)
    x = x.reshape(examples, *grouped, inputs, positions)
    if known_above(positions, 1) and known_above(2 * positions, min(inputs, outputs)):
        # A product for each example saves two transposes, but copies the matrix for each.
        y = jnp.broadcast_to(matrix, (examples, *matrix.shape)) @ x
    else:
        rows = jnp.moveaxis(x.mT, 0, -3).reshape(*grouped, examples * positions, inputs)
        y = (rows @ matrix.mT).reshape(*grouped, examples, positions, outputs)
        y = jnp.moveaxis(y, -3, 0).mT
    return y.reshape(*leading, groups * outputs, *trailing)


def _tap_axes(plan: Convolution) -> tuple[list[int], int]:
    """Where the taps and the channel are, once each spatial axis is split into windows and taps."""

    def moved(axis: int) -> int:
        return axis + sum(s.axis < axis for s in plan.slidings)

    return [moved(s.axis) + 1 for s in plan.slidings], moved(plan.channel)


def _is_disjoint(s: Sliding) -> bool:
    return s.size == s.span <= s.stride


def _from_patches(x: Array, weight: Array, plan: Convolution) -> Array:
    """Convolve ``x`` with ``weight``, which is ``(*spatial, in, out)``."""
    for s in sorted(plan.slidings, reverse=True):
        x = read_windows(x, sliding=s)
    taps, inputs = _tap_axes(plan)
    matrix = lax.collapse(jnp.moveaxis(weight, (-1, -2), (0, 1)), 1)
    # Transpose the smaller of the patches and the result.
    outputs, patch = len(matrix) // plan.groups, matrix.shape[1]
    keeps_place = patch <= outputs or max(plan.slidings).stride == 1
    is_pointwise = all(s.size == 1 for s in plan.slidings)
    place = plan.channel if is_pointwise or keeps_place else x.ndim - len(taps) - 1
    together = range(place, place + len(taps) + 1)
    x = lax.collapse(jnp.moveaxis(x, (inputs, *taps), together), together.start, together.stop)
    return jnp.moveaxis(_apply_matrix(x, matrix, place, plan.groups), place, plan.channel)


def _to_patches(x: Array, weight: Array, plan: Convolution) -> Array:
    """The transposed convolution, in one group. ``weight`` comes flipped."""
    channel = plan.channel
    *sizes, inputs, outputs = weight.shape
    weight = lax.rev(weight, range(len(sizes)))
    if channel == x.ndim - 1:
        matrix = weight.swapaxes(-1, -2).reshape(-1, inputs)
        parts, order = (*sizes, outputs), (*range(1, len(sizes) + 1), 0)
    else:
        matrix = jnp.moveaxis(weight, -1, 0).reshape(-1, inputs)
        parts, order = (outputs, *sizes), tuple(range(len(sizes) + 1))
    y = _apply_matrix(x, matrix, channel, 1).reshape(
        *x.shape[:channel], *parts, *x.shape[channel + 1 :]
    )
    taps, channels = _tap_axes(plan)
    places = (channels, *taps)
    y = jnp.moveaxis(y, range(channel, channel + len(parts)), [places[i] for i in order])
    for s, extent in sorted(zip(plan.slidings, plan.extents, strict=True)):
        y = add_windows(y, sliding=s, extent=extent)
    return y


def _has_few_patches(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    """Whether the patches are of the order of an operand, and XLA is slow at the convolution."""
    if plan.groups == 1 and all(map(_is_disjoint, plan.slidings)):
        return True
    if not is_static(*x.shape):
        return False
    *sizes, inputs, outputs = weight.shape
    taps = math.prod(sizes)
    stride = math.prod(s.stride for s in plan.slidings)
    examples = math.prod(n for axis, n in enumerate(x.shape) if axis not in plan.axes)
    patches = examples * math.prod(s.windows for s in plan.slidings)
    if plan.transposed:
        is_cheap = len(sizes) == 1 or stride >= 8 or min(patches, taps * outputs) <= inputs
        return stride > 1 and taps <= 4 * stride and is_cheap
    outputs //= plan.groups
    if plan.groups == 1 and taps * inputs <= outputs:
        return len(sizes) == 1 or plan.channel != x.ndim - 1
    if len(sizes) > 1:
        return False
    has_long_stride = plan.groups == 1 and stride >= 8 and taps <= 8 * stride
    return has_long_stride or (taps > 49 and patches <= 4 * outputs)


@convolve.form(
    "cpu",
    when=_has_few_patches,
    valid=lambda *_, plan: plan.groups == 1 or not plan.transposed,
    unsharded=True,
    priority=2,
)
@in_working_dtype
def by_patches(x: Array, weight: Array, plan: Convolution) -> Array:
    """One matrix product is several times faster than XLA's convolution, with its gradients.

    This is for 1x1 kernels, long strides, few channels on one side, and long kernels on short
    inputs, where XLA would spend most of its time in copying the weight to another layout.
    """
    return _to_patches(x, weight, plan) if plan.transposed else _from_patches(x, weight, plan)

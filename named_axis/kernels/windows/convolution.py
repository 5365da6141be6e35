"""Convolution and transposed convolution, over any axes of an array."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import cast_all, is_inexact, result_dtype, working_dtype
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import tunable
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows.spatial_sharding import with_unsharded_axes
from named_axis.kernels.windows.unfolding import Sliding, Slidings, trimmed

_MOST_SPATIAL_AXES = 3
_MOST_UNROLLED_GROUPS = 64


class Geometry(NamedTuple):
    """The arguments of ``lax.conv_general_dilated``, with one entry for each spatial axis."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    input_dilation: tuple[int, ...]
    kernel_dilation: tuple[int, ...]


class Convolution(NamedTuple):
    channel: int
    slidings: Slidings
    extents: tuple[int, ...]
    """Of the axes that the windows slide over: the input's, or if transposed the result's."""
    groups: int
    transposed: bool = False

    @property
    def axes(self) -> tuple[int, ...]:
        """The spatial axes, and then the channel."""
        return (*(s.axis for s in self.slidings), self.channel)

    @property
    def geometry(self) -> Geometry:
        ones = (1,) * len(self.slidings)
        strides = tuple(s.stride for s in self.slidings)
        dilation = tuple(s.dilation for s in self.slidings)
        pairs = zip(self.slidings, self.extents, strict=True)
        if self.transposed:
            padding = tuple((s.span - 1 - s.before, s.span - 1 - s.after(n)) for s, n in pairs)
            return Geometry(ones, padding, strides, dilation)
        return Geometry(strides, tuple(s.padding(n) for s, n in pairs), ones, dilation)


def dimension_numbers(ndim: int) -> lax.ConvDimensionNumbers:
    """For images of ``(batch, *spatial, channel)`` and a weight of ``(*spatial, in, out)``."""
    last = ndim - 1
    image = (0, last, *range(1, last))
    return lax.ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)


def as_batch(x: Array, axes: tuple[int, ...]) -> tuple[Array, Callable[[Array], Array]]:
    """``x`` as ``(batch, *axes)``, and the function that gives a result the axes of ``x`` again."""
    last = tuple(range(-len(axes), 0))
    x = jnp.moveaxis(x, axes, last)
    others = x.shape[: -len(axes)]

    def restore(y: Array) -> Array:
        return jnp.moveaxis(y.reshape(*others, *y.shape[1:]), last, axes)

    return x.reshape(math.prod(others), *x.shape[-len(axes) :]), restore


def add_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + bias.astype(y.dtype)


@tunable
def convolve(
    x: Array, weight: Array, bias: Array | None, *, plan: Convolution, widen: bool = True
) -> Array:
    """XLA's convolution. The weight is ``(*spatial, in, out)``, and flipped if it is transposed.

    With ``widen``, half precision is computed in float32, and rounded once after the bias.
    """
    dtype = result_dtype(x, weight, inexact=True)
    x, weight = cast_all(working_dtype(dtype) if widen else dtype, x, weight)
    images, restore = as_batch(x, plan.axes)
    arguments = (*plan.geometry, dimension_numbers(images.ndim))
    if 1 < plan.groups <= _MOST_UNROLLED_GROUPS and may_be_sharded(x):
        # XLA would gather the batch of a grouped convolution.
        parts = jnp.split(images, plan.groups, -1), jnp.split(weight, plan.groups, -1)
        each = [lax.conv_general_dilated(a, b, *arguments) for a, b in zip(*parts, strict=True)]
        y = jnp.concatenate(each, -1)
    else:
        y = lax.conv_general_dilated(images, weight, *arguments, plan.groups)
    return add_bias(restore(y), bias).astype(dtype)


def convolve_by_taps(x: Array, weight: Array, plan: Convolution) -> Array:
    """``convolve`` as a loop of matrix products, one for each position in the kernel."""
    strides, padding, input_dilation, kernel_dilation = plan.geometry
    *sizes, inputs, outputs = weight.shape
    images, restore = as_batch(x, plan.axes)
    widths = [(*pair, step - 1) for pair, step in zip(padding, input_dilation, strict=True)]
    images = lax.pad(images, jnp.zeros((), x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    images = images.reshape(*images.shape[:-1], plan.groups, inputs)
    matrices = weight.reshape(math.prod(sizes), inputs, plan.groups, outputs // plan.groups)

    def term(tap: Array, matrix: Array) -> Array:
        window = images
        for i, place in enumerate(jnp.unravel_index(tap, sizes)):
            reach = images.shape[i + 1] - (sizes[i] - 1) * kernel_dilation[i]
            window = lax.dynamic_slice_in_dim(window, place * kernel_dilation[i], reach, i + 1)
            window = lax.slice_in_dim(window, 0, reach, strides[i], i + 1)
        return jnp.einsum("...gi,igo->...go", window, matrix)

    def add(total: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jax.checkpoint(term)(*step), None

    shape = jax.eval_shape(term, 0, matrices[0]).shape
    zeros = vary_like(jnp.zeros(shape, x.dtype), x)
    y, _ = lax.scan(add, zeros, (jnp.arange(len(matrices)), matrices))
    return restore(y.reshape(*shape[:-2], outputs))


def _convolve_integers(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """Narrow integers are widened, as in a sum. cuDNN has no convolution of these."""
    dtype = jnp.sum(jnp.zeros((), result_dtype(x, weight, bias))).dtype
    x, weight = cast_all(dtype, x, weight)
    return add_bias(convolve_by_taps(x, weight, plan), bias)


def _flipped(weight: Array, groups: int) -> Array:
    """The weight of a transposed convolution, as XLA takes it."""
    *sizes, inputs, outputs = weight.shape
    grouped = lax.rev(weight, range(len(sizes))).reshape(*sizes, groups, inputs // groups, outputs)
    return grouped.swapaxes(-3, -2).reshape(*sizes, inputs // groups, groups * outputs)


def _batch_axes_as_spatial(x: Array, weight: Array, plan: Convolution) -> tuple[Array, Convolution]:
    """Give batch axes a window of one element, since folding them together would gather them.

    The first axis of the batch needs none, and XLA's fast convolutions have at most three axes.
    """
    others = [axis for axis, extent in enumerate(x.shape) if axis not in plan.axes and extent != 1]
    added = others[1:][: max(_MOST_SPATIAL_AXES - len(plan.slidings), 0)]
    slidings = (*(Sliding(axis, 1, 1, 1, 0, x.shape[axis]) for axis in added), *plan.slidings)
    extents = (*(x.shape[axis] for axis in added), *plan.extents)
    weight = weight.reshape((1,) * len(added) + weight.shape)
    return weight, plan._replace(slidings=slidings, extents=extents)


def _with_static_padding(x: Array, plan: Convolution) -> tuple[Array, Convolution]:
    """Apply to ``x`` any padding that is symbolic."""
    slidings = list(plan.slidings)
    for i, sliding in enumerate(plan.slidings):
        if not sliding.has_static_padding(x.shape[sliding.axis]):
            x, slidings[i] = trimmed(x, sliding)
    extents = tuple(x.shape[sliding.axis] for sliding in slidings)
    return x, plan._replace(slidings=tuple(slidings), extents=extents)


def conv(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """Slide ``weight``, which is ``(*spatial, in, out)``, over ``x``, or do the transpose."""
    spatial = plan.axes[:-1]
    if plan.transposed:
        weight = _flipped(weight, plan.groups)
    else:
        x, plan = _with_static_padding(x, plan)
    if may_be_sharded(x):
        weight, plan = _batch_axes_as_spatial(x, weight, plan)
    if not any(is_inexact(each.dtype) for each in (x, weight, bias) if each is not None):
        return _convolve_integers(x, weight, bias, plan=plan)
    run = with_unsharded_axes(partial(convolve, plan=plan), spatial, x, weight)
    return run(x, weight, bias)

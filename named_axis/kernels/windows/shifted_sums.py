"""Convolution in groups of one channel or a few, as sums of shifted slices.

Every array here has three axes in place of the channel: the inputs of a group, its outputs, and the
groups. An image has an extent of 1 on one of the first two, and a weight on the axes of the batch,
so that all of them broadcast together.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import tunable
from named_axis.kernels.windows.convolution import Convolution
from named_axis.kernels.windows.unfolding import Sliding, Slidings, spread, taps, unrolled_size

_Pair = tuple[Array, Array]


class GroupPlan(NamedTuple):
    """The axes of a convolution whose channel is split into three."""

    slidings: Slidings
    extents: tuple[int, ...]
    """Those of the image that the windows slide over, one for each sliding."""
    inputs: int
    """The axis of a group's inputs. Those of its outputs and of the groups follow."""

    @property
    def outputs(self) -> int:
        return self.inputs + 1

    @property
    def groups(self) -> int:
        return self.inputs + 2

    def batch_axes(self, ndim: int) -> tuple[int, ...]:
        used = (*(s.axis for s in self.slidings), self.inputs, self.outputs, self.groups)
        return tuple(axis for axis in range(ndim) if axis not in used)


def _whole_axis(axis: int, extent: int) -> Sliding:
    """One window over a whole axis, whose taps are its positions."""
    return Sliding(axis, extent, 1, 1, 0, 1)


def entries(array: Array, axes: list[int]) -> list[Array]:
    """A slice for each position on ``axes``, in row-major order."""
    return taps(array, tuple(_whole_axis(axis, array.shape[axis]) for axis in axes))


def dot(a: list[Array], b: list[Array]) -> Array:
    return reduce(lax.add, (lax.mul(*pair) for pair in zip(a, b, strict=True)))


def _gathered(plan: GroupPlan, x: Array, weight: Array) -> Array:
    slidings = (*plan.slidings, _whole_axis(plan.inputs, x.shape[plan.inputs]))
    return dot(taps(x, slidings), entries(weight, [s.axis for s in slidings]))


def _scattered(plan: GroupPlan, y: Array, weight: Array) -> Array:
    axes = [s.axis for s in plan.slidings]
    weights = entries(weight, axes)
    shape = list(y.shape)
    for axis, extent in zip(axes, plan.extents, strict=True):
        shape[axis] = extent

    def share(tap: int, y: Array) -> Array:
        return dot(entries(y, [plan.outputs]), entries(weights[tap], [plan.outputs]))

    return spread(share, (y,), plan.slidings, tuple(shape))


@tunable
def sum_taps(x: Array, weight: Array, *, plan: GroupPlan, transposed: bool) -> Array:
    """The convolution, or the transposed one, with a term for each tap."""
    return _scattered(plan, x, weight) if transposed else _gathered(plan, x, weight)


@tunable
def weight_grad(x: Array, y: Array, *, plan: GroupPlan) -> Array:
    """For each tap, what it reads in ``x`` times ``y``: ``(*taps, inputs, outputs, groups)``."""
    summed = (*plan.batch_axes(x.ndim), *(s.axis for s in plan.slidings))
    sums = jnp.stack([(each * y).sum(summed) for each in taps(x, plan.slidings)])
    return sums.reshape(*(s.size for s in plan.slidings), *sums.shape[1:])


def _aligned(plan: GroupPlan, weight: Array, ndim: int) -> Array:
    """``(*spatial, inputs, outputs, groups)``, with each axis where the images have it."""
    axes = (*(s.axis for s in plan.slidings), plan.inputs, plan.outputs, plan.groups)
    weight = jnp.expand_dims(weight, range(weight.ndim, ndim))
    return jnp.moveaxis(weight, range(len(axes)), axes)


def _backward(
    plan: GroupPlan, operands: _Pair, _: None, cotangent: Array, transposed: bool
) -> _Pair:
    x, weight = operands
    x_grad = sum_taps(cotangent, weight, plan=plan, transposed=not transposed)
    image, windows = (cotangent, x) if transposed else (x, cotangent)
    return x_grad, _aligned(plan, weight_grad(image, windows, plan=plan), x.ndim)


def as_shifted_sum(
    x: Array, weight: Array, convolution: Convolution, call: Callable[..., Any] = operator.call
) -> Array:
    """As ``convolve``, without a bias. Each pass runs as ``call(function, *operands)``."""
    channel, slidings, extents, groups, transposed = convolution
    *sizes, inputs, outputs = weight.shape
    weight = weight.reshape(*sizes, inputs, groups, outputs // groups).swapaxes(-1, -2)
    leading, trailing = x.shape[:channel], x.shape[channel + 1 :]
    moved = tuple(s._replace(axis=s.axis + 2) if s.axis > channel else s for s in slidings)
    plan = GroupPlan(moved, extents, channel)
    x = x.reshape(*leading, groups, inputs, *trailing).swapaxes(channel, channel + 1)
    x = jnp.expand_dims(x, plan.inputs if transposed else plan.outputs)
    if transposed:
        weight = lax.rev(weight, range(len(sizes))).swapaxes(-3, -2)
    y: Array = with_backward(
        lambda pair: (call(partial(sum_taps, plan=plan, transposed=transposed), *pair), None),
        partial(call, partial(_backward, plan, transposed=transposed)),
        (x, _aligned(plan, weight, x.ndim)),
        looks_linear=False,  # A barrier or a reduction may hold both x and the cotangent.
    )
    return lax.collapse(jnp.moveaxis(y, plan.groups, channel), channel, channel + 3)


def is_sharded_depthwise(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    """Whether ``x`` may be sharded, each group has one input, and the taps are few to unroll."""
    is_depthwise = plan.groups > 1 and weight.shape[-2] == 1 and not plan.transposed
    return is_depthwise and unrolled_size(plan.slidings) <= 64 and may_be_sharded(x)

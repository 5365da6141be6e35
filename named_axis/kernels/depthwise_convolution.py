"""Convolution of each channel alone on the CPU, and its gradients."""

from functools import partial, reduce

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.backward import with_backward
from named_axis.kernels.windows import Slidings, spread, taps

_Pair = tuple[Array, Array]


def _shifted_sum(x: Array, weights: Array, slidings: Slidings) -> Array:
    """Depthwise convolution. ``weights[tap]`` broadcasts against ``x``."""
    return reduce(jnp.add, (each * weights[tap] for tap, each in enumerate(taps(x, slidings))))


def _depthwise_backward(slidings: Slidings, operands: _Pair, _: None, cotangent: Array) -> _Pair:
    x, weights = operands
    summed = tuple(axis for axis, extent in enumerate(weights.shape[1:]) if extent == 1)

    def correlate(x: Array, cotangent: Array) -> Array:
        products = (each * cotangent for each in taps(x, slidings))
        return jnp.stack([each.sum(summed, keepdims=True) for each in products])

    def by_example(x: Array, cotangent: Array) -> Array:
        each: Array = lax.map(lambda pair: correlate(*pair), (x[:, None], cotangent[:, None]))
        return each.sum(0)

    has_batch = 0 in summed and all(sliding.axis != 0 for sliding in slidings)
    weight_grad = lowering.choose(
        lowering.DEPTHWISE_GRAD_BY_EXAMPLE.offer(by_example, valid=has_batch),
        reference=correlate,
        operands=(x, cotangent),
    )
    x_grad = spread(lambda tap, g: g * weights[tap], (cotangent,), slidings, x.shape)
    return x_grad, weight_grad


def _depthwise(x: Array, weights: Array, slidings: Slidings) -> Array:
    result: Array = with_backward(
        lambda pair: (_shifted_sum(*pair, slidings), None),
        partial(_depthwise_backward, slidings),
        (x, weights),
    )
    return result


def as_shifted_sum(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
    """Convolve each channel of ``x`` alone, with as many kernels as ``weight`` has for each."""
    outputs = weight.shape[-1]
    shape = [outputs if axis == channel else 1 for axis in range(x.ndim)]
    x = jnp.repeat(x, outputs // x.shape[channel], channel)
    return _depthwise(x, weight.reshape(-1, *shape), slidings)

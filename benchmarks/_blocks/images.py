"""The ops of image models in each of the three spellings, so that such a block is written once.

An image has the axes ``n`` and ``c``, and the last one to three of ``z``, ``y`` and ``x``. A kernel
is stored as the layers store it: outputs, inputs, taps.
"""

from functools import partial

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

import named_axis as na
from benchmarks._blocks.block import Block, values, weight

SPATIAL = ("z", "y", "x")


def image_block(title, model, shape, parameters, *, last=False, dtype="float32"):
    """The block ``model(ops, image, *parameters)``. ``shape`` is batch, channels and extents."""
    batch, channels, *extents = shape
    spatial = dict(zip(SPATIAL[-len(extents) :], extents, strict=True))
    image = (
        values(n=batch, **spatial, c=channels) if last else values(n=batch, c=channels, **spatial)
    )
    notes = [title, "x".join(map(str, shape))]
    if last:
        notes.append("channels last")
    if dtype != "float32":
        notes.append(dtype)

    def pytorch(x, *parameters):  # This view is PyTorch's channels_last format.
        return model(PyTorch(), x.movedim(-1, 1) if last else x, *parameters)

    ours = partial(model, Ours(tuple(spatial)))
    stock = partial(model, Stock(len(extents), last))
    return Block(", ".join(notes), [image, *parameters], ours, stock, pytorch, dtype)


def kernel(outputs, inputs, *taps):
    return weight(c=outputs, i=inputs, **dict(zip(SPATIAL[-len(taps) :], taps, strict=True)))


def bias(channels):
    return values(0.1, c=channels)


def affine(channels):
    """The scale and the shift of a normalisation."""
    return values(0.1, 1.0, c=channels), bias(channels)


class Ours:
    relu = staticmethod(na.relu)
    relu6 = staticmethod(na.relu6)
    silu = staticmethod(na.silu)
    gelu = staticmethod(na.gelu_exact)

    def __init__(self, spatial):
        self.spatial = spatial

    def conv(self, x, w, b=None, **options):
        return x.conv(w, self.spatial, "i", "c", b, channel="c", **options)

    def conv_transpose(self, x, w, stride, padding=0):
        """Here the kernel's first axis is the input, as in PyTorch."""
        y = x.conv_transpose(w, self.spatial, "c", "i", stride=stride, padding=padding)
        return y.rename({"i": "c"})

    def batch_norm(self, x, scale, shift):
        return x.batch_norm(scale, shift, *x.moments(("n", *self.spatial)))

    def group_norm(self, x, groups, scale, shift):
        grouped = x.split("c", {"group": groups, "member": x.extent("c") // groups})
        normal = grouped.layer_norm(("member", *self.spatial))
        return normal.merge(("group", "member"), "c") * scale + shift

    def layer_norm(self, x, scale, shift):
        return x.layer_norm("c", scale, shift)

    def max_pool(self, x, size, stride, padding=0):
        return x.max_pool(self.spatial, size, stride, padding=padding)

    def avg_pool(self, x, size, stride, padding=0):
        return x.avg_pool(self.spatial, size, stride, padding=padding)

    def resize(self, x, extents, mode, antialias=False):
        shape = dict(zip(self.spatial, extents, strict=True))
        return x.interpolate(shape, mode, antialias=antialias)


class Stock:
    relu = staticmethod(jax.nn.relu)
    relu6 = staticmethod(jax.nn.relu6)
    silu = staticmethod(jax.nn.silu)
    gelu = staticmethod(partial(jax.nn.gelu, approximate=False))

    def __init__(self, rank, last):
        self.rank = rank
        self.last = last
        self.channel = rank + 1 if last else 1
        self.taps = "DHW"[-rank:]
        self.layout = "".join(self._stored("N", "C", self.taps))

    def _stored(self, batch, channel, spatial):
        return (batch, *spatial, channel) if self.last else (batch, channel, *spatial)

    def _by_channel(self, vector):
        return vector.reshape(self._stored(1, -1, [1] * self.rank))

    def _standardise(self, x, axes):
        return jax.nn.standardize(x.astype(jnp.float32), axes, epsilon=1e-5)

    def _affine(self, x, scale, shift):
        """In float32, as in Flax. Summed in bfloat16, the gradients would be off by a fifth."""
        return (x * self._by_channel(scale) + self._by_channel(shift)).astype(scale.dtype)

    def conv(self, x, w, b=None, *, stride=1, padding=0, dilation=1, groups=1):
        y = lax.conv_general_dilated(
            x,
            w,
            [stride] * self.rank,
            [(padding, padding)] * self.rank,
            rhs_dilation=[dilation] * self.rank,
            dimension_numbers=(self.layout, "OI" + self.taps, self.layout),
            feature_group_count=groups,
        )
        return y if b is None else y + self._by_channel(b)

    def conv_transpose(self, x, w, stride, padding=0):
        return lax.conv_transpose(
            x,
            w,
            [stride] * self.rank,
            [(size - 1 - padding,) * 2 for size in w.shape[2:]],
            dimension_numbers=(self.layout, "OI" + self.taps, self.layout),
            transpose_kernel=True,
        )

    def batch_norm(self, x, scale, shift):
        axes = tuple(axis for axis in range(x.ndim) if axis != self.channel)
        return self._affine(self._standardise(x, axes), scale, shift)

    def group_norm(self, x, groups, scale, shift):
        if self.last:
            grouped, axes = x.reshape(len(x), -1, groups, x.shape[-1] // groups), (1, 3)
        else:
            grouped, axes = x.reshape(len(x), groups, -1), 2
        return self._affine(self._standardise(grouped, axes).reshape(x.shape), scale, shift)

    def layer_norm(self, x, scale, shift):
        return self._affine(self._standardise(x, self.channel), scale, shift)

    def _window(self, size, stride, padding):
        return (
            self._stored(1, 1, [size] * self.rank),
            self._stored(1, 1, [stride] * self.rank),
            self._stored((0, 0), (0, 0), [(padding, padding)] * self.rank),
        )

    def max_pool(self, x, size, stride, padding=0):
        return lax.reduce_window(x, -jnp.inf, lax.max, *self._window(size, stride, padding))

    def avg_pool(self, x, size, stride, padding=0):
        total = lax.reduce_window(x, 0.0, lax.add, *self._window(size, stride, padding))
        return total / size**self.rank

    def resize(self, x, extents, mode, antialias=False):
        shape = self._stored(len(x), x.shape[self.channel], extents)
        return jax.image.resize(x, shape, mode, antialias)


class PyTorch:
    relu = staticmethod(F.relu)
    relu6 = staticmethod(F.relu6)
    silu = staticmethod(F.silu)
    gelu = staticmethod(F.gelu)

    def conv(self, x, w, b=None, **options):
        return getattr(F, f"conv{x.ndim - 2}d")(x, w, b, **options)

    def conv_transpose(self, x, w, stride, padding=0):
        return getattr(F, f"conv_transpose{x.ndim - 2}d")(x, w, None, stride, padding)

    def batch_norm(self, x, scale, shift):
        return F.batch_norm(x, None, None, scale, shift, training=True)

    def group_norm(self, x, groups, scale, shift):
        return F.group_norm(x, groups, scale, shift)

    def layer_norm(self, x, scale, shift):
        return torch.layer_norm(x.movedim(1, -1), scale.shape, scale, shift).movedim(-1, 1)

    def max_pool(self, x, size, stride, padding=0):
        return getattr(F, f"max_pool{x.ndim - 2}d")(x, size, stride, padding)

    def avg_pool(self, x, size, stride, padding=0):
        return getattr(F, f"avg_pool{x.ndim - 2}d")(x, size, stride, padding)

    def resize(self, x, extents, mode, antialias=False):
        if mode != "nearest":
            mode = ("", "bi", "tri")[x.ndim - 3] + mode
        return F.interpolate(x, extents, mode=mode, antialias=antialias)

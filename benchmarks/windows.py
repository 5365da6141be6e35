"""Pooling, resampling and convolution, forward and backward."""

from functools import partial

import jax
import jax.numpy as jnp
import torch.nn.functional as F
from jax import lax

from benchmarks.harness import (
    MIB,
    compare,
    compile_seconds,
    normal,
    report,
    temporary_bytes,
    torch_with_gradients,
    with_gradients,
)
from named_axis import Tensor

YX = ("y", "x")


def three_ways(title, args, ours, pytorch, stock, targets):
    peers = {
        "PyTorch": torch_with_gradients(pytorch, *args),
        "stock JAX": with_gradients(stock, *(x.array for x in args)),
    }
    compare(title, with_gradients(ours, *args), peers, targets)


def pooling(size, stride, padding, target):
    window = (1, 1, size, size), (1, 1, stride, stride), [(0, 0)] * 2 + [(padding, padding)] * 2
    three_ways(
        f"max_pool {size}x{size}, stride {stride}, on 32x64x56x56",
        [normal(n=32, c=64, y=56, x=56)],
        lambda x: x.max_pool(YX, size, stride, padding=padding),
        lambda x: F.max_pool2d(x, size, stride, padding),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *window),
        {"PyTorch": target},
    )


def resize(extent, target):
    three_ways(
        f"bilinear 8x32x64x64 to {extent}x{extent}",
        [normal(n=8, c=32, y=64, x=64)],
        lambda x: x.interpolate({"y": extent, "x": extent}, "linear"),
        lambda x: F.interpolate(x, (extent, extent), mode="bilinear"),
        lambda x: jax.image.resize(x, (8, 32, extent, extent), "linear"),
        {"PyTorch": target},
    )


def conv(x, w, groups=1):
    return x.conv(w, YX, "i", "c", channel="c", padding=1, groups=groups)


def stock_conv(x, w, groups=1):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=groups)


def convolution(title, groups, target):
    three_ways(
        f"{title} 3x3 conv on 32x64x32x32",
        [normal(n=32, c=64, y=32, x=32), normal(1, c=64, i=64 // groups, y=3, x=3)],
        lambda x, w: conv(x, w, groups),
        lambda x, w: F.conv2d(x, w, padding=1, groups=groups),
        lambda x, w: stock_conv(x, w, groups),
        {"stock JAX": target},
    )


def in_a_loop():
    def stacked(layer):
        return lambda x, w: lax.scan(lambda x, _: (layer(x, w), None), x, length=2)[0]

    x, w = normal(n=2, c=64, y=32, x=32), normal(1, 0.05, c=64, i=64, y=3, x=3)
    stock = with_gradients(stacked(stock_conv), x.array, w.array)
    title = "Two dense 3x3 convs under scan, on 2x64x32x32"
    compare(title, with_gradients(stacked(conv), x, w), {"stock JAX": stock}, rounds=5)


def scratch(batch, extents, per_example=False):
    """The scratch memory of a dense convolution's gradient, at 32 channels, over its input."""
    spatial = ("z", *YX)[-len(extents) :]

    def loss(x, w):
        x, w = Tensor(x, ("n", "c", *spatial)[-x.ndim :]), Tensor(w, ("c", "i", *spatial))
        return x.conv(w, spatial, "i", "c", channel="c", padding=1).square().sum().array

    gradient = jax.grad(loss, (0, 1))
    if per_example:
        gradient = jax.vmap(gradient, (0, None))
    x = jax.ShapeDtypeStruct((batch, 32, *extents), jnp.float32)
    w = jnp.zeros((32, 32, *[3] * len(extents)))
    used = temporary_bytes(partial(jax.jit(gradient), x, w))
    label = "x".join(map(str, x.shape)) + (", per example" if per_example else "")
    report(label, used / (x.size * x.dtype.itemsize), 8, f"({used / MIB:.0f} MiB)")


def growth():
    w = normal(1, c=32, i=1, y=3, x=3)
    ops = {
        "max_pool 3x3": lambda x: x.max_pool(YX, 3, 2, padding=1),
        "max_pool 31x31": lambda x: x.max_pool(YX, 31, 16),
        "bilinear": lambda x: x.interpolate({a: x.extent(a) * 3 // 2 for a in YX}, "linear"),
        "depthwise conv": lambda x: conv(x, w, 32),
    }
    for name, op in ops.items():
        for side in (120, 380):
            call = with_gradients(op, normal(n=16, c=32, y=side, x=side))
            cost = (
                f"{compile_seconds(call):.2f} s to compile, {temporary_bytes(call) / MIB:.0f} MiB"
            )
            compare(f"{name} on 16x32x{side}x{side} ({cost})", call, {}, rounds=3)


if __name__ == "__main__":
    pooling(2, 2, 0, 0.5)
    pooling(3, 2, 1, 1.0)
    resize(128, 1.0)
    resize(100, 1.3)
    convolution("depthwise", 64, 0.25)
    convolution("dense", 1, 0.8)
    in_a_loop()
    print("The scratch memory of a convolution's gradient, over its input")
    scratch(1, (128, 128, 128))
    scratch(4, (32, 32, 32), per_example=True)
    scratch(16, (64, 64))
    scratch(16, (64, 64), per_example=True)
    growth()

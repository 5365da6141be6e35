"""Blocks that warp an image, shuffle its pixels, or normalise it locally."""

from functools import partial

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax
from jax.scipy.ndimage import map_coordinates

import named_axis as na
from benchmarks._blocks.block import Block, values, weight

YX = ("y", "x")


def stock_sample(images, ys, xs):
    """Bilinear sampling of ``(batch, channel, y, x)``, with zeros beyond the ends."""
    height, width = images.shape[2:]
    places = [((ys + 1) * height - 1) / 2, ((xs + 1) * width - 1) / 2]
    plane = partial(map_coordinates, order=1)
    return jax.vmap(jax.vmap(plane, (0, None)))(images, places)


def transformer(x, theta):
    grid = na.affine_grid(theta, ("row", "col"), x.shape.pick(*YX))
    return x.grid_sample(grid).silu()


def stock_transformer(x, theta):
    ys, xs = ((2 * jnp.arange(n) + 1) / n - 1 for n in x.shape[2:])
    base = jnp.stack([*jnp.meshgrid(xs, ys), jnp.ones(x.shape[2:])])
    grid = jnp.einsum("brc,cyx->rbyx", theta, base)
    return jax.nn.silu(stock_sample(x, grid[1], grid[0]))


def torch_transformer(x, theta):
    grid = F.affine_grid(theta, x.shape, align_corners=False)
    return F.silu(F.grid_sample(x, grid, align_corners=False))


def warp(x, ys, xs):
    return x.grid_sample({"y": ys.tanh(), "x": xs.tanh()}) - x


def stock_warp(x, ys, xs):
    return stock_sample(x, jnp.tanh(ys), jnp.tanh(xs)) - x


def torch_warp(x, ys, xs):
    return F.grid_sample(x, torch.stack([xs, ys], -1).tanh(), align_corners=False) - x


def upscale(x, w):
    return x.conv(w, YX, "c", "o", padding=1).pixel_shuffle("o", YX, 2).silu()


def stock_upscale(x, w):
    y = lax.conv(x, w, (1, 1), "SAME")
    batch, _, height, width = y.shape
    y = y.reshape(batch, -1, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3)
    return jax.nn.silu(y.reshape(batch, -1, 2 * height, 2 * width))


def torch_upscale(x, w):
    return F.silu(F.pixel_shuffle(F.conv2d(x, w, padding=1), 2))


def local_norm(x):
    return x.silu().local_response_norm("c", 5).lp_pool(YX, 2, 2)


def stock_local_norm(x):
    x = jax.nn.silu(x)
    sums = lax.reduce_window(x * x, 0.0, lax.add, (1, 5, 1, 1), (1, 1, 1, 1), "SAME")
    x = x / (1 + 1e-4 * sums / 5) ** 0.75
    return jnp.sqrt(lax.reduce_window(x * x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"))


def torch_local_norm(x):
    return F.lp_pool2d(F.local_response_norm(F.silu(x), 5), 2, 2)


BLOCKS = [
    Block(
        "Spatial transformer: affine_grid, grid_sample, silu",
        [values(batch=16, c=3, y=64, x=64), values(0.5, batch=16, row=2, col=3)],
        transformer,
        stock_transformer,
        torch_transformer,
    ),
    Block(
        "Optical flow: tanh, grid_sample of features, difference",
        [values(batch=4, c=64, y=48, x=48), *[values(batch=4, y=48, x=48)] * 2],
        warp,
        stock_warp,
        torch_warp,
    ),
    Block(
        "ESPCN: 3x3 conv, pixel_shuffle, silu",
        [values(batch=4, c=32, y=48, x=48), weight(o=64, c=32, y=3, x=3)],
        upscale,
        stock_upscale,
        torch_upscale,
    ),
    Block(
        "Local norm: silu, local_response_norm, lp_pool",
        [values(batch=8, c=96, y=28, x=28)],
        local_norm,
        stock_local_norm,
        torch_local_norm,
    ),
]

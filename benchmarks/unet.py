"""A training step of a small diffusion U-Net on 8 images of 32x32, with AdamW."""

import math

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from flax import nnx
from torch.utils.flop_counter import FlopCounterMode

import named_axis as na
from benchmarks._training import JaxStep, TorchStep, compare_training
from benchmarks.harness import normal, report, to_torch
from named_axis import nn

YX = ("y", "x")
WIDTHS = (32, 64, 128)
EMBED = 128
GROUPS = 8
HEADS = 4
FREQUENCIES = [math.exp(-math.log(10_000) * i / (EMBED // 2)) for i in range(EMBED // 2)]

# The widths of each block's input and result. On the way up, the input includes a skip connection.
DOWN = list(zip((WIDTHS[0], *WIDTHS[:-1]), WIDTHS, strict=True))
BELOW = (WIDTHS[-1], *WIDTHS[:0:-1])
UP = [(below + width, width) for below, width in zip(BELOW, WIDTHS[::-1], strict=True)]


def conv(inputs, outputs, rngs, size=3, stride=1):
    shapes = {"channel": inputs}, {"channel": outputs}, {"y": size, "x": size}
    return nn.Conv(*shapes, stride=stride, padding=size // 2, rngs=rngs)


def norm(width):
    return nn.GroupNorm({"channel": width}, GROUPS, over=YX)


class Block(nnx.Module):
    def __init__(self, inputs, outputs, rngs):
        self.norm1, self.conv1 = norm(inputs), conv(inputs, outputs, rngs)
        self.time = nn.Linear({"embed": EMBED}, {"channel": outputs}, rngs=rngs)
        self.norm2, self.conv2 = norm(outputs), conv(outputs, outputs, rngs)
        self.skip = conv(inputs, outputs, rngs, 1) if inputs != outputs else None

    def __call__(self, x, time):
        y = self.conv1(self.norm1(x).silu()) + self.time(time)
        return self.conv2(self.norm2(y).silu()) + (x if self.skip is None else self.skip(x))


class UNet(nnx.Module):
    def __init__(self, rngs):
        width = WIDTHS[-1]
        self.time = nn.Linear({"embed": EMBED}, {"embed": EMBED}, rngs=rngs)
        self.first = conv(3, WIDTHS[0], rngs)
        self.down = nnx.List([Block(*widths, rngs) for widths in DOWN])
        self.shrink = nnx.List([conv(each, each, rngs, stride=2) for each in WIDTHS[:-1]])
        self.attention_norm = norm(width)
        self.attention = nn.MultiheadAttention({"channel": width}, HEADS, axis="pixel", rngs=rngs)
        self.up = nnx.List([Block(*widths, rngs) for widths in UP])
        self.grow = nnx.List([conv(each, each, rngs) for each in WIDTHS[:0:-1]])
        self.last_norm, self.last = norm(WIDTHS[0]), conv(WIDTHS[0], 3, rngs)

    def __call__(self, images, steps):
        angles = steps.outer(na.Tensor(FREQUENCIES, "embed"))
        time = self.time(na.concat([angles.sin(), angles.cos()], "embed")).silu()
        x, skips = self.first(images), []
        for level, block in enumerate(self.down):
            x = block(self.shrink[level - 1](x) if level else x, time)
            skips.append(x)
        pixels = self.attention_norm(x).merge(YX, "pixel")
        x = x + self.attention(pixels).split("pixel", x.shape.pick(*YX))
        for level, block in enumerate(self.up):
            if level:
                x = self.grow[level - 1](x.interpolate(skips[-1].shape.pick(*YX)))
            x = block(na.concat([x, skips.pop()], "channel"), time)
        return self.last(self.last_norm(x).silu())


def loss(model, images, steps, noise):
    return (model(images, steps) - noise).square().mean()


def stock(layer):
    """A stock Flax layer with the weights of ours. Its images are channels-last."""
    rngs = nnx.Rngs(0)
    if layer is None:
        return None
    if isinstance(layer, nnx.List):
        return nnx.List(map(stock, layer))
    if isinstance(layer, Block):
        return FlaxBlock(layer)
    if isinstance(layer, nn.GroupNorm):
        return nnx.GroupNorm(layer.shape["channel"], GROUPS, epsilon=layer.eps, rngs=rngs)
    if isinstance(layer, nn.MultiheadAttention):
        width = layer.shape["channel"]
        copy = nnx.MultiHeadAttention(HEADS, width, decode=False, rngs=rngs)
        weights = [*layer.in_proj_weight[...].reshape(3, width, width), layer.out_proj.weight[...]]
        for part, weight in zip((copy.query, copy.key, copy.value, copy.out), weights, strict=True):
            part.kernel[...] = weight.reshape(width, width).T.reshape(part.kernel.shape)
        return copy
    outputs, inputs, *kernel = layer.weight.shape
    if kernel:
        copy = nnx.Conv(inputs, outputs, kernel, layer.stride, padding=layer.padding, rngs=rngs)
    else:
        copy = nnx.Linear(inputs, outputs, rngs=rngs)
    copy.kernel[...] = jnp.moveaxis(layer.weight[...], (0, 1), (-1, -2))
    copy.bias[...] = layer.bias[...]
    return copy


class FlaxBlock(nnx.Module):
    def __init__(self, ours):
        for name in ("norm1", "conv1", "time", "norm2", "conv2", "skip"):
            setattr(self, name, stock(getattr(ours, name)))

    def __call__(self, x, time):
        y = self.conv1(nnx.silu(self.norm1(x))) + self.time(time)[:, None, None]
        return self.conv2(nnx.silu(self.norm2(y))) + (x if self.skip is None else self.skip(x))


class FlaxUNet(nnx.Module):
    def __init__(self, ours):
        for name, layer in nnx.iter_children(ours):
            setattr(self, name, stock(layer))

    def __call__(self, images, steps):
        angles = steps[:, None] * jnp.array(FREQUENCIES)
        time = nnx.silu(self.time(jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)))
        x, skips = self.first(images), []
        for level, block in enumerate(self.down):
            x = block(self.shrink[level - 1](x) if level else x, time)
            skips.append(x)
        pixels = self.attention_norm(x).reshape(len(x), -1, x.shape[-1])
        x = x + self.attention(pixels).reshape(x.shape)
        for level, block in enumerate(self.up):
            if level:
                x = self.grow[level - 1](x.repeat(2, 1).repeat(2, 2))
            x = block(jnp.concatenate([x, skips.pop()], -1), time)
        return self.last(nnx.silu(self.last_norm(x)))


def flax_loss(model, images, steps, noise):
    return jnp.square(model(images, steps) - noise).mean()


def torch_conv(inputs, outputs, size=3, stride=1):
    return torch.nn.Conv2d(inputs, outputs, size, stride, size // 2)


class TorchBlock(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.norm1, self.conv1 = torch.nn.GroupNorm(GROUPS, inputs), torch_conv(inputs, outputs)
        self.time = torch.nn.Linear(EMBED, outputs)
        self.norm2, self.conv2 = torch.nn.GroupNorm(GROUPS, outputs), torch_conv(outputs, outputs)
        self.skip = torch_conv(inputs, outputs, 1) if inputs != outputs else torch.nn.Identity()

    def forward(self, x, time):
        y = self.conv1(F.silu(self.norm1(x))) + self.time(time)[..., None, None]
        return self.conv2(F.silu(self.norm2(y))) + self.skip(x)


class TorchUNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        width, several = WIDTHS[-1], torch.nn.ModuleList
        self.time = torch.nn.Linear(EMBED, EMBED)
        self.first = torch_conv(3, WIDTHS[0])
        self.down = several(TorchBlock(*widths) for widths in DOWN)
        self.shrink = several(torch_conv(each, each, stride=2) for each in WIDTHS[:-1])
        self.attention_norm = torch.nn.GroupNorm(GROUPS, width)
        self.attention = torch.nn.MultiheadAttention(width, HEADS, batch_first=True)
        self.up = several(TorchBlock(*widths) for widths in UP)
        self.grow = several(torch_conv(each, each) for each in WIDTHS[:0:-1])
        self.last_norm, self.last = torch.nn.GroupNorm(GROUPS, WIDTHS[0]), torch_conv(WIDTHS[0], 3)

    def forward(self, images, steps):
        angles = steps[:, None] * torch.tensor(FREQUENCIES)
        time = F.silu(self.time(torch.cat([angles.sin(), angles.cos()], -1)))
        x, skips = self.first(images), []
        for level, block in enumerate(self.down):
            x = block(self.shrink[level - 1](x) if level else x, time)
            skips.append(x)
        pixels = self.attention_norm(x).flatten(2).mT
        x = x + self.attention(pixels, pixels, pixels, need_weights=False)[0].mT.reshape(x.shape)
        for level, block in enumerate(self.up):
            if level:
                x = self.grow[level - 1](F.interpolate(x, scale_factor=2))
            x = block(torch.cat([x, skips.pop()], 1), time)
        return self.last(F.silu(self.last_norm(x)))


def torch_loss(module, images, steps, noise):
    return F.mse_loss(module(images, steps), noise)


def setting(batch=8, side=32):
    """The model, and noisy images with their diffusion steps and the noise to predict."""
    images, noise = (normal(seed, batch=batch, channel=3, y=side, x=side) for seed in range(2))
    steps = na.randint(jax.random.key(2), {"batch": batch}, 0, 1000).astype(float)
    return UNet(nnx.Rngs(0)), (images + noise, steps, noise)


def flops(batch):
    with FlopCounterMode(display=False) as counter:
        torch_loss(TorchUNet(), *batch).backward()
    return counter.get_total_flops()


def channels_last(images):
    return images.to_array("batch", "y", "x", "channel")


if __name__ == "__main__":
    model, (images, steps, noise) = setting()
    torch_batch = [to_torch(each) for each in (images, steps, noise)]
    flax_batch = channels_last(images), steps.array, channels_last(noise)
    peers = {
        "PyTorch": TorchStep(TorchUNet(), model, torch_batch, "adamw", loss=torch_loss),
        "stock Flax": JaxStep(FlaxUNet(model), flax_loss, flax_batch, "adamw"),
    }
    ours = JaxStep(model, loss, (images, steps, noise), "adamw")
    compare_training(
        "U-Net, 8 images of 32x32", ours, peers, {"stock Flax": 0.9}, flops(torch_batch), 5
    )
    report(
        "stock Flax, to compile", ours.compile_seconds / peers["stock Flax"].compile_seconds, 1.3
    )

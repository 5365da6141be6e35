"""Blocks around a change of resolution."""

from dataclasses import replace

from benchmarks._blocks.images import bias, image_block, kernel


def bilinear(ops, x):
    return ops.relu(ops.resize(x, (64, 64), "linear"))


def segmentation_head(ops, x, w, b):
    return ops.resize(ops.conv(x, w, b), (129, 129), "linear")


def bicubic(ops, x):
    # Without antialias, PyTorch's cubic is another polynomial than JAX's.
    return ops.silu(ops.resize(x, (37, 37), "cubic", antialias=True))


def thumbnail(ops, x):
    return ops.resize(x, (224, 224), "linear", antialias=True) * 4.4 - 2.1


def nearest(ops, x, w, b):
    return ops.conv(ops.resize(x, (32, 32), "nearest"), w, b, padding=1)


BLOCKS = [
    image_block("U-Net: bilinear resize to 64, relu", bilinear, (8, 64, 32, 32), []),
    image_block(
        "DeepLab: 1x1, bilinear resize to 129",
        segmentation_head,
        (4, 64, 33, 33),
        [kernel(21, 64, 1, 1), bias(21)],
        last=True,
    ),
    image_block("ViT: bicubic resize to 37, silu", bicubic, (1, 768, 16, 16), [], last=True),
    replace(
        image_block("Input: antialiased resize to 224, forward", thumbnail, (8, 3, 375, 500), []),
        backward=False,
    ),
    image_block(
        "U-Net: nearest resize to 32, 3x3 conv",
        nearest,
        (4, 64, 16, 16),
        [kernel(64, 64, 3, 3), bias(64)],
    ),
]

"""Blocks around grouped, depthwise and 1x1 convolutions, and pooling."""

from benchmarks._blocks.images import affine, bias, image_block, kernel


def grouped(ops, x, w, scale, shift):
    return ops.relu(ops.batch_norm(ops.conv(x, w, padding=1, groups=32), scale, shift))


def inverted_residual(ops, x, expand, depthwise, project):
    y = ops.relu6(ops.conv(x, expand))
    y = ops.relu6(ops.conv(y, depthwise, padding=1, groups=144))
    return x + ops.conv(y, project)


def separable(ops, x, depthwise, scale, shift, pointwise):
    y = ops.conv(x, depthwise, stride=2, padding=2, groups=96)
    return ops.conv(ops.silu(ops.batch_norm(y, scale, shift)), pointwise)


def convnext(ops, x, depthwise, scale, shift, expand, project):
    y = ops.layer_norm(ops.conv(x, depthwise, padding=3, groups=96), scale, shift)
    return x + ops.conv(ops.gelu(ops.conv(y, expand)), project)


def conformer(ops, x, depthwise, scale, shift):
    return ops.silu(ops.batch_norm(ops.conv(x, depthwise, padding=15, groups=256), scale, shift))


def transition(ops, x, scale, shift, w):
    return ops.avg_pool(ops.conv(ops.relu(ops.batch_norm(x, scale, shift)), w), 2, 2)


def pooled_branch(ops, x, w, b):
    return ops.relu(ops.conv(ops.avg_pool(x, 3, 1, 1), w, b))


INVERTED = [kernel(144, 24, 1, 1), kernel(144, 1, 3, 3), kernel(24, 144, 1, 1)]

BLOCKS = [
    image_block(
        "ResNeXt: 3x3 conv in 32 groups, batch norm",
        grouped,
        (8, 128, 14, 14),
        [kernel(128, 4, 3, 3), *affine(128)],
    ),
    image_block("MobileNet: inverted residual", inverted_residual, (8, 24, 28, 28), INVERTED),
    image_block(
        "MobileNet: inverted residual", inverted_residual, (1, 24, 57, 57), INVERTED, last=True
    ),
    image_block(
        "EfficientNet: strided 5x5 depthwise, norm, 1x1",
        separable,
        (4, 96, 29, 29),
        [kernel(96, 1, 5, 5), *affine(96), kernel(40, 96, 1, 1)],
    ),
    image_block(
        "ConvNeXt: 7x7 depthwise, norm, MLP",
        convnext,
        (2, 96, 28, 28),
        [kernel(96, 1, 7, 7), *affine(96), kernel(384, 96, 1, 1), kernel(96, 384, 1, 1)],
        last=True,
    ),
    image_block(
        "Conformer: 31-tap depthwise, norm",
        conformer,
        (4, 256, 250),
        [kernel(256, 1, 31), *affine(256)],
        last=True,
    ),
    image_block(
        "DenseNet: batch norm, 1x1, average pool",
        transition,
        (8, 128, 28, 28),
        [*affine(128), kernel(64, 128, 1, 1)],
    ),
    image_block(
        "Inception: average pool, 1x1",
        pooled_branch,
        (4, 192, 35, 35),
        [kernel(32, 192, 1, 1), bias(32)],
        last=True,
    ),
]

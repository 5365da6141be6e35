"""Blocks around dense convolutions."""

from benchmarks._blocks.images import affine, bias, image_block, kernel


def preactivation(ops, x, scale, shift, w):
    return ops.conv(ops.silu(ops.group_norm(x, 8, scale, shift)), w, padding=1)


def conv_relu_pool(ops, x, w, b):
    return ops.max_pool(ops.relu(ops.conv(x, w, b, padding=1)), 2, 2)


def residual(ops, x, w, scale, shift):
    return ops.relu(x + ops.batch_norm(ops.conv(x, w, padding=1), scale, shift))


def downsampling(ops, x, w, scale, shift):
    return ops.relu(ops.batch_norm(ops.conv(x, w, stride=2, padding=1), scale, shift))


def stem(ops, x, w, scale, shift):
    y = ops.relu(ops.batch_norm(ops.conv(x, w, stride=2, padding=3), scale, shift))
    return ops.max_pool(y, 3, 2, 1)


def dilated(ops, x, w, b):
    return ops.relu(ops.conv(x, w, b, padding=2, dilation=2))


def patch_embedding(ops, x, w, b, scale, shift):
    return ops.layer_norm(ops.conv(x, w, b, stride=16), scale, shift)


def transposed_2(ops, x, w):
    return ops.relu(ops.conv_transpose(x, w, 2))


def transposed_4(ops, x, w, scale, shift):
    return ops.relu(ops.batch_norm(ops.conv_transpose(x, w, 2, 1), scale, shift))


def audio_stem(ops, x, w1, b1, w2, b2):
    x = ops.gelu(ops.conv(x, w1, b1, padding=1))
    return ops.gelu(ops.conv(x, w2, b2, stride=2, padding=1))


BLOCKS = [
    image_block(
        "U-Net: group norm, silu, 3x3 conv",
        preactivation,
        (8, 64, 32, 32),
        [*affine(64), kernel(64, 64, 3, 3)],
    ),
    image_block(
        "U-Net: group norm, silu, 3x3 conv",
        preactivation,
        (1, 96, 45, 61),
        [*affine(96), kernel(96, 96, 3, 3)],
        last=True,
    ),
    image_block(
        "U-Net: group norm, silu, 3x3x3 conv",
        preactivation,
        (1, 16, 24, 24, 24),
        [*affine(16), kernel(16, 16, 3, 3, 3)],
    ),
    image_block(
        "VGG: conv, relu, max pool",
        conv_relu_pool,
        (16, 32, 32, 32),
        [kernel(64, 32, 3, 3), bias(64)],
    ),
    image_block(
        "ResNet: 3x3 conv, batch norm, add",
        residual,
        (16, 256, 7, 7),
        [kernel(256, 256, 3, 3), *affine(256)],
    ),
    image_block(
        "ResNet: strided conv, batch norm",
        downsampling,
        (8, 64, 28, 28),
        [kernel(128, 64, 3, 3), *affine(128)],
        last=True,
        dtype="bfloat16",
    ),
    image_block(
        "ResNet: 7x7 stem, batch norm, max pool",
        stem,
        (4, 3, 112, 112),
        [kernel(64, 3, 7, 7), *affine(64)],
    ),
    image_block(
        "DeepLab: dilated conv, relu", dilated, (2, 96, 33, 33), [kernel(96, 96, 3, 3), bias(96)]
    ),
    image_block(
        "ViT: patch embedding, layer norm",
        patch_embedding,
        (4, 3, 224, 224),
        [kernel(384, 3, 16, 16), bias(384), *affine(384)],
    ),
    image_block(
        "U-Net: 2x2 transposed conv, relu", transposed_2, (4, 128, 28, 28), [kernel(128, 64, 2, 2)]
    ),
    image_block(
        "DCGAN: 4x4 transposed conv, batch norm",
        transposed_4,
        (8, 128, 16, 16),
        [kernel(128, 64, 4, 4), *affine(64)],
        last=True,
    ),
    image_block(
        "Whisper: two 1-d convs, gelu",
        audio_stem,
        (1, 80, 1500),
        [kernel(384, 80, 3), bias(384), kernel(384, 384, 3), bias(384)],
    ),
]

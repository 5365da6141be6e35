"""Tuned forms for the CPU. Importing a file attaches its forms to the plain kernels."""

from named_axis.kernels.cpu import (  # noqa: F401
    attention,
    attention_decoding,
    attention_tiles,
    dense_convolution,
    depthwise_convolution,
    distances,
    draws,
    grouped_tiles,
    matrix_products,
    patch_convolution,
    planar_convolution,
    pooling,
    recurrence,
    resampling,
    semirings,
    sharded_convolution,
    softmax,
    sorting,
    unscaled,
    vocabularies,
)

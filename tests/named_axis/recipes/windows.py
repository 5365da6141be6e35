"""Windows, convolution, pooling, resampling, norms and distances."""

import named_axis as na
from tests.calls import Input, Recipe, index
from tests.named_axis.recipes.common import (
    BA,
    CUBE,
    IMAGE,
    POSITIVE_ROW,
    ROW,
    XY,
    YX,
    X,
    each,
    unbatched,
)

WINDOWS = [
    Recipe(na.unfold, X, "a", "tap", 2, dilation=2),
    Recipe(na.fold, CUBE, "b", "a", 10, step=2),
    Recipe(na.unfold2d, IMAGE, "c", XY, "patch", 2, stride={"y": 2}, padding=(1, 0)),
]

_DENSE, _GROUPED, _BIAS = unbatched("o c y=3 x=3"), unbatched("o c=2 y=3 x=3"), unbatched("o")
CONVOLUTION = [
    Recipe(na.conv, IMAGE, _DENSE, XY, "c", "o", _BIAS, stride={"y": 2}, padding=1),
    Recipe(na.conv, IMAGE, _GROUPED, YX, "c", "o", groups=2),
    Recipe(na.conv, Input("c t"), unbatched("o i=1 t=3"), "t", "i", "o", channel="c", groups=4),
    Recipe(na.conv2d, IMAGE, _DENSE, YX, "c", "o", padding="same", dilation=(1, 2)),
    Recipe(na.conv_transpose, IMAGE, _DENSE, XY, "c", "o", _BIAS, stride=2, output_padding=(1, 0)),
    Recipe(na.conv_transpose, Input("c t"), unbatched("c o=2 t=3"), "t", "c", "o", groups=2),
]

_LONG = Input("batch t=130")  # For windows too large to unroll.
POOLING = [
    Recipe(na.max_pool, IMAGE, XY, 2, return_indices=True),
    Recipe(na.max_pool, IMAGE, XY, (3, 2), stride=1, padding=1, return_indices=True),
    Recipe(na.max_pool, _LONG, "t", 128, stride=1),
    Recipe(na.avg_pool, IMAGE, XY, (3, 2), padding=(1, 0), count_include_pad=False),
    Recipe(na.avg_pool, _LONG, "t", 128, stride=1),
    Recipe(na.adaptive_avg_pool, IMAGE, XY, (3, 2)),
    Recipe(na.adaptive_max_pool, IMAGE, XY, (3, 2), return_indices=True),
    Recipe(na.max_unpool, IMAGE, XY, Input("y c x", index), (2, 3)),
    *each("adaptive_avg_pool1d adaptive_max_pool1d", X, "a", 3),
    *each("adaptive_avg_pool2d adaptive_max_pool2d", IMAGE, XY, (3, 2)),
    *each("adaptive_avg_pool3d adaptive_max_pool3d", IMAGE, ("x", "c", "y"), (3, 4, 1)),
    Recipe(na.max_unpool1d, X, "a", Input("a batch", index), 8),
    Recipe(na.max_unpool2d, IMAGE, XY, Input("y c x", index), (2, 3)),
    Recipe(na.max_unpool3d, IMAGE, ("x", "c", "y"), Input("y c x", index), 2),
]

RESAMPLING = [
    Recipe(na.upsample_nearest, X, "a", 2),
    *each("resample_bilinear resample_bicubic", X, "a", 7),
    Recipe(na.interpolate, IMAGE, {"x": 3, "y": 6}),
    Recipe(na.interpolate, IMAGE, {"x": 8, "y": 8}, mode="linear"),
    Recipe(na.interpolate, IMAGE, {"x": 3, "y": 6}, mode="cubic", antialias=True),
]

NORMALISING = [
    Recipe(na.layer_norm, CUBE, BA, Input("b a"), ROW),
    Recipe(na.rms_norm, X, "a", ROW),
    Recipe(na.batch_norm, X, ROW, ROW, ROW, POSITIVE_ROW),
    Recipe(na.normalize, X, "a", p=3),
]

DISTANCES = [
    *each("cosine_similarity pairwise_distance", CUBE, Input("b a"), "a"),
    Recipe(na.cdist, CUBE, Input("c a batch"), "a", p=1),
    # Enough points for the matrix product.
    Recipe(na.cdist, Input("b=26 a"), Input("a c=26"), "a"),
]


RECIPES = [*WINDOWS, *CONVOLUTION, *POOLING, *RESAMPLING, *NORMALISING, *DISTANCES]

"""Grids, pixel shuffles, and the pooling and norms of vision models."""

import named_axis as na
from tests.calls import Input, Recipe
from tests.named_axis.recipes.common import XY, YX


def _coordinate(rng, shape):
    """Eighths, from beyond -1 to beyond 1, so that many land on a position or on a border."""
    return rng.integers(-11, 12, shape).astype("float32") / 8


def _sampled(mode, **options):
    def reference(torch, x, ys, xs):
        return torch.nn.functional.grid_sample(x, torch.stack([xs, ys], -1), mode, **options)

    return reference


def _affine(torch, theta):
    grid = torch.nn.functional.affine_grid(theta, (len(theta), 1, 4, 3), align_corners=False)
    return grid[..., 1], grid[..., 0]


_IMAGES = Input("batch c y x")
_GRID = dict.fromkeys(YX, Input("batch i j", _coordinate))
_REFLECTED = dict(padding_mode="reflection", align_corners=True)

RECIPES = [
    Recipe(na.grid_sample, _IMAGES, _GRID).like(
        _sampled("bilinear", align_corners=False), "batch c i j"
    ),
    Recipe(na.grid_sample, _IMAGES, _GRID, "nearest", **_REFLECTED).like(
        _sampled("nearest", **_REFLECTED), "batch c i j"
    ),
    Recipe(na.affine_grid, Input("batch row=2 col=3"), ("row", "col"), {"y": 4, "x": 3}).like(
        _affine, "batch y x | batch y x"
    ),
    Recipe(na.pixel_shuffle, _IMAGES, "c", XY, 2).like(
        lambda torch, x: torch.pixel_shuffle(x.mT, 2).mT
    ),
    Recipe(na.pixel_unshuffle, _IMAGES, "c", XY, 2).like(
        lambda torch, x: torch.pixel_unshuffle(x.mT, 2).mT
    ),
    Recipe(na.lp_pool, _IMAGES, XY, 2, (3, 2), 1).like(
        lambda torch, x: torch.nn.functional.lp_pool2d(x, 2, (2, 3), 1)
    ),
    Recipe(na.local_response_norm, Input("batch c t"), "c", 2, alpha=0.5).like(
        lambda torch, x: torch.nn.functional.local_response_norm(x, 2, alpha=0.5)
    ),
]

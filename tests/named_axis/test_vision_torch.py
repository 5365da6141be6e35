from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN, close, t
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests, tied, uniform

YX = ("y", "x")
PADDINGS = ("zeros", "border", "reflection")
IMAGE, VOLUME = normal("n=2 c=2 y=4 x=5"), normal("n=2 c=2 z=2 y=4 x=1")


def sampled(name, x, grid, mode, align_corners=False, paddings=PADDINGS):
    """In each padding mode. The points reuse the names of the sampled axes."""
    spatial = x.names[2:]

    def ours(x, grid):
        coordinates = dict(zip(spatial, grid.unstack("which")[::-1], strict=True))
        options = dict(align_corners=align_corners)
        return [x.grid_sample(coordinates, mode, padding_mode=p, **options) for p in paddings]

    def theirs(x, grid):
        return [F.grid_sample(x, grid, mode, p, align_corners) for p in paddings]

    out = "|".join([" ".join(x.names)] * len(paddings))
    return Case(f"grid_sample {mode} {name}", ours, theirs, [x, grid], out)


def scaled(x, factors, mode, **options):
    by_name = dict(zip(x.names[2:], factors, strict=True))
    return Case(
        " ".join([f"{mode} by {factors}", *options]),
        lambda x: x.interpolate(mode=mode, scale_factor=by_name, **options),
        lambda x: F.interpolate(x, scale_factor=factors, mode=mode, **options),
        [x],
    )


def lp_pooled(name, x, orders, kernel, **options):
    return Case(
        f"lp_pool {name}",
        lambda x: [x.lp_pool("t", p, kernel, **options) for p in orders],
        lambda x: [F.lp_pool1d(x, p, kernel, **options) for p in orders],
        [x],
        "|".join(["c t"] * len(orders)),
    )


def warped(theta, x):
    grid = na.affine_grid(theta, ("row", "col"), {"z": 1, "y": 3, "x": 2}, align_corners=False)
    return x.grid_sample(grid)


def warped_by_torch(theta, x):
    grid = F.affine_grid(theta, (2, 2, 1, 3, 2), align_corners=False)
    return F.grid_sample(x, grid, align_corners=False)


def attended_by_torch(q, k, v, bias):
    scores = torch.einsum("yxd,ijd->yxij", q, k) / 2 + bias[:, :, None]
    weights = scores.flatten(2).softmax(2).view_as(scores)
    return torch.einsum("yxij,ije->yxe", weights, v), weights


# Quarters land on positions, on ties between them, on borders and on the points of reflection.
_STEPS = integers("n=2 y=9 x=9 which=2", -14, 15)
QUARTERS = given(_STEPS.values / 4, "n y x which")
SCATTERED = uniform("n=2 y x which=2", -1.2, 1.2)
NONFINITE = given([[[[1, INF, 2, 3], [4, 5, 6, NAN], [-INF, 7, 8, 9]]] * 2] * 2, "n c y x")
ZEROS = given([[0.0, 0, 1, -1, 0, 2, 3], [2, 2, 0, 0, -3, 3, 1]], "c t")

CASES = [
    *(
        sampled(f"quarters, corners {corners}", IMAGE, QUARTERS, mode, corners)
        for mode in ("bilinear", "nearest", "bicubic")
        for corners in (False, True)
    ),
    sampled("volume", VOLUME, uniform("n=2 z y x which", -2, 2), "bilinear", True),
    replace(sampled("nonfinite", NONFINITE, SCATTERED, "bilinear"), gradient=False),
    replace(sampled("half", IMAGE, SCATTERED, "bilinear", paddings=["zeros"]), dtype="bfloat16"),
    Case(
        "affine_grid of a volume",
        warped,
        warped_by_torch,
        [normal("n=2 row col=4", scale=0.5), VOLUME],
        "n c z y x",
    ),
    Case(
        "affine_grid with corners",
        lambda theta: na.affine_grid(theta, ("row", "col"), {"y": 2, "x": 5}, align_corners=True),
        lambda theta: F.affine_grid(theta, (3, 1, 2, 5), True).unbind(-1)[::-1],
        [normal("n row=2 col")],
        "n y x | n y x",
    ),
    lp_pooled("zeros and ties", ZEROS, (1, 2, 4, INF, -INF), 2, ceil_mode=True),
    lp_pooled("positive", uniform("c t=7"), (0.5, 3, -2), 3, stride=2),
    replace(
        lp_pooled("nonfinite", given([[1, INF, NAN, 2, -INF, 0, -2, 1]], "c t"), (2, 3, INF), 2),
        gradient=False,
    ),
    *in_every_float(
        Case(
            "local_response_norm",
            lambda x: x.local_response_norm("c", 5, alpha=2.0, beta=0.6, k=0.5),
            lambda x: F.local_response_norm(x, 5, 2.0, 0.6, 0.5),
            [tied("n c=4 y x")],
        )
    ),
    Case(
        "upsample_nearest of two axes",
        lambda x: x.upsample_nearest(("x", "y"), (3, 2)),
        lambda x: F.interpolate(x, scale_factor=(2, 3)),
        [IMAGE],
    ),
    *(
        scaled(IMAGE, (1.7, 0.7), mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    ),
    scaled(IMAGE, (1.7, 0.7), "bicubic", antialias=True),
    # The first factor leaves its extent as it is, and the second doubles its own.
    *(scaled(IMAGE, (1.2, 2.1), mode) for mode in ("bilinear", "bicubic")),
    Case(
        "attention over images",
        lambda q, k, v: na.attention(q, k, v, feature="d", query_axis=YX, key_axis=YX, causal=True),
        lambda *xs: F.scaled_dot_product_attention(
            *(x.flatten(1, 2) for x in xs), is_causal=True
        ).unflatten(1, (3, 3)),
        [normal("n y x d", seed) for seed in range(3)],
    ),
    Case(
        "attention with a bias on some of the axes",
        lambda q, k, v, bias: na.attention(
            q, k, v, feature="d", query_axis=YX, key_axis=("i", "j"), bias=bias, need_weights=True
        ),
        attended_by_torch,
        [normal("y x d=4"), normal("i j d=4"), normal("i j e"), normal("x i")],
        "y x e | y x i j",
    ),
]

TestParity = parity_tests(CASES, eager_step=12)


@pytest.mark.parametrize("factor", [1.15, 2.1])
def test_nearest_reads_by_a_factor_that_keeps_or_doubles_the_extent(factor, run):
    """PyTorch's gradient is that of a plain copy or doubling, so ours is held to its values."""
    read = F.interpolate(torch.arange(5.0)[None, None], scale_factor=factor)[0, 0]

    def resized(x):
        return x.interpolate(scale_factor={"t": factor})

    x = t([0.0, 1, 2, 3, 4], "t")
    close(run(resized, x), read.numpy())
    close(run(na.grad(lambda x: resized(x).sum()), x), read.long().bincount(minlength=5).numpy())

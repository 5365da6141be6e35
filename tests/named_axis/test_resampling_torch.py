from dataclasses import replace

import torch.nn.functional as F

from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests


def resize(x, size, mode, name="", **options):
    """The input has the axes ``n c *spatial``."""
    shape = dict(zip(x.names[2:], size, strict=True))
    return Case(
        " ".join([mode, f"{name or x.values.shape[2:]} to {size}", *options]),
        lambda x: x.interpolate(shape, mode, **options),
        lambda x: F.interpolate(x, size, mode=mode, **options),
        [x],
    )


LINE, IMAGE, VOLUME = normal("n=2 c=2 t=7"), normal("n=1 c=2 y=5 x=6"), normal("n=1 c=2 z y=4 x=5")
LONG, ONE = normal("n=1 c=2 y=2 x=47"), normal("n=1 c=2 y=1 x=1")
NONFINITE = given([[[1, INF, 2, 3, NAN, 4, -INF]]], "n c t")

CASES = []
for mode in ["nearest", "nearest-exact", "area"]:
    CASES += [
        *in_every_float(resize(IMAGE, (10, 4), mode)),
        resize(LINE, (23,), mode),
        resize(VOLUME, (3, 1, 7), mode),
        resize(NONFINITE, (10,), mode, "nonfinite"),
    ]

for mode in ["bilinear", "bicubic"]:
    CASES += in_every_float(replace(resize(IMAGE, (8, 4), mode), second_order=True))
    CASES += [resize(IMAGE, (10, 12), mode), resize(IMAGE, (5, 6), mode), resize(ONE, (3, 2), mode)]
    for flags in [["align_corners"], ["antialias"], ["align_corners", "antialias"]]:
        options = dict.fromkeys(flags, True)
        CASES += [resize(IMAGE, (9, 4), mode, **options), resize(LONG, (1, 5), mode, **options)]

CASES += [
    resize(LINE, (3,), "linear"),
    replace(resize(LINE, (64,), "linear", align_corners=True), second_order=True),
    resize(normal("n=1 c=1 t=300"), (701,), "linear"),
    resize(VOLUME, (5, 2, 10), "trilinear"),
    resize(VOLUME, (5, 1, 5), "trilinear", align_corners=True),
    resize(integers("n=1 c y x", 0, 255, dtype="uint8"), (5, 6), "nearest", "bytes"),
    Case(
        "upsample_nearest",
        lambda x: x.upsample_nearest("c", 3),
        lambda x: x.repeat_interleave(3, 1),
        [LINE],
    ),
    Case(
        "resample_bilinear",
        lambda x: x.resample_bilinear("t", 10),
        lambda x: F.interpolate(x, 10, mode="linear"),
        [LINE],
    ),
    Case(
        "resample_bicubic",
        lambda x: x.resample_bicubic("y", 7),
        lambda x: F.interpolate(x, (7, 6), mode="bicubic"),
        [IMAGE],
    ),
]

TestParity = parity_tests(CASES, eager_step=7)

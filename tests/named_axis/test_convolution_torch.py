from dataclasses import replace

import pytest
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, normal, parity_tests

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")


def convolution(op, name, x, weight, bias=None, **options):
    """The input has the axes ``n c *spatial``, and the weight ``o`` and ``i`` in either order."""
    inputs = [normal(each) if isinstance(each, str) else each for each in (x, weight, bias) if each]
    spatial = inputs[0].names[2:]
    theirs = getattr(F, f"{op}{len(spatial)}d")
    return Case(
        f"{op} {name}",
        lambda x, w, b=None: getattr(na, op)(x, w, spatial, "i", "o", b, channel="c", **options),
        lambda *operands: theirs(*operands, **options),
        inputs,
        " ".join(("n", "o", *spatial)),
    )


def conv(*arguments, **options):
    return convolution("conv", *arguments, **options)


def transposed(*arguments, **options):
    return convolution("conv_transpose", *arguments, **options)


def twice(case):
    """The case with second derivatives: by the input, and again by the weight."""
    x, weight, *bias = case.inputs
    swapped = Case(
        f"{case.name} by weight",
        lambda w, x, *b: case.ours(x, w, *b),
        lambda w, x, *b: case.theirs(x, w, *b),
        [weight, x, *bias],
        case.out,
    )
    return [replace(each, second_order=True) for each in (case, swapped)]


LINE, IMAGE, VOLUME = "n=2 c=4 t=9", "n=2 c=4 y=5 x=6", "n=2 c=2 z y=4 x=5"
UNEVEN = dict(stride=(2, 3), padding=(1, 2), dilation=(2, 1))
WIDE_WEIGHT = normal("o=16 i=16 y x", scale=0.2)
NONFINITE = given([[[1, 2, INF, 3, 4, 5, 6], [1, 2, 3, 4, NAN, 5, -INF]]], "n c t")

CASES = [
    *in_every_float(conv("dense", IMAGE, "o i=4 y x", "o", padding=1)),
    *twice(conv("dense strided", LINE, "o i=4 t", stride=2, padding=1, dilation=2)),
    conv("dense uneven", IMAGE, "o i=4 y=2 x", **UNEVEN),
    conv("dense volume", VOLUME, "o i=2 z=2 y x=2", "o", stride=(1, 2, 2), padding=(1, 0, 1)),
    conv("pointwise with gaps", IMAGE, "o i=4 y=1 x=1", stride=3),
    conv("same with an even kernel", IMAGE, "o i=4 y=2 x=4", padding="same", dilation=(3, 1)),
    conv("valid over everything", IMAGE, "o i=4 y=5 x=6", padding="valid"),
    conv("padded beyond the kernel", LINE, "o i=4 t=2", padding=4, stride=3),
    conv("of ones", "n=1 c=1 y=1 x=1", "o=1 i=1 y=1 x=1", "o=1"),
    conv("of no examples", "n=0 c=4 t=5", "o i=4 t"),
    replace(conv("dense nonfinite", NONFINITE, "o i=2 t=2"), gradient=False),
    *in_every_float(conv("small images", "n=2 c=16 y=4 x=5", WIDE_WEIGHT, "o=16", padding=1)),
    *twice(conv("small and strided", "n=1 c=16 t=3", "o=16 i=16 t=1", stride=2)),
    conv("small and uneven", "n=2 c=16 y=4 x=5", WIDE_WEIGHT, **UNEVEN),
    conv("one pixel", "n=2 c=16 y=1 x=1", WIDE_WEIGHT, padding=1),
    conv(
        "taps that read only padding",
        "n=2 c=16 y=2 x=1",
        WIDE_WEIGHT,
        stride=2,
        padding=(1, 4),
        dilation=(1, 3),
    ),
    conv("windows that read only padding", "n=2 c=16 t=1", "o=16 i=16 t=2", stride=9, padding=4),
    conv("in several runs of examples", "n=6 c=2 t=400", "o=2 i=2 t", padding=1),
    conv("grouped", IMAGE, "o=6 i=2 y=2 x", "o=6", groups=2, **UNEVEN),
    *in_every_float(conv("depthwise", IMAGE, "o=4 i=1 y x", "o=4", groups=4, padding=1)),
    *twice(conv("depthwise strided", LINE, "o=4 i=1 t", groups=4, stride=2, padding=1)),
    conv("depthwise multiplier", IMAGE, "o=8 i=1 y=2 x", "o=8", groups=4, **UNEVEN),
    conv("depthwise volume", VOLUME, "o=2 i=1 z=2 y x=2", groups=2, padding="same"),
    conv("depthwise padded beyond the kernel", LINE, "o=4 i=1 t=2", groups=4, padding=4, stride=3),
    conv("depthwise with gaps", LINE, "o=4 i=1 t=1", groups=4, stride=5),
    conv("depthwise large", IMAGE, "o=4 i=1 y=8 x=7", groups=4, padding=3),
    conv("depthwise long", "n=2 c=2 t=150", "o=2 i=1 t=83", groups=2, stride=2, padding=5),
    conv("depthwise in many groups", "n=2 c=8 t=7", "o=8 i=1 t", groups=8, stride=2),
    conv("in wide groups", "n=2 c=6 t=7", "o=8 i=3 t", "o=8", groups=2, padding=1),
    conv("patches with a remainder", "n=2 c=2 y=5 x=7", "o i=2 y=2 x", "o", stride=(2, 3)),
    conv("depthwise of no examples", "n=0 c=4 t=5", "o=4 i=1 t", groups=4),
    conv("depthwise nonfinite", NONFINITE, "o=2 i=1 t=2", groups=2, stride=2, padding=1),
    *in_every_float(
        transposed("dense", IMAGE, "i=4 o y x", "o", stride=2, padding=1, output_padding=1)
    ),
    *twice(transposed("line", "n=2 c=2 t=4", "i=2 o t", stride=3, dilation=2, output_padding=2)),
    transposed("cropping beyond the kernel", LINE, "i=4 o t=2", stride=2, padding=4),
    transposed("output padding within the dilation", LINE, "i=4 o t", dilation=3, output_padding=2),
    transposed("grouped", IMAGE, "i=4 o y=2 x", "o=6", groups=2, **UNEVEN),
    transposed("depthwise", LINE, "i=4 o=1 t", groups=4, stride=2),
    transposed("patches", IMAGE, "i=4 o y=2 x", stride=(2, 4), padding=1, output_padding=1),
    transposed("volume", VOLUME, "i=2 o z=2 y x=2", stride=(1, 2, 2), padding=(1, 0, 1)),
    transposed("of one position", "n=1 c=2 t=1", "i=2 o t", stride=2),
    replace(transposed("nonfinite", NONFINITE, "i=2 o t=2", stride=3), gradient=False),
    Case(
        "conv2d with options by name",
        lambda x, w: x.conv2d(w, ("x", "y"), "c", "o", None, {"y": 2}, {"x": 1}, None),
        lambda x, w: F.conv2d(x, w, None, (2, 1), (0, 1)),
        [normal("c y=5 x=5"), normal("o c y x")],
        "o y x",
    ),
    Case(
        "depthwise conv passes other axes through",
        lambda x, w: x.conv(w, "t", "i", "c", channel="c", groups=3),
        lambda x, w: F.conv1d(x.flatten(0, 1), w, groups=3).unflatten(0, (3, 3)),
        [normal("a b c t=5"), normal("c i=1 t")],
        shuffle=False,
    ),
]

TestParity = parity_tests(CASES, eager_step=7)

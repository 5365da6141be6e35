import torch
import torch.nn.functional as F

from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests


def unfold(name, x, size, step=1, dilation=1):
    span = (size - 1) * dilation + 1
    return Case(
        f"unfold {name}",
        lambda x: x.unfold("t", "tap", size, step, dilation),
        lambda x: x.unfold(1, span, step)[..., ::dilation],
        [x],
        "a t tap",
    )


def fold(name, x, extent, step=1, dilation=1):
    return Case(
        f"fold {name}",
        lambda x: x.fold("t", "tap", extent, step, dilation),
        lambda x: F.fold(x, (1, extent), (1, x.shape[1]), (1, dilation), 0, (1, step))[:, 0, 0],
        [x],
        "a t",
    )


def unfold2d(name, x, kernel, **options):
    return Case(
        f"unfold2d {name}",
        lambda x: x.unfold2d("c", ("y", "x"), "patch", kernel, **options).merge(("y", "x"), "at"),
        lambda x: F.unfold(x, kernel, **options),
        [x],
        "n patch at",
    )


LINE, IMAGE = normal("a t=8"), normal("n=2 c y=5 x=6")

CASES = [
    *in_every_float(unfold("overlapping", LINE, 3)),
    unfold("with gaps and a remainder", LINE, 2, 4),
    unfold("dilated", LINE, 3, 2, 2),
    unfold("of the whole axis", LINE, 8),
    unfold("of one", normal("a t=1"), 1),
    unfold("ints", integers("a t=5", -9, 9), 2),
    unfold("nonfinite", given([[1, INF, NAN, -INF, 2]], "a t"), 2),
    *in_every_float(fold("overlapping", normal("a tap t=6"), 8)),
    fold("with gaps and a remainder", normal("a tap=2 t=2"), 8, 4),
    fold("dilated", normal("a tap t=2"), 8, 2, 2),
    fold("nonfinite", given([[[1, INF, 2], [3, 4, NAN]]], "a tap t"), 4),
    *in_every_float(unfold2d("padded", IMAGE, 3, padding=1)),
    unfold2d("strided and dilated", IMAGE, (2, 3), stride=(3, 2), padding=(0, 2), dilation=(1, 2)),
    unfold2d("mostly padding", normal("n=1 c=1 y=1 x=1"), 1, stride=3, padding=2),
    Case(
        "unfold2d over one axis",
        lambda x: x.unfold2d("c", "t", "patch", 3, stride=2),
        lambda x: F.unfold(x[:, None], (1, 3), stride=2),
        [normal("c t=8")],
        "patch t",
    ),
    Case(
        "unfold2d over three axes",
        lambda x: x.unfold2d("c", ("z", "y", "x"), "patch", 2),
        lambda x: torch.einsum(
            "czyxijk->cijkzyx", x.unfold(1, 2, 1).unfold(2, 2, 1).unfold(3, 2, 1)
        ).flatten(0, 3),
        [normal("c z y x")],
        "patch z y x",
    ),
]

TestParity = parity_tests(CASES, eager_step=7)

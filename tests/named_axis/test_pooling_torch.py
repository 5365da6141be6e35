from dataclasses import replace

import numpy as np
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests, tied


def pool(op, name, x, *arguments, **options):
    """The input has the axes ``n c *spatial``."""
    spatial = x.names[2:]
    ours_only = {"skip_nonfinite": False} if op == "adaptive_max_pool" else {}
    return Case(
        f"{op} {name}",
        lambda x: getattr(na, op)(x, spatial, *arguments, **options, **ours_only),
        lambda x: getattr(F, f"{op}{len(spatial)}d")(x, *arguments, **options),
        [x],
        "|".join([" ".join(x.names)] * (1 + options.get("return_indices", False))),
    )


def max_pool(*arguments, **options):
    return pool("max_pool", *arguments, **options, return_indices=True)


def avg_pool(*arguments, **options):
    return pool("avg_pool", *arguments, **options)


def adaptive_avg(*arguments):
    return pool("adaptive_avg_pool", *arguments)


def adaptive_max(*arguments):
    return pool("adaptive_max_pool", *arguments, return_indices=True)


def unpool(name, x, indices, output):
    spatial = x.names[2:]
    ours, theirs = (getattr(library, f"max_unpool{len(spatial)}d") for library in (na, F))
    return Case(
        f"max_unpool {name}",
        lambda x, indices: ours(x, spatial, indices, output),
        lambda x, indices: theirs(x, indices, 2, output_size=output),
        [x, indices],
    )


def twice(case):
    return replace(case, second_order=True)


def drawn_from(values, spec):
    picks = integers(spec, 0, len(values))
    return given(np.array(values)[picks.values], " ".join(picks.names))


LINE, IMAGE, VOLUME = "n=2 c=2 t=11", "n=1 c=2 y=9 x=10", "n=1 c=2 z=4 y=5 x=6"
NONFINITE = drawn_from([NAN, INF, -INF, -INF, 0, 1, 1, 2], IMAGE)
BOTTOM, ONE = drawn_from([-INF], IMAGE), normal("n=1 c=1 y=1 x=1")

EVEN = "n=2 c=2 y=4 x=6"

CASES = [
    *in_every_float(twice(max_pool("halving", tied(EVEN), 2))),
    max_pool("halving nonfinite", drawn_from([NAN, INF, -INF, -INF, 0, 1], EVEN), 2),
    max_pool("halving a volume", tied("n=1 c=2 z=4 y=4 x=4"), 2),
]
for path, window in {
    "tiled": dict(kernel=2),
    "overlapping": dict(kernel=3, stride=2, padding=1),
    "large": dict(kernel=(8, 7), stride=(2, 3), padding=(4, 2)),
}.items():
    kernel = window.pop("kernel")
    CASES += [
        *in_every_float(twice(max_pool(path, tied(IMAGE), kernel, **window))),
        max_pool(f"{path} nonfinite", NONFINITE, kernel, **window),
        max_pool(f"{path} of -inf", BOTTOM, kernel, **window, ceil_mode=True),
        max_pool(f"{path} ints", integers(IMAGE, -9, 0), kernel, **window),
        *in_every_float(twice(avg_pool(path, normal(IMAGE), kernel, **window))),
        avg_pool(f"{path} nonfinite", NONFINITE, kernel, **window),
        avg_pool(f"{path} ceil", normal(IMAGE), kernel, **window, ceil_mode=True),
        avg_pool(
            f"{path} not counting padding",
            normal(IMAGE),
            kernel,
            **window,
            ceil_mode=True,
            count_include_pad=False,
        ),
    ]

CASES += [
    pool("max_pool", "without indices", tied(LINE), 3, 1),
    max_pool("with gaps", tied(LINE), 2, 4, dilation=2, ceil_mode=True),
    max_pool("dilated", tied(IMAGE), (3, 2), (1, 2), padding=1, dilation=(2, 3)),
    max_pool("dilated of -inf", BOTTOM, 3, 1, padding=1, dilation=2),
    max_pool("large dilated", tied("n=1 c=2 y=17 x=9"), 8, 1, padding=3, dilation=(2, 1)),
    max_pool("long stride", tied("n=1 c=2 t=130"), 2, 60),
    max_pool("last window in the padding", tied("n=1 c=2 t=5"), 2, padding=1, ceil_mode=True),
    max_pool("volume", tied(VOLUME), (2, 3, 2), (1, 2, 2), padding=(1, 1, 0)),
    max_pool("large volume", tied(VOLUME), 4, 1, padding=1),
    max_pool("of one", ONE, 3, padding=1),
    avg_pool("line with gaps", normal(LINE), 2, 4, padding=1, ceil_mode=True),
    avg_pool("volume", normal(VOLUME), (2, 3, 2), (1, 2, 2), padding=(1, 1, 0)),
    avg_pool("with a divisor", normal(IMAGE), 3, 2, divisor_override=-2),
    avg_pool("of one", ONE, 3, padding=1),
    *in_every_float(twice(adaptive_avg("uneven", normal(IMAGE), (4, 3)))),
    adaptive_avg("even", normal(IMAGE), (3, 1)),
    adaptive_avg("wide bins", normal("n=1 c=2 t=41"), 3),
    adaptive_avg("growing", normal(VOLUME), (7, 5, 12)),
    adaptive_avg("nonfinite", NONFINITE, (7, 6)),
    adaptive_avg("of one", ONE, 2),
    *in_every_float(twice(adaptive_max("uneven", tied(IMAGE), (4, 3)))),
    adaptive_max("line", tied(LINE), 1),
    adaptive_max("growing", tied(VOLUME), (7, 5, 4)),
    adaptive_max("nonfinite", NONFINITE, (4, 6)),
    adaptive_max("of -inf", BOTTOM, (4, 6)),
    adaptive_max("of one", ONE, 2),
    *in_every_float(
        unpool("line", normal("n=1 c=2 t"), given([[[1, 2, 5], [4, 0, 3]]], "n c t"), (6,))
    ),
    twice(unpool("repeated", normal("n=2 c y x"), integers("n=2 c y x", 0, 6), (6, 7))),
    unpool("volume", normal("n=1 c z=1 y x"), integers("n=1 c z=1 y x", 0, 72), (2, 6, 6)),
]

TestParity = parity_tests(CASES, eager_step=7)

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from named_axis import losses
from tests.parity import (
    Case,
    bools,
    constant,
    given,
    in_every_float,
    integers,
    normal,
    parity_tests,
    tied,
    uniform,
)

X, Y, Z = (normal("n c", seed) for seed in range(3))
TIES = [tied("n=9 c", seed) for seed in range(3)]
P, WEIGHT = uniform("n c", 0.05, 0.95), constant(uniform("n c", seed=1))
TARGET = constant(uniform("n c", 0, 1, seed=2))
COUNTS = constant(integers("n c", 0, 5, dtype=np.float32))
LISTED = given([[2, -1, 1], [0, 0, 1], [-1, 0, 0]], "n k")


def signs(spec):
    x = bools(spec)
    return replace(x, values=np.where(x.values, 1, -1).astype(np.float32), constant=True)


def both(ours, theirs, inputs, *axis, out=None, weighted=False, **options):
    """A loss and PyTorch's with the same options. A last input is ``weight=`` if ``weighted``."""

    def side(f, extra, reduction):
        def call(*args):
            weight = {"weight": args[-1]} if weighted else {}
            return f(
                *args[: len(args) - weighted], *extra, **weight, **options, reduction=reduction
            )

        return call

    name = f"{ours} {options} {[x.names + x.values.shape for x in inputs]}"
    cases = [
        Case(
            f"{name} {reduction}",
            side(getattr(losses, ours), axis, reduction),
            side(theirs, (), reduction),
            inputs,
            (out or ("n" if axis else None)) if reduction == "none" else "",
        )
        for reduction in ("none", "mean")
    ]
    return cases


def gaussian(x, y, var, **options):
    return F.gaussian_nll_loss(x, y, var, **options)


def gap(a, b):
    return (a - b).abs().sum("c" if hasattr(a, "to_list") else -1)


CASES = [
    *both("squared_error", F.mse_loss, [X, Y]),
    *both("squared_error", F.mse_loss, [X, Y, WEIGHT], weighted=True),
    *both("absolute_error", F.l1_loss, TIES[:2]),
    *both("absolute_error", F.l1_loss, [X, Y, WEIGHT], weighted=True),
    *both("huber_loss", F.huber_loss, TIES[:2]),
    *both("huber_loss", F.huber_loss, [X, Y, WEIGHT], weighted=True, delta=0.7),
    *both("smooth_l1_loss", F.smooth_l1_loss, [X, Y], beta=0.7),
    *both("smooth_l1_loss", F.smooth_l1_loss, TIES[:2], beta=0.0),
    *both("poisson_nll_loss", F.poisson_nll_loss, [X, COUNTS]),
    *both("poisson_nll_loss", F.poisson_nll_loss, [P, COUNTS], log_input=False, full=True),
    *both("gaussian_nll_loss", gaussian, [X, TARGET, P], eps=0.4, full=True),
    *both("binary_cross_entropy", F.binary_cross_entropy, [P, TARGET, WEIGHT], weighted=True),
    *both(
        "binary_cross_entropy",
        F.binary_cross_entropy,
        [given([0.0, 0, 1, 1, 1e-30]), given([0.0, 1, 0, 1, 1], constant=True)],
    ),
    *both(
        "binary_cross_entropy_with_logits",
        lambda x, y, p, **k: F.binary_cross_entropy_with_logits(x, y, pos_weight=p, **k),
        [normal("n c", scale=30), TARGET, constant(uniform("c")), WEIGHT],
        weighted=True,
    ),
    *both("soft_margin_loss", F.soft_margin_loss, [X, signs("n c")]),
    *both(
        "multilabel_soft_margin_loss",
        F.multilabel_soft_margin_loss,
        [X, TARGET, constant(uniform("c"))],
        "c",
        weighted=True,
    ),
    *both("margin_ranking_loss", F.margin_ranking_loss, [*TIES[:2], signs("n=9 c")], margin=1),
    *both("hinge_embedding_loss", F.hinge_embedding_loss, [TIES[0], signs("n=9 c")]),
    *both("cosine_embedding_loss", F.cosine_embedding_loss, [X, Y, signs("n")], "c", margin=-0.3),
    *both(
        "cosine_embedding_loss",
        F.cosine_embedding_loss,
        [
            given([[1.0, 0], [1e-7, 0]], "n c"),
            given([[0.0, 1], [1, 1]], "n c"),
            given([-1, 1], "n"),
        ],
        "c",
    ),
    *both("triplet_margin_loss", F.triplet_margin_loss, [X, Y, Z], "c"),
    *both("triplet_margin_loss", F.triplet_margin_loss, TIES, "c", p=1, eps=0, swap=True),
    *both("multi_margin_loss", F.multi_margin_loss, [TIES[0], integers("n=9", 0, 3)], "c"),
    *both(
        "multi_margin_loss",
        F.multi_margin_loss,
        [X, integers("n", 0, 3), constant(uniform("c"))],
        "c",
        weighted=True,
        p=2,
        margin=2.0,
    ),
    Case(
        "multi_margin_loss one-hot",
        lambda x, y: losses.multi_margin_loss(x, y.one_hot("c", 3), "c"),
        lambda x, y: F.multi_margin_loss(x, y, reduction="none"),
        [X, integers("n", 0, 3)],
        "n",
    ),
    Case(
        "multi_label_margin_loss listed",
        lambda x, y: losses.multi_label_margin_loss(x, y, "c", label_axis="k"),
        lambda x, y: F.multilabel_margin_loss(x, y, reduction="none"),
        [X, LISTED],
        "n",
    ),
    Case(
        "multi_label_margin_loss listed, repeated and at the hinge",
        lambda x, y: losses.multi_label_margin_loss(x, y, "c", label_axis="k"),
        lambda x, y: F.multilabel_margin_loss(x, F.pad(y, (0, 4), value=-1), reduction="none"),
        [tied("n=9 c=7"), integers("n=9 k=3", -1, 4)],
        "n",
    ),
    Case(
        "multi_label_margin_loss multi-hot at the hinge",
        lambda x, y: losses.multi_label_margin_loss(x, y, "c"),
        lambda x, y: F.multilabel_margin_loss(
            x, torch.where(y, torch.arange(7), -1).sort(descending=True).values, reduction="none"
        ),
        [tied("n=9 c=7"), bools("n=9 c=7")],
        "n",
    ),
    Case(
        "triplet with a distance",
        lambda *xs: losses.triplet_margin_with_distance_loss(*xs, 2.0, True, gap),
        lambda *xs: F.triplet_margin_with_distance_loss(
            *xs, distance_function=gap, margin=2.0, swap=True, reduction="none"
        ),
        [X, Y, Z],
        "n",
    ),
    *(
        Case(
            f"kl_div_loss {log}",
            lambda x, y, log=log: (
                losses.kl_div_loss(x, y, log),
                losses.kl_div_loss(x, y, log, reduction="batchmean", batch_axis="n"),
            ),
            lambda x, y, log=log: [
                F.kl_div(x, y, log_target=log, reduction=how) for how in ("none", "batchmean")
            ],
            [X, COUNTS],
            "n c|",
        )
        for log in (False, True)
    ),
    *in_every_float(
        Case(
            "binary_cross_entropy",
            losses.binary_cross_entropy,
            lambda x, y: F.binary_cross_entropy(x, y, reduction="none"),
            [P, TARGET],
            second_order=True,
        )
    ),
    *in_every_float(both("huber_loss", F.huber_loss, [X, Y])[1]),
]

TestParity = parity_tests(CASES)

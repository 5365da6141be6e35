"""The large-vocabulary losses and CTC."""

import pytest
import torch
import torch.nn.functional as F

from named_axis import losses
from named_axis.kernels import tuning
from named_axis.kernels.cpu.vocabularies import vocabulary_in_chunks
from tests.parity import (
    Case,
    constant,
    given,
    in_every_float,
    integers,
    normal,
    parity_tests,
    uniform,
)


@pytest.fixture(autouse=True)
def _small_chunks():
    """Chunks of 128 classes, so that 300 take three, the last overlapping."""
    with tuning.force(vocabulary_in_chunks, block=1):
        yield


def linear(classes, reduction, full=False, **options):
    labels = given([classes - 1, -100, 0, classes // 2, classes * 2 // 3], "n")
    inputs = [normal("n=5 e"), normal(f"v={classes} e"), labels]
    if full:
        inputs += [normal(f"v={classes}"), constant(uniform(f"v={classes}"))]
    shared = dict(reduction=reduction, label_smoothing=0.2 if full else 0.0)

    def ours(x, w, y, bias=None, weight=None):
        return losses.linear_cross_entropy_with_logits(x, w, bias, "e", y, "v", weight, **shared)

    def theirs(x, w, y, bias=None, weight=None):
        return F.cross_entropy(F.linear(x, w, bias), y, weight, **shared)

    out = "n" if reduction == "none" else ""
    return Case(f"linear {classes} {reduction} {full}", ours, theirs, inputs, out, **options)


def adaptive_ours(x, y, head, bias, *tails):
    pairs = [tails[:2], tails[2:]]
    return losses.adaptive_log_softmax_with_loss(x, "e", y, head, bias, pairs, [2, 5], 9, 2.0)


def adaptive_theirs(x, y, *weights):
    module = torch.nn.AdaptiveLogSoftmaxWithLoss(4, 9, [2, 5], 2.0, head_bias=True)
    state = dict(zip(module.state_dict(), weights, strict=True))
    return torch.func.functional_call(module, state, (x, y))


def ctc(reduction, frames=(7, 4, 5, 0), **options):
    lengths = [3, 0, 3, 0]
    labels = given([[1, 3, 3], [9, 9, 9], [1, 1, 1], [0, 0, 0]], "n k")

    def ours(x, y):
        extra = dict(input_lengths=frames, target_lengths=lengths, reduction=reduction)
        return losses.ctc_loss(x.log_softmax("c"), "t", "c", y, 2, **extra, **options)

    def theirs(x, y):
        return F.ctc_loss(x.log_softmax(2), y % 4, frames, lengths, 2, reduction, **options)

    out = "n" if reduction == "none" else ""
    return Case(f"ctc {reduction} {options}", ours, theirs, [normal("t=7 n=4 c=4"), labels], out)


def true_ctc(x, y):
    """PyTorch's gradient assumes a log_softmax before it, and so has ``exp(x)`` too much."""
    surplus = x.exp().sum((0, 2))
    return F.ctc_loss(x, y, [7] * 3, [2] * 3, reduction="none") - (surplus - surplus.detach())


CASES = [
    *in_every_float(linear(300, "none", full=True, second_order=True)),
    *(linear(300, how, full) for how in ("mean", "sum") for full in (False, True)),
    linear(1, "none"),
    linear(256, "none"),
    Case(
        "linear with several heads and row axes",
        lambda x, w, y: losses.linear_cross_entropy_with_logits(x, w, None, "e", y, "v"),
        lambda x, w, y: F.cross_entropy(torch.einsum("nte,hve->nvth", x, w), y, reduction="none"),
        [normal("n t e"), normal("h v e"), integers("n t h", 0, 3)],
        "n t h",
    ),
    Case(
        "linear with probabilities",
        lambda x, w, b, y: losses.linear_cross_entropy_with_logits(x, w, b, "e", y, "v"),
        lambda x, w, b, y: F.cross_entropy(F.linear(x, w, b), y, reduction="none"),
        [normal("n e"), normal("v e"), normal("v"), constant(uniform("n v", 0, 1))],
        "n",
    ),
    Case(
        "adaptive",
        adaptive_ours,
        adaptive_theirs,
        [
            normal("n=6 e=4"),
            given([0, 1, 2, 4, 5, 8], "n"),
            *map(normal, ["head=4 e=4", "head=4", "h=2 e=4", "v h=2", "h=1 e=4", "v=4 h=1"]),
        ],
        "n|",
    ),
    ctc("none"),
    *in_every_float(
        Case(
            "ctc of bare log-probabilities",
            lambda x, y: losses.ctc_loss(x, "t", "c", y, reduction="none"),
            true_ctc,
            [normal("t=7 n c"), integers("n k=2", 1, 3)],
            "n",
        )
    ),
    ctc("mean"),
    ctc("sum", frames=(7, 4, 4, 0), zero_infinity=True),
    Case(
        "ctc with lists",
        lambda x: losses.ctc_loss(x.log_softmax("c"), "t", "c", [[1, 2], [], [2]]),
        lambda x: F.ctc_loss(x.log_softmax(2), torch.tensor([1, 2, 2]), [3] * 3, [2, 0, 1]),
        [normal("t n c")],
        "",
    ),
]

TestParity = parity_tests(CASES)

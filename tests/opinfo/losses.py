"""Losses. PyTorch takes the mean by default, and has the classes second."""

from functools import partial

import numpy as np

import named_axis as na
from named_axis import losses
from tests.opinfo.positional import aligned, at_least_1d, axes_of, names_for, renamed
from tests.opinfo.registry import Departure, translates


def averaged(loss, *args, reduction="mean", **options):
    return loss(*args, reduction=reduction, **options)


def require_classes(x):
    if not x.ndim:
        raise Departure("a margin over fewer than two classes is outside the specified domain")


def by_class(x, target):
    """The class axis, and the target under the names of ``x``."""
    axis = axes_of(x)[min(1, x.ndim - 1)]
    rows = [name for name in axes_of(x) if name != axis]
    return axis, target if target.ndim == x.ndim else renamed(target, rows)


def per_class(weight, axis):
    return None if weight is None else renamed(weight, [axis])


translates("F.mse_loss")(partial(averaged, losses.squared_error))
translates("F.l1_loss")(partial(averaged, losses.absolute_error))
translates("F.huber_loss")(partial(averaged, losses.huber_loss))
translates("F.smooth_l1_loss")(partial(averaged, losses.smooth_l1_loss))
translates("F.poisson_nll_loss", constant=[1])(partial(averaged, losses.poisson_nll_loss))
translates("F.binary_cross_entropy", constant=[1, "weight"])(
    partial(averaged, losses.binary_cross_entropy)
)


@translates("F.gaussian_nll_loss", constant=[1])
def gaussian_nll_loss(x, target, var, **options):
    if var.ndim < x.ndim:  # It lacks the last axis, where broadcasting would leave out the first.
        var = renamed(var, axes_of(x)[:-1])
    return averaged(losses.gaussian_nll_loss, *aligned(x, target, var), **options)


@translates("F.binary_cross_entropy_with_logits", constant=[1, "weight", "pos_weight"])
def binary_cross_entropy_with_logits(x, target, weight=None, pos_weight=None, **options):
    operands = aligned(x, target, pos_weight, weight)
    return averaged(losses.binary_cross_entropy_with_logits, *operands, **options)


@translates("F.multilabel_soft_margin_loss", constant=[1, "weight"])
def multilabel_soft_margin_loss(x, target, weight=1):
    """The samples' targets are not probabilities. The loss is linear in them, so they can weigh."""
    loss = partial(averaged, losses.multilabel_soft_margin_loss, x, axis="j")
    yes, no = na.ones_like(x), na.zeros_like(x)
    return loss(yes, weight=weight * target) + loss(no, weight=weight * (1 - target))


def class_loss(loss, x, target, weight=None, **options):
    axis, target = by_class(x, target)
    return averaged(loss, x, target, axis, per_class(weight, axis), **options)


translates("F.cross_entropy", constant=[1, "weight"])(partial(class_loss, losses.cross_entropy))
translates("F.nll_loss", constant=[1, "weight"])(partial(class_loss, losses.nll_loss))


@translates("F.kl_div", constant=[1])
def kl_div(x, target, reduction="mean", log_target=False):
    batch = axes_of(x)[0] if reduction == "batchmean" else None
    return losses.kl_div_loss(x, target, log_target, reduction=reduction, batch_axis=batch)


@translates(
    "F.linear_cross_entropy F.linear_cross_entropy.chunked F.linear_cross_entropy.chunked_none",
    constant=[2, "weight"],
)
def linear_cross_entropy(x, matrix, target, linear_bias=None, weight=None, options=None, **rest):
    """``options`` only says how PyTorch is to cut up the work."""
    batch, outputs = ["a"] * (x.ndim - 1), names_for(matrix.ndim - 1)
    axis, *heads = outputs
    soft = target.ndim == len(batch) + len(outputs)
    return averaged(
        losses.linear_cross_entropy_with_logits,
        renamed(x, [*batch, "in"]),
        renamed(matrix, [*outputs, "in"]),
        None if linear_bias is None else renamed(linear_bias, outputs),
        "in",
        renamed(target, [*batch, *(outputs if soft else heads)]),
        axis,
        per_class(weight, axis),
        **rest,
    )


@translates("F.margin_ranking_loss", constant=[2])
def margin_ranking_loss(x, other, target, **options):
    """The samples' targets are not signs, so their size goes into the scores."""
    scores = x * abs(target), other * abs(target)
    return averaged(losses.margin_ranking_loss, *scores, target.sign(), **options)


@translates("F.soft_margin_loss", constant=[1])
def soft_margin_loss(x, target, **options):
    """The size of a target goes into the score, as for ``margin_ranking_loss``."""
    return averaged(losses.soft_margin_loss, x * abs(target), target.sign(), **options)


@translates("F.hinge_embedding_loss", on_host=[1])
def hinge_embedding_loss(x, target, **options):
    if (np.abs(target) != 1).any():
        raise Departure("a target other than 1 and -1 is outside the specified domain")
    return averaged(losses.hinge_embedding_loss, x, na.Tensor(target, axes_of(x)), **options)


@translates("F.cosine_embedding_loss", constant=[2])
def cosine_embedding_loss(x, other, target, **options):
    target = renamed(target, axes_of(x)[:-1])
    return averaged(losses.cosine_embedding_loss, x, other, target, "j", **options)


translates("F.triplet_margin_loss")(partial(averaged, losses.triplet_margin_loss, axis="j"))


@translates("F.triplet_margin_with_distance_loss")
def triplet_margin_with_distance_loss(*points, distance_function, **options):
    p, eps = distance_function.norm, distance_function.eps
    distance = partial(na.pairwise_distance, axis="j", p=p, eps=eps)
    return averaged(losses.triplet_margin_with_distance_loss, *points, distance=distance, **options)


@translates("F.multi_margin_loss", constant=["weight"])
def multi_margin_loss(x, target, **options):
    require_classes(x)
    target = renamed(target, ["i"]) if x.ndim == 2 else at_least_1d(target).squeeze("j")
    return averaged(losses.multi_margin_loss, x, target, "j", **options)


@translates("F.multilabel_margin_loss")
def multilabel_margin_loss(x, target, **options):
    require_classes(x)
    target = target.rename("j", "label")
    return averaged(losses.multi_label_margin_loss, x, target, "j", label_axis="label", **options)


@translates("F.ctc_loss", in_float64=True, before=lambda x: x.log_softmax(2))
def ctc_loss(x, target, input_lengths, target_lengths, **options):
    """PyTorch's gradient is only right through a ``log_softmax``."""
    lengths = {
        name: each if isinstance(each, list) else renamed(each, ["i"])
        for name, each in dict(input_lengths=input_lengths, target_lengths=target_lengths).items()
    }
    target = target.rename("j", "label")
    return losses.ctc_loss(x.log_softmax("j"), "h", "j", target, **lengths, **options)

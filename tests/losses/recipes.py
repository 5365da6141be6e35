"""A call of every loss and metric, and one more for each form of target that it takes."""

import named_axis as na
from named_axis import losses
from named_axis.core import registry
from tests.calls import Input, Recipe, index, mask, positive, probability, sign

LOSSES = {
    name: op.function for op in registry.all_ops() if op.namespace == "losses" for name in op.names
}

X, OTHER, ROW = Input("n c"), Input("c n"), Input("c")
PROBABILITIES, WEIGHT = Input("c n", probability), Input("c", positive)
LABELS, SIGNS, KEEP = Input("n", index), Input("n", sign), Input("n", mask)


def _each(names, *args, **kwargs):
    return [Recipe(LOSSES[name], *args, **kwargs) for name in names.split()]


def _reducing(recipe):
    return recipe.exempt(extra_axis="It reduces over every axis.")


def _fixed(axes):
    return Input(axes, extra="never")


def _not_blank(rng, shape):
    return index(rng, shape) % 3 + 1


def _distance(a, b):
    return na.pairwise_distance(a, b, "c", p=1)


REGRESSION = [
    *_each("squared_error absolute_error huber_loss", X, OTHER, weight=WEIGHT),
    Recipe(losses.smooth_l1_loss, X, ROW, mask=KEEP),
    Recipe(losses.poisson_nll_loss, X, Input("c n", positive), full=True),
    Recipe(losses.gaussian_nll_loss, X, OTHER, Input("n", positive)),
    _reducing(Recipe(losses.squared_error, X, OTHER, weight=WEIGHT, mask=KEEP, reduction="mean")),
]

CLASSES = [
    Recipe(losses.cross_entropy, X, LABELS, "c", WEIGHT, 1, label_smoothing=0.25),
    Recipe(losses.cross_entropy, X, PROBABILITIES, "c", weight=WEIGHT, mask=KEEP),
    Recipe(losses.nll_loss, Input("n c t"), Input("t n", index), "c", mask=Input("t n", mask)),
    Recipe(losses.kl_div_loss, X, PROBABILITIES),
    _reducing(
        Recipe(
            losses.kl_div_loss, X, PROBABILITIES, reduction="batchmean", batch_axis="n", mask=KEEP
        )
    ),
]


def _focal(torch, x, targets, alpha):
    """torchvision's formula."""
    targets, alpha = targets.detach().T, alpha.detach()
    right = x.sigmoid() * targets + (1 - x.sigmoid()) * (1 - targets)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(x, targets, reduction="none")
    return (alpha * targets + (1 - alpha) * (1 - targets)) * entropy * (1 - right) ** 2


BINARY = [
    Recipe(losses.sigmoid_focal_loss, X, PROBABILITIES, alpha=Input("c", probability)).like(_focal),
    Recipe(losses.binary_cross_entropy, Input("n c", probability), PROBABILITIES, weight=WEIGHT),
    Recipe(losses.binary_cross_entropy_with_logits, X, PROBABILITIES, pos_weight=WEIGHT),
    Recipe(losses.multilabel_soft_margin_loss, X, PROBABILITIES, "c", weight=WEIGHT),
]

MARGINS = [
    *_each("soft_margin_loss hinge_embedding_loss", X, Input("c n", sign)),
    Recipe(losses.margin_ranking_loss, X, OTHER, SIGNS),
    Recipe(losses.cosine_embedding_loss, X, OTHER, SIGNS, "c"),
    Recipe(losses.triplet_margin_loss, X, OTHER, ROW, "c"),
    Recipe(losses.triplet_margin_with_distance_loss, X, OTHER, ROW, distance=_distance),
    Recipe(losses.multi_margin_loss, X, LABELS, "c", p=2, weight=WEIGHT),
    Recipe(losses.multi_label_margin_loss, X, Input("c n", mask), "c"),
    Recipe(losses.multi_label_margin_loss, X, Input("k=2 n", index), "c", label_axis="k"),
]

_LINEAR = losses.linear_cross_entropy_with_logits, X
VOCABULARIES = [
    Recipe(*_LINEAR, Input("c v"), _fixed("v"), "c", LABELS, "v", label_smoothing=0.25),
    Recipe(*_LINEAR, _fixed("v c"), None, "c", Input("v n", probability), "v", mask=KEEP),
    Recipe(
        losses.adaptive_log_softmax_with_loss,
        X,
        "c",
        LABELS,
        _fixed("c head=3"),
        _fixed("head=3"),
        [(_fixed("hidden=2 c"), _fixed("hidden=2 rare=2"))],
        [2],
        4,
        div_value=2,
        reduction="none",
    ),
]

SEQUENCES = [
    Recipe(
        losses.ctc_loss,
        Input("t n c"),
        "t",
        "c",
        Input("k=3 n", _not_blank),
        label_axis="k",
        target_lengths=LABELS,
        reduction="none",
    ),
]

METRICS = [
    _reducing(Recipe(losses.categorical_accuracy, X, LABELS, "c")),
    _reducing(Recipe(losses.masked_categorical_accuracy, X, PROBABILITIES, KEEP, "c")),
]

RECIPES = [*REGRESSION, *CLASSES, *BINARY, *MARGINS, *VOCABULARIES, *SEQUENCES, *METRICS]

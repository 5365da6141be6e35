"""Masked reductions, statistics, running ops and matrices."""

from math import inf

import named_axis as na
from tests.calls import Input, Recipe, mask, positive, probability
from tests.named_axis.recipes.common import BA, CUBE, MASK_ROW, ROW, X

KEPT = Input("b", mask)
"""With every ``a``, it keeps enough values for a variance."""


def _kept(name):
    """The reduction of a ``CUBE`` over ``BA``, with only what is ``KEPT`` in it."""
    return lambda torch, x, keep: getattr(torch, name)(x[..., keep], (0, 2))


MASKED = [
    *(
        Recipe(getattr(na, name), CUBE, BA, mask=KEPT).like(_kept(name), "batch")
        for name in ("sum", "mean", "var", "std", "logsumexp")
    ),
    Recipe(na.softmax, X, "a", mask=MASK_ROW).like(
        lambda torch, x, keep: torch.masked.softmax(x, 1, mask=keep)
    ),
    Recipe(na.log_softmax, X, "a", mask=MASK_ROW).like(
        lambda torch, x, keep: torch.masked.log_softmax(x, 1, mask=keep).where(keep, -inf)
    ),
]

STATISTICS = [
    Recipe(na.mean, X, "a", weight=Input("a", positive)).like(
        lambda torch, x, w: x @ w / w.sum(), "batch"
    ),
    Recipe(na.std, X, "a", weight=Input("a", positive)).like(
        lambda torch, x, w: x.cov(aweights=w).diagonal().sqrt(), "batch"
    ),
    Recipe(na.median, CUBE, BA).like(
        lambda torch, x: x.permute(1, 2, 0).flatten(1).median(1).values, "batch"
    ),
    Recipe(na.quantile, X, Input("q", probability), "a").like(
        lambda torch, x, q: x.quantile(q, 1), "q batch"
    ),
    Recipe(na.count_nonzero, CUBE, BA).like(lambda torch, x: x.count_nonzero((0, 2)), "batch"),
    Recipe(na.nansum, CUBE, BA).like(lambda torch, x: x.nansum((0, 2)), "batch"),
    Recipe(na.nanmean, CUBE, BA).like(lambda torch, x: x.nanmean((0, 2)), "batch"),
]

CUMULATIVE = [
    Recipe(na.cumprod, X, "a").like(lambda torch, x: x.cumprod(1)),
    Recipe(na.cummax, X, "a").like(lambda torch, x: x.cummax(1), "batch a | batch a"),
    Recipe(na.cummin, X, "a").like(lambda torch, x: x.cummin(1), "batch a | batch a"),
    Recipe(na.logcumsumexp, X, "a").like(lambda torch, x: x.logcumsumexp(1)),
    Recipe(na.diff, X, "a", 2).like(lambda torch, x: x.diff(2)),
    Recipe(na.trapezoid, X, "a", points=ROW).like(
        lambda torch, x, points: torch.trapezoid(x, points), "batch"
    ),
]

MATRICES = [
    Recipe(na.tril, CUBE, BA, 1).like(lambda torch, x: x.permute(1, 2, 0).tril(1), "batch b a"),
    Recipe(na.triu, CUBE, BA).like(lambda torch, x: x.permute(1, 2, 0).triu(), "batch b a"),
    Recipe(na.trace, CUBE, BA, offset=1).like(
        lambda torch, x: x.diagonal(1, 2, 0).sum(-1), "batch"
    ),
    Recipe(na.diag_embed, X, "a", ("row", "col"), offset=-1).like(
        lambda torch, x: x.diag_embed(-1), "batch row col"
    ),
]

RECIPES = [*MASKED, *STATISTICS, *CUMULATIVE, *MATRICES]

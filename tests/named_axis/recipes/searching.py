"""Repeating, searching and segments."""

import numpy as np

import named_axis as na
from tests.calls import EXTENT, Input, Recipe, index, mask, real
from tests.named_axis.recipes.common import BA, CUBE, X

INDEX = Input("a batch", index)


def ascending(rng, shape):
    return np.sort(real(rng, shape), -1)


def padded_rows(torch, rows, size):
    """Vectors of any lengths as a matrix, each cut or filled with zeros."""
    return torch.stack([torch.nn.functional.pad(row, (0, size - len(row))) for row in rows])


def compressed(torch, x, keep):
    return padded_rows(torch, [row[each] for row, each in zip(x, keep.T, strict=True)], 4)


def repeated(torch, x, counts):
    rows = [row.repeat_interleave(each.long()) for row, each in zip(x, counts.T, strict=True)]
    return padded_rows(torch, rows, 12)


def nonzero(torch, x):
    return torch.stack([each.nonzero_static(size=16) for each in x.permute(1, 2, 0)]).unbind(-1)


def unique(torch, x):
    """PyTorch's has no gradient, so the values are read where they first occur."""
    found = [row.detach().unique(return_inverse=True, return_counts=True) for row in x]
    values, inverses, counts = zip(*found, strict=True)
    firsts = [
        row[(row == each[:, None]).int().argmax(1)] for row, each in zip(x, values, strict=True)
    ]
    return padded_rows(torch, firsts, 4), torch.stack(inverses), padded_rows(torch, counts, 4)


def histogram(torch, x):
    found = [row.histogram(4) for row in x.detach()]
    return [torch.stack(column) for column in zip(*found, strict=True)]


def scatter_reduce(reduce):
    def reference(torch, x, index):
        # PyTorch lets the starting value share in a tie, even if it is not included.
        start = torch.full_like(x, torch.nan)
        y = start.scatter_reduce(1, index.T.long(), x, reduce, include_self=False)
        return y.where(~y.isnan(), 0)

    recipe = Recipe(na.scatter_reduce, X, "a", INDEX, "bucket", EXTENT, reduce)
    return recipe.like(reference, "batch bucket")


def segment_softmax(torch, x, index):
    together = index[:, None] == index
    return x[:, None].where(together, -torch.inf).softmax(-1).diagonal(dim1=1, dim2=2)


STRUCTURE = [
    Recipe(na.isel, CUBE, a=1, b=slice(1, 3))
    .exempt(wrong_name="Its names are keywords, which are not looked for.")
    .like(lambda torch, x: x[1, :, 1:3], "batch b"),
    Recipe(na.chunk, X, "a", 3).like(lambda torch, x: x.chunk(3, 1), "batch a|batch a"),
    Recipe(na.tile, CUBE, BA, (2, 1)).like(lambda torch, x: x.tile(1, 1, 2)),
    Recipe(na.repeat_interleave, X, "a", 2).like(lambda torch, x: x.repeat_interleave(2, 1)),
    Recipe(na.repeat_interleave, X, "a", INDEX, size=12).like(repeated),
]

SEARCHING = [
    Recipe(na.searchsorted, Input("batch a", ascending), Input("q batch"), "a", right=True).like(
        lambda torch, x, values: torch.searchsorted(x, values.T.contiguous(), right=True), "batch q"
    ),
    Recipe(na.isin, X, Input("b", extra="never"))
    .exempt(wrong_name="The axes of the set are aligned with nothing.")
    .like(lambda torch, x, values: torch.isin(x, values)),
    Recipe(na.compress, X, "a", Input("a batch", mask), size=4).like(compressed),
    Recipe(na.nonzero, CUBE, "hit", over=BA, size=16).like(nonzero, "batch hit|batch hit"),
    Recipe(na.unique, X, "a", "value", size=4, return_inverse=True, return_counts=True).like(
        unique, "batch value|batch a|batch value"
    ),
    Recipe(na.histogram, X, "a", "bin", 4).like(histogram, "batch bin|batch bin"),
]

SEGMENTS = [
    *map(scatter_reduce, ("mean", "amax")),
    Recipe(na.segment_softmax, X, "a", Input("a", index), EXTENT).like(segment_softmax),
]

RECIPES = [*STRUCTURE, *SEARCHING, *SEGMENTS]

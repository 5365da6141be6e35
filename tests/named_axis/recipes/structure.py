"""Reductions, structure and lookup."""

import jax.numpy as jnp

import named_axis as na
from tests.calls import Input, Recipe, index
from tests.named_axis.recipes.common import (
    ANY_NAMES,
    BA,
    CUBE,
    EVERY_AXIS,
    MASK_ROW,
    NO_NAMES,
    X,
    each,
    unary,
)

REDUCTIONS = [
    *each("sum mean prod mean_square logsumexp moments var std norm min max", CUBE, BA),
    Recipe(na.amax, CUBE, BA).like(lambda torch, x: x.amax((0, 2)), "batch"),
    Recipe(na.amin, X, axis="a").like(lambda torch, x: x.amin(1), "batch"),
    Recipe(na.allclose, X, Input("a batch"), rtol=0.5, atol=4.0)
    .exempt(extra_axis="It reduces over every axis.")
    .like(lambda torch, x, rhs: torch.tensor(x.allclose(rhs.T, rtol=0.5, atol=4.0)), ""),
    *each("argmin argmax cumsum sort argsort", X, "a"),
    Recipe(na.top_k, X, "a", 2),
    Recipe(na.masked_mean, CUBE, MASK_ROW, BA),
]

STRUCTURE = [
    *unary("clone", X),
    Recipe(na.Tensor.astype, X, jnp.float16).exempt(wrong_name=NO_NAMES),
    Recipe(na.rename, CUBE, {"a": "b", "b": "a"}),
    Recipe(na.transpose, CUBE, "a", "b"),
    *(r.exempt(extra_axis=EVERY_AXIS) for r in each("permute with_layout", X, ("a", "batch"))),
    Recipe(na.permute, CUBE, ("b", ...)).like(lambda torch, x: x),
    Recipe(na.permute_like, CUBE, Input("b a batch", extra="always")).like(lambda torch, x, _: x),
    Recipe(na.split, X, "a", {"outer": 2, "inner": -1}),
    Recipe(na.merge, CUBE, BA, "flat"),
    Recipe(na.reshape, X, {"row": 2, "col": 8}).exempt(
        stored_order="It reads the stored order.",
        extra_axis=EVERY_AXIS,
        wrong_name="It drops the old names.",
    ),
    Recipe(na.squeeze, Input("batch one=1 a"), "one"),
    Recipe(na.unsqueeze, X, "one", 1).exempt(
        wrong_name="The only name that it takes is a new one."
    ),
    Recipe(na.expand, X, {"copy": 4}).exempt(wrong_name="A name that it lacks is a new axis."),
    Recipe(na.broadcast_to, X, {"a": 4, "b": 4, "batch": 4}).exempt(extra_axis=EVERY_AXIS),
    Recipe(na.broadcast_like, X, Input("a batch b", extra="always")),
    Recipe(na.broadcast_tensors, X, Input("b a")).exempt(wrong_name=ANY_NAMES),
    Recipe(na.narrow, X, "a", 1, 2),
    Recipe(na.slice_scatter, X, Input("a=2 batch"), "a", 1).like(
        lambda torch, x, src: x.slice_scatter(src.T, 1, 1, 3)
    ),
    Recipe(na.pad_zeros, X, "a", 1, 2),
    Recipe(na.pad, X, "a", 2, -1, value=1.5),
    Recipe(na.pad, X, "a", 2, 1, mode="reflect"),
    Recipe(na.roll, X, "a", Input("", index, extra="never")),
    Recipe(na.flip, CUBE, BA),
    Recipe(na.stack, [X, Input("a batch", extra="always")], "layer"),
    Recipe(na.concat, [X, Input("a batch", extra="always")], "a"),
    Recipe(na.unstack, CUBE, "b"),
    Recipe(na.pad_sequence, [X, Input("a=2 batch", extra="always")], "a", "row", value=1.5)
    .like(
        lambda torch, x, y: (
            torch.nn.utils.rnn.pad_sequence([x.T, y], True, 1.5),
            torch.arange(4) < torch.tensor([[4], [2]]),
        ),
        "row a batch | row a",
    )
    .exempt(extra_axis="The mask has no axis but the two that are named."),
]

LOOKUP = [
    Recipe(na.select, CUBE, "b", -1),
    Recipe(na.gather, X, "a", Input("pick batch", index)),
    Recipe(na.gather, X, "a", [3, 0, 0, 1], output="pick"),
    Recipe(na.scatter_add, X, "a", Input("a batch", index), "bucket", 4),
]


RECIPES = [*REDUCTIONS, *STRUCTURE, *LOOKUP]

"""Arithmetic, masks and activations."""

import jax

import named_axis as na
from tests.calls import Input, Recipe, index, mask, probability
from tests.named_axis.recipes.common import (
    BA,
    CUBE,
    MASK,
    MASK_ROW,
    NO_NAMES,
    POSITIVE,
    POSITIVE_ROW,
    ROW,
    X,
    each,
    unary,
)

ARITHMETIC = [
    *unary("neg abs sign square exp expm1 sin cos tanh erf erf_derivative floor ceil round", X),
    *unary("sqrt ln log1p", POSITIVE),
    *each("add sub mul scale maximum minimum step", X, ROW),
    *each("div pow inverse_sqrt", POSITIVE, POSITIVE_ROW),
    Recipe(na.pow, X, exponent=3).exempt(wrong_name=NO_NAMES),
    Recipe(na.clamp, X, -1, POSITIVE_ROW),
]

MASKS = [
    *each("gt ge lt le eq ne", X, ROW),
    *each("logical_and logical_or", MASK, MASK_ROW),
    *unary("logical_not", MASK),
    *unary("isnan isfinite", X),
    *each("any all", MASK, "a"),
    Recipe(na.where, MASK, Input("a batch"), ROW),
    Recipe(na.masked_fill, X, MASK_ROW, 2.0),
    Recipe(na.one_hot, Input("batch a", index), "class", 4).exempt(
        wrong_name="The only name that it takes is a new one."
    ),
    *each("causal_mask prefix_causal_mask", CUBE, "b", "a", Input("batch", index)),
]

ACTIVATIONS = [
    *unary("relu relu6 sigmoid silu gelu gelu_exact selu log_sigmoid mish", X),
    *unary("hardsigmoid hardswish softsign tanhshrink sign_straight_through", X),
    *each("leaky_relu softplus elu celu hardshrink softshrink", X, POSITIVE_ROW),
    Recipe(na.prelu, X, ROW).like(lambda torch, x, weight: torch.prelu(x, weight)),
    Recipe(na.hardtanh, X, -1, POSITIVE_ROW),
    Recipe(na.threshold, X, ROW, 2.0),
    *each("glu softmax log_softmax softmin", X, "a"),
    Recipe(na.masked_softmax, CUBE, BA, Input("b a", mask)),
    Recipe(na.dropout, X, Input("a", probability), jax.random.key(0)).exempt(
        stored_order="Its draws fill the stored order.",
        extra_axis="Each slice gets draws of its own.",
    ),
]


RECIPES = [*ARITHMETIC, *MASKS, *ACTIVATIONS]

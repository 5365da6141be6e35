"""Elementary and special functions, and any function."""

import operator

import jax.numpy as jnp

import named_axis as na
from tests.calls import Input, Recipe, positive, probability
from tests.named_axis.recipes.common import (
    MASK,
    MASK_ROW,
    NO_NAMES,
    OPS,
    POSITIVE,
    POSITIVE_ROW,
    ROW,
    X,
)

PROBABILITY = Input("batch a", probability)
ABOVE_ONE = Input("batch a", lambda rng, shape: 1 + positive(rng, shape))


def namesakes(paths, *args):
    """A row for each op that PyTorch has under the same path."""

    def row(path):
        def reference(torch, *tensors):
            remaining = iter(tensors)
            given = [next(remaining) if isinstance(each, Input) else each for each in args]
            return operator.attrgetter(path)(torch)(*given)

        recipe = Recipe(OPS[path], *args).like(reference)
        return recipe if len(recipe.inputs) > 1 else recipe.exempt(wrong_name=NO_NAMES)

    return [row(path) for path in paths.split()]


def special(names, *args):
    return namesakes(" ".join(f"special.{name}" for name in names.split()), *args)


def incomplete_gamma(name):
    """With a constant shape, by which PyTorch has no gradient, and JAX no second derivative."""
    return (
        Recipe(OPS[f"special.{name}"], 2.5, POSITIVE)
        .like(lambda torch, x: getattr(torch.special, name)(torch.tensor(2.5), x))
        .exempt(wrong_name=NO_NAMES)
    )


ELEMENTARY = [
    *namesakes("tan atan sinh cosh asinh exp2 trunc signbit isinf nan_to_num", X),
    *namesakes("asin acos atanh", PROBABILITY),
    *namesakes("log2 log10 reciprocal rsqrt", POSITIVE),
    *namesakes("acosh", ABOVE_ONE),
    *namesakes("atan2 logaddexp copysign isclose", X, ROW),
    *namesakes("hypot fmod", X, POSITIVE_ROW),
    # The float after 0 is subnormal, and XLA's next op reads that as 0.
    *namesakes("nextafter", POSITIVE, POSITIVE_ROW),
    *namesakes("lerp", X, ROW, Input("a", probability)),
    *namesakes("logical_xor", MASK, MASK_ROW),
]

SPECIAL = [
    *special("erfc erfcx sinc ndtr log_ndtr i0 i0e i1 i1e", X),
    *special("digamma entr", POSITIVE),
    *special("erfinv ndtri logit", PROBABILITY),
    *special("xlogy xlog1py", X, POSITIVE_ROW),
    *special("polygamma", 2, POSITIVE),
    *special("zeta", 2.5, POSITIVE),
    Recipe(na.special.lgamma, POSITIVE)
    .like(lambda torch, x: x.lgamma())
    .exempt(wrong_name=NO_NAMES),
    incomplete_gamma("gammainc"),
    incomplete_gamma("gammaincc"),
]

ANY_FUNCTION = [
    Recipe(na.map, X, lambda a, b: a * jnp.sin(b), ROW).like(lambda torch, a, b: a * b.sin()),
    Recipe(na.apply_where, MASK, na.div, X, POSITIVE_ROW, otherwise=ROW).like(
        lambda torch, cond, a, b, otherwise: torch.where(cond, a / b, otherwise)
    ),
]

RECIPES = [*ELEMENTARY, *SPECIAL, *ANY_FUNCTION]

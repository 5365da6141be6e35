"""Contractions, attention, semirings, recurrence and rotary positions."""

import jax.numpy as jnp
import numpy as np

import named_axis as na
from named_axis import semirings
from tests.calls import Input, Recipe, index, mask, positive
from tests.named_axis.recipes.common import ANY_NAMES, BA, CUBE, MASK, POSITIVE, X, unbatched

_HEADS = Input("batch q d"), Input("k batch d", extra="always"), Input("v k batch", extra="always")
_ROLES = dict(feature="d", query_axis="q", key_axis="k")
CONTRACTION = [
    Recipe(na.contract, CUBE, Input("b c batch a"), BA),
    Recipe(na.outer, X, Input("b batch")).exempt(wrong_name=ANY_NAMES),
    Recipe(na.outer, X, Input("b batch"), op=na.sub)
    .exempt(wrong_name=ANY_NAMES)
    .like(lambda torch, x, y: x[..., None] - y.T[:, None], "batch a b"),
    Recipe(na.matmul, X, unbatched("b a")),
    Recipe(na.linear, CUBE, unbatched("a o b"), BA, unbatched("o")).like(
        lambda torch, x, weight, bias: torch.einsum("anb,aob->no", x, weight) + bias, "batch o"
    ),
    Recipe(na.linear, X, unbatched("a a_in"), axis={"a": "a_in"})
    .exempt(wrong_name="An output axis may have any name.")
    .like(lambda torch, x, weight: torch.nn.functional.linear(x, weight)),
    Recipe(na.tensordot, CUBE, unbatched("c d e"), BA, ("c", "e")),
    Recipe(na.attention, *_HEADS, **_ROLES, causal=True),
    Recipe(na.attention, *_HEADS, **_ROLES, mask=Input("k batch", mask), bias=Input("k q")),
    Recipe(
        na.attention,
        *_HEADS,
        **_ROLES,
        window=(1, 0),
        softcap=2.0,
        segments=Input("q batch", index),
    ),
]


def _group_sizes(rng, shape):
    """With an empty group, and a row past the last."""
    return rng.permutation(np.int32([0, 0, 1, 2]))


def _loop_over_groups(torch, x, weight, sizes):
    *groups, rest = x.split([*sizes.tolist(), len(x) - int(sizes.sum())])
    products = [rows @ matrix.T for rows, matrix in zip(groups, weight, strict=True)]
    return torch.cat([*products, rest.new_zeros(len(rest), weight.shape[1])])


GROUPED = [
    Recipe(
        na.grouped_contract,
        Input("n a"),
        Input("g o a"),
        "a",
        rows="n",
        group="g",
        sizes=Input("g", _group_sizes),
    ).like(_loop_over_groups, "n o"),
]

_RIGHT = "b c batch a"
_MINIMAX = na.Semiring(jnp.minimum, jnp.maximum, zero=jnp.inf, one=-jnp.inf)
_CHAIN = Input("batch a"), Input("b a"), Input("c b a")
SEMIRINGS = [
    *(
        Recipe(na.contract, CUBE, Input(_RIGHT), BA, semiring=semiring)
        for semiring in (semirings.MIN_PLUS, semirings.LOG, _MINIMAX)
    ),
    Recipe(na.contract, POSITIVE, Input("b a", positive), "a", semiring=semirings.MAX_MUL),
    Recipe(na.contract, MASK, Input("b a", mask), "a", semiring=semirings.BOOLEAN),
    Recipe(na.contract_with_argmax, CUBE, Input(_RIGHT), BA, semirings.MAX_PLUS),
    Recipe(na.contract_with_argmax, X, Input("b a"), "a", semiring=semirings.MAX_MIN),
    *(
        Recipe(na.einsum, *_CHAIN, out=("c", "batch"), **options).exempt(
            extra_axis="It sums over every axis that the result does not list.",
            wrong_name="A name that only one operand has is summed over.",
        )
        for options in ({}, {"semiring": semirings.MAX_PLUS})
    ),
    Recipe(na.diagonal, CUBE, "b", "a", "both"),
]


def _masked_lstm(torch, x, weight_ih, weight_hh, bias, h, c, keep):
    weights = weight_ih.flatten(0, 1), weight_hh.flatten(0, 1), bias.T.flatten()
    h = h.T
    c = c.expand_as(h)
    outputs = []
    for step, kept in zip(x.unbind(1), keep[..., None], strict=True):
        new_h, new_c = torch.lstm_cell(step, (h, c), *weights, torch.zeros_like(weights[2]))
        h = torch.where(kept, new_h, h)
        c = torch.where(kept, new_c, c)
        outputs.append(h * kept)
    return torch.stack(outputs, 1), h, c


RECURRENCE = [
    Recipe(
        na.recurrence,
        Input("batch t a"),
        unbatched("gate h a"),
        unbatched("gate h h_in"),
        unbatched("h gate"),
        cell="lstm",
        axis="t",
        feature="a",
        hidden={"h": "h_in"},
        state=(Input("h batch"), Input("h")),
        mask=Input("t batch", mask),
    ).like(_masked_lstm, "batch t h|batch h|batch h"),
]


def _turned(torch, x, angles, interleaved=False):
    """Pairs along the last axis, as complex numbers, times ``exp(i * angles)``."""
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    z = torch.complex(first, second) * torch.exp(1j * angles)
    return torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2)


def _rope(torch, x, positions):
    return _turned(torch, x, positions[:, None] * x.new_tensor([1.0, 0.01]))


def _partial_rope(torch, x, positions, frequencies):
    leading, rest = x.movedim(0, -1).split(4, -1)
    turned = _turned(torch, leading, positions.T[..., None] * frequencies, interleaved=True)
    return torch.cat([turned, rest], -1).movedim(-1, 0)


ROTARY = [
    Recipe(na.rope, Input("batch t a"), Input("t", index), "a").like(_rope),
    Recipe(
        na.rope,
        Input("a=6 batch t"),
        Input("t batch"),
        "a",
        interleaved=True,
        frequencies=Input("pair=2"),
    ).like(_partial_rope),
]


RECIPES = [*CONTRACTION, *GROUPED, *SEMIRINGS, *RECURRENCE, *ROTARY]

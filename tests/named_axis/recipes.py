"""A call of every op, and one more for each lowering or form of argument that it has."""

import jax
import jax.numpy as jnp
import numpy as np

import named_axis as na
from named_axis import registry, semirings
from tests.calls import Input, Recipe, index, mask, positive, probability

# By path, because an op in a namespace may have the name of one outside it.
OPS = {
    path.removeprefix("Tensor."): op.function
    for op in registry.all_ops()
    if op.namespace != "losses"
    for path in op.paths
}

X, CUBE, ROW = Input("batch a"), Input("a batch b"), Input("a")
POSITIVE, POSITIVE_ROW = Input("batch a", positive), Input("a", positive)
MASK, MASK_ROW = Input("batch a", mask), Input("a", mask)
IMAGE, YX = Input("c y x"), ("y", "x")
# Against the stored order, so that an op which went by position would break ties differently.
BA, XY = ("b", "a"), ("x", "y")

_NO_NAMES = "It takes no name, and has no second operand to disagree with."
_ANY_NAMES = "It pairs up whatever axes it is given."
_EVERY_AXIS = "Its argument lists every axis."


def _each(names, *args, **kwargs):
    return [Recipe(OPS[name], *args, **kwargs) for name in names.split()]


def _unary(names, x):
    return [recipe.exempt(wrong_name=_NO_NAMES) for recipe in _each(names, x)]


def _weight(axes):
    return Input(axes, extra="never")


ARITHMETIC = [
    *_unary("neg abs sign square exp expm1 sin cos tanh erf erf_derivative floor ceil round", X),
    *_unary("sqrt ln log1p", POSITIVE),
    *_each("add sub mul scale maximum minimum step", X, ROW),
    *_each("div pow inverse_sqrt", POSITIVE, POSITIVE_ROW),
    Recipe(na.pow, X, exponent=3).exempt(wrong_name=_NO_NAMES),
    Recipe(na.clamp, X, -1, POSITIVE_ROW),
]

MASKS = [
    *_each("gt ge lt le eq ne", X, ROW),
    *_each("logical_and logical_or", MASK, MASK_ROW),
    *_unary("logical_not", MASK),
    *_unary("isnan isfinite", X),
    *_each("any all", MASK, "a"),
    Recipe(na.where, MASK, Input("a batch"), ROW),
    Recipe(na.masked_fill, X, MASK_ROW, 2.0),
    Recipe(na.one_hot, Input("batch a", index), "class", 4).exempt(
        wrong_name="The only name that it takes is a new one."
    ),
    *_each("causal_mask prefix_causal_mask", CUBE, "b", "a", Input("batch", index)),
]

ACTIVATIONS = [
    *_unary("relu relu6 sigmoid silu gelu gelu_exact selu log_sigmoid mish", X),
    *_unary("hardsigmoid hardswish softsign tanhshrink sign_straight_through", X),
    *_each("leaky_relu softplus elu celu hardshrink softshrink", X, POSITIVE_ROW),
    Recipe(na.prelu, X, ROW).like(lambda torch, x, weight: torch.prelu(x, weight)),
    Recipe(na.hardtanh, X, -1, POSITIVE_ROW),
    Recipe(na.threshold, X, ROW, 2.0),
    *_each("glu softmax log_softmax softmin", X, "a"),
    Recipe(na.masked_softmax, CUBE, BA, Input("b a", mask)),
    Recipe(na.dropout, X, Input("a", probability), jax.random.key(0)).exempt(
        stored_order="Its draws fill the stored order.",
        extra_axis="Each slice gets draws of its own.",
    ),
]

REDUCTIONS = [
    *_each("sum mean prod mean_square logsumexp moments var std norm min max", CUBE, BA),
    Recipe(na.amax, CUBE, BA).like(lambda torch, x: x.amax((0, 2)), "batch"),
    Recipe(na.amin, X, axis="a").like(lambda torch, x: x.amin(1), "batch"),
    Recipe(na.allclose, X, Input("a batch"), rtol=0.5, atol=4.0)
    .exempt(extra_axis="It reduces over every axis.")
    .like(lambda torch, x, rhs: torch.tensor(x.allclose(rhs.T, rtol=0.5, atol=4.0)), ""),
    *_each("argmin argmax cumsum sort argsort", X, "a"),
    Recipe(na.top_k, X, "a", 2),
    Recipe(na.masked_mean, CUBE, MASK_ROW, BA),
]

STRUCTURE = [
    *_unary("clone", X),
    Recipe(na.Tensor.astype, X, jnp.float16).exempt(wrong_name=_NO_NAMES),
    Recipe(na.rename, CUBE, {"a": "b", "b": "a"}),
    Recipe(na.transpose, CUBE, "a", "b"),
    *(r.exempt(extra_axis=_EVERY_AXIS) for r in _each("permute with_layout", X, ("a", "batch"))),
    Recipe(na.permute, CUBE, ("b", ...)).like(lambda torch, x: x),
    Recipe(na.permute_like, CUBE, Input("b a batch", extra="always")).like(lambda torch, x, _: x),
    Recipe(na.split, X, "a", {"outer": 2, "inner": -1}),
    Recipe(na.merge, CUBE, BA, "flat"),
    Recipe(na.reshape, X, {"row": 2, "col": 8}).exempt(
        stored_order="It reads the stored order.",
        extra_axis=_EVERY_AXIS,
        wrong_name="It drops the old names.",
    ),
    Recipe(na.squeeze, Input("batch one=1 a"), "one"),
    Recipe(na.unsqueeze, X, "one", 1).exempt(
        wrong_name="The only name that it takes is a new one."
    ),
    Recipe(na.expand, X, {"copy": 4}).exempt(wrong_name="A name that it lacks is a new axis."),
    Recipe(na.broadcast_to, X, {"a": 4, "b": 4, "batch": 4}).exempt(extra_axis=_EVERY_AXIS),
    Recipe(na.broadcast_like, X, Input("a batch b", extra="always")),
    Recipe(na.broadcast_tensors, X, Input("b a")).exempt(wrong_name=_ANY_NAMES),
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
]

LOOKUP = [
    Recipe(na.select, CUBE, "b", -1),
    Recipe(na.gather, X, "a", Input("pick batch", index)),
    Recipe(na.gather, X, "a", [3, 0, 0, 1], output="pick"),
    Recipe(na.scatter_add, X, "a", Input("a batch", index), "bucket", 4),
]

WINDOWS = [
    Recipe(na.unfold, X, "a", "tap", 2, dilation=2),
    Recipe(na.fold, CUBE, "b", "a", 10, step=2),
    Recipe(na.unfold2d, IMAGE, "c", XY, "patch", 2, stride={"y": 2}, padding=(1, 0)),
]

_DENSE, _GROUPED, _BIAS = _weight("o c y=3 x=3"), _weight("o c=2 y=3 x=3"), _weight("o")
CONVOLUTION = [
    Recipe(na.conv, IMAGE, _DENSE, XY, "c", "o", _BIAS, stride={"y": 2}, padding=1),
    Recipe(na.conv, IMAGE, _GROUPED, YX, "c", "o", groups=2),
    Recipe(na.conv, Input("c t"), _weight("o i=1 t=3"), "t", "i", "o", channel="c", groups=4),
    Recipe(na.conv2d, IMAGE, _DENSE, YX, "c", "o", padding="same", dilation=(1, 2)),
    Recipe(na.conv_transpose, IMAGE, _DENSE, XY, "c", "o", _BIAS, stride=2, output_padding=(1, 0)),
    Recipe(na.conv_transpose, Input("c t"), _weight("c o=2 t=3"), "t", "c", "o", groups=2),
]

_LONG = Input("batch t=130")  # For windows too large to unroll.
POOLING = [
    Recipe(na.max_pool, IMAGE, XY, 2, return_indices=True),
    Recipe(na.max_pool, IMAGE, XY, (3, 2), stride=1, padding=1, return_indices=True),
    Recipe(na.max_pool, _LONG, "t", 128, stride=1),
    Recipe(na.avg_pool, IMAGE, XY, (3, 2), padding=(1, 0), count_include_pad=False),
    Recipe(na.avg_pool, _LONG, "t", 128, stride=1),
    Recipe(na.adaptive_avg_pool, IMAGE, XY, (3, 2)),
    Recipe(na.adaptive_max_pool, IMAGE, XY, (3, 2), return_indices=True),
    Recipe(na.max_unpool, IMAGE, XY, Input("y c x", index), (2, 3)),
    *_each("adaptive_avg_pool1d adaptive_max_pool1d", X, "a", 3),
    *_each("adaptive_avg_pool2d adaptive_max_pool2d", IMAGE, XY, (3, 2)),
    *_each("adaptive_avg_pool3d adaptive_max_pool3d", IMAGE, ("x", "c", "y"), (3, 4, 1)),
    Recipe(na.max_unpool1d, X, "a", Input("a batch", index), 8),
    Recipe(na.max_unpool2d, IMAGE, XY, Input("y c x", index), (2, 3)),
    Recipe(na.max_unpool3d, IMAGE, ("x", "c", "y"), Input("y c x", index), 2),
]

RESAMPLING = [
    Recipe(na.upsample_nearest, X, "a", 2),
    *_each("resample_bilinear resample_bicubic", X, "a", 7),
    Recipe(na.interpolate, IMAGE, {"x": 3, "y": 6}),
    Recipe(na.interpolate, IMAGE, {"x": 8, "y": 8}, mode="linear"),
    Recipe(na.interpolate, IMAGE, {"x": 3, "y": 6}, mode="cubic", antialias=True),
]

NORMALISING = [
    Recipe(na.layer_norm, CUBE, BA, Input("b a"), ROW),
    Recipe(na.rms_norm, X, "a", ROW),
    Recipe(na.batch_norm, X, ROW, ROW, ROW, POSITIVE_ROW),
    Recipe(na.normalize, X, "a", p=3),
]

DISTANCES = [
    *_each("cosine_similarity pairwise_distance", CUBE, Input("b a"), "a"),
    Recipe(na.cdist, CUBE, Input("c a batch"), "a", p=1),
    # Enough points for the matrix product.
    Recipe(na.cdist, Input("b=26 a"), Input("a c=26"), "a"),
]

_HEADS = Input("batch q d"), Input("k batch d", extra="always"), Input("v k batch", extra="always")
_ROLES = dict(feature="d", query_axis="q", key_axis="k")
CONTRACTION = [
    Recipe(na.contract, CUBE, Input("b c batch a"), BA),
    Recipe(na.outer, X, Input("b batch")).exempt(wrong_name=_ANY_NAMES),
    Recipe(na.matmul, X, _weight("b a")),
    Recipe(na.linear, CUBE, _weight("a o b"), BA, _BIAS).like(
        lambda torch, x, weight, bias: torch.einsum("anb,aob->no", x, weight) + bias, "batch o"
    ),
    Recipe(na.linear, X, _weight("a a_in"), axis={"a": "a_in"})
    .exempt(wrong_name="An output axis may have any name.")
    .like(lambda torch, x, weight: torch.nn.functional.linear(x, weight)),
    Recipe(na.tensordot, CUBE, _weight("c d e"), BA, ("c", "e")),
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
        _weight("gate h a"),
        _weight("gate h h_in"),
        _weight("h gate"),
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

RECIPES = [
    *ARITHMETIC,
    *MASKS,
    *ACTIVATIONS,
    *REDUCTIONS,
    *STRUCTURE,
    *LOOKUP,
    *WINDOWS,
    *CONVOLUTION,
    *POOLING,
    *RESAMPLING,
    *NORMALISING,
    *DISTANCES,
    *CONTRACTION,
    *GROUPED,
    *SEMIRINGS,
    *RECURRENCE,
    *ROTARY,
]

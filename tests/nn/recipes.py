"""A call of every layer, as a recipe whose operands are its inputs and then its parameters."""

import jax
import jax.numpy as jnp
from flax import nnx

from named_axis import nn
from tests.calls import Input, Recipe, index, mask, real


def _small(rng, shape):
    return real(rng, shape) / 4


def _initial(abstract):
    """A value for state that is not a parameter: a key, a count or a statistic."""
    if jnp.issubdtype(abstract.dtype, jax.dtypes.prng_key):
        return jax.random.key(0)
    is_statistic = jnp.issubdtype(abstract.dtype, jnp.floating)
    return jnp.full(abstract.shape, int(is_statistic), abstract.dtype)


def _is_variable(node):
    return isinstance(node, nnx.Variable)


def _as_input(variable):
    """A parameter of a stock module has no names, and gets some."""
    shape = variable.get_value().shape
    names = variable.tensor.names if isinstance(variable, nn.Param) else "pqrs"[: len(shape)]
    axes = " ".join(f"{name}={extent}" for name, extent in zip(names, shape, strict=True))
    return Input(axes, _small, extra="never")


def _row(cls, *arguments, **options):
    """``_row(cls, ...)(...)`` reads as the layer's construction and then its call."""

    def make():
        return cls(*arguments, **options, rngs=nnx.Rngs(0))

    abstract = nnx.eval_shape(make)
    structure, parameters, rest = nnx.split(abstract, nnx.Param, ...)
    inputs = [_as_input(each) for each in jax.tree.leaves(parameters, _is_variable)]

    def call(args, kwargs, weights):
        arrays = [x.to_array(tuple(each.shape)) for x, each in zip(weights, inputs, strict=True)]
        filled = jax.tree.unflatten(jax.tree.structure(parameters), arrays)
        return nnx.merge(structure, filled, jax.tree.map(_initial, rest))(*args, **kwargs)

    call.__name__ = "-".join([cls.__name__, *options])
    call.layer = cls
    call.make = make
    call.arguments = arguments
    call.rebuilt = lambda *others: _row(cls, *others, **options)
    return lambda *args, **kwargs: Recipe(call, args, kwargs, inputs)


class NamedLinear(nn.Named):
    def __init__(self, rngs):
        super().__init__(nnx.Linear(4, 4, rngs=rngs), "e", "o")


class AdaptedLinear(nn.LoRA):
    def __init__(self, in_shape, out_shape, rngs):
        super().__init__(nn.Linear(in_shape, out_shape, rngs=rngs), 2, alpha=3, rngs=rngs)


class StackOfLinears(nn.Stack):
    def __init__(self, shape, rngs):
        super().__init__(lambda rngs: nn.Linear(shape, shape, rngs=rngs), {"layer": 2}, rngs=rngs)


class NormalisedLinear(nn.WeightNorm):
    def __init__(self, in_shape, out_shape, rngs):
        super().__init__(nn.Linear(in_shape, out_shape, rngs=rngs))


class Encoder(nn.TransformerEncoder):
    def __init__(self, shape, rngs):
        layer = nn.TransformerEncoderLayer(shape, 2, 8, axis="t", dropout=0, bias=False, rngs=rngs)
        super().__init__(layer, 1, norm=nn.RMSNorm(shape))


class Decoder(nn.TransformerDecoder):
    def __init__(self, shape, rngs):
        layer = nn.TransformerDecoderLayer(shape, 2, 8, axis="t", dropout=0, bias=False, rngs=rngs)
        super().__init__(layer, 1)


class SmallTransformer(nn.Transformer):
    def __init__(self, shape, rngs):
        depths = {"num_encoder_layers": 1, "num_decoder_layers": 1}
        super().__init__(shape, 2, 8, axis="t", dropout=0, bias=False, **depths, rngs=rngs)


E, C, OUT, YX = {"e": 4}, {"c": 4}, {"o": 4}, {"y": 3, "x": 3}
X, SEQUENCE, IMAGE = Input("batch e"), Input("t batch e"), Input("batch c y x")
PADDING = Input("batch t", mask)

RECIPES = [
    _row(nn.Linear, E, {"e": 4, "h": 2})(SEQUENCE),
    _row(nn.Bilinear, E, C, OUT)(X, Input("c batch")),
    _row(nn.Embedding, {"v": 4}, E, padding_idx=1)(Input("batch t", index)),
    _row(nn.EmbeddingBag, {"v": 4}, E, axis="t", padding_idx=1)(Input("batch t", index)),
    _row(nn.EmbeddingBag, {"v": 4}, E, axis="t", mode="max")(Input("batch t", index)),
    _row(nn.PReLU, E)(X),
    _row(nn.Conv, C, OUT, YX, padding=1)(IMAGE),
    _row(nn.Conv, C, C, YX, groups=4, padding_mode="reflect", padding=1)(IMAGE),
    _row(nn.ConvTranspose, C, OUT, YX, stride=2)(IMAGE),
    _row(nn.LayerNorm, E)(X),
    _row(nn.RMSNorm, E)(X),
    _row(nn.GroupNorm, C, 2, over=("y", "x"))(IMAGE),
    _row(nn.InstanceNorm, C, over=("y", "x"), affine=True)(IMAGE),
    _row(nn.BatchNorm, C)(IMAGE).exempt(extra_axis="Its statistics are over every other axis."),
    _row(nn.BatchNorm, E, over="t")(SEQUENCE, mask=PADDING),
    _row(nn.Dropout, 0.5)(X).exempt(
        stored_order="Its draws fill the stored order.",
        extra_axis="Each slice gets draws of its own.",
    ),
    _row(nn.RNN, E, OUT, axis="t")(SEQUENCE),
    _row(nn.GRU, E, OUT, axis="t", bidirectional=True)(SEQUENCE),
    _row(nn.LSTM, E, OUT, axis="t")(SEQUENCE, mask=PADDING),
    _row(nn.LSTM, E, OUT, axis="t", proj_size=2)(SEQUENCE, mask=PADDING),
    _row(nn.RNNCell, E, OUT)(X, Input("batch o")),
    _row(nn.GRUCell, E, OUT)(X),
    _row(nn.LSTMCell, E, E)(X, (X, X)),
    _row(nn.MultiheadAttention, E, 2, axis="t", kv_heads=1)(SEQUENCE, mask=PADDING),
    _row(nn.TransformerEncoderLayer, E, 2, 8, axis="t", dropout=0)(SEQUENCE, causal=True),
    _row(nn.TransformerDecoderLayer, E, 2, 8, axis="t", dropout=0, bias=False)(
        SEQUENCE, SEQUENCE, causal=True, memory_mask=PADDING
    ),
    _row(nn.AdaptiveLogSoftmaxWithLoss, E, {"v": 4}, [2], div_value=2)(
        X, Input("batch", index), reduction="none"
    ),
    _row(AdaptedLinear, E, {"e": 4, "h": 2})(SEQUENCE),
    _row(NormalisedLinear, E, {"e": 4, "h": 2})(SEQUENCE),
    _row(Encoder, E)(SEQUENCE),
    _row(Decoder, E)(SEQUENCE, SEQUENCE),
    _row(SmallTransformer, E)(SEQUENCE, SEQUENCE, causal=True),
    _row(NamedLinear)(SEQUENCE),
    _row(StackOfLinears, E)(SEQUENCE),
]

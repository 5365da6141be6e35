"""Each layer against its ``torch.nn`` namesake, with the weights of the latter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
import pytest
import safetensors.torch
import torch
from flax import nnx
from scipy import stats
from torch import nn as tnn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import named_axis as na
from named_axis import nn
from tests.parity import Input, given, integers, normal


def _call(layer, *xs):
    return layer(*xs)


@dataclass(frozen=True)
class Pair:
    name: str
    ours: Callable
    theirs: Callable
    inputs: list[Input]
    out: str | None = None
    """The order of PyTorch's results, with ``|`` between them; by default the first input's."""
    call: Callable = _call
    call_theirs: Callable = _call


def _sequence_of(layer, x, *state):
    y, last = layer(x, *([state] if len(state) == 2 else state))
    return y, *(last if isinstance(last, tuple) else [last])


def _packed(layer, x):
    packed = pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False)
    y, state = layer(packed)
    return pad_packed_sequence(y)[0], *state


def _masked(layer, x):
    mask = na.arange("t", 4).expand({"n": 3}) < na.Tensor([2, 4, 1], "n")
    y, state = layer(na.where(mask, x, np.nan), mask=mask)
    return y, *state


def _recurrent(name, states=0, **options):
    passes = options.get("num_layers", 1) * (1 + options.get("bidirectional", False))
    return Pair(
        f"{name} {options}",
        partial(getattr(nn, name), {"c": 3}, {"h": 4}, axis="t", **options),
        partial(getattr(tnn, name), 3, 4, **options),
        [normal("t=4 n c"), *(normal(f"layer={passes} n h=4", seed) for seed in range(states))],
        "t n h|layer n h" + "|layer n h" * (name == "LSTM"),
        _sequence_of,
        _sequence_of,
    )


def _encoder(**options):
    return Pair(
        f"TransformerEncoderLayer {options}",
        partial(nn.TransformerEncoderLayer, {"c": 8}, 2, 12, axis="t", dropout=0, **options),
        partial(tnn.TransformerEncoderLayer, 8, 2, 12, dropout=0, **options),
        [normal("t n c=8")],
        call=lambda layer, x: layer(x, causal=True),
        call_theirs=lambda layer, x: layer(x, torch.ones(3, 3).triu(1).bool()),
    )


def _decoding(name, ours, theirs):
    """Causal, with a padded memory that is longer than the target."""
    padded = given([[True, True, False, True], [True, False, True, False], [True] * 4], "n s")
    return Pair(
        name,
        ours,
        theirs,
        [normal("t n c=4"), normal("s=4 n c=4"), padded],
        call=lambda layer, x, memory, keep: layer(
            x, memory, causal=True, memory_axis="s", memory_mask=keep
        ),
        call_theirs=lambda layer, x, memory, keep: layer(
            x, memory, torch.ones(3, 3).triu(1).bool(), memory_key_padding_mask=~keep
        ),
    )


def _decoder(rngs):
    layer = nn.TransformerDecoderLayer({"c": 4}, 2, 6, axis="t", dropout=0, rngs=rngs)
    return nn.TransformerDecoder(layer, 2, norm=nn.LayerNorm({"c": 4}))


def _bag(mode, *inputs, **options):
    """The inputs are the indices, then any offsets, then any weights."""

    def call(layer, indices, offsets=None, weights=None):
        return layer(indices, offsets, per_sample_weights=weights)

    return Pair(
        f"EmbeddingBag {mode} {len(inputs)}",
        partial(nn.EmbeddingBag, {"v": 5}, {"c": 3}, axis="t", mode=mode, **options),
        partial(tnn.EmbeddingBag, 5, 3, mode=mode, **options),
        list(inputs),
        "n c",
        call,
        call,
    )


def _weight_norm(pair, axis=None, dim=0, name="weight"):
    def theirs():
        with pytest.warns(FutureWarning, match="deprecated"):
            return tnn.utils.weight_norm(pair.theirs(), name, dim)

    def ours(rngs):
        return nn.WeightNorm(pair.ours(rngs=rngs), name=name, axis=axis)

    return replace(pair, name=f"WeightNorm {dim} of {pair.name}", ours=ours, theirs=theirs)


def _norm(name, theirs, **options):
    over = {"over": ("y", "x")} if name == "InstanceNorm" else {}
    ours = partial(getattr(nn, name), {"c": 3}, **over, **options)
    return Pair(f"{name} {options}", ours, partial(theirs, 3, **options), [normal("n c y x")])


def _conv(name, theirs, **options):
    ours = partial(getattr(nn, name), {"c": 4}, {"c": 6}, {"y": 3, "x": 2}, **options)
    return Pair(
        f"{name} {options}",
        ours,
        partial(theirs, 4, 6, (3, 2), **options),
        [normal("n c=4 y=5 x=5")],
    )


KEEP = given([[True, True, False], [True, False, True], [True, True, True]], "n s")
BAGS = given([[0, 1, 4], [1, 1, 1], [3, 3, 2]], "n t")
RUNS = given([0, 1, 4, 1, 3, 3, 2], "t"), given([0, 3, 3, 4, 7], "n")
PAIRS = [
    Pair(
        "Linear, one name",
        partial(nn.Linear, {"c": 3}, {"c": 3}),
        partial(tnn.Linear, 3, 3),
        [normal("n t c")],
    ),
    Pair(
        "Linear, several axes",
        partial(nn.Linear, {"a": 3, "b": 3}, {"h": 2, "d": 2}, bias=False),
        partial(tnn.Linear, 9, 4, bias=False),
        [normal("n a b")],
        "n h d",
        call_theirs=lambda layer, x: layer(x.flatten(1)).unflatten(1, (2, 2)),
    ),
    Pair(
        "Bilinear",
        partial(nn.Bilinear, {"c": 3}, {"c": 3}, {"c": 3}),
        partial(tnn.Bilinear, 3, 3, 3),
        [normal("n c"), normal("n c", 1)],
    ),
    Pair(
        "Embedding",
        partial(nn.Embedding, {"vocab": 3}, {"c": 3}, padding_idx=-2),
        partial(tnn.Embedding, 3, 3, padding_idx=-2),
        [integers("n t", 0, 3)],
        "n t c",
    ),
    Pair("PReLU", nn.PReLU, tnn.PReLU, [normal("n c")]),
    Pair(
        "PReLU, by channel", partial(nn.PReLU, {"c": 3}), partial(tnn.PReLU, 3), [normal("n c t")]
    ),
    _conv("Conv", tnn.Conv2d, stride=(2, 1), padding=1),
    _conv("Conv", tnn.Conv2d, groups=2, dilation=2, padding="same", padding_mode="reflect"),
    _conv("Conv", tnn.Conv2d, padding=(2, 1), padding_mode="circular", bias=False),
    _conv("ConvTranspose", tnn.ConvTranspose2d, stride=2, padding=1, output_padding=(1, 0)),
    _conv("ConvTranspose", tnn.ConvTranspose2d, groups=2, dilation=2),
    Pair(
        "LayerNorm",
        partial(nn.LayerNorm, {"a": 3, "b": 3}),
        partial(tnn.LayerNorm, (3, 3)),
        [normal("n a b")],
    ),
    Pair("RMSNorm", partial(nn.RMSNorm, {"c": 3}), partial(tnn.RMSNorm, 3), [normal("n c")]),
    Pair(
        "GroupNorm",
        partial(nn.GroupNorm, {"c": 6}, 2, over="t"),
        partial(tnn.GroupNorm, 2, 6),
        [normal("n c=6 t")],
    ),
    _norm("BatchNorm", tnn.BatchNorm2d),
    _norm("BatchNorm", tnn.BatchNorm2d, momentum=None, affine=False),
    _norm("BatchNorm", tnn.BatchNorm2d, track_running_stats=False),
    _norm("InstanceNorm", tnn.InstanceNorm2d),
    _norm("InstanceNorm", tnn.InstanceNorm2d, affine=True, track_running_stats=True),
    Pair(
        "MultiheadAttention",
        partial(nn.MultiheadAttention, {"c": 6}, 3, axis="t"),
        partial(tnn.MultiheadAttention, 6, 3),
        [normal("t n c=6"), KEEP],
        call=lambda layer, x, keep: layer(x, mask=keep.rename("s", "t")),
        call_theirs=lambda layer, x, keep: layer(x, x, x, key_padding_mask=~keep)[0],
    ),
    Pair(
        "MultiheadAttention, across",
        partial(
            nn.MultiheadAttention, {"c": 6}, 3, axis="t", key_shape={"k": 2}, value_shape={"v": 3}
        ),
        partial(tnn.MultiheadAttention, 6, 3, kdim=2, vdim=3),
        [normal("t n c=6"), normal("s n k=2"), normal("s n v"), normal("t s")],
        call=lambda layer, q, k, v, bias: layer(q, k, v, key_axis="s", bias=bias),
        call_theirs=lambda layer, q, k, v, bias: layer(q, k, v, attn_mask=bias)[0],
    ),
    _encoder(),
    _encoder(norm_first=True, activation="gelu", bias=False),
    _recurrent("RNN", 1, num_layers=2),
    _recurrent("RNN", nonlinearity="relu", bidirectional=True, bias=False),
    _recurrent("GRU", 1, num_layers=2, bidirectional=True),
    _recurrent("LSTM", 2, num_layers=2, bidirectional=True),
    Pair(
        "LSTM, packed and projected",
        partial(nn.LSTM, {"c": 3}, {"c": 3}, axis="t", proj_size=2),
        partial(tnn.LSTM, 3, 3, proj_size=2),
        [normal("t=4 n c")],
        "t n c|layer n c|layer n c",
        _masked,
        _packed,
    ),
    Pair(
        "RNNCell",
        partial(nn.RNNCell, {"c": 3}, {"c": 3}, nonlinearity="relu", bias=False),
        partial(tnn.RNNCell, 3, 3, nonlinearity="relu", bias=False),
        [normal("n c"), normal("n c", 1)],
    ),
    Pair(
        "GRUCell",
        partial(nn.GRUCell, {"c": 3}, {"c": 3}),
        partial(tnn.GRUCell, 3, 3),
        [normal("n c")],
    ),
    Pair(
        "LSTMCell",
        partial(nn.LSTMCell, {"c": 3}, {"h": 3}),
        partial(tnn.LSTMCell, 3, 3),
        [normal("n c"), normal("n h", 1), normal("n h", 2)],
        "n h|n h",
        *[lambda cell, x, *state: cell(x, state)] * 2,
    ),
    _decoding(
        "TransformerDecoder",
        _decoder,
        lambda: tnn.TransformerDecoder(
            tnn.TransformerDecoderLayer(4, 2, 6, dropout=0), 2, tnn.LayerNorm(4)
        ),
    ),
    _bag("mean", BAGS, padding_idx=1),
    _bag("max", BAGS, padding_idx=1),
    _bag("mean", *RUNS),
    _bag("max", *RUNS, padding_idx=1),
    _bag("sum", *RUNS, normal("t=7"), padding_idx=1),
    _weight_norm(_conv("ConvTranspose", tnn.ConvTranspose2d)),
    _weight_norm(_conv("Conv", tnn.Conv2d), "y", 2),
    _weight_norm(_recurrent("GRU"), (), None, "weight_hh_l0"),
    Pair(
        "LSTM, packed",
        partial(nn.LSTM, {"c": 3}, {"c": 3}, axis="t", bidirectional=True),
        partial(tnn.LSTM, 3, 3, bidirectional=True),
        [normal("t=4 n c")],
        "t n c|layer n c|layer n c",
        _masked,
        _packed,
    ),
    Pair(
        "AdaptiveLogSoftmaxWithLoss",
        partial(
            nn.AdaptiveLogSoftmaxWithLoss, {"c": 8}, {"v": 9}, [2, 5], div_value=2, head_bias=True
        ),
        partial(tnn.AdaptiveLogSoftmaxWithLoss, 8, 9, [2, 5], div_value=2, head_bias=True),
        [normal("n=4 c=8"), given([0, 8, 3, 5], "n")],
        "n||n v|n",
        *[lambda head, x, y: (*head(x, y), head.log_prob(x), head.predict(x) * 1.0)] * 2,
    ),
]


def _results(result):
    return result if isinstance(result, tuple) else (result,)


def _weights(shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)


def _assert_close(ours, theirs, what):
    np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-4, 2e-5, err_msg=what)


def _compare_step(pair, ours, theirs, scale, transform):
    """Outputs, all gradients, and the state afterwards."""
    values = [x.values * scale if x.differentiable else x.values for x in pair.inputs]
    live = [i for i, x in enumerate(pair.inputs) if x.differentiable]
    orders = [pair.inputs[0].names] if pair.out is None else map(str.split, pair.out.split("|"))
    orders = list(orders)

    def loss(layer, varied, xs):
        xs = [varied.get(i, x) for i, x in enumerate(xs)]
        results = zip(_results(pair.call(layer, *xs)), orders, strict=True)
        arrays = [y.to_array(*order) for y, order in results]
        return sum((y * _weights(y.shape)).sum() for y in arrays), arrays

    xs = [na.Tensor(v.T, x.names[::-1]) for v, x in zip(values, pair.inputs, strict=True)]
    step = transform(nnx.grad(loss, argnums=(0, 1), has_aux=True))
    (by_weights, by_inputs), outputs = step(ours, {i: xs[i] for i in live}, xs)

    inputs = [torch.tensor(v, requires_grad=i in live) for i, v in enumerate(values)]
    theirs.zero_grad()
    expected = _results(pair.call_theirs(theirs, *inputs))
    sum((y * torch.tensor(_weights(y.shape))).sum() for y in expected).backward()

    for i, (y, wanted) in enumerate(zip(outputs, expected, strict=True)):
        _assert_close(y, wanted, f"result {i}")
    for i in live:
        _assert_close(by_inputs[i].to_numpy(*pair.inputs[i].names), inputs[i].grad, f"input {i}")
    holder = nnx.clone(ours)
    nnx.update(holder, by_weights)
    gradients, state = nn.torch_state_dict(holder), nn.torch_state_dict(ours)
    for key, parameter in theirs.named_parameters():
        _assert_close(gradients[key], parameter.grad, f"gradient of {key}")
    assert set(state) == set(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        _assert_close(state[key], value, key)


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_layer(pair):
    torch.manual_seed(0)
    ours, theirs = pair.ours(rngs=nnx.Rngs(0)), pair.theirs()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    nn.load_torch_state_dict(ours, theirs.state_dict())
    _compare_step(pair, ours, theirs, 1, lambda f: f)
    _compare_step(pair, ours, theirs, 2, nnx.jit)
    if "Norm" in pair.name:
        ours.eval()
        _compare_step(pair, ours, theirs.eval(), 0.5, nnx.jit)


IN, OUT, KERNEL = {"c": 200}, {"o": 300}, {"t": 3}
INITIALISED = [
    (partial(nn.Linear, IN, OUT), partial(tnn.Linear, 200, 300)),
    (partial(nn.Bilinear, {"a": 9}, {"b": 2}, OUT), partial(tnn.Bilinear, 9, 2, 300)),
    (partial(nn.Embedding, IN, OUT, padding_idx=3), partial(tnn.Embedding, 200, 300, 3)),
    (partial(nn.Conv, IN, OUT, KERNEL, groups=4), partial(tnn.Conv1d, 200, 300, 3, groups=4)),
    (
        partial(nn.ConvTranspose, {"c": 20}, OUT, KERNEL, groups=4),
        partial(tnn.ConvTranspose1d, 20, 300, 3, groups=4),
    ),
    (partial(nn.PReLU, IN), partial(tnn.PReLU, 200)),
    (partial(nn.BatchNorm, IN), partial(tnn.BatchNorm1d, 200)),
    (partial(nn.LSTMCell, IN, {"h": 100}), partial(tnn.LSTMCell, 200, 100)),
    (
        partial(nn.LSTM, IN, {"h": 100}, axis="t", proj_size=50),
        partial(tnn.LSTM, 200, 100, proj_size=50),
    ),
    (
        partial(nn.Transformer, IN, 4, 300, axis="t", num_encoder_layers=1, num_decoder_layers=1),
        partial(tnn.Transformer, 200, 4, 1, 1, 300, batch_first=True),
    ),
    (partial(nn.GRU, IN, {"h": 100}, axis="t"), partial(tnn.GRU, 200, 100)),
    (
        partial(nn.MultiheadAttention, IN, 4, axis="t", key_shape=OUT),
        partial(tnn.MultiheadAttention, 200, 4, kdim=300),
    ),
    (
        partial(nn.TransformerEncoderLayer, IN, 4, 300, axis="t"),
        partial(tnn.TransformerEncoderLayer, 200, 4, 300),
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), INITIALISED, ids=lambda f: f.func.__name__)
def test_initial_weights_have_pytorchs_distribution(ours, theirs):
    torch.manual_seed(0)
    drawn, expected = nn.torch_state_dict(ours(rngs=nnx.Rngs(0))), theirs().state_dict()
    assert {k: v.shape for k, v in drawn.items()} == {k: v.shape for k, v in expected.items()}
    for key, value in expected.items():
        if value.unique().numel() == 1:
            np.testing.assert_array_equal(drawn[key], value)
        else:
            assert stats.ks_2samp(drawn[key].ravel(), value.ravel()).pvalue > 1e-4, key


def test_grouped_queries():
    layer = nn.MultiheadAttention({"c": 8}, 4, axis="t", kv_heads=2, rngs=nnx.Rngs(0))
    state = {key: torch.tensor(value) for key, value in nn.torch_state_dict(layer).items()}
    x = torch.tensor(normal("t c=8").values)
    q, k, v = (
        (x @ state[f"{role}_proj_weight"].T).unflatten(1, (-1, 2)).transpose(0, 1) for role in "qkv"
    )
    bias = torch.tensor(normal("head=4 t s").values)
    y = tnn.functional.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)
    named = na.Tensor(bias.numpy(), ("head", "t", "s"))
    ours = layer(na.Tensor(x.numpy(), ("t", "c")), key_axis="s", bias=named)
    _assert_close(ours.array, y.transpose(0, 1).flatten(1) @ state["out_proj.weight"].T, "result")


def test_second_derivatives_cross_a_recurrent_layer():
    torch.manual_seed(0)
    theirs, ours = tnn.GRU(2, 2), nn.GRU({"c": 2}, {"c": 2}, axis="t", rngs=nnx.Rngs(0))
    nn.load_torch_state_dict(ours, theirs.state_dict())
    x = normal("t c=2").values

    def f(array):
        return ours(na.Tensor(array, ("t", "c")))[0].square().sum().scalar()

    def slope(array):
        return jax.jvp(f, (array,), (np.ones_like(x),))[1]

    hessian = torch.autograd.functional.hessian(
        lambda x: theirs(x)[0].square().sum(), torch.tensor(x)
    )
    _assert_close(jax.jit(jax.hessian(f))(x), hessian, "jax.hessian")
    twice = jax.jit(lambda x: jax.jvp(slope, (x,), (np.ones(x.shape, x.dtype),))[1])(x)
    _assert_close(twice, hessian.sum(), "jax.jvp twice")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_load_from_memory_and_from_a_file(tmp_path, dtype):
    theirs = tnn.Sequential(tnn.Linear(3, 3), tnn.ReLU(), tnn.BatchNorm1d(3)).to(dtype)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    for source in (theirs.state_dict(), tmp_path / "w.safetensors"):
        linear = nn.Linear({"c": 3}, {"c": 3}, rngs=nnx.Rngs(0))
        nn.load_torch_state_dict(nnx.Sequential(linear, na.relu, nn.BatchNorm({"c": 3})), source)
        assert linear.weight.tensor.dtype == np.float32
        assert linear.weight.tensor.to_list() == theirs[0].weight.tolist()


def test_weights_tied_in_pytorch_fill_both_layers(tmp_path):
    theirs = tnn.Sequential(tnn.Embedding(4, 3), tnn.Linear(3, 4, bias=False))
    theirs[1].weight = theirs[0].weight
    safetensors.torch.save_model(theirs, tmp_path / "w.safetensors")
    rngs = nnx.Rngs(0)
    layers = (
        nn.Embedding({"v": 4}, {"c": 3}, rngs=rngs),
        nn.Linear({"c": 3}, {"v": 4}, bias=False, rngs=rngs),
    )
    nn.load_torch_state_dict(nnx.Sequential(*layers), tmp_path)
    for layer in layers:
        assert layer.weight.tensor.to_list() == theirs[0].weight.tolist()


def test_a_shut_gate_keeps_its_small_values_and_gradients():
    torch.manual_seed(0)
    theirs, ours = tnn.LSTM(1, 1), nn.LSTM({"c": 1}, {"c": 1}, axis="t", rngs=nnx.Rngs(0))
    theirs.bias_ih_l0.data[3] = -20
    nn.load_torch_state_dict(ours, theirs.state_dict())
    x = torch.ones(2, 1, requires_grad=True)
    (expected := theirs(x)[0].sum()).backward()
    y, gradient = na.value_and_grad(lambda x: ours(x)[0].sum())(na.ones({"t": 2, "c": 1}))
    np.testing.assert_allclose(
        [y.item(), *gradient.to_vec()], [expected.item(), *x.grad.ravel()], 1e-4
    )


EMPTY = {
    "BatchNorm": (partial(nn.BatchNorm, {"c": 4}), partial(tnn.BatchNorm1d, 4)),
    "cumulative": (
        partial(nn.BatchNorm, {"c": 4}, momentum=None),
        partial(tnn.BatchNorm1d, 4, momentum=None),
    ),
    "InstanceNorm": (partial(nn.InstanceNorm, {"c": 4}, over="t"), partial(tnn.InstanceNorm1d, 4)),
    "GroupNorm": (partial(nn.GroupNorm, {"c": 4}, 2, over="t"), partial(tnn.GroupNorm, 2, 4)),
    "LayerNorm": (partial(nn.LayerNorm, {"t": 3}), partial(tnn.LayerNorm, 3)),
    "RMSNorm": (partial(nn.RMSNorm, {"t": 3}), partial(tnn.RMSNorm, 3)),
}


@pytest.mark.parametrize(("ours", "theirs"), EMPTY.values(), ids=EMPTY)
def test_a_norm_of_an_empty_batch(run, ours, theirs):
    def two_steps(batches):
        layer = ours()
        gradients = nnx.grad(lambda layer: layer(batches[0]).sum().scalar())(layer)
        return layer, gradients, layer(batches[1])

    arrays = [np.random.default_rng(0).normal(size=(n, 4, 3)).astype(np.float32) for n in (0, 2)]
    layer, gradients, y = run(two_steps, [na.Tensor(x, ("n", "c", "t")) for x in arrays])
    reference = theirs()
    reference(torch.tensor(arrays[0], requires_grad=True)).sum().backward()
    np.testing.assert_allclose(y.array, reference(torch.tensor(arrays[1])).detach(), atol=1e-5)
    for name, parameter in reference.named_parameters():
        np.testing.assert_array_equal(gradients[name][...], parameter.grad)
    state = nn.torch_state_dict(layer)
    for name, value in reference.state_dict().items():
        np.testing.assert_allclose(state[name], value, atol=1e-6, err_msg=name)

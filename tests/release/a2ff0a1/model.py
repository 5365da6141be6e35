"""What the release stored: a model with every layer, a network, and values to pickle."""

import jax
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn, semirings

EMBED = {"embed": 4}
HIDDEN = {"hidden": 3}
ADAM = optax.adam(0.05)
RANDOM = ("dropout", "shared_dropout", "encoder")
RECURRENT = ("rnn", "relu_rnn", "gru", "lstm", "projected", "rnn_cell", "gru_cell", "lstm_cell")


def wave(**shape):
    values = np.sin(np.arange(np.prod(list(shape.values())), dtype=np.float32) * 1.7)
    return na.Tensor(values.reshape(*shape.values()), tuple(shape))


def build(seed):
    rngs = nnx.Rngs(seed)
    timed = dict(axis="time", rngs=rngs)
    layers = dict(
        linear=nn.Linear(EMBED, {"head": 2, "dim": 2}, rngs=rngs),
        same_name=nn.Linear(EMBED, EMBED, bias=False, rngs=rngs),
        bilinear=nn.Bilinear(EMBED, EMBED, HIDDEN, rngs=rngs),
        embedding=nn.Embedding({"vocab": 6}, EMBED, padding_idx=1, rngs=rngs),
        prelu=nn.PReLU(EMBED),
        conv=nn.Conv(EMBED, EMBED, {"time": 3}, padding=1, groups=2, rngs=rngs),
        reflected=nn.Conv(EMBED, HIDDEN, {"time": 3}, padding=1, padding_mode="reflect", rngs=rngs),
        transposed=nn.ConvTranspose(EMBED, EMBED, {"time": 2}, stride=2, rngs=rngs),
        layer_norm=nn.LayerNorm(EMBED),
        rms_norm=nn.RMSNorm(EMBED),
        group_norm=nn.GroupNorm(EMBED, 2, over="time"),
        batch_norm=nn.BatchNorm(EMBED),
        instance_norm=nn.InstanceNorm(EMBED, over="time", affine=True, track_running_stats=True),
        dropout=nn.Dropout(0.5, rngs=rngs),
        shared_dropout=nn.Dropout(0.5, shared="time", rngs=rngs),
        packed=nn.MultiheadAttention(EMBED, 2, **timed),
        grouped=nn.MultiheadAttention(EMBED, 2, kv_heads=1, **timed),
        cross=nn.MultiheadAttention(EMBED, 2, key_shape=HIDDEN, value_shape=HIDDEN, **timed),
        encoder=nn.TransformerEncoderLayer(EMBED, 2, 3, **timed),
        pre_norm=nn.TransformerEncoderLayer(
            EMBED, 2, 3, dropout=0.0, activation=na.silu, norm_first=True, **timed
        ),
        rnn=nn.RNN(EMBED, HIDDEN, **timed),
        relu_rnn=nn.RNN(EMBED, HIDDEN, nonlinearity="relu", bias=False, **timed),
        gru=nn.GRU(EMBED, HIDDEN, **timed),
        lstm=nn.LSTM(EMBED, HIDDEN, num_layers=2, bidirectional=True, **timed),
        adaptive=nn.AdaptiveLogSoftmaxWithLoss(EMBED, {"vocab": 6}, [3], div_value=2.0, rngs=rngs),
        named=nn.Named(nnx.BatchNorm(4, rngs=rngs), "embed", "feature"),
    )
    depths = dict(num_encoder_layers=1, num_decoder_layers=1)
    layers |= dict(
        rotary=nn.MultiheadAttention(EMBED, 1, head_dim=6, rope=True, **timed),
        projected=nn.LSTM(EMBED, HIDDEN, proj_size=2, **timed),
        rnn_cell=nn.RNNCell(EMBED, HIDDEN, rngs=rngs),
        gru_cell=nn.GRUCell(EMBED, HIDDEN, rngs=rngs),
        lstm_cell=nn.LSTMCell(EMBED, HIDDEN, rngs=rngs),
        bag=nn.EmbeddingBag({"vocab": 6}, EMBED, **timed),
        transformer=nn.Transformer(EMBED, 2, 3, dropout=0.0, **depths, **timed),
        lora=nn.LoRA(nn.Linear(EMBED, HIDDEN, rngs=rngs), 2, alpha=4, rngs=rngs),
        weight_norm=nn.WeightNorm(nn.Linear(EMBED, HIDDEN, rngs=rngs)),
        stack=nn.Stack(lambda rngs: nn.Linear(EMBED, EMBED, rngs=rngs), {"layer": 2}, rngs=rngs),
    )
    model = nnx.Dict(layers)
    model.cache = model.grouped.init_cache({"batch": 2, "time": 6})
    model.buffer = nn.Buffer(wave(embed=4) + seed)
    return model, nnx.Optimizer(model, ADAM, wrt=nnx.Param)


def _call_layers(model):
    x = wave(batch=2, time=3, embed=4)
    tokens = na.Tensor([[0, 1, 5], [4, 2, 1]], ("batch", "time"))
    plain = (
        *("linear", "same_name", "prelu", "conv", "reflected", "transposed", "named"),
        *("layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm"),
        *("packed", "grouped", "pre_norm", *RECURRENT, *RANDOM),
        *("rotary", "lora", "weight_norm", "stack"),
    )
    return {name: model[name](x) for name in plain} | {
        "bilinear": model.bilinear(x, x * x),
        "embedding": model.embedding(tokens),
        "attend": model.embedding.attend(x),
        "cross": model.cross(x, wave(batch=2, time=3, hidden=3)),
        "cached": model.grouped(x, causal=True, cache=model.cache),
        "adaptive": model.adaptive(x, tokens),
        "log_prob": model.adaptive.log_prob(x),
        "bag": model.bag(tokens),
        "transformer": model.transformer(x, x * x, causal=True),
        "buffer": model.buffer.tensor,
    }


_jitted_call_layers = nnx.jit(_call_layers)


def outputs(model, training, call=_call_layers):
    """Every layer's output, but for those that are random in this mode."""
    if not training:
        model.eval()
        return call(model)
    model.train()
    return {name: y for name, y in call(model).items() if name not in RANDOM}


def jitted_outputs(model, training):
    return outputs(model, training, _jitted_call_layers)


@nnx.jit
def step(model, optimizer):
    """An update by a made-up gradient, which moves every parameter."""
    optimizer.update(model, jax.tree.map(lambda w: w + 2, nnx.state(model, nnx.Param)))


def network():
    def forward(weight, x):
        return (x @ weight).tanh().symbol("hidden").sum("hidden")

    return na.record(forward, wave(embed=4, hidden=3), wave(batch=2, embed=4), dynamic=("batch",))


def check_network(network):
    weight = wave(embed=4, hidden=3)
    x = wave(embed=4, batch=5)
    hidden = np.tanh(x.to_numpy().T @ weight.to_numpy())
    run = network.run(x=x)
    np.testing.assert_allclose(run.of("hidden").to_numpy("batch", "hidden"), hidden, atol=1e-5)
    np.testing.assert_allclose(run.output.to_numpy("batch"), hidden.sum(1), atol=1e-5)
    gradient = na.grad(lambda weight: network.run(weight, x).output.sum())(weight)
    expected = x.to_numpy() @ (1 - hidden**2)
    np.testing.assert_allclose(gradient.to_numpy("embed", "hidden"), expected, atol=1e-5)
    assert network.payload("weight").to_list() == weight.to_list()
    assert "batch=any" in network.describe()


def values():
    leaf = na.Tensor([1.0, 2.0], "i").with_grad()
    leaf.square().sum().backward()
    row = na.Tensor([1.0, 2.0], "i")
    stack = nn.Stack(lambda rngs: nn.PReLU(init=0.5), {"layer": 2}, rngs=nnx.Rngs(0))
    return {
        "tensor": na.Tensor([[1, 2, 3], [4, 5, 6]], ("row", "col"), "bfloat16"),
        "leaf": leaf,
        "shape": na.Shape(row=2, col=3),
        "axis": na.Axis("row"),
        "dim": na.Axis("row").of(2),
        "run": na.record(lambda x: (x * 2).symbol("twice").sum(), row).run(),
        "accuracy": losses.Accuracy(na.Tensor(3), na.Tensor(4)),
        "error": na.AxisError("no such axis"),
        "semiring": semirings.Semiring(jax.lax.max, jax.lax.add, -np.inf, 0, name="tropical"),
        "semirings": {name: getattr(semirings, name) for name in semirings.__all__},
        "network": network(),
        "at": row.at,
        "at[]": row.at[{"i": 0}],
        "lift": na.lift(jax.numpy.sort, ["i"], "rank"),
        "derive": na.derive("mul"),
        "method": row.cumsum,
        "annotation": na.typing.Float[na.Tensor, "i=2 *rest"],
        "warning": na.AxisWarning("no shared axis"),
        "unstacked": stack.unstack(),
        "split": nnx.split(stack),
        "layer": nn.Layer("bfloat16"),
        "summary": nn.summary(stack, row),
        "keys": nn.load_torch_state_dict(nn.PReLU(), {}, strict=False),
    }


def check_values(values):
    tensor = values["tensor"]
    assert type(tensor) is na.Tensor
    assert (tensor.names, tensor.dtype.name) == (("row", "col"), "bfloat16")
    assert tensor.sum("row").to_list() == [5, 7, 9]
    leaf = values["leaf"]
    assert leaf.grad.to_list() == [2, 4]
    leaf.sum().backward()
    assert leaf.grad.to_list() == [3, 5]
    assert type(values["shape"]) is na.Shape
    assert list(values["shape"].items()) == [("row", 2), ("col", 3)]
    assert type(values["dim"]) is na.Dim
    assert values["axis"].of(2) == values["dim"] == ("row", 2)
    assert values["run"].output.item() == 6
    assert values["run"].of("twice").to_list() == [2, 4]
    assert values["accuracy"].accuracy.item() == 0.75
    assert type(values["error"]) is na.AxisError
    assert str(values["error"]) == "no such axis"
    row = na.Tensor([1.0, 2.0], "i")
    assert row.contract(row, "i", values["semiring"]).item() == 4
    for name, semiring in values["semirings"].items():
        assert semiring == getattr(semirings, name), name
    check_network(values["network"])
    assert values["at"][{"i": 1}].set(5).to_list() == [1, 5]
    assert values["at[]"].add(5).to_list() == [6, 2]
    assert values["lift"](-row).to_list() == [-2, -1]
    gradients = values["derive"](row, 2 * row, grad_out=row)
    assert [each.to_list() for each in gradients.values()] == [[2, 8], [1, 4]]
    assert values["method"]("i").to_list() == [1, 3]
    annotation = values["annotation"]

    @na.checked
    def checked(x: annotation):
        return x

    assert checked(row) is row
    with pytest.raises(na.AxisError):
        checked(wave(i=3))
    assert type(values["warning"]) is na.AxisWarning
    assert values["unstacked"](-4 * row).to_list() == [-1, -2]
    assert nnx.merge(*values["split"])(-4 * row).to_list() == [-1, -2]
    assert values["layer"].read_input(row, row.shape).dtype.name == "bfloat16"
    assert "PReLU" in repr(values["summary"])
    assert list(values["keys"].missing_keys) == ["weight"]

"""Models export with jax2onnx, and onnxruntime computes what JAX does. Run it by ``make onnx``."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from flax import nnx
from jax2onnx import to_onnx

import named_axis as na
from examples import bert, resnet
from named_axis import nn
from tests.helpers import ROOT

SENTENCES = ("batch", "time")
IMAGES = ("batch", "channel", "y", "x")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def seeded(make):
    """A model in ``eval`` mode with every weight drawn, biases and running statistics included."""
    graph, state = nnx.split(nnx.eval_shape(lambda: make(nnx.Rngs(0))))
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jnp.broadcast_to(jax.random.key(0), leaf.shape)
        if leaf.dtype != np.float32:
            return jax.device_put(np.zeros(leaf.shape, leaf.dtype))
        values = rng.standard_normal(leaf.shape, np.float32)
        if re.search("(bn|norm|downsample.*1).*weight|running_var", jax.tree_util.keystr(path)):
            return jax.device_put(1 + 0.2 * np.tanh(values))
        return jax.device_put(values * (leaf.size / max(leaf.shape[:1], default=1) + 9) ** -0.5)

    model = nnx.merge(graph, jax.tree.map_with_path(draw, state))
    model.eval()
    return model


def check(f, *inputs, **options):
    """Export with a free batch, and compare with the program that has its tuned forms."""
    specs = [jax.ShapeDtypeStruct(("B", *x.shape[1:]), x.dtype) for x in inputs]
    with na.portable():
        exported = to_onnx(f, specs, **options)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    expected = np.asarray(jax.jit(f)(*inputs))
    assert np.abs(expected[0] - expected[1]).max() > 0.01, "the inputs hardly matter"
    for count in (len(expected), 1):
        (actual,) = session.run(None, {n: x[:count] for n, x in zip(names, inputs, strict=True)})
        np.testing.assert_allclose(actual, expected[:count], rtol=0, atol=1e-4, strict=True)


def test_resnet():
    model = seeded(lambda rngs: resnet.ResNet18(10, rngs))
    check(
        lambda images: model(na.Tensor(images, IMAGES)).permute("batch", "class").array,
        normal(2, 3, 32, 40),
    )


def test_bert():
    config = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "layer_norm_eps": 1e-12,
        "max_position_embeddings": 12,
        "type_vocab_size": 2,
        "vocab_size": 30,
    }
    model = seeded(lambda rngs: bert.Bert(config, rngs))

    def features_and_vectors(tokens, mask):
        tokens, mask = na.Tensor(tokens, SENTENCES), na.Tensor(mask, SENTENCES)
        features = model(tokens, mask)
        both = features + features.masked_mean(mask, "time").normalize("embed")
        return both.permute(*SENTENCES, "embed").array

    tokens = np.random.default_rng(0).integers(30, size=(3, 7), dtype=np.int32)
    mask = np.arange(7) < np.array([[7], [4], [1]])
    check(features_and_vectors, tokens, mask)

    def jitted(tokens, mask):
        vectors = bert.embed(model, na.Tensor(tokens, SENTENCES), na.Tensor(mask, SENTENCES))
        return vectors.permute("batch", "embed").array

    check(jitted, tokens, mask, prng_mode="threefry")


class Classifier(nnx.Module):
    def __init__(self, rngs):
        self.words = nn.Embedding({"vocab": 30}, {"embed": 6}, rngs=rngs)
        self.lstm = nn.LSTM(
            {"embed": 6}, {"hidden": 5}, axis="time", num_layers=2, bidirectional=True, rngs=rngs
        )
        self.head = nn.Linear({"layer": 4, "hidden": 5}, {"class": 3}, rngs=rngs)

    def __call__(self, tokens):
        _, (hidden, _) = self.lstm(10 * self.words(tokens), mask=tokens != 0)
        return self.head(10 * hidden).softmax("class")


def test_lstm_classifier():
    model = seeded(Classifier)
    tokens = np.array([[3, 9, 27, 4, 1], [8, 8, 15, 0, 0], [21, 0, 0, 0, 0]], np.int32)
    check(
        lambda tokens: model(na.Tensor(tokens, SENTENCES)).permute("batch", "class").array, tokens
    )


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.max_pool(("y", "x"), 2),
        lambda x: x.max_pool("y", 3, 2, ceil_mode=True),
        lambda x: x.avg_pool(("y", "x"), 2),
        lambda x: x.logsumexp("channel"),
        lambda x: x.log_softmax("channel"),
        lambda x: x.cumsum("y"),
        lambda x: x.sort("y"),
    ],
)
def test_ops(op):
    check(lambda x: op(na.Tensor(x, IMAGES)).array, normal(2, 3, 6, 7))


def test_group_norm():
    norm = seeded(lambda rngs: nn.GroupNorm({"channel": 4}, 2, over=("y", "x"), rngs=rngs))
    check(lambda x: norm(na.Tensor(x, IMAGES)).permute(*IMAGES).array, normal(2, 4, 3, 5))


def test_max_unpool_leaves_zeros():
    def unpooled(x, indices):
        y = na.Tensor(x, SENTENCES).max_unpool("time", na.Tensor(indices, SENTENCES), 6)
        return y.permute(*SENTENCES).array

    check(unpooled, normal(2, 3), np.array([[0, 3, 4], [1, 2, 5]], np.int32))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_grid_sample_reads_zeros_outside(mode):
    def sampled(images, ys, xs):
        grid = {"y": na.Tensor(ys, ("batch", "point")), "x": na.Tensor(xs, ("batch", "point"))}
        y = na.Tensor(images, IMAGES).grid_sample(grid, mode)
        return y.permute("batch", "channel", "point").array

    check(sampled, normal(2, 3, 4, 5), normal(2, 20, seed=1), normal(2, 20, seed=2))


def test_the_recipe_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "recording.md").read_text()
    (code,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    assert (tmp_path / "model.onnx").exists()

"""The models in stock Flax's layers. Images are channels-last."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from benchmarks._classifiers import sizes


def mlp(rngs):
    first, second = sizes.MLP_WIDTHS
    return nnx.Sequential(
        nnx.Linear(sizes.PIXELS, first, rngs=rngs),
        nnx.relu,
        nnx.Linear(first, second, rngs=rngs),
        nnx.relu,
        nnx.Linear(second, sizes.CLASSES, rngs=rngs),
    )


def cnn(rngs):
    layers, inputs = [], 3
    for width in sizes.CHANNELS:
        for _ in range(2):
            conv = nnx.Conv(inputs, width, (3, 3), rngs=rngs)
            layers += [conv, nnx.BatchNorm(width, momentum=0.9, rngs=rngs), nnx.relu]
            inputs = width
        layers.append(partial(nnx.max_pool, window_shape=(2, 2), strides=(2, 2)))
    head = nnx.Linear(inputs, sizes.CLASSES, rngs=rngs)
    return nnx.Sequential(*layers, partial(jnp.mean, axis=(1, 2)), head)


class EncoderLayer(nnx.Module):
    def __init__(self, rngs):
        options = dict(dropout_rate=sizes.DROPOUT, broadcast_dropout=False, deterministic=False)
        self.attend = nnx.MultiHeadAttention(
            sizes.HEADS, sizes.WIDTH, decode=False, **options, rngs=rngs
        )
        self.up = nnx.Linear(sizes.WIDTH, sizes.HIDDEN, rngs=rngs)
        self.down = nnx.Linear(sizes.HIDDEN, sizes.WIDTH, rngs=rngs)
        self.norm1, self.norm2 = (nnx.LayerNorm(sizes.WIDTH, rngs=rngs) for _ in range(2))
        self.dropout = nnx.Dropout(sizes.DROPOUT, rngs=rngs)

    def __call__(self, x):
        x = self.norm1(x + self.dropout(self.attend(x)))
        return self.norm2(x + self.dropout(self.down(self.dropout(nnx.relu(self.up(x))))))


class Encoder(nnx.Module):
    def __init__(self, rngs):
        self.tokens = nnx.Embed(sizes.VOCAB, sizes.WIDTH, rngs=rngs)
        self.positions = nnx.Embed(sizes.TIME, sizes.WIDTH, rngs=rngs)
        self.layers = nnx.Sequential(*(EncoderLayer(rngs) for _ in range(sizes.LAYERS)))
        self.head = nnx.Linear(sizes.WIDTH, sizes.CLASSES, rngs=rngs)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(jnp.arange(sizes.TIME))
        return self.head(self.layers(x).mean(1))


def gru(rngs):
    width = sizes.GRU_WIDTH
    return nnx.Sequential(
        nnx.Embed(sizes.VOCAB, sizes.GRU_EMBED, rngs=rngs),
        nnx.RNN(nnx.GRUCell(sizes.GRU_EMBED, width, rngs=rngs)),
        nnx.RNN(nnx.GRUCell(width, width, rngs=rngs)),
        lambda outputs: outputs[:, -1],
        nnx.Linear(width, sizes.CLASSES, rngs=rngs),
    )


MODELS = {"mlp": mlp, "cnn": cnn, "encoder": Encoder, "gru": gru}


def build(model):
    return MODELS[model](nnx.Rngs(0))


def convert(inputs, names, labels):
    if "channel" in names:
        inputs = np.moveaxis(inputs, names.index("channel"), -1)
    return jnp.asarray(inputs), jnp.asarray(labels)


def loss(model, inputs, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model(inputs), labels).mean()

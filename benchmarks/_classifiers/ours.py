"""The models in our layers."""

from functools import partial

from flax import nnx

import named_axis as na
from benchmarks._classifiers import sizes
from named_axis import losses, nn

CLASS, VOCAB, YX = {"class": sizes.CLASSES}, {"vocab": sizes.VOCAB}, ("y", "x")


def mlp(rngs):
    first, second = ({"hidden": width} for width in sizes.MLP_WIDTHS)
    return nnx.Sequential(
        nn.Linear({"pixel": sizes.PIXELS}, first, rngs=rngs),
        na.relu,
        nn.Linear(first, second, rngs=rngs),
        na.relu,
        nn.Linear(second, CLASS, rngs=rngs),
    )


def cnn(rngs):
    layers, inputs = [], {"channel": 3}
    for width in sizes.CHANNELS:
        outputs = {"channel": width}
        for _ in range(2):
            conv = nn.Conv(inputs, outputs, {"y": 3, "x": 3}, padding=1, rngs=rngs)
            layers += [conv, nn.BatchNorm(outputs), na.relu]
            inputs = outputs
        layers.append(partial(na.max_pool, spatial=YX, kernel=2))
    return nnx.Sequential(*layers, partial(na.mean, axis=YX), nn.Linear(inputs, CLASS, rngs=rngs))


class Encoder(nnx.Module):
    def __init__(self, rngs):
        embed = {"embed": sizes.WIDTH}
        options = dict(axis="time", dropout=sizes.DROPOUT, rngs=rngs)
        self.tokens = nn.Embedding(VOCAB, embed, rngs=rngs)
        self.positions = nn.Embedding({"time": sizes.TIME}, embed, rngs=rngs)
        self.layers = nnx.List(
            nn.TransformerEncoderLayer(embed, sizes.HEADS, sizes.HIDDEN, **options)
            for _ in range(sizes.LAYERS)
        )
        self.head = nn.Linear(embed, CLASS, rngs=rngs)

    def __call__(self, tokens):
        x = self.tokens(tokens) + self.positions(na.arange("time", sizes.TIME))
        for layer in self.layers:
            x = layer(x)
        return self.head(x.mean("time"))


class GRU(nnx.Module):
    def __init__(self, rngs):
        embed, hidden = {"embed": sizes.GRU_EMBED}, {"hidden": sizes.GRU_WIDTH}
        self.tokens = nn.Embedding(VOCAB, embed, rngs=rngs)
        self.gru = nn.GRU(embed, hidden, axis="time", num_layers=2, rngs=rngs)
        self.head = nn.Linear(hidden, CLASS, rngs=rngs)

    def __call__(self, tokens):
        outputs, _ = self.gru(self.tokens(tokens))
        return self.head(outputs[{"time": -1}])


MODELS = {"mlp": mlp, "cnn": cnn, "encoder": Encoder, "gru": GRU}


def build(model):
    return MODELS[model](nnx.Rngs(0))


def convert(inputs, names, labels):
    return na.Tensor(inputs, names), na.Tensor(labels, "batch")


def loss(model, inputs, labels):
    return losses.cross_entropy(model(inputs), labels, "class", reduction="mean")

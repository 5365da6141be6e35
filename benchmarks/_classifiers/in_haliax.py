"""The models as pytrees of Haliax's layers, with the batch norm and the GRU that it lacks.

The batch norm keeps no running statistics, which saves it a little work.
"""

import equinox as eqx
import haliax as hax
import jax
import jax.numpy as jnp

from benchmarks._classifiers import sizes

CLASS, VOCAB = hax.Axis("class", sizes.CLASSES), hax.Axis("vocab", sizes.VOCAB)


class MLP(eqx.Module):
    layers: list

    def __init__(self, keys):
        first, second = map(hax.Axis, ("first", "second"), sizes.MLP_WIDTHS)
        axes = hax.Axis("pixel", sizes.PIXELS), first, second, CLASS
        self.layers = [hax.nn.Linear.init(*axes[i : i + 2], key=next(keys)) for i in range(3)]

    def __call__(self, x, keys):
        first, second, head = self.layers
        return head(hax.nn.relu(second(hax.nn.relu(first(x)))))


class CNN(eqx.Module):
    layers: list
    head: hax.nn.Linear

    def __init__(self, keys):
        self.layers, inputs = [], hax.Axis("channel", 3)
        for i, width in enumerate(sorted(2 * sizes.CHANNELS)):
            outputs = hax.Axis(f"channel{i}", width)
            conv = hax.nn.Conv.init(("y", "x"), inputs, outputs, 3, padding=1, key=next(keys))
            self.layers.append((conv, hax.ones(outputs), hax.zeros(outputs)))
            inputs = outputs
        self.head = hax.nn.Linear.init(inputs, CLASS, key=next(keys))

    def __call__(self, x, keys):
        for i, (conv, scale, bias) in enumerate(self.layers):
            x = conv(x)
            x = x - x.mean(("batch", "y", "x"))
            x = hax.nn.relu(x * hax.rsqrt((x * x).mean(("batch", "y", "x")) + 1e-5) * scale + bias)
            if i % 2:
                x = hax.nn.max_pool((hax.Axis("y", 2), hax.Axis("x", 2)), x, stride=2)
        return self.head(x.mean(("y", "x")))


class Encoder(eqx.Module):
    tokens: hax.nn.Embedding
    positions: hax.NamedArray
    layers: list
    head: hax.nn.Linear

    def __init__(self, keys):
        embed, hidden = hax.Axis("embed", sizes.WIDTH), hax.Axis("hidden", sizes.HIDDEN)
        heads = hax.Axis("head", sizes.HEADS), hax.Axis("dim", sizes.WIDTH // sizes.HEADS)
        maps = (
            (embed, (hax.Axis("qkv", 3), *heads)),
            (heads, embed),
            (embed, hidden),
            (hidden, embed),
        )
        self.tokens = hax.nn.Embedding.init(VOCAB, embed, key=next(keys))
        self.positions = hax.random.normal(next(keys), (hax.Axis("time", sizes.TIME), embed))
        self.layers = [
            [hax.nn.Linear.init(*axes, key=next(keys)) for axes in maps]
            + [hax.nn.LayerNorm.init(embed) for _ in range(2)]
            for _ in range(sizes.LAYERS)
        ]
        self.head = hax.nn.Linear.init(embed, CLASS, key=next(keys))

    def __call__(self, tokens, keys):
        def drop(x):
            return hax.nn.dropout(x, sizes.DROPOUT, inference=False, key=next(keys))

        x = self.tokens(tokens) + self.positions
        for project, merge, up, down, norm1, norm2 in self.layers:
            q, k, v = project(x).unbind("qkv")
            k, v = (each.rename({"time": "key"}) for each in (k, v))
            weights = hax.nn.attention.dot_product_attention_weights("dim", "key", q, k)
            x = norm1(x + drop(merge(hax.dot(drop(weights), v, axis="key"))))
            x = norm2(x + drop(down(drop(hax.nn.relu(up(x))))))
        return self.head(x.mean("time"))


class GRU(eqx.Module):
    tokens: hax.nn.Embedding
    layers: list
    head: hax.nn.Linear

    def __init__(self, keys):
        embed, hidden = hax.Axis("embed", sizes.GRU_EMBED), hax.Axis("hidden", sizes.GRU_WIDTH)
        gates = hax.Axis("gate", 3), hidden.alias("new")
        self.tokens = hax.nn.Embedding.init(VOCAB, embed, key=next(keys))
        self.layers = [
            [hax.nn.Linear.init(axis, gates, key=next(keys)) for axis in (inputs, hidden)]
            for inputs in (embed, hidden)
        ]
        self.head = hax.nn.Linear.init(hidden, CLASS, key=next(keys))

    def __call__(self, tokens, keys):
        x = self.tokens(tokens)
        first = hax.zeros((x.resolve_axis("batch"), hax.Axis("hidden", sizes.GRU_WIDTH)))
        for from_input, from_hidden in self.layers:

            def step(state, projected, from_hidden=from_hidden):
                a, b = (
                    each.rename({"new": "hidden"}).unbind("gate")
                    for each in (projected, from_hidden(state))
                )
                reset, update = hax.nn.sigmoid(a[0] + b[0]), hax.nn.sigmoid(a[1] + b[1])
                new = hax.tanh(a[2] + reset * b[2])
                state = (new + update * (state - new)).rearrange(first.axes)
                return state, state

            last, x = hax.scan(step, x.resolve_axis("time"))(first, from_input(x))
        return self.head(last)


MODELS = {"mlp": MLP, "cnn": CNN, "encoder": Encoder, "gru": GRU}


def _keys(seed):
    return iter(jax.random.split(jax.random.key(seed), 32))


def build(model):
    return MODELS[model](_keys(0))


def convert(inputs, names, labels):
    return hax.named(jnp.asarray(inputs), names), hax.named(jnp.asarray(labels), "batch")


def loss(model, inputs, labels, seed):
    logits, hot = model(inputs, _keys(seed)), hax.nn.one_hot(labels, CLASS)
    return hax.nn.cross_entropy_loss(logits, "class", hot, reduction=hax.mean).scalar()

"""A training step of a transformer: 4 layers, width 256, 4 heads, 16x128 tokens, AdamW."""

import haliax as hax
import jax
import jax.numpy as jnp
import optax
import torch
from flax import nnx

import named_axis as na
from benchmarks._training import JaxStep, TorchStep, compare_training, token_batch, torch_steps
from benchmarks.harness import compare, to_torch
from named_axis import losses, nn

LAYERS, WIDTH, HEADS, HIDDEN, VOCAB, BATCH, TIME = 4, 256, 4, 1024, 256, 16, 128
STEPS = 8
FLOPS = 6 * BATCH * TIME * WIDTH * (LAYERS * (4 * WIDTH + 2 * HIDDEN + 2 * TIME) + VOCAB)


class Ours(nnx.Module):
    def __init__(self, rngs):
        embed = {"embed": WIDTH}
        options = dict(axis="time", dropout=0, activation="gelu", norm_first=True, rngs=rngs)
        self.tokens = nn.Embedding({"vocab": VOCAB}, embed, rngs=rngs)
        self.positions = nn.Param(na.normal({"time": TIME, **embed}, rngs.params()))
        self.layers = nnx.List(
            nn.TransformerEncoderLayer(embed, HEADS, HIDDEN, **options) for _ in range(LAYERS)
        )
        self.output = nn.Linear(embed, {"vocab": VOCAB}, rngs=rngs)

    def loss(self, tokens, targets):
        x = self.tokens(tokens) + self.positions.tensor
        for layer in self.layers:
            x = layer(x, causal=True)
        return losses.cross_entropy(self.output(x), targets, "vocab", reduction="mean")


class Torch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        options = dict(dropout=0, activation="gelu", norm_first=True, batch_first=True)
        self.tokens, self.output = torch.nn.Embedding(VOCAB, WIDTH), torch.nn.Linear(WIDTH, VOCAB)
        self.positions = torch.nn.Parameter(torch.empty(TIME, WIDTH))
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(WIDTH, HEADS, HIDDEN, **options) for _ in range(LAYERS)
        )
        self.mask = torch.nn.Transformer.generate_square_subsequent_mask(TIME)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return self.output(x)


def _copy(stock, weight, bias):
    scale = stock.kernel if hasattr(stock, "kernel") else stock.scale
    scale[...], stock.bias[...] = weight.T.reshape(scale.shape), bias.reshape(stock.bias.shape)
    return stock


class FlaxLayer(nnx.Module):
    def __init__(self, ours, rngs):
        weights = jax.tree.map(jnp.asarray, nn.torch_state_dict(ours))

        def like(name, stock):
            return _copy(stock, weights[f"{name}.weight"], weights[f"{name}.bias"])

        self.norm1, self.norm2 = (
            like(f"norm{i}", nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs)) for i in "12"
        )
        self.up = like("linear1", nnx.Linear(WIDTH, HIDDEN, rngs=rngs))
        self.down = like("linear2", nnx.Linear(HIDDEN, WIDTH, rngs=rngs))
        self.attend = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
        like("self_attn.out_proj", self.attend.out)
        packed = (jnp.split(weights[f"self_attn.in_proj_{kind}"], 3) for kind in ("weight", "bias"))
        for role, *pair in zip(("query", "key", "value"), *packed, strict=True):
            _copy(getattr(self.attend, role), *pair)

    def __call__(self, x):
        x += self.attend(self.norm1(x), mask=nnx.make_causal_mask(x[..., 0]))
        return x + self.down(nnx.gelu(self.up(self.norm2(x)), approximate=False))


class Flax(nnx.Module):
    def __init__(self, ours, rngs):
        self.tokens = nnx.Embed(VOCAB, WIDTH, rngs=rngs)
        self.tokens.embedding[...] = ours.tokens.weight[...]
        self.positions = nnx.Param(ours.positions[...])
        self.layers = nnx.Sequential(*(FlaxLayer(layer, rngs) for layer in ours.layers))
        self.output = _copy(
            nnx.Linear(WIDTH, VOCAB, rngs=rngs), ours.output.weight[...], ours.output.bias[...]
        )

    def loss(self, tokens, targets):
        logits = self.output(self.layers(self.tokens(tokens) + self.positions[...]))
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


def to_haliax(x):
    return hax.named(x.array, x.names)


def haliax_weights(ours):
    variables = nnx.to_flat_state(nnx.state(ours, nnx.Param))
    return {".".join(map(str, path)): to_haliax(variable.tensor) for path, variable in variables}


def haliax_loss(weights, tokens, targets):
    def linear(name, x, axis):
        return hax.dot(x, weights[f"{name}weight"], axis=axis) + weights[f"{name}bias"]

    def norm(name, x):
        axis = x.resolve_axis("embed")
        return hax.nn.LayerNorm(axis, weights[f"{name}weight"], weights[f"{name}bias"])(x)

    x = weights["tokens.weight"].take("vocab", tokens) + weights["positions"]
    mask = hax.nn.attention.causal_mask(hax.Axis("time", TIME), hax.Axis("key", TIME))
    for at in (f"layers.{i}." for i in range(LAYERS)):
        q, k, v = linear(f"{at}self_attn.in_proj_", norm(f"{at}norm1.", x), "embed").unbind("qkv")
        k, v = (each.rename({"time": "key"}) for each in (k, v))
        y = hax.nn.attention.dot_product_attention("key", "head_dim", q, k, v, mask)
        x += linear(f"{at}self_attn.out_proj.", y, ("head", "head_dim"))
        y = hax.nn.gelu(linear(f"{at}linear1.", norm(f"{at}norm2.", x), "embed"), approximate=False)
        x += linear(f"{at}linear2.", y, "hidden")
    logits = linear("output.", x, "embed")
    hot = hax.nn.one_hot(targets, logits.resolve_axis("vocab"))
    return hax.nn.cross_entropy_loss(logits, "vocab", hot, reduction=hax.mean).scalar()


if __name__ == "__main__":
    model, batch = Ours(nnx.Rngs(0)), token_batch(BATCH, TIME, VOCAB)
    peers = {
        **torch_steps(Torch, model, [*map(to_torch, batch)], "adamw"),
        "stock Flax": JaxStep(
            Flax(model, nnx.Rngs(0)), Flax.loss, [x.array for x in batch], "adamw"
        ),
        "Haliax": JaxStep(haliax_weights(model), haliax_loss, [*map(to_haliax, batch)], "adamw"),
    }
    ours, targets = JaxStep(model, Ours.loss, batch, "adamw"), {"PyTorch": 1.2, "stock Flax": 1.0}
    compare_training("Transformer, one step a call", ours, peers, targets, FLOPS)
    pytorch = TorchStep(Torch(), model, [*map(to_torch, batch)], "adamw")
    compare(
        f"Transformer, {STEPS} steps a call",
        JaxStep(model, Ours.loss, batch, "adamw", STEPS),
        {"PyTorch": lambda: torch.tensor([pytorch() for _ in range(STEPS)])},
        {"PyTorch": 1.2},
        rounds=5,
    )

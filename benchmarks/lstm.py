"""A training step of an LSTM language model: 2 layers, width 256, 32x128 steps, AdamW."""

import jax
import jax.numpy as jnp
import optax
import torch
from flax import nnx

from benchmarks._training import JaxStep, compare_training, token_batch, torch_steps
from benchmarks.harness import to_torch
from named_axis import losses, nn

LAYERS, WIDTH, VOCAB, BATCH, TIME = 2, 256, 256, 32, 128
FLOPS = 6 * BATCH * TIME * WIDTH * (LAYERS * 8 * WIDTH + VOCAB)


class Ours(nnx.Module):
    def __init__(self, rngs):
        embed = {"embed": WIDTH}
        self.tokens = nn.Embedding({"vocab": VOCAB}, embed, rngs=rngs)
        self.lstm = nn.LSTM(embed, embed, axis="time", num_layers=LAYERS, rngs=rngs)
        self.output = nn.Linear(embed, {"vocab": VOCAB}, rngs=rngs)

    def loss(self, tokens, targets):
        logits = self.output(self.lstm(self.tokens(tokens))[0])
        return losses.cross_entropy(logits, targets, "vocab", reduction="mean")


class Torch(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.output = torch.nn.Embedding(VOCAB, WIDTH), torch.nn.Linear(WIDTH, VOCAB)
        self.lstm = torch.nn.LSTM(WIDTH, WIDTH, LAYERS, batch_first=True)

    def forward(self, tokens):
        return self.output(self.lstm(self.tokens(tokens))[0])


class Flax(nnx.Module):
    def __init__(self, ours, rngs):
        weights = jax.tree.map(jnp.asarray, nn.torch_state_dict(ours))
        self.tokens, self.output = (
            nnx.Embed(VOCAB, WIDTH, rngs=rngs),
            nnx.Linear(WIDTH, VOCAB, rngs=rngs),
        )
        self.tokens.embedding[...] = weights["tokens.weight"]
        self.output.kernel[...], self.output.bias[...] = (
            weights["output.weight"].T,
            weights["output.bias"],
        )
        cells = [nnx.OptimizedLSTMCell(WIDTH, WIDTH, rngs=rngs) for _ in range(LAYERS)]
        for i, cell in enumerate(cells):
            cell.dense_i.kernel[...] = weights[f"lstm.weight_ih_l{i}"].T
            cell.dense_h.kernel[...] = weights[f"lstm.weight_hh_l{i}"].T
            cell.dense_h.bias[...] = weights[f"lstm.bias_ih_l{i}"] + weights[f"lstm.bias_hh_l{i}"]
        self.lstm = nnx.Sequential(*map(nnx.RNN, cells))

    def loss(self, tokens, targets):
        logits = self.output(self.lstm(self.tokens(tokens)))
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()


if __name__ == "__main__":
    model, batch = Ours(nnx.Rngs(0)), token_batch(BATCH, TIME, VOCAB)
    peers = {
        **torch_steps(Torch, model, [*map(to_torch, batch)], "adamw"),
        "stock Flax": JaxStep(
            Flax(model, nnx.Rngs(0)), Flax.loss, [x.array for x in batch], "adamw"
        ),
    }
    ours = JaxStep(model, Ours.loss, batch, "adamw")
    compare_training("LSTM", ours, peers, {"PyTorch": 1.1, "stock Flax": 0.8}, FLOPS)

"""The two heavy losses, forward and backward."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
import torch
import torch.nn.functional as F

import named_axis as na
from benchmarks.harness import (
    MIB,
    agree,
    compare,
    compile_seconds,
    normal,
    report,
    temporary_bytes,
    to_torch,
    torch_with_gradients,
    with_gradients,
)
from named_axis import losses


def _linear(tokens, vocab):
    x, weight = normal(token=tokens, embed=256), normal(1, 0.05, vocab=vocab, embed=256)
    labels = na.randint(jax.random.key(2), {"token": tokens}, 0, vocab)

    def ours(x, weight):
        return losses.linear_cross_entropy_with_logits(
            x, weight, None, "embed", labels, "vocab", reduction="mean"
        )

    return with_gradients(ours, x, weight), x, weight, labels


def linear_cross_entropy():
    ours, x, weight, labels = _linear(2048, 32768)

    def plain(x, weight):
        return optax.softmax_cross_entropy_with_integer_labels(x @ weight.T, labels.array).mean()

    pytorch = partial(F.linear_cross_entropy, target=to_torch(labels))
    chunked = partial(pytorch, options=torch.nn.LinearCrossEntropyOptions())
    peers = {
        "matmul and optax": with_gradients(plain, x.array, weight.array),
        "PyTorch": torch_with_gradients(pytorch, x, weight),
        "PyTorch, chunked": torch_with_gradients(chunked, x, weight),
    }
    title = "Linear cross-entropy, 2,048 tokens, width 256, vocabulary 32,768"
    compare(title, ours, peers, {"matmul and optax": 1.1}, rounds=5)
    used, theirs = temporary_bytes(ours), temporary_bytes(peers["matmul and optax"])
    report("temporary memory of the first", used / theirs, 0.05, f"({used / MIB:.0f} MiB)")
    for tokens, vocab in ((20480, 32768), (2048, 327680)):
        used = temporary_bytes(_linear(tokens, vocab)[0])
        label = f"the logits of {tokens}x{vocab}"
        report(label, used / (4 * tokens * vocab), detail=f"({used / MIB:.0f} MiB)")


def ctc(frames=400, batch=32, classes=64, length=60):
    logits = normal(batch=batch, time=frames, c=classes)
    labels = na.randint(jax.random.key(1), {"batch": batch, "label": length}, 1, classes)

    def named(x):
        return losses.ctc_loss(x.log_softmax("c"), "time", "c", labels, reduction="sum")

    def from_optax(x):
        padding = jnp.zeros((batch, frames)), jnp.zeros((batch, length))
        return optax.ctc_loss(x, padding[0], labels.array, padding[1]).sum()

    def from_pytorch(x, targets=to_torch(labels)):  # noqa: B008
        lengths = [frames] * batch, [length] * batch
        return F.ctc_loss(x.log_softmax(2).transpose(0, 1), targets, *lengths, reduction="sum")

    ours = with_gradients(named, logits)
    peers = {
        "optax": with_gradients(from_optax, logits.array),
        "PyTorch": torch_with_gradients(from_pytorch, logits),
    }
    title = "CTC, 400 frames, batch 32, 64 classes, 60 labels"
    # Log-likelihoods near -1,400 leave float32 posteriors about three digits.
    compare(title, ours, peers, dict.fromkeys(peers, 0.8), check=partial(agree, tolerance=5e-3))
    times = [(compile_seconds(ours), compile_seconds(peers["optax"])) for _ in range(5)]
    report("optax's compile time", sorted(a / b for a, b in times)[2], 1.0)


if __name__ == "__main__":
    linear_cross_entropy()
    ctc()

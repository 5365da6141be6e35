"""Train a small byte-level transformer on a text file, with named axes, jax.jit and optax."""

import argparse
import re
import sys
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np
import optax
from tqdm import trange

import named_axis as na
from named_axis import Tensor, losses, nn
from named_axis.typing import Float, Int

LAYERS, BATCH, CONTEXT = 2, 16, 64
SIZES = na.Shape(vocab=256, time=CONTEXT, embed=128, head=4, dim=32, hidden=512)
SHORTEST = 10 * (CONTEXT + 1)  # The held-out tenth has to fill one window.


def initialise(key):
    keys = iter(jax.random.split(key, 3 + 6 * LAYERS))

    def weight(*axes, std=0.04):
        return na.normal(SIZES.pick(*axes), next(keys), std=std)

    def layer():
        return {
            "norms": [na.ones(SIZES.pick("embed")) for _ in range(2)],
            "qkv": [weight("embed", "head", "dim") for _ in range(3)],
            "merge": weight("head", "dim", "embed"),
            "up": weight("embed", "hidden"),
            "down": weight("hidden", "embed"),
        }

    return {
        "tokens": weight("vocab", "embed"),
        "positions": weight("time", "embed"),
        "layers": [layer() for _ in range(LAYERS)],
        "output": weight("embed", "vocab"),
    }


@na.checked
def predict(params, tokens: Int[Tensor, "*batch time"]) -> Float[Tensor, "*batch time vocab"]:
    """The logits of each next byte. Any axes of ``tokens`` besides time pass through."""
    x = params["tokens"].gather("vocab", tokens) + params["positions"]
    for layer in params["layers"]:
        h = x.layer_norm("embed", layer["norms"][0])
        q, k, v = (h @ weight for weight in layer["qkv"])
        h = na.attention(q, k, v, feature="dim", query_axis="time", key_axis="time", causal=True)
        x += h.contract(layer["merge"], ("head", "dim"))
        x += (x.layer_norm("embed", layer["norms"][1]) @ layer["up"]).gelu() @ layer["down"]
    return x.layer_norm("embed") @ params["output"]


@na.checked
def loss(params, windows: Int[Tensor, "batch time"]) -> Float[Tensor, ""]:
    logits = predict(params, windows[{"time": slice(None, -1)}])
    targets = windows[{"time": slice(1, None)}]
    return losses.cross_entropy(logits, targets, "vocab", reduction="mean")


def windows_at(text, starts):
    return Tensor(text[starts[:, None] + np.arange(CONTEXT + 1)], ("batch", "time"))


def train(params, text, steps):
    optimizer = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(optax.warmup_cosine_decay_schedule(0, 4e-3, steps // 20, steps), b2=0.99),
    )

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(params, state, windows):
        value, grads = na.value_and_grad(loss)(params, windows)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    state, rng = optimizer.init(params), np.random.default_rng(0)
    for _ in (progress := trange(steps, desc="training", mininterval=0.5)):
        windows = windows_at(text, rng.integers(len(text) - CONTEXT, size=BATCH))
        params, state, value = step(params, state, windows)
        progress.set_postfix(loss=f"{value:.3f}", refresh=False)
    return params


def evaluate(params, seen, held_out):
    """The loss of the model and of byte frequencies alone, on up to 512 held-out windows."""
    count = min((len(held_out) - 1) // CONTEXT, 512)
    windows = windows_at(held_out, np.linspace(0, len(held_out) - CONTEXT - 1, count, dtype=int))
    counts = na.bincount(seen, "vocab", SIZES["vocab"]) + 1.0
    unigram = -(counts / counts.sum()).ln().gather("vocab", windows[{"time": slice(1, None)}])
    return jax.jit(loss)(params, windows), unigram.mean()


@jax.jit
@na.checked
def sample(params, prompt: Int[Tensor, " time"], key) -> Int[Tensor, "time=_"]:
    def step(tokens, window):
        window = na.concat([window, tokens], "time")[{"time": slice(-CONTEXT, None)}]
        return predict(params, window)[{"time": -1}], window

    options = dict(axis="time", vocab="vocab", steps=400, key=key, temperature=0.7)
    return nn.generate(step, prompt, prompt, **options)[0]


def documentation():
    """The paragraphs of Python's help(), once each, without its tables, headings and code."""
    text = re.sub('["*]', "", "\n\n".join(topics.values()))  # These mark code and emphasis.
    blocks = dict.fromkeys(" ".join(block.split()) for block in text.split("\n\n"))
    return "\n".join(block for block in blocks if re.fullmatch(r"[A-Z][^|>={}]{60,}\.", block))


def read(path):
    try:
        data = path.read_bytes() if path else documentation().encode()
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # As Windows saves "Unicode" text.
        data = data.decode("utf-16", "replace").encode()
    if len(data) < SHORTEST:
        sys.exit(f"error: {path} is too short: it has {len(data)} bytes, and needs {SHORTEST}")
    return np.frombuffer(data, np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="default: Python's own documentation")
    parser.add_argument("--steps", type=int, default=2500)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    text = read(options.file)
    seen, held_out = np.split(text, [len(text) - len(text) // 10])

    params = train(initialise(jax.random.key(0)), seen, options.steps)
    ours, baseline = evaluate(params, seen, held_out)
    print(f"held-out loss {ours:.3f} nats a byte; unigram baseline {baseline:.3f}\n")
    drawn = sample(params, Tensor(held_out[:CONTEXT], "time"), jax.random.key(1))
    sys.stdout.reconfigure(errors="replace")
    print(bytes(drawn.to_list()).decode(errors="replace"))


if __name__ == "__main__":
    main()

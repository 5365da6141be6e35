"""Fine-tune SmolLM2 on a text file with LoRA, and write a folder that transformers loads.

python examples/finetune.py book.txt --output tuned --steps 100

The same command resumes from the last checkpoint. A blank line in the text starts a new document.
"""

import argparse
import json
import re
import shutil
import sys
import zlib
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from llama import RENAME, REPOSITORY, end_tokens, fetch, pretrained, read_config
from tokenizers import Tokenizer
from tqdm import tqdm

import named_axis as na
from named_axis import losses, nn

ADAPTED = ("q", "k", "v", "o")
COPIED = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "generation_config.json",
)


def read(path, encoding):
    try:
        return path.read_text(encoding=encoding)
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    except (UnicodeError, LookupError) as error:
        sys.exit(f"error: cannot read {path}: {error}. Name its encoding with --encoding.")


def packed(documents, length):
    """The documents end to end, as rows of tokens. Each token has its document's number."""
    tokens = np.array([token for document in documents for token in document], np.int32)
    segments = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
    # The last token of a row is only a label, so the next row starts with it. The last row is
    # moved back to end with the text.
    starts = np.minimum(np.arange(0, len(tokens) - 1, length), len(tokens) - length - 1)
    rows = starts[:, None] + np.arange(length + 1)
    return [na.Tensor(each[rows], ("row", "time")) for each in (tokens, segments)]


def total_loss(model, tokens, segments):
    """The summed loss, and the number of labels. None lies across the end of a document."""
    inputs, labels = {"time": slice(None, -1)}, {"time": slice(1, None)}
    features = model.features(tokens[inputs], segments=segments[inputs])
    counts = segments[inputs] == segments[labels]
    weight = model.embedding.weight.tensor
    total = losses.linear_cross_entropy_with_logits(
        features, weight, None, "embed", tokens[labels], "vocab", reduction="sum", mask=counts
    )
    return total.scalar(), counts.sum().scalar()


def add_adapters(model, rank, rngs):
    layers = model.layers.stacked
    for name in ADAPTED:
        setattr(layers, name, nn.LoRA(getattr(layers, name), rank, alpha=2 * rank, rngs=rngs))


def merge_adapters(model):
    layers = model.layers.stacked
    for name in ADAPTED:
        setattr(layers, name, getattr(layers, name).merged())


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=(3, 4))
def train_step(structure, optimizer, frozen, adapters, state, tokens, segments):
    """One update, from the gradients of all the batches along the axis ``part``."""

    def loss(adapters, batch):
        return total_loss(nnx.merge(structure, adapters, frozen), *batch)

    def accumulate(sums, batch):
        new = jax.value_and_grad(loss, has_aux=True)(adapters, batch)
        return optax.tree.add(sums, new), None

    zeros = (0.0, 0), optax.tree.zeros_like(adapters)
    ((total, count), grads), _ = na.scan(accumulate, "part")(zeros, (tokens, segments))
    updates, state = optimizer.update(optax.tree.scale(1 / count, grads), state, adapters)
    return optax.apply_updates(adapters, updates), state, total / count


def rows_for(step, count, options):
    """The rows of one step. Each pass over the text has its own order, the same after a resume."""
    size = options.accumulate * options.batch
    passes, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
    orders = {each: np.random.default_rng(each).permutation(count) for each in set(passes)}
    rows = [orders[each][place] for each, place in zip(passes, places, strict=True)]
    return na.Tensor(np.reshape(rows, (options.accumulate, options.batch)), ("part", "batch"))


def resumed(checkpoint, run, like, steps):
    """What a checkpoint holds, if it is of this run: the same text, model and sizes."""
    try:
        saved_run, done, *_ = na.load(checkpoint)
    except ValueError as error:
        sys.exit(f"error: cannot resume: {error}")
    if saved_run != run:
        sys.exit(f"error: {checkpoint} is of another text, model or size. Give another --output.")
    if done > steps:
        sys.exit(f"error: {checkpoint} is at step {done} already, which is past --steps.")
    print(f"Resuming after step {done}.")
    return na.load(checkpoint, like=(run, *like))[1:]


def train(model, data, options):
    structure, adapters, frozen = nnx.split(model, nnx.LoRAParam, ...)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(options.rate))
    done, state = 0, optimizer.init(adapters)
    checkpoint = options.output / "training.checkpoint"
    settings = options.model, options.rank, options.length, options.batch, options.accumulate
    run = zlib.crc32(data[0].to_numpy().tobytes() + repr(settings).encode())
    if checkpoint.exists():
        done, adapters, state = resumed(checkpoint, run, (done, adapters, state), options.steps)

    progress = tqdm(range(done, options.steps), "training", initial=done, total=options.steps)
    for step in progress:
        rows = rows_for(step, data[0].extent("row"), options)
        batch = [each.gather("row", rows) for each in data]
        adapters, state, loss = train_step(structure, optimizer, frozen, adapters, state, *batch)
        if not np.isfinite(loss):
            sys.exit(f"error: the loss is {loss} at step {step + 1}. Try a smaller --rate.")
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
        if (step + 1) % options.save_every == 0 or step + 1 == options.steps:
            na.save(checkpoint, (run, step + 1, adapters, state))
    nnx.update(model, adapters)


def export(model, source, folder):
    nn.save_torch_state_dict(folder / "model.safetensors", model, rename=RENAME)
    # In the bfloat16 of the original, most of a small update would be rounded away.
    config = read_config(source) | {"dtype": "float32", "torch_dtype": "float32"}
    (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    for name in COPIED:
        if path := fetch(source, name, required=False):
            shutil.copyfile(path, folder / name)


def parse_options():
    def positive(text):
        if int(text) < 1:
            raise argparse.ArgumentTypeError("it must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoding", default="utf-8-sig", help="of the file; default: UTF-8")
    parser.add_argument("--output", type=Path, default=Path("finetuned"), help="a folder")
    parser.add_argument("--model", default=REPOSITORY, help="a folder, or a name on the hub")
    parser.add_argument("--steps", type=positive, default=100)
    parser.add_argument("--length", type=positive, default=256, help="tokens in a row")
    parser.add_argument("--batch", type=positive, default=1, help="rows at a time")
    parser.add_argument("--accumulate", type=positive, default=2, help="batches in a step")
    parser.add_argument("--rank", type=positive, default=8)
    parser.add_argument("--rate", type=float, default=5e-4, help="the learning rate")
    parser.add_argument("--save-every", type=positive, default=10, help="steps")
    options = parser.parse_args()
    if not 0 < options.rate < np.inf:
        parser.error("--rate must be a positive number")
    if options.output.resolve() == Path(options.model).resolve():
        parser.error("--output would overwrite --model")
    return options


def main():
    options = parse_options()
    paragraphs = re.split(r"\n\s*\n", read(options.file, options.encoding))
    tokenizer = Tokenizer.from_file(str(fetch(options.model, "tokenizer.json")))
    end = end_tokens(options.model)[0]
    encoded = tokenizer.encode_batch([text.strip("\n") for text in paragraphs if text.strip()])
    documents = [[*each.ids, end] for each in encoded]
    if (count := sum(map(len, documents))) <= options.length:
        sys.exit(
            f"error: {options.file} is too short: it has {count} tokens, and needs "
            f"{options.length + 1}. Give more text, or a smaller --length."
        )
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"error: cannot make the folder {options.output}: {error.strerror}")

    model = pretrained(options.model)
    add_adapters(model, options.rank, nnx.Rngs(0))
    train(model, packed(documents, options.length), options)
    merge_adapters(model)
    export(model, options.model, options.output)
    print(f"Wrote {options.output}. Try: examples/llama.py --model {options.output} --plain TEXT")


if __name__ == "__main__":
    main()

"""From a loaded model to its first answer, in fresh processes, with a cold and a warm cache.

The model has the layers and sizes of wav2vec2-base, with seeded weights. A request is a clip that
is padded to one second. Imports and loading are not timed. The processes differ in their hash
seeds, and a warm one must add nothing to JAX's persistent cache.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import named_axis as na
from named_axis import nn

ROUNDS = 3
BUCKET = 16_000
WINDOWS = [(10, 5), (3, 2), (3, 2), (3, 2), (3, 2), (2, 2), (2, 2)]
CHANNELS, EMBED = {"channel": 512}, {"embed": 768}


class Speech(nnx.Module):
    def __init__(self, rngs):
        def conv(inputs, size, stride):
            return nn.Conv(inputs, CHANNELS, {"time": size}, stride=stride, bias=False, rngs=rngs)

        def layer(rngs):
            return nn.TransformerEncoderLayer(
                EMBED, 12, 3072, axis="time", activation="gelu", rngs=rngs
            )

        self.first = conv({"wave": 1}, *WINDOWS[0])
        self.group_norm = nn.GroupNorm(CHANNELS, 512, over="time")
        self.convs = nnx.List(conv(CHANNELS, *window) for window in WINDOWS[1:])
        self.feature_norm = nn.LayerNorm(CHANNELS)
        self.projection = nn.Linear(CHANNELS, EMBED, rngs=rngs)
        self.positions = nn.Conv(EMBED, EMBED, {"time": 128}, padding="same", groups=16, rngs=rngs)
        self.norm = nn.LayerNorm(EMBED)
        self.layers = nn.Stack(layer, {"layer": 12}, rngs=rngs)

    def __call__(self, x, mask):
        samples, x = mask.sum("time"), self.first(x)
        x = self.group_norm(x, mask=real_frames(x, samples, WINDOWS[:1])).gelu()
        for conv in self.convs:
            x = conv(x).gelu()
        mask = real_frames(x, samples, WINDOWS)
        x = na.where(mask, self.projection(self.feature_norm(x)), 0)
        x = self.layers(self.norm(x + self.positions(x).gelu()), mask=mask)
        return x.mean("time", mask=mask)


def real_frames(x, samples, windows):
    """The mask of the frames that read no padding, after convolutions with these windows."""
    span, step = 1, 1
    for size, stride in windows:
        span, step = span + (size - 1) * step, step * stride
    ends = na.arange("time", x.extent("time")) * step + span
    return ends.expand(samples.shape) <= samples


def encode(model, x, mask):
    return model(x, mask)


def request(length, multiple=BUCKET):
    clip = na.Tensor(np.sin(np.arange(length) / 7)[:, None], ("time", "wave"))
    return na.pad_sequence([clip], "time", "batch", multiple=multiple)


def load_model(path):
    model = na.load(path, like=nnx.eval_shape(lambda: Speech(nnx.Rngs(0))))
    model.eval()
    jitted = jax.jit(encode)
    return lambda x, mask: jitted(model, x, mask)


def load_network(path):
    network = na.Network.load(path)
    return lambda x, mask: network.run(x=x, mask=mask).output


LOADERS = {
    "jitted model": load_model,
    "saved network": load_network,
    "saved dynamic network": load_network,
}


def serve(name, folder):
    """Print the seconds of a first request and of one of another length, and the first answer."""
    run = LOADERS[name](Path(folder, name))
    seconds, answers = [], []
    for length in (12_345, 14_000):
        start = time.perf_counter()
        answers.append(run(*request(length)).to_vec())
        seconds.append(time.perf_counter() - start)
    print(json.dumps([*seconds, answers[0]]))


def in_fresh_process(name, folder, seed):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONHASHSEED": str(seed),
    }
    command = [sys.executable, "-m", "benchmarks.serving", name, folder]
    return json.loads(subprocess.check_output(command, env=environment))


def prepare(folder):
    """Save the model and its networks, and return its answer to the clip without padding."""
    model = Speech(nnx.Rngs(0))
    model.eval()
    na.save(folder / "jitted model", model)
    for name, dynamic in (("saved network", ()), ("saved dynamic network", "time")):
        network = na.record(encode, model, *request(BUCKET), dynamic=dynamic)
        network.save(folder / name, gradient=False)
    return jax.jit(encode)(model, *request(12_345, multiple=1)).to_vec()


def main(folder):
    expected = prepare(folder)
    for name in LOADERS:
        cold, _, _ = in_fresh_process(name, folder, seed=0)
        programs = set((folder / "cache").iterdir())
        rounds = range(1, int(os.environ.get("ROUNDS", ROUNDS)) + 1)
        warm, later, answers = zip(
            *(in_fresh_process(name, folder, i) for i in rounds), strict=True
        )
        assert set((folder / "cache").iterdir()) == programs, "A key depends on the process."
        np.testing.assert_allclose(answers[0], expected, atol=1e-3)
        first = statistics.median(warm)
        print(f"First answer of a {name}")
        print(f"    cold cache {cold:5.2f} s")
        print(f"    warm cache {first:5.2f} s    target 1 s {'met' if first <= 1 else 'MISSED'}")
        print(f"    next answer {statistics.median(later):4.2f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))

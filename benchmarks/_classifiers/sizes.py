"""The sizes of the models, and their data. Each model sorts its input into ten classes."""

import numpy as np

CLASSES, VOCAB, TIME = 10, 1000, 64
PIXELS, MLP_WIDTHS = 784, (256, 128)
CHANNELS = (32, 64, 128)
"""The widths of the stages, each of which is two convolutions and a pooling."""
LAYERS, WIDTH, HEADS, HIDDEN, DROPOUT = 6, 192, 6, 768, 0.1
GRU_EMBED, GRU_WIDTH = 128, 256

INPUTS = {
    "mlp": dict(batch=128, pixel=PIXELS),
    "cnn": dict(batch=64, channel=3, y=32, x=32),
    "encoder": dict(batch=32, time=TIME),
    "gru": dict(batch=32, time=TIME),
}


def make_batch(model):
    """Seeded inputs and labels, in NumPy."""
    shape, rng = tuple(INPUTS[model].values()), np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=shape[0], dtype=np.int32)
    if "time" in INPUTS[model]:
        return rng.integers(VOCAB, size=shape, dtype=np.int32), labels
    return rng.standard_normal(shape, np.float32), labels

"""A seeded share of PyTorch's ModuleInfo samples, under jit. ``make parity`` runs them all."""

import random

import pytest
from flax import nnx

from named_axis import nn
from tests.moduleinfo.samples import compare, samples_of
from tests.moduleinfo.translators import TRANSLATORS
from tests.opinfo.database import MODULES
from tests.opinfo.samples import Outcome

pytestmark = pytest.mark.optimised

IN_OUR_TABLE = "ModuleInfo has no entry for it, so tests/nn/test_layers_torch.py compares it."
WITHOUT_SAMPLES = {
    "AdaptiveLogSoftmaxWithLoss": IN_OUR_TABLE,
    "EmbeddingBag": IN_OUR_TABLE,
    "TransformerDecoder": IN_OUR_TABLE,
    "WeightNorm": IN_OUR_TABLE,
    "Dropout": "ModuleInfo has no entry for it, and it draws from another random stream.",
    "LoRA": "torch.nn has no such class.",
    "Named": "torch.nn has no such class.",
    "Stack": "torch.nn has no such class.",
}


def entries_of(name):
    return [entry for entry, each in TRANSLATORS.items() if getattr(nn, name) in each.layer.__mro__]


LAYERS = [
    name
    for name in nn.__all__
    if isinstance(cls := getattr(nn, name), type)
    and issubclass(cls, nnx.Module)
    and "__call__" in dir(cls)
]


@pytest.mark.parametrize("name", [name for name in LAYERS if entries_of(name)])
def test_a_sample_matches(name):
    rng = random.Random(name)
    entry = rng.choice(entries_of(name))
    index = rng.randrange(len(samples_of(entry)))
    assert compare(entry, index, always_jit=True)[0] is Outcome.MATCHED


def test_every_layer_has_samples_or_a_reason():
    assert {name for name in LAYERS if not entries_of(name)} == set(WITHOUT_SAMPLES)
    assert not set(WITHOUT_SAMPLES) & set(MODULES)

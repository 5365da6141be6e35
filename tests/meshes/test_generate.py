"""``nn.generate`` on a sharded model or batch."""

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import Tensor, nn
from tests.meshes.helpers import auto, explicit

pytestmark = pytest.mark.four_devices

PROMPT = Tensor([[0, 2], [4, 5], [3, 1], [6, 6]], ("batch", "time"))


def step(tokens, state):
    embedding, attend, cache = state
    return embedding.attend(attend(embedding(tokens), causal=True, cache=cache)), state


def run(embedding, attend, prompt, beams):
    state = embedding, attend, attend.init_cache({"batch": 4, "time": 5})
    options = dict(steps=4, end=7, pad=0, beams=beams, repetition_penalty=1.5)
    return nn.generate(step, prompt, state, axis="time", vocab="vocab", **options)


@pytest.mark.parametrize(
    ("kind", "beams", "is_active"), [(explicit, 1, False), (explicit, 2, True), (auto, 2, False)]
)
def test_the_tokens_are_those_of_one_device(kind, beams, is_active):
    rngs = nnx.Rngs(0)
    embedding = nn.Embedding({"vocab": 8}, {"embed": 4}, rngs=rngs)
    inputs = embedding, nn.MultiheadAttention({"embed": 4}, 2, axis="time", rngs=rngs), PROMPT
    expected = run(*inputs, beams)
    mesh = kind(data=2, model=2)
    with jax.set_mesh(mesh if is_active else None):
        sharded = na.shard(inputs, mesh, {"batch": "data", "vocab": "model", "head": "model"})
        found = (jax.jit(run, static_argnums=3) if is_active else run)(*sharded, beams)
    assert [each.to_list() for each in found] == [each.to_list() for each in expected]

import math

import jax
import numpy as np
import pytest

import named_axis as na
from tests.helpers import close, t

KEY = jax.random.key(0)


def stream(seed, count):
    state, draws = seed or 0xAC3DD98A59F3A17D, []
    for _ in range(count):
        state ^= (state << 13) % 2**64
        state ^= state >> 7
        state ^= (state << 17) % 2**64
        draws.append((state >> 40) / 2**24)
    return np.array(draws, np.float32)


@pytest.mark.parametrize(
    ("seed", "first"),
    [
        (42, [0, 10488490, 9114425, 2636680, 5149023]),
        (2**39, [4264480, 788480, 7177012, 6949904, 12095018]),
    ],
)
def test_the_first_draws(run, seed, first):
    assert run(lambda: na.uniform({"i": 5}, seed) * 2**24).to_list() == first


@pytest.mark.parametrize("count", [0, 1, 2, 17, 100_003])
@pytest.mark.parametrize("seed", [0, 2**64 - 1])
def test_the_stream_is_that_of_a_plain_loop(seed, count):
    low, high = np.float32(-0.3), np.float32(1.7)
    expected = low + stream(seed, count) * (high - low)
    np.testing.assert_array_equal(na.uniform({"i": count}, seed, -0.3, 1.7).array, expected)


def test_small_seeds_start_at_low_and_then_differ():
    draws = [na.uniform({"i": 4}, seed, 2, 3).to_list() for seed in range(4)]
    assert {each[0] for each in draws} == {2}
    assert len(set(map(tuple, draws))) == 4


def test_normal_is_box_muller_in_row_major_order():
    expected = []
    for u, v in stream(2**50, 10).reshape(-1, 2).tolist():
        radius = math.sqrt(-2 * math.log(1 - u))
        expected += [radius * math.cos(2 * math.pi * v), radius * math.sin(2 * math.pi * v)]
    drawn = na.normal({"a": 3, "b": 3}, 2**50, mean=1, std=2)
    close(drawn, 1 + 2 * np.reshape(expected[:9], (3, 3)), atol=1e-5)


def test_a_key_gives_jax_random(run):
    shape = {"a": 2, "b": 3}
    logits = na.normal(shape, 7)
    for ours, theirs in [
        (lambda k: na.uniform(shape, k, -1, 3), jax.random.uniform(KEY, (2, 3), float, -1, 3)),
        (lambda k: na.normal(shape, k, 1, 2), 1 + 2 * jax.random.normal(KEY, (2, 3))),
        (lambda k: na.randint(k, shape, 2, 9), jax.random.randint(KEY, (2, 3), 2, 9)),
        (lambda k: na.bernoulli(k, 0.3, shape), jax.random.bernoulli(KEY, 0.3, (2, 3))),
        (lambda k: na.categorical(k, logits, "a"), jax.random.categorical(KEY, logits.array, 0)),
    ]:
        close(run(ours, KEY), theirs)


def test_parameters_may_be_tensors():
    assert na.bernoulli(KEY, t([0.0, 1.0])).to_list() == [False, True]
    close(na.normal({"i": 2, "j": 2}, KEY, t([1.0, 5.0]), 0), [[1, 1], [5, 5]])
    close(na.randint(KEY, {"i": 2, "j": 1}, t([1, 5]), t([2, 6])), [[1], [5]])


def test_dropout(run):
    x = na.ones({"i": 20_000})
    dropped = run(lambda rate: x.dropout(rate, KEY), 0.2)
    assert set(dropped.to_list()) == {0, 1.25}
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert run(lambda rate: x.dropout(rate, KEY), 0.0).min().item() == 1
    close(run(na.grad(lambda x: x.dropout(1.0, KEY).sum()), x), np.zeros(20_000))


def test_attention_drops_weights(run):
    q, k = na.zeros({"q": 4000, "d": 1}), na.ones({"k": 1, "d": 1})
    axes = dict(feature="d", query_axis="q", key_axis="k")
    result = run(lambda key: na.attention(q, k, k, **axes, dropout=0.5, key=key), KEY)
    assert set(result.to_vec()) == {0, 2}
    assert result.mean().item() == pytest.approx(1, abs=0.06)


def test_a_tensor_of_keys_maps_and_indexes():
    keys = t(jax.random.split(KEY, 3), "n")
    drawn = na.vmap(lambda key: na.normal({"i": 2}, key), "n")(keys)
    for key in (keys[{"n": 1}], keys[{"n": na.Tensor(1)}]):
        close(drawn[{"n": 1}], jax.random.normal(key.array, (2,)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: na.uniform({"i": 1}, -1),
        lambda: na.uniform({"i": 1}, 1, 2, 1),
        lambda: na.normal({"i": 1}, 1, std=-1),
        lambda: na.randint(KEY, {"i": 1}, 3, 3),
    ],
)
def test_bad_parameters(draw):
    with pytest.raises(ValueError, match="needs"):
        draw()


def test_rounding_does_not_reach_the_open_end():
    assert 0.99 < na.uniform({"i": 2000}, 5, dtype="bfloat16").max().item() < 1


@pytest.mark.parametrize("name", ["uniform", "normal"])
def test_a_key_may_come_by_keyword(run, name):
    drawn = run(lambda key: getattr(na, name)({"a": 2, "b": 3}, key=key), KEY)
    close(drawn, getattr(jax.random, name)(KEY, (2, 3)), "a b")


@pytest.mark.parametrize("draw", [na.uniform, na.normal])
@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({}, "needs a JAX random key"),
        ({"seed": 0, "key": KEY}, "both a seed and a key"),
        ({"seed": KEY, "key": KEY}, "both a seed and a key"),
        ({"key": 0}, "needs one JAX random key"),
    ],
)
def test_a_draw_needs_exactly_one_source(draw, sources, message):
    with pytest.raises(TypeError, match=message):
        draw({"i": 2}, **sources)


@pytest.mark.parametrize("dtype", ["complex64", "complex128", "float64"])
def test_normal_draws_complex_and_double_precision(dtype):
    mean = 1 + 2j if "complex" in dtype else 1
    with jax.enable_x64(dtype != "complex64"):
        drawn = jax.jit(lambda k: na.normal({"a": 2, "b": 3}, k, mean, 2, dtype=dtype))(KEY)
        assert drawn.dtype == dtype
        expected = mean + 2 * np.asarray(jax.random.normal(KEY, (2, 3), dtype))
        np.testing.assert_allclose(drawn.to_numpy("a", "b"), expected, 10 * np.finfo(dtype).eps)


def test_a_seed_gives_complex_draws_from_pairs_of_its_stream():
    pairs = na.normal({"i": 3, "part": 2}, 2**50).to_numpy("i", "part")
    drawn = na.normal({"i": 3}, 2**50, 1j, 2, dtype=complex)
    assert drawn.dtype == np.complex64
    np.testing.assert_allclose(drawn.to_numpy("i"), 1j + pairs @ [1, 1j] * math.sqrt(2), 1e-6)


def test_only_normal_draws_complex_numbers():
    with pytest.raises(TypeError, match="For complex numbers, use normal"):
        na.uniform({"i": 1}, KEY, dtype=complex)

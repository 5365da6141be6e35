"""Tensors of random keys. The oracle is a loop that draws each slice with one bare key."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError, Tensor, nn

KEY = jax.random.key(7)
KEYS = na.split_key(KEY, {"batch": 2, "sample": 2})
X = Tensor(np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 2)), ("time", "dim", "batch"))


def attend(key, x, **options):
    k = x.rename("time", "source")
    axes = dict(feature="dim", query_axis="time", key_axis="source")
    return na.attention(x, k, k, **axes, dropout=0.5, key=key, **options)


DRAWS = {
    "uniform": lambda key, x: na.uniform(x.shape, key, low=x),
    "normal": lambda key, x: na.normal(x.shape, key, mean=x),
    "truncated_normal": lambda key, x: na.truncated_normal(key, x.shape, -1, x),
    "gumbel": lambda key, x: na.gumbel(key, x.shape),
    "exponential": lambda key, x: na.exponential(key, x.shape),
    "rate": lambda key, x: na.exponential(key, x.shape, rate=x),
    "permutation": lambda key, x: na.permutation(key, "i", 9),
    "bernoulli": lambda key, x: na.bernoulli(key, x),
    "randint": lambda key, x: na.randint(key, x.shape, (x * 50).astype(int), 99),
    "categorical": lambda key, x: na.categorical(key, x, "dim", temperature=x[{"dim": 0}]),
    "gumbel_softmax": lambda key, x: na.gumbel_softmax(key, x, "dim"),
    "dropout": lambda key, x: x.dropout(x[{"dim": 0}], key),
    "attention": lambda key, x: attend(key, x, bias=x[{"dim": 0}].rename("time", "source")),
    "weights": lambda key, x: attend(key, x, need_weights=True)[1],
}


def assert_each_slice_is_drawn_alone(drawn, draw, keys, x, rtol=0):
    for b, s in itertools.product(range(2), range(2)):
        alone = draw(keys.array[b, s], x[{"batch": b}])
        found = drawn[{"batch": b, "sample": s}]
        assert found.dtype == alone.dtype
        np.testing.assert_allclose(found.to_numpy(alone.names), alone.to_numpy(), rtol=rtol)


def words(keys):
    return np.asarray(jax.random.key_data(keys.array if isinstance(keys, Tensor) else keys))


def test_split_key_names_the_keys_of_jax():
    assert KEYS.names == ("batch", "sample")
    np.testing.assert_array_equal(words(KEYS), words(jax.random.split(KEY, (2, 2))))
    raw = na.split_key(jax.random.PRNGKey(7), KEYS.shape)
    np.testing.assert_array_equal(words(raw), words(KEYS))
    again = na.split_key(KEYS, {"step": 3})
    assert again.names == ("batch", "sample", "step")
    np.testing.assert_array_equal(words(again)[1, 0], words(jax.random.split(KEYS.array[1, 0], 3)))


@pytest.mark.parametrize("name", DRAWS)
def test_each_key_draws_its_own_slice(name):
    drawn = DRAWS[name](KEYS, X)
    computes = name in ("attention", "weights", "gumbel_softmax", "rate")
    assert_each_slice_is_drawn_alone(drawn, DRAWS[name], KEYS, X, rtol=1e-6 if computes else 0)


def test_new_axes_come_first_and_others_stay_under_jit():
    drawn = jax.jit(DRAWS["dropout"])(KEYS, X)
    assert drawn.names == ("sample", *X.names)
    assert_each_slice_is_drawn_alone(drawn, DRAWS["dropout"], KEYS, X, rtol=1e-6)


def test_a_generator_that_vmap_would_run_from_one_key():
    keys = na.split_key(jax.random.key(7, impl="rbg"), KEYS.shape)
    assert_each_slice_is_drawn_alone(DRAWS["bernoulli"](keys, X), DRAWS["bernoulli"], keys, X)


def test_backward_sums_over_the_new_axes():
    x = X.with_grad()
    dropped = x.dropout(0.5, KEYS)
    dropped.sum().backward()
    expected = 2.0 * (dropped.to_numpy("sample", *X.names) != 0).sum(0)
    np.testing.assert_array_equal(x.grad.to_numpy(), expected)


def test_transforms_give_each_slice_its_key_unsplit():
    keys = KEYS[{"sample": 0}]
    expected = np.stack([jax.random.normal(key, (3,)) for key in keys.array])

    def noise(x, key):
        return jax.random.normal(key, x.shape)

    lifted = na.lift(noise, ["dim"], "dim")
    results = [
        na.vmap(lambda key: na.normal({"dim": 3}, key), "batch")(keys),
        na.scan(lambda _, key: (None, na.normal({"dim": 3}, key)), "batch")(None, keys)[1],
        na.lift(noise, ["dim", ()], "dim")(X[{"time": 0}], keys),
        lifted(X[{"time": 0}], key=keys),
        lifted(X[{"time": 0}], key=KEYS)[{"sample": 0}],
    ]
    for result in results:
        np.testing.assert_allclose(result.to_numpy("batch", "dim"), expected, rtol=1e-6)


def test_generate_samples_each_row_with_its_key():
    def step(tokens, total):
        total = total + tokens.sum("time")
        return (total % 7).one_hot("vocab", 7) * 2.0, total

    def sample(key, prompt):
        state = na.zeros(prompt.shape.without("time"), dtype=int)
        return nn.generate(step, prompt, state, axis="time", vocab="vocab", steps=6, key=key)[0]

    prompt = Tensor([[1, 2], [3, 6]], ("batch", "time"))
    assert_each_slice_is_drawn_alone(sample(KEYS, prompt), sample, KEYS, prompt)


def test_keys_print_index_and_are_stored(tmp_path):
    assert repr(KEYS) == "Tensor(batch=2, sample=2; key<fry>) random keys"
    picked = jax.jit(lambda keys: keys[{"sample": Tensor([1, 0], "batch")}])(KEYS)
    np.testing.assert_array_equal(words(picked), words(KEYS)[[0, 1], [1, 0]])
    chosen = na.where(Tensor([True, False], "batch"), KEYS, KEY)
    np.testing.assert_array_equal(words(chosen)[:, 1], [words(KEYS)[0, 1], words(KEY)])
    na.save(tmp_path / "keys.safetensors", {"keys": KEYS})
    loaded = na.load(tmp_path / "keys.safetensors")["keys"]
    assert loaded.names == KEYS.names
    np.testing.assert_array_equal(words(loaded), words(KEYS))


@pytest.mark.parametrize(
    "compute",
    [
        lambda k: k + 1,
        lambda k: 2 * k,
        lambda k: k.astype(jnp.float32),
        lambda k: k.clamp(0, 1),
        lambda k: k.contract(k, "batch"),
        na.sum,
        na.exp,
    ],
)
def test_keys_are_not_numbers(compute):
    with pytest.raises(TypeError, match="Random keys are not numbers"):
        compute(KEYS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: na.split_key(KEYS, {"batch": 2}), AxisError, "'batch' twice"),
        (lambda: na.split_key(KEY, 4), TypeError, "names and extents"),
        (lambda: na.split_key({"batch": 2}, KEYS), TypeError, "The order is"),
        (lambda: na.normal({"batch": 3}, KEYS), AxisError, "same extent"),
        (lambda: na.normal({}, X), TypeError, "random key"),
        (lambda: na.bernoulli(KEYS, X + 1), ValueError, "between 0 and 1"),
        (lambda: na.categorical(KEYS, X, "batch"), AxisError, "whole of 'batch'"),
        (lambda: na.gumbel_softmax(KEYS, X, "batch"), AxisError, "whole of 'batch'"),
        (lambda: na.permutation(KEYS, "batch", 2), AxisError, "whole of 'batch'"),
        (lambda: attend(KEYS.rename("sample", "time"), X), AxisError, "whole of 'time'"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()

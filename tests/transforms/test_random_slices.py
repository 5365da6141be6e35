"""Each slice of a mapped, scanned or lifted function draws its own random numbers."""

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import Tensor, nn
from named_axis.testing import assert_close

KEY = jax.random.key(0)
ONES = na.ones({"a": 2, "b": 2, "i": 64})


def distinct_rows(*results):
    return len({tuple(row) for x in results for row in x.to_numpy("a", "b", "i").reshape(-1, 64)})


def scanned(f, axis):
    return lambda *args: na.scan(lambda carry, x: (carry, f(*x)), axis)(0, args)[1]


def drop(layer, x):
    return layer(x)


@pytest.mark.parametrize("f", [drop, nnx.jit(drop)], ids=["plain", "nnx.jit"])
@pytest.mark.parametrize(
    ("outer", "inner"), [(na.vmap,) * 2, (na.vmap, scanned), (scanned, na.vmap)]
)
def test_dropout_draws_a_mask_for_each_slice_and_call(outer, inner, f):
    layer = nn.Dropout(rngs=nnx.Rngs(0))
    mapped = nnx.jit(outer(inner(f, "b"), "a"))
    assert distinct_rows(mapped(layer, ONES), mapped(layer, ONES)) == 8


def test_slices_may_draw_unequally_often():
    def sometimes(layer, x, wanted):
        return na.cond(wanted, drop, lambda layer, x: x, layer, x)

    layer = nn.Dropout(rngs=nnx.Rngs(0))
    mapped = na.check_values(na.vmap(sometimes, "a"))
    wanted = Tensor([False, True], "a")
    assert distinct_rows(mapped(layer, ONES, wanted), mapped(layer, ONES, wanted)) == 5


def test_a_new_seed_for_each_slice_has_nowhere_to_go():
    def reseed(rngs, key):
        rngs.default.key[...] = key.array

    with pytest.raises(na.AxisError, match="cannot keep"):
        na.vmap(reseed, "a")(nnx.Rngs(0), Tensor(jax.random.split(KEY), "a"))


@pytest.mark.parametrize("transform", [na.vmap, scanned])
@pytest.mark.parametrize("key", [KEY, Tensor(KEY)], ids=["array", "Tensor"])
def test_a_key_is_split_along_the_axis(run, transform, key):
    drawn = run(transform(lambda x, key: x.dropout(0.5, key), "a"), ONES, key)
    rows = [ONES[{"a": 0}].dropout(0.5, each) for each in jax.random.split(KEY)]
    assert_close(drawn, na.stack(rows, "a"))


def test_a_key_is_split_for_a_loop_that_has_only_a_length():
    _, drawn = na.scan(lambda _, key: (None, na.normal({}, key)), "t", length=3)(None, KEY)
    np.testing.assert_allclose(drawn.array, jax.vmap(jax.random.normal)(jax.random.split(KEY, 3)))


def noise(key, x):
    return x * jax.random.normal(key, x.shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda key: na.lift(noise, [(), "i"], "i")(key, ONES),
        lambda key: na.lift(noise, [(), "i"], "i")(Tensor(jax.random.split(key), "b"), ONES),
        lambda key: na.lift(lambda x, key: noise(key, x), ["i"], "i")(ONES, key=key),
        lambda key: na.lift(jax.random.dirichlet, [(), "i"], "i")(key, ONES),
    ],
    ids=["one key", "a key for one axis", "keyword", "JAX's own"],
)
def test_a_lifted_function_draws_for_each_slice(call):
    assert distinct_rows(jax.jit(call)(KEY)) == 4


@pytest.mark.parametrize(
    "call",
    [
        lambda f, key: na.vmap(lambda x, key: Tensor(f(key, x.sum().array)), "a")(ONES, key),
        lambda f, key: scanned(lambda x, key: Tensor(f(key, x.sum().array)), "a")(ONES, key),
        lambda f, key: na.lift(lambda x, key: f(key, x.sum()), [("b", "i")], ())(ONES, key=key),
    ],
    ids=["vmap", "scan", "lift"],
)
def test_a_raw_key_is_refused_but_data_of_its_type_is_not(call):
    raw = jax.random.PRNGKey(5)
    with pytest.raises(TypeError, match="raw uint32 key"):
        call(noise, raw)
    assert call(lambda data, x: x + data.sum(), raw).to_list() == [133, 133]

"""The shapes and names that layers work out, and the ops that they are built on."""

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import rand, t

C = {"c": 4}
X = rand(n=2, t=3, c=4)


def test_an_input_may_have_the_names_that_a_layer_uses_inside():
    rngs = nnx.Rngs(0)
    attention = nn.MultiheadAttention(C, 2, axis="t", rngs=rngs)
    bilinear = nn.Bilinear(C, C, C, rngs=rngs)
    table = nn.Embedding(C, C, rngs=rngs)
    calls = [
        nn.Linear(C, C, rngs=rngs),
        attention,
        lambda x: attention(x, x + 1),
        lambda x: bilinear(x, x),
        table.attend,
        nn.GRU(C, C, axis="t", rngs=rngs),
        nn.GRUCell(C, C, rngs=rngs),
        nn.GroupNorm(C, 2, over="t"),
    ]
    for call in calls:
        expected = call(X)
        for name in ("c_in", "head", "head_dim", "qkv", "gate", "group"):
            found = jax.tree.map(
                lambda y, name=name: y.rename(name, "n"),
                call(X.rename("n", name)),
                is_leaf=lambda y: isinstance(y, na.Tensor),
            )
            assert_close(found, expected)


def test_a_weight_may_be_replaced_by_one_in_another_order():
    layer = nn.Linear(C, {"a": 2, "b": 2}, rngs=nnx.Rngs(0))
    expected = layer(X)
    layer.weight = nn.Param(layer.weight.tensor.transpose())
    assert layer(X).names == expected.names
    assert_close(layer(X), expected)
    layer.weight = nn.Param(na.ones({"a": 2, "c": 4}))
    with pytest.raises(AxisError, match="needs a weight of shape"):
        layer(X)


def test_a_variable_may_override_how_it_is_read():
    class Doubled(nn.Param):
        def get_value(self, **options):
            return 2 * super().get_value(**options)

    assert Doubled(na.ones(C)).tensor.to_list() == [2] * 4


def test_a_refused_call_leaves_the_cache_as_it_was():
    layer = nn.MultiheadAttention(C, 2, axis="t", rngs=nnx.Rngs(0))
    cache = layer.init_cache({"n": 2, "t": 4})
    with pytest.raises(ValueError, match="bias="):
        layer(X, mask=t([0.0, -1e9, 0.0, 0.0], "t"), cache=cache)
    assert cache.length.tensor.item() == 0
    keep = t([True, False, True, True], "t")
    assert_close(layer(X, mask=keep, cache=cache), layer(X, mask=keep.narrow("t", 0, 3)))


def test_a_traced_write_beyond_the_axis_is_invalid():
    x = na.zeros({"i": 3})
    write = jax.jit(lambda start: x.slice_scatter(t([7.0, 8.0], "i"), "i", start))
    assert write(1).to_list() == [0, 7, 8]
    assert all(write(start).isnan().any() for start in (-4, -1, 2))
    assert x.slice_scatter(t([7.0], "i"), "i", -1).to_list() == [0, 0, 7]


def recur(**changes):
    weights = dict(weight_ih=na.ones({"h": 2, **C}), weight_hh=na.ones({"h": 2, "i": 2}))
    options = dict(cell="tanh", axis="t", feature="c", hidden={"h": "i"})
    return na.recurrence(X, **weights | options | changes)


REFUSED = [
    (lambda: X.linear(na.ones({"n": 2, **C}), "c"), AxisError, "'n' twice.*contract"),
    (lambda: X.linear(na.ones({"i": 5}), {"c": "i"}), AxisError, "4 and 5"),
    (lambda: X.linear(na.ones({"o": 2, **C}), "c", na.ones(C)), AxisError, "a bias"),
    (lambda: X.slice_scatter(X, "t", 1), IndexError, "within the axis"),
    (lambda: recur(cell="gru"), AxisError, "3 gates"),
    (lambda: recur(hidden="h"), TypeError, "hidden to map"),
    (lambda: recur(weight_ih=na.ones({"h": 3, **C})), AxisError, "weight_ih"),
    (lambda: recur(state=X), AxisError, "a state"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()

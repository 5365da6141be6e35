"""Common slips get our own message, and the fix that it gives works."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from tests.helpers import close, rand, t

INTS = t([1, 2])
KEY = jax.random.key(0)
SHAPE = {"i": 2}


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: na.scan(lambda c, _: (c / 2, None), "t", 2)(x), "Start from float32"),
        (lambda x: na.scan(lambda c, _: ({"h": c["h"] / 2}, None), "t", 2)({"h": x}), r"\['h'\] "),
        (lambda x: na.scan(lambda c, y: (y, None), "i")(0.0, x), "float32 and int32"),
        (lambda x: na.while_loop(lambda c: c.sum() > 1, lambda c: c / 2, x), r"astype\('int32'\)"),
        (lambda x: na.cond(True, na.neg, na.sin, x), "one dtype with astype"),
        (lambda x: na.cond(True, na.sum, lambda x: 0.0, x), "one dtype with astype"),
    ],
)
def test_a_carry_or_a_branch_that_changes_dtype(run, f, message):
    with pytest.raises(TypeError, match=message):
        run(f, INTS)


def test_a_python_number_is_promoted_as_a_carry(run):
    close(
        run(lambda x: na.scan(lambda c, y: (y / 2 + c, None), "i")(0, x)[0] + x, INTS), [2.5, 3.5]
    )
    assert run(lambda: na.while_loop(lambda c: c < 1, lambda c: c + jnp.float16(1), 0)) == 1


def test_more_query_heads_than_key_heads(run):
    def attend(q, k):
        return na.attention(q, k, k, feature="d", query_axis="t", key_axis="t")

    q, k = rand(head=6, t=1, d=2), rand(1, head=2, t=1, d=2)
    with pytest.raises(na.AxisError, match=r"q.split\('head', {'head': 2, 'group': 3}\)"):
        run(attend, q, k)
    grouped = run(attend, q.split("head", {"head": 2, "group": 3}), k)
    close(grouped.merge(("head", "group"), "head"), np.repeat(k.to_numpy(), 3, 0), "head t d")


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: na.uniform(key, SHAPE),
        lambda key: na.uniform(0, SHAPE),
        lambda key: na.normal(key, SHAPE),
        lambda key: na.normal(jax.random.key_data(key), na.Shape(SHAPE)),
        lambda key: na.randint(SHAPE, key, 0, 2),
        lambda key: na.randint(SHAPE, 0, 2, key),
        lambda key: na.bernoulli(0.5, key),
        lambda key: na.bernoulli(SHAPE, 0.5, key),
        lambda key: na.bernoulli(key, SHAPE, 0.5),
        lambda key: na.categorical(INTS, key, "i"),
        lambda key: na.categorical(INTS, "i", key),
        lambda key: na.dropout(key, INTS, 0.5),
        lambda key: INTS.dropout(key, 0.5),
    ],
)
def test_a_key_in_another_arguments_place(run, draw):
    with pytest.raises(TypeError, match="The order is"):
        run(draw, KEY)


@pytest.mark.parametrize("dtype", [jnp.float16, np.float16, np.dtype("int8"), float, "bfloat16"])
def test_a_dtype_is_no_device(run, dtype):
    with pytest.raises(TypeError, match="astype"):
        run(lambda x: x.to(dtype), INTS)


@pytest.mark.parametrize(
    "f",
    [
        lambda z: z > 0.5,
        lambda z: z.real <= 0.5j,
        lambda z: z.clamp(min=0.5),
        lambda z: z.minimum(0.5),
        lambda z: z.step(0.5),
        lambda z: z.max("f"),
        lambda z: z.sort("f"),
        lambda z: z.argsort("f"),
        lambda z: z.top_k("f", 1),
        lambda z: z.at[{"f": [0]}].max(0.5),
    ],
)
def test_complex_numbers_have_no_order(run, f):
    with pytest.raises(TypeError, match=r"Take abs\(\)"):
        run(f, na.Tensor([1, -3, 1j], "f"))


def test_swapped_arguments_get_the_call_that_works():
    with pytest.raises(TypeError, match=r"x.quantile\(0.5, 'i'\)"):
        INTS.quantile("i", 0.5)
    with pytest.raises(na.AxisError, match=r"Pass \('row', 'col'\)"):
        na.affine_grid(na.ones({"row": 2, "col": 3}), ("col", "row"), {"y": 4, "x": 4})

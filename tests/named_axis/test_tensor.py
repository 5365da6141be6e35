import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import named_axis as na
from tests.helpers import close, rand, t

X = t([[1, 2, 3], [4, 5, 6]], "a b")


def test_reading():
    assert (X.names, X.shape, X.extent("b"), X.ndim, X.size) == (
        ("a", "b"),
        {"a": 2, "b": 3},
        3,
        2,
        6,
    )
    assert X.to_list() == np.asarray(X).tolist() == X.array.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (
        X.to_array("b", "a").tolist() == X.to_numpy(("b", "a")).tolist() == [[1, 4], [2, 5], [3, 6]]
    )
    assert X.transpose().to_vec() == [1, 4, 2, 5, 3, 6]
    assert X.with_layout(("b", "a")).to_vec() == [1, 2, 3, 4, 5, 6]
    assert (X.with_layout(("b", "a")) + X).to_vec() == [2, 4, 6, 8, 10, 12]
    assert X.to("cpu").block_until_ready().device == jax.devices("cpu")[0]


def test_a_tensor_without_axes_converts_like_a_number():
    x = na.Tensor(2.5)
    assert (float(x), int(x), bool(x), x.item(), f"{x:.2f}", f"{x}") == (
        2.5,
        2,
        True,
        2.5,
        "2.50",
        "2.5",
    )
    assert jax.grad(lambda x: (x * x).scalar())(x).item() == 5


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    assert (duplicate(X).names, duplicate(X).to_list()) == (X.names, X.to_list())


def test_a_clone_outlives_a_donated_original():
    x = t([1.0, 2.0])
    clone = x.clone()
    jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert "deleted" in repr(x)
    assert clone.to_list() == [1, 2]


def test_a_tensor_does_not_alias_numpy_memory():
    source = np.zeros(4096, np.float32)
    x = t(source)
    source[:] = 1
    assert x.sum().item() == 0


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (lambda **k: na.from_slice(range(4), {"a": 2, "b": 2}, **k), [[0, 1], [2, 3]]),
        (lambda **k: na.from_list([[1], [2]], ("a", "b"), **k), [[1], [2]]),
        (lambda **k: na.from_strided(range(6), {"a": 2, "b": 2}, (0, -2), 5, **k), [[5, 3]] * 2),
        (lambda **k: na.zeros(na.Axis("a").of(2), **k), [0, 0]),
        (lambda **k: na.ones([na.Axis("a").of(2)], **k), [1, 1]),
        (lambda **k: na.full({}, 7.0, **k), 7),
        (lambda **k: na.zeros_like(t([4, 5]), **k), [0, 0]),
        (lambda **k: na.ones_like(t([4, 5]), **k), [1, 1]),
        (lambda **k: na.arange("a", 3, **k), [0, 1, 2]),
        (lambda **k: na.linspace("a", 0, 1, 3, **k), [0, 0.5, 1]),
        (lambda **k: na.Tensor(jnp.asarray(1.0), **k), 1),
    ],
)
def test_constructors(make, values):
    close(make(), values)
    assert not make().array.weak_type
    assert make(dtype=jnp.bfloat16, device="cpu").dtype == jnp.bfloat16


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: na.Tensor([[1]], "a"), na.AxisError, "one name for each axis"),
        (lambda: na.from_list([[1], [2, 3]], ("a", "b")), ValueError, "ragged"),
        (lambda: na.Tensor(["x"], "a"), TypeError, "numbers"),
        (lambda: na.Tensor(X, ("c", "d")), TypeError, "rename"),
        (lambda: t(np.array([2**32 + 1])), ValueError, "do not fit"),
        (lambda: na.from_slice([1, 2, 3], {"a": 2}), na.AxisError, "2 values"),
        (lambda: na.from_strided([1, 2, 3], {"a": 2}, [3]), IndexError, "0 to 3"),
        (lambda: X.to("nowhere"), ValueError, "no device"),
    ],
)
def test_bad_data(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_result_orders():
    x, y = rand(a=2, b=2, c=2), rand(d=2, c=2, a=2)
    assert (x + x.transpose()).names == ("a", "b", "c")
    assert (rand(c=2, a=2) + x).names == ("a", "b", "c")
    assert x.contract(y, "c").names == ("a", "b", "d")
    assert x.gather("b", t([[0]], "m n")).names == ("a", "m", "n", "c")
    assert x.scatter_add("b", [0, 0], "n", 1).names == ("a", "n", "c")
    assert x.split("b", {"m": 1, "n": 2}).names == ("a", "m", "n", "c")
    assert x.merge(("c", "a"), "m").names == ("m", "b")
    assert x.at[{"a": 0}].set(rand(c=2, b=2)).names == ("a", "b", "c")
    assert na.stack([x, x], "n", -1).names == ("a", "b", "c", "n")


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize("scalar", [2, 2.0, np.float64(2), np.array(2.0), np.int64(2), 10**10])
def test_a_scalar_never_widens(run, dtype, scalar):
    with jax.enable_x64():
        assert run(lambda x: scalar * x + scalar, t([1.0], dtype=dtype)).dtype == dtype
    assert run(lambda x: x / scalar, t([1.0], dtype=dtype)).dtype == dtype


def test_half_precision_rounds_once(run):
    close(run(lambda x: x * 1e5, t([1e-3], dtype=jnp.float16)), [100], rtol=1e-3)
    ones = na.ones({"i": 4096}, dtype=jnp.bfloat16)
    assert run(na.sum, ones).item() == run(lambda x: x.cumsum("i"), ones).to_list()[-1] == 4096
    lookup = na.grad(lambda x: x.gather("i", [0] * 4096).sum())
    assert run(lookup, t([1.0], dtype=jnp.bfloat16)).item() == 4096


def test_complex_numbers(run):
    x = t([3 + 4j, 0])
    close(run(abs, x), [5, 0])
    close(run(lambda x: x.norm("i"), x), 5)
    close(run(lambda x: x.var("i"), x), 12.5)
    assert run(lambda x: x.contract(x, "i"), x).item() == (3 + 4j) ** 2


def test_equality_is_elementwise_but_not_with_anything():
    assert (X == 2).to_vec() == [False, True, False, False, False, False]
    assert X != None  # noqa: E711
    assert X != "a"


def test_the_leaf_may_be_anything():
    assert [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(X)] == [".array"]
    assert jax.tree.structure(X) == jax.tree.structure(rand(a=7, b=7))
    for leaf in (None, True, object()):
        assert repr(jax.tree.map(lambda _, leaf=leaf: leaf, X)) == f"Tensor(a, b) {leaf!r}"
    assert repr(jax.eval_shape(lambda x: x.sum("a"), X)) == "Tensor(b=3; int32) abstract"
    assert "a=2, b=3" in repr(jax.jit(na.exp).lower(X).args_info)
    assert repr(X.untag("b")).startswith("Tensor(?=3, a=2; int32)")


def test_plain_scan_by_untag_and_tag():
    _, rows = jax.lax.scan(lambda c, row: (c, row * 2), None, X.untag("b"))
    close(rows.tag("b"), [[2, 4, 6], [8, 10, 12]], "a b")


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(0.1, weight_decay=0.5, mask=lambda p: jax.tree.map(lambda x: x.ndim > 1, p)),
        optax.adafactor(0.1, min_dim_size_to_factor=2),
        optax.lbfgs(),
    ],
)
def test_optax_takes_the_same_steps_as_over_arrays(optimizer):
    def train(params, loss):
        optimizer_ = optax.with_extra_args_support(optimizer)

        @jax.jit
        def step(params, state):
            value, grad = jax.value_and_grad(loss)(params)
            updates, state = optimizer_.update(
                grad, state, params, value=value, grad=grad, value_fn=loss
            )
            return optax.apply_updates(params, updates), state

        state = optimizer.init(params)
        for _ in range(3):
            params, state = step(params, state)
        return params

    named = {"w": rand(a=3, b=4), "c": rand(b=4)}
    with jax.numpy_rank_promotion("allow"):
        ours = train(named, lambda p: (p["w"] + p["c"]).sin().sum().scalar())
        plain = train(
            {k: v.array for k, v in named.items()}, lambda p: jnp.sin(p["w"] + p["c"]).sum()
        )
    for name in named:
        close(ours[name], plain[name], rtol=1e-4)

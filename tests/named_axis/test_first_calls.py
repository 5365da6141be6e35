"""What a first eager call compiles, and at which level."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import named_axis as na
from named_axis import Tensor
from named_axis.core import eager
from named_axis.creation import blocks
from named_axis.kernels.tuning import is_portable


@pytest.fixture(autouse=True)
def _tuned():
    if jax.default_backend() != "cpu" or is_portable.value:
        pytest.skip("These paths are the CPU's, and portable() turns them off.")


@pytest.fixture
def levels(monkeypatch):
    """The level of each ``jit`` that gets one, in a process that has chosen none itself."""
    jax.jit(lambda: 0)()  # XLA has now read its flags.
    monkeypatch.setenv("XLA_FLAGS", "")
    found, jit = [], jax.jit

    def recording(function, **options):
        if chosen := options.get("compiler_options"):
            found.append(chosen["xla_backend_optimization_level"])
        return jit(function, **options)

    monkeypatch.setattr(jax, "jit", recording)
    return found


def values(*extents):
    return np.random.default_rng(0).normal(size=extents).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "extents", "level"),
    [
        (jnp.exp, (8, 16), 0),
        (jax.nn.softmax, (4, 8), 0),
        (jax.nn.softmax, (32, 32), 1),
        (partial(jnp.cumsum, axis=0), (8, 16), 1),
        (jax.nn.softmax, (512, 512), None),
        (jnp.sort, (32, 16), 1),
        (lambda x: x @ x, (64, 64), None),
        (lambda x: jnp.outer(x, x), (1024,), None),
        (lambda x: jnp.outer(x, x).sum(), (1024,), None),
        (lambda x: lax.cond(x[0] > 0, lambda: jnp.outer(x, x).sum(), x.sum), (1024,), None),
        (lambda x: lax.fori_loop(0, 10**6, lambda _, y: y * x, x), (2,), None),
        (lambda x: lax.while_loop(lambda y: y > 0, jnp.sin, x), (), None),
        (jnp.linalg.inv, (4, 4), None),
    ],
)
def test_the_level_follows_the_work(function, extents, level):
    assert eager.optimisation_level(jax.make_jaxpr(function)(values(*extents)).jaxpr) == level


def test_an_eager_call_traces_once_and_compiles_once(levels, compilations):
    traces = []
    double = eager.Jitted(lambda x: traces.append(x) or 2 * x)
    small, large = jax.device_put(values(5)), jax.device_put(values(2**18))
    compilations.clear()
    for x in (small, large, small, large):
        np.testing.assert_array_equal(double(x), 2 * np.asarray(x))
    assert (levels, len(traces), len(compilations)) == ([0], 2, 2)


def test_a_small_op_that_has_run_eagerly_works_under_transforms(levels):
    data = values(3, 41)
    x = Tensor(data, ("a", "b"))
    leaf = x.with_grad()
    leaf.square().backward(x)
    assert set(levels) == {0}
    np.testing.assert_allclose(leaf.grad.array, 2 * data**2, rtol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda: x.square())().array, data**2)
    np.testing.assert_allclose(jax.vmap(lambda _: x.square())(data).array[0], data**2)
    np.testing.assert_allclose(na.grad(lambda x: x.square().sum())(x).array, 2 * data)


def test_a_level_in_the_flags_is_respected(levels, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=3")
    assert eager.Jitted(lambda x: x + 1)(1) == 2
    assert not levels


def test_making_and_printing_tensors_compiles_nothing(compilations):
    tensors = [
        Tensor(values(3, 43).astype(np.float64), ("a", "b")),
        Tensor(values(1, 1), ("a", "b"), jnp.bfloat16),
        na.arange("i", 4301),
        na.eye({"row": 43, "col": 47}, offset=1),
        na.full({"i": 43}, 3, dtype=jnp.int8),
    ]
    tensors += [na.ones_like(tensors[0]), na.zeros({})]
    for x in tensors:
        assert repr(x) == str(x)
        assert str(x.dtype) in x._repr_html_()
        assert np.shape(x.to_list()) == x.array.shape
    assert tensors[1].item() == tensors[1].to_list()[0][0]
    assert f"{tensors[-1]:.1f}" == "0.0"
    assert not compilations


def test_each_range_has_its_own_buffer_and_the_default_dtype():
    na.arange("i", 7).array.delete()
    assert na.arange("i", 7).to_list() == list(range(7))
    with jax.enable_x64():
        assert na.arange("i", 7).dtype == np.int64
    assert na.arange("i", 7).dtype == np.int32


def test_a_draw_of_a_new_shape_compiles_nothing(compilations):
    key = jax.random.key(0)
    na.uniform({"i": 1}, key), na.normal({"i": 1}, key)
    compilations.clear()
    na.uniform({"a": 43, "b": 41}, key, -0.5, 2), na.normal({"a": 43, "b": 3}, key, 1, 0.02)
    assert not compilations


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_blocks_have_the_bits_of_a_whole_draw(dtype, levels):
    blocks._compiled.cache_clear()
    blocks._hasher.cache_clear()
    shape = {"a": 3, "b": 30_001}
    with jax.enable_x64(dtype == "float64"), blocks.drawing_once():
        key = jax.random.key(5)
        for draw in (na.uniform, na.normal):
            drawn = partial(draw, shape, key, -0.3, 1.7, dtype=dtype)
            with na.portable():
                whole = drawn()
            np.testing.assert_array_equal(drawn().to_numpy(), whole.to_numpy(), strict=True)
    assert levels == [1, 1, 1]


@pytest.mark.optimised
@pytest.mark.parametrize(("impl", "partitionable"), [("rbg", True), ("threefry2x32", False)])
def test_other_generators_draw_what_jax_draws(impl, partitionable, levels):
    key = jax.random.key(5, impl=impl)
    with jax.threefry_partitionable(partitionable):
        expected = jax.random.uniform(key, (53,), minval=-0.3, maxval=1.7)
        np.testing.assert_array_equal(na.uniform({"i": 53}, key, -0.3, 1.7).array, expected)

"""The lowerings of attention that small inputs on a CPU do not reach."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import cudnn
from named_axis.testing import assert_close
from tests.helpers import close, rand, t, temporary_bytes

AXES = dict(feature="d", query_axis="q", key_axis="k")


@pytest.mark.parametrize("causal", [False, True])
def test_memory_grows_with_the_length(causal):
    def scratch(length):
        q, k = (jax.eval_shape(lambda a=a: na.zeros({a: length, "d": 8})) for a in "qk")
        gradient = na.grad(lambda *xs: na.attention(*xs, **AXES, causal=causal).sum(), (0, 1, 2))
        return temporary_bytes(gradient, q, k, k)

    assert scratch(16384) < 4.5 * scratch(4096) < 4.5 * 4096**2 * 4


@pytest.mark.parametrize("causal", [False, True])
def test_each_block_of_queries_gets_its_own_dropout(causal):
    q, v = na.zeros({"q": 1100, "d": 1}), na.arange("k", 1100).one_hot("v", 1100).astype(float)
    options = dict(dropout=0.5, key=jax.random.key(0), causal=causal)
    kept = (
        na.attention(q, q.rename("q", "k"), v, **AXES, **options).to_numpy("q", "v")[100:, :100] > 0
    )
    assert len({row.tobytes() for row in kept}) == 1000
    assert kept.mean() == pytest.approx(0.5, abs=0.01)


@pytest.fixture
def fused_calls(monkeypatch):
    """The calls that cuDNN gets. Without a GPU, JAX's reference implementation stands in for it."""
    calls, real, on_gpu = [], jax.nn.dot_product_attention, cudnn._has_a_capable_gpu()

    def attend(*args, implementation, **options):
        calls.append(implementation)
        return real(*args, **options, implementation=implementation if on_gpu else "xla")

    monkeypatch.setattr(jax.nn, "dot_product_attention", attend)
    if not on_gpu:
        monkeypatch.setattr(cudnn, "_has_a_capable_gpu", lambda: True)
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *xs, cuda, default: cuda(*xs))
    jax.clear_caches()
    with jax.numpy_rank_promotion("allow"):
        yield calls
    jax.clear_caches()


def operands(width=8):
    shapes = dict(g=2, q=4, n=2), dict(n=2, k=4), dict(k=4, n=2)
    return [rand(i, **shape, d=width).astype(jnp.bfloat16) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(causal=True, scale=0.5),
        dict(causal=True, offset=t([-2, 1], "n")),
        dict(causal=True, mask=t([False, True, False, True], "k")),
        dict(mask=rand(g=2, k=4) > 0),
    ],
    ids=lambda options: "-".join(options),
)
def test_cudnn_masks_as_the_composed_form_does(fused_calls, options):
    def both(*xs):
        def f(*xs):
            return na.attention(*xs, **AXES, **options).astype(float)

        return f(*xs), na.grad(lambda *xs: f(*xs).square().sum(), (0, 1, 2))(*xs)

    expected = jax.jit(both)(*(x.astype(float) for x in operands()))
    assert not fused_calls
    found = jax.jit(both)(*operands())
    assert set(fused_calls) == {"cudnn"}
    assert_close(found, expected, rtol=0.05, atol=0.1)  # The weights are rounded to bfloat16.
    close(found[0] == 0, np.asarray(expected[0] == 0))


def test_cudnn_is_not_given_what_it_cannot_take(fused_calls):
    na.attention(*operands(width=6), **AXES)
    na.attention(*operands(), **AXES, bias=rand(k=4))
    na.attention(*operands(), **AXES, dropout=0.5, key=jax.random.key(0))
    na.record(lambda *xs: na.attention(*xs, **AXES), *operands())
    assert not fused_calls

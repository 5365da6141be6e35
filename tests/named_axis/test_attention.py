"""The tuned forms of attention that small inputs on a CPU do not reach."""

import os
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.gpu import cudnn
from named_axis.kernels.gpu.attention import by_cudnn
from tests.helpers import NAN, close, python, rand, t, temporary_bytes
from tests.lowered import abstract, cost, with_gradient
from tests.named_axis import cudnn_stand_in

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


def test_nan_stays_within_its_head_when_decoding():
    stored = np.ones((64, 2, 4), np.float32)
    stored[5, 1, 2] = NAN
    kv = t(stored, "k h d")
    y, pullback = jax.vjp(lambda q: na.attention(q, kv, kv, **AXES), rand(q=1, h=2, d=4))
    (grad,) = pullback(y * 0 + 1)
    for each in (y, grad):
        assert np.isnan(each.to_numpy("h", "q", "d")).any((1, 2)).tolist() == [False, True]


@pytest.fixture
def with_cudnn(monkeypatch):
    cudnn_stand_in.install(monkeypatch)


def attend(*operands, **options):
    return na.attention(*operands, **AXES, **options).astype(float)


def operands(queries=4, keys=4, width=8):
    shapes = dict(g=2, q=queries, n=2, h=2), dict(n=2, h=2, k=keys), dict(k=keys, n=2, h=2)
    return [rand(i, **shape, d=width).astype(jnp.bfloat16) for i, shape in enumerate(shapes)]


def and_gradient(f):
    return lambda *xs: (f(*xs), na.grad(lambda *xs: f(*xs).square().sum(), (0, 1, 2))(*xs))


def cudnn_calls(f, *xs):
    """Which of cuDNN's passes a program for CUDA has."""
    names = cost(jax.jit(f).trace(*xs), "cuda").operations
    return {"backward" if "Backward" in name else "forward" for name in names if "cudnn" in name}


def assert_as_in_float32(f, xs, passes=("forward", "backward")):
    """By cuDNN, which rounds the weights to bfloat16. It returns both results."""
    assert cudnn_calls(f, *xs) == set(passes)
    expected = jax.jit(f)(*(x.astype(float) for x in xs))
    with tuning.force(by_cudnn):
        found = jax.jit(f)(*xs)
    found = jax.tree.map(lambda x: x.astype(float), found)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        largest = np.nan_to_num(np.abs(theirs)).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.03 * largest)
    return found, expected


@pytest.mark.usefixtures("with_cudnn")
class TestCudnn:
    @pytest.mark.parametrize(
        "options",
        [
            {},
            dict(causal=True, scale=0.5),
            dict(causal=True, offset=t([-2, 1], "n")),
            dict(causal=True, mask=t([False, True, False, True], "k")),
            dict(mask=rand(g=2, k=4) > 0),
            dict(causal=True, window=2),
            dict(window=(0, 1), segments=t([0, 0, 0, 1], "q")),
        ],
        ids=lambda options: "-".join(options),
    )
    def test_it_masks_as_the_composed_form_does(self, options):
        found, expected = assert_as_in_float32(and_gradient(partial(attend, **options)), operands())
        close(found[0] == 0, np.asarray(expected[0] == 0))

    @pytest.mark.parametrize(
        ("queries", "keys", "options"),
        [(197, 197, {}), (3, 3, dict(causal=True)), (3, 5, dict(causal=True, offset=1))],
        ids=["197", "causal", "offset"],
    )
    def test_it_takes_odd_lengths(self, queries, keys, options):
        assert_as_in_float32(and_gradient(partial(attend, **options)), operands(queries, keys))

    @pytest.mark.parametrize("mapped", ["q mask", "k v", "mask"])
    def test_any_operands_may_be_mapped(self, mapped):
        def f(*xs):
            given = dict(zip(("q", "k", "v", "mask"), (*xs, rand(n=2, k=4) > -0.5), strict=True))
            varied = {name: given[name] for name in mapped.split()}
            varied = jax.tree.map(lambda x: jnp.stack([x, jnp.flip(x)], 1), varied)

            def one(varied):
                *xs, mask = (given | varied).values()
                return jax.tree.leaves(and_gradient(partial(attend, mask=mask))(*xs))

            def inside_grad(q):
                def value(varied):
                    _, *others, mask = (given | varied).values()
                    return attend(q, *others, mask=mask).array

                return jnp.square(jax.vmap(value, 1, axis_size=2)(varied)).sum()

            return jax.vmap(one, 1)(varied), jax.grad(inside_grad)(xs[0])

        assert_as_in_float32(f, operands())

    @pytest.mark.parametrize(
        "options",
        [dict(mask=t([True, True, False, True], "k")), dict(causal=True)],
        ids=["mask", "causal"],
    )
    def test_nan_in_a_key_reaches_only_the_queries_that_see_it(self, options):
        q, k, v = operands()
        k = k.masked_fill(na.arange("k", 4) == 2, NAN)
        found, _ = assert_as_in_float32(partial(attend, **options), [q, k, v], ["forward"])
        assert (
            found.isnan().any(("g", "n", "h", "d")).to_list()
            == [False] * 2 + ["causal" in options] * 2
        )

    def test_nan_in_a_key_stays_within_the_window(self):
        q, k, v = operands()
        k = k.masked_fill(na.arange("k", 4) == 1, NAN)
        f = partial(attend, causal=True, window=2)
        found, _ = assert_as_in_float32(f, [q, k, v], ["forward"])
        assert found.isnan().any(("g", "n", "h", "d")).to_list() == [False, True, True, False]

    def test_in_float16_a_large_key_stays_hidden(self):
        q = na.full({"q": 2, "d": 64}, 8, dtype=jnp.float16)
        k = t([0, 1000], "k").expand({"d": 64}).astype(jnp.float16)
        mask = t([[True, False], [True, True]], "q k")
        with tuning.force(by_cudnn):
            assert attend(q, k, k, mask=mask).select("d", 0).to_list() == [0, 1000]

    def test_forward_mode_and_second_derivatives(self):
        def f(q, k, v):
            def loss(q):
                return attend(q, k, v, causal=True).square().sum().array

            def slope(q):
                return jnp.square(jax.grad(loss)(q).array.astype(float)).sum()

            return (
                jax.jvp(
                    partial(attend, mask=rand(k=4) > 0), (q, k, v), (q, v.permute(*k.names), v)
                ),
                jax.jvp(jax.grad(loss), (q,), (q,)),
                jax.grad(slope)(q),
                jax.jacrev(lambda q: attend(q, k, v).sum(("g", "n", "h", "d")).array)(q).array,
            )

        assert_as_in_float32(f, operands())

    def test_it_runs_in_a_scan_over_checkpointed_layers(self):
        def layers(q, k, v):
            def layer(q, _):
                return attend(q, k, v, causal=True).astype(q.dtype), None

            return jax.lax.scan(jax.checkpoint(layer), q, length=2)[0].astype(float)

        assert_as_in_float32(and_gradient(layers), operands())

    def test_it_is_not_given_what_it_cannot_take(self):
        assert not cudnn_calls(attend, *operands(width=6))
        assert not cudnn_calls(partial(attend, bias=rand(k=4)), *operands())
        assert not cudnn_calls(partial(attend, dropout=0.5, key=jax.random.key(0)), *operands())
        assert not cudnn_calls(partial(attend, softcap=5.0), *operands())
        with tuning.exporting(True):
            assert not cudnn_calls(attend, *operands())

    def test_it_is_not_given_extents_that_it_refuses(self):
        def calls(f, keys=16, **batch):
            q, k = abstract(**batch, q=16, d=8), abstract(**batch, k=keys, d=8)
            return cudnn_calls(f, q, k, k)

        assert calls(attend, n=65535, h=65535)
        assert not calls(attend, n=256, pixel=256, h=2)
        assert not calls(attend, h=65536)
        assert not calls(attend, keys=1, h=2)
        assert calls(na.vmap(and_gradient(attend), "n"), n=255, pixel=256, h=2)
        assert not calls(na.vmap(and_gradient(attend), "n"), n=256, pixel=256, h=2)

    @pytest.mark.parametrize("major", [9, 10, 12])
    def test_only_hopper_gets_wide_heads(self, major, monkeypatch):
        monkeypatch.setattr(cudnn_stand_in.fused, "check_compute_capability", lambda _: True)
        monkeypatch.setattr(cudnn, "_compute_capability", lambda: major)
        q, k = abstract(q=4, d=192), abstract(k=4, d=192)
        assert bool(cudnn_calls(lambda *xs: attend(*xs), q, k, k)) == (major == 9)

    @pytest.mark.parametrize("queries", [1, 128])
    def test_a_window_takes_only_its_part_of_a_cache(self, queries):
        q, k = abstract(h=2, q=queries, d=8), abstract(k=4096, h=2, d=8)
        f = jax.jit(lambda q, k, v, offset: attend(q, k, v, causal=True, window=64, offset=offset))
        text = cost(f.trace(q, k, k, 99), "cuda").text
        readers = set(re.findall(r"stablehlo\.(\w+).*[<x]4096x", text))
        assert readers <= {"transpose", "dynamic_slice", "case", "convert"}
        assert ("__cudnn$" in text) == (queries > 1)

    def test_an_exported_program_does_without_it(self):
        xs, structure = jax.tree.flatten(operands())
        f = and_gradient(partial(attend, causal=True))
        flat = jax.jit(lambda *xs: jax.tree.leaves(f(*jax.tree.unflatten(structure, xs))))
        assert cudnn_calls(flat, *xs) == {"forward", "backward"}
        assert "dot_general" in jax.export.export(flat, platforms=["cuda"])(*xs).mlir_module()
        with tuning.force(by_cudnn):
            found = jax.export.export(flat)(*xs).call(*xs)
        for ours, theirs in zip(found, flat(*xs), strict=True):
            ours, theirs = (np.asarray(x, np.float32) for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.03 * np.abs(theirs).max())

    def test_memory_grows_with_the_length_under_a_padding_mask(self):
        def largest(length, masked):
            q, k = (abstract(n=8, **{axis: length}, h=32, d=128) for axis in "qk")
            mask = abstract(bool, n=8, k=length) if masked else None
            f = with_gradient(lambda q, k, v, mask: attend(q, k, v, mask=mask, causal=True))
            found = cost(jax.jit(f).trace(q, k, k, mask), "cuda")
            assert any("cudnn" in name for name in found.operations) == (not masked)
            return found.largest

        assert largest(8192, masked=False) == 8 * 8192 * 32 * 128
        assert largest(8192, masked=True) == 2 * largest(4096, masked=True) == 8 * 8192 * 32 * 256


@pytest.mark.slow
def test_cudnn_on_four_devices():
    flags = os.environ.get("XLA_FLAGS", "") + " --xla_force_host_platform_device_count=4"
    python("-m", "tests.named_axis.cudnn_on_four_devices", XLA_FLAGS=flags, JAX_PLATFORMS="cpu")

"""A backward pass written for speed is what reverse mode compiles, under every other transform."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.autodiff.backward import with_backward, with_transpose
from named_axis.kernels.cpu.dense_convolution import channels_last
from named_axis.kernels.cpu.depthwise_convolution import depthwise
from named_axis.kernels.cpu.matrix_products import in_bfloat16
from named_axis.kernels.cpu.pooling import tiled_max_pool, unrolled_window_sums
from named_axis.kernels.cpu.recurrence import with_own_backward
from named_axis.kernels.cpu.resampling import by_products, with_axes_leading
from named_axis.kernels.cpu.vocabularies import vocabulary_in_chunks
from named_axis.testing import assert_close
from tests.calls import floats
from tests.forms.cases import every_case
from tests.helpers import ROOT, rand

X, W = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)


def plain(x, w):
    return jnp.sin(x * w)


def tuned(x, w, factor=1):
    """``plain``, with a backward pass that is ``factor`` times the true one."""

    def forward(operands):
        x, w = operands
        return plain(x, w), jnp.cos(x * w)

    def backward(operands, slope, cotangent):
        x, w = operands
        return factor * cotangent * slope * w, factor * cotangent * slope * x

    return with_backward(forward, backward, (x, w))


def tuned_linear(x, w, factor=1):
    return jnp.sin(with_transpose(lambda y: 2 * y, lambda g: factor * 2 * g, x * w / 2))


def in_a_scan(f):
    return lambda x, w: lax.scan(lambda _, row: (None, f(row, w[0])), None, x)[1]


CONTEXTS = {
    "alone": lambda f: f,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "scan": in_a_scan,
    "cond": lambda f: lambda x, w: lax.cond(x[0, 0] < 9, f, jnp.add, x, w),
    "vmap": lambda f: jax.vmap(jax.jit(f), (0, 1)),
    "vmap of one operand": lambda f: lambda x, w: jax.vmap(jax.jit(f), (1, None))(x, w[0]),
}


@pytest.mark.parametrize("f", [tuned, tuned_linear])
@pytest.mark.parametrize("context", CONTEXTS.values(), ids=CONTEXTS)
def test_reverse_mode_takes_the_backward_pass_and_forward_mode_does_not(f, context):
    marked = context(partial(f, factor=3))

    def jacobians(differentiate, f):
        return np.array(jax.jit(differentiate(f, (0, 1)))(X, W))

    expected = jacobians(jax.jacfwd, context(plain))
    np.testing.assert_allclose(jacobians(jax.jacfwd, marked), expected, atol=1e-5)
    np.testing.assert_allclose(jacobians(jax.jacrev, marked), 3 * expected, atol=1e-5)


@pytest.mark.parametrize("f", [tuned, tuned_linear])
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_the_modes_compose_without_jit(f, outer, inner):
    def second(f):
        return np.array(outer(inner(f), (0, 1))(jnp.asarray(X[0]), jnp.asarray(W[0])))

    np.testing.assert_allclose(second(f), second(plain), atol=1e-5)


OWN_BACKWARD = [
    channels_last,
    depthwise,
    tiled_max_pool,
    unrolled_window_sums,
    with_axes_leading,
    in_bfloat16,
    vocabulary_in_chunks,
    with_own_backward,
]
ONE_CASE_EACH = {case.form: case for case in every_case() if case.form in OWN_BACKWARD}


def loss_and_operands(case):
    def loss(*operands):
        return sum(y.square().sum().scalar() for y in floats(case.call(*operands)))

    return loss, [rand(seed, **shape) for seed, shape in enumerate(case.shapes)]


@pytest.mark.parametrize("form", OWN_BACKWARD, ids=lambda form: str(ONE_CASE_EACH[form]))
def test_a_kernel_compiles_its_own_backward_pass(form):
    """The primitive stands for the whole tangent, and reverse mode leaves nothing of it."""
    case = ONE_CASE_EACH[form]
    loss, operands = loss_and_operands(case)
    with tuning.force(form, block=case.block):
        forward = jax.make_jaxpr(lambda *xs: jax.jvp(loss, xs, xs))(*operands)
        reverse = jax.make_jaxpr(jax.grad(loss))(*operands)
        jax.jit(lambda *xs: na.jvp(loss, xs, xs)).lower(*operands)
    assert "linear_map" in str(forward)
    if form is with_own_backward:  # Its backward pass is within a primitive of its own.
        assert str(reverse).count("linear_map[") == 1
        assert "optimization_barrier" in str(reverse)
        assert "optimization_barrier" not in str(forward)
    elif form in (channels_last, depthwise):  # So are these, which have barriers.
        assert str(reverse).count("linear_map[") == 1
    else:
        assert "linear_map" not in str(reverse)


def test_the_named_jvp_transposes_a_backward_pass_that_works_in_place():
    case = ONE_CASE_EACH[with_own_backward]
    loss, operands = loss_and_operands(case)
    with tuning.force():
        expected = jax.jit(lambda *xs: jax.jvp(loss, xs, xs))(*operands)
    with tuning.force(case.form):
        actual = jax.jit(lambda *xs: na.jvp(loss, xs, xs))(*operands)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_a_map_that_tests_its_values_is_transposed_and_differentiated_in_any_order():
    def results(form):
        def resize(x):
            return na.Tensor(x, ("h", "w")).interpolate(dict(h=5, w=2), "linear").array

        def loss(x):
            return jnp.sin(resize(x)).sum()

        def each(x):
            y, pullback = jax.vjp(resize, x)
            _, pushforward = jax.linearize(resize, x)
            return (
                jax.linear_transpose(resize, x)(y),
                jax.linear_transpose(pullback, y)((x,)),
                jax.grad(lambda x: jnp.sin(pushforward(x)).sum())(x),
                jax.jacrev(jax.grad(loss))(x),
            )

        with tuning.force(*form):
            return jax.tree.leaves(jax.jit(each)(rand(h=3, w=4).array))

    for ours, expected in zip(results([by_products]), results([]), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("mapped", ["labels", "class_weight"])
def test_the_chunks_are_mapped_over_an_operand_that_only_one_result_needs(mapped):
    x, weight = rand(n=3, e=2), rand(1, v=5, e=2)
    options = dict(labels=na.Tensor([0, 4, 2], "n"), class_weight=abs(rand(2, v=5)))
    several = na.stack([options[mapped], options[mapped].flip(options[mapped].names)], "copy")

    def loss(x, option):
        labels, class_weight = (options | {mapped: option}).values()
        return na.losses.linear_cross_entropy_with_logits(
            x, weight, None, "e", labels, "v", class_weight=class_weight, label_smoothing=0.2
        ).square()

    def gradient(*forms):
        with tuning.force(*forms):
            each = na.vmap(jax.jit(loss), "copy")
            return jax.jit(na.grad(lambda x: each(x, several).sum()))(x)

    assert_close(gradient(vocabulary_in_chunks), gradient(), rtol=1e-5, atol=1e-5)


def test_only_the_boundary_rules_are_a_custom_vjp():
    users = {
        path.relative_to(ROOT).as_posix()
        for folder in ("named_axis", "losses", "nn")
        for path in (ROOT / folder).rglob("*.py")
        if "defvjp" in path.read_text(encoding="utf-8")
    }
    # A network is no op: its file holds a backward pass, and no forward mode.
    assert users == {
        "named_axis/kernels/autodiff/boundaries.py",
        "named_axis/recording/derivatives.py",
    }

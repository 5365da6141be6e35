"""Every op, loss and layer, lowered for CUDA and TPU at a realistic size, is fit to run there.

Each is traced in bfloat16 with its gradient, from abstract values. Nothing is compiled or run.
It is traced as on a host with four accelerators, and traced again only where there is something
to compare: with one device if it asked about them, and as the plain kernel if it took a form.
"""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import linalg, losses, nn, semirings
from named_axis.core import apply
from named_axis.kernels import tuning
from tests.calls import EXTENT, Input, Recipe, index
from tests.helpers import rand
from tests.losses import recipes as loss_recipes
from tests.lowered import abstract, cost, with_gradient
from tests.named_axis import cudnn_stand_in
from tests.named_axis import recipes as op_recipes
from tests.named_axis.recipes.linalg import NOT_ON_TPU
from tests.nn import recipes as layer_recipes

PLATFORMS = "cuda", "tpu"
TIME = 256


@pytest.fixture(autouse=True)
def _default_precision():
    """On an accelerator, the other tests ask for the highest."""
    with jax.default_matmul_precision(None):
        yield


class Limits(NamedTuple):
    steps: int = 64
    scratch: int = 0
    """The elements of a block, where one may be larger than twice the operands and results."""
    products: frozenset[str] = frozenset({"bf16"})
    platforms: tuple[str, ...] = PLATFORMS


HELD = 2**27
FUSED = 2**30
"""Terms that a reduction consumes as they are made."""
EXACT = frozenset({"f32 HIGHEST"})


COSTLY = {"convolution", "sort", "while", "dot_general"}
_IN_A_LOOP = {"while", "dot_general"}
MORE_THAN_PLAIN = {
    "in_large_blocks": _IN_A_LOOP,
    "vocabulary_in_large_chunks": _IN_A_LOOP,
    "best_in_large_tiles": {"while"},
    "winners_in_large_tiles": {"while"},
    "general_in_large_tiles": {"while"},
    "log_in_large_tiles": {"while"},
    "cdist_in_large_blocks": {"while"},
}
"""What a form may have more of than the plain kernel. Its docstring says why."""


class Lowering(NamedTuple):
    costs: list
    """One for each platform."""
    forms: set[str]
    asked_about_devices: bool


def lower(call, operands, platforms=PLATFORMS, devices=4):
    """``call`` with its gradient, on a host with this many accelerators."""
    apply._compiled.cache_clear()  # Or a kernel that is already traced would choose nothing.
    device_list = mock.Mock(return_value=jax.devices()[:1] * devices)
    device_count = mock.Mock(return_value=devices)
    forms = set()

    def noting(form, *arguments, bound=tuning.Form.bound):
        forms.add(form.function.__name__)
        return bound(form, *arguments)

    with (
        tuning.as_on(*platforms),
        mock.patch.object(tuning.Form, "bound", noting),
        mock.patch.multiple(jax, devices=device_list, local_devices=device_list),
        mock.patch.multiple(jax, device_count=device_count, local_device_count=device_count),
    ):
        traced = jax.jit(with_gradient(call)).trace(*operands)
        costs = [cost(traced, platform) for platform in platforms]
    return Lowering(costs, forms, device_list.called or device_count.called)


def assert_within(limits, call, operands):
    costs, forms, asked_about_devices = lower(call, operands, limits.platforms)
    if asked_about_devices:
        alone = lower(call, operands, limits.platforms, devices=1).costs
        assert [found.text for found in costs] == [found.text for found in alone]
    if forms:
        with tuning.force():
            (plain,) = lower(call, operands, limits.platforms[:1]).costs
        for name in COSTLY.difference(*(MORE_THAN_PLAIN.get(form, ()) for form in forms)):
            assert max(found.operations[name] for found in costs) <= plain.operations[name], name
    for platform, found in zip(limits.platforms, costs, strict=True):
        assert found.steps <= limits.steps, platform
        assert found.largest <= max(2 * found.interface, limits.scratch), platform
        assert found.products <= limits.products, platform
    return costs


# Every recipe, scaled up.

SIZES = {
    **dict(batch=32, n=1024, t=TIME, a=512, a_in=512, b=128, c=64, y=56, x=56),
    **dict(q=1024, k=1024, e=1024, h=512, h_in=512, v=4096, gate=4),
}
"""What takes the place of a recipe's usual extent, by the name of the axis."""
OTHER_SIZE = 64

OWN_SIZES = {
    na.tensordot: dict(c=128, e=512),
    na.diagonal: dict(b=512),
    layer_recipes.NamedLinear: dict(e=EXTENT, t=65536),  # It wraps a layer of a fixed size.
}

_GROUPED = Input("batch c=256 y x"), Input("o=256 c=128 y=3 x=3"), ("y", "x"), "c", "o"
_DEPTHWISE = Input("batch c=256 t"), Input("o=256 i=1 t=3"), "t", "i", "o"
REWRITTEN = {
    "reshape": Recipe(na.reshape, Input("batch a"), {"row": 64, "col": 256}),
    "broadcast_to": Recipe(na.broadcast_to, Input("batch a"), {"a": 512, "b": 128, "batch": 32}),
    "fold-step": Recipe(na.fold, Input("a=16 batch b=4096"), "b", "a", 8206, step=2),
    "conv-groups": Recipe(na.conv, *_GROUPED, groups=2),
    "conv-channel-groups": Recipe(na.conv, *_DEPTHWISE, channel="c", groups=256),
    "adaptive_log_softmax_with_loss-div_value-reduction": Recipe(
        losses.adaptive_log_softmax_with_loss,
        Input("n c=1024"),
        "c",
        Input("n", index),
        Input("c=1024 head=2001"),
        Input("head=2001"),
        [(Input("hidden=256 c=1024"), Input("hidden=256 rare=30000"))],
        [2000],
        32000,
    ),
}
"""The recipes whose other arguments have to grow with their operands."""


def subject(recipe):
    return getattr(recipe.op, "layer", recipe.op)


def sizes_of(recipe):
    return SIZES | OWN_SIZES.get(subject(recipe), {})


def scaled_operand(each, sizes):
    """An extent that the recipe spells out, as that of a kernel, stays."""
    shape = {
        name: sizes.get(name, OTHER_SIZE) if extent == EXTENT else extent
        for name, extent in each.shape.items()
    }
    dtype = each.draw(np.random.default_rng(0)).dtype
    return abstract(jnp.bfloat16 if dtype == jnp.float32 else dtype, **shape)


def limits_of(recipe):
    semiring = next(
        (x for x in (*recipe.args, *recipe.kwargs.values()) if isinstance(x, na.Semiring)), None
    )
    if semiring is semirings.LOG:
        return Limits(scratch=HELD, products=EXACT)
    if semiring is semirings.BOOLEAN:  # Zeros and ones are exact at any precision.
        return Limits(products=frozenset({"f32"}))
    if semiring is not None:
        return Limits(scratch=FUSED)
    if recipe.op in NOT_ON_TPU:
        return Limits(products=frozenset({"complex<f32> HIGHEST"}), platforms=("cuda",))
    return OWN_LIMITS.get(subject(recipe), Limits())


_OVER_TIME = Limits(steps=2 * TIME)
_UNTIL_CONVERGED = Limits(steps=math.inf)
"""JAX sums a series, for all the elements at once, until the last has converged."""
_FACTORISING = Limits(products=EXACT)
# On a TPU, JAX's SVD iterates until it converges. On CUDA, it makes the full square factors.
_ON_AN_SVD = Limits(steps=math.inf, scratch=2**18, products=EXACT | {"i32 HIGHEST"})
OWN_LIMITS = {
    **dict.fromkeys([linalg.solve, linalg.solve_triangular, linalg.cholesky_solve], _FACTORISING),
    **dict.fromkeys([linalg.inv, linalg.cholesky, linalg.eigh, linalg.eigvalsh], _FACTORISING),
    **dict.fromkeys([linalg.svd, linalg.svdvals, linalg.matrix_rank], _ON_AN_SVD),
    **dict.fromkeys([linalg.pinv, linalg.lstsq], _ON_AN_SVD),
    linalg.lu: _FACTORISING,
    linalg.qr: Limits(products=frozenset({"f32"})),
    linalg.matrix_power: Limits(products=frozenset({"f32"})),  # Each product compounds the error.
    linalg.matrix_exp: Limits(scratch=2**22, products=EXACT),  # Its gradient keeps every square.
    na.special.gammainc: _UNTIL_CONVERGED,
    na.special.gammaincc: _UNTIL_CONVERGED,
    na.cdist: Limits(scratch=FUSED, products=EXACT),
    na.attention: Limits(scratch=HELD),
    na.recurrence: _OVER_TIME,
    losses.linear_cross_entropy_with_logits: Limits(scratch=2**26),
    losses.adaptive_log_softmax_with_loss: Limits(scratch=2**26),
    losses.ctc_loss: _OVER_TIME,
    nn.RNN: _OVER_TIME,
    nn.LSTM: _OVER_TIME,
    nn.GRU: Limits(steps=4 * TIME),  # Its recipe is bidirectional.
}


@pytest.mark.parametrize("recipe", [*op_recipes.RECIPES, *loss_recipes.RECIPES], ids=repr)
def test_op_or_loss(recipe, tmp_path):
    large = REWRITTEN.get(repr(recipe), recipe)
    operands = [scaled_operand(each, sizes_of(large)) for each in large.inputs]
    costs = assert_within(limits_of(large), large, operands)
    # Of what lowers, only a custom call can fail to be exported.
    if any("custom_call" in found.operations for found in costs) and recipe.op not in NOT_ON_TPU:
        network = na.record(lambda *xs: jax.tree.leaves(recipe(*xs)), *recipe.example())
        network.save(tmp_path / "op", platforms=PLATFORMS)
        assert na.Network.load(tmp_path / "op")._program.platforms == PLATFORMS


@pytest.mark.parametrize("recipe", layer_recipes.RECIPES, ids=repr)
def test_layer(recipe):
    sizes = sizes_of(recipe)

    def widened(argument):
        if not isinstance(argument, Mapping):
            return argument
        return {
            name: sizes.get(name, OTHER_SIZE) if n == EXTENT else n for name, n in argument.items()
        }

    args, kwargs, weights = recipe.args
    large = recipe.op.rebuilt(*map(widened, recipe.op.arguments))(*args, **kwargs)
    inputs = large.inputs[: len(recipe.inputs) - len(weights)]
    operands = [scaled_operand(each, sizes) for each in inputs]
    operands += [abstract(**each.shape) for each in large.inputs[len(inputs) :]]
    assert_within(limits_of(recipe), large, operands)


# The heavy ones, at the sizes of large models.


class Heavy(NamedTuple):
    call: Callable
    operands: list
    limits: Limits


def linear_loss(x, weight, labels, **options):
    return losses.linear_cross_entropy_with_logits(
        x, weight, None, "e", labels, "v", reduction="mean", **options
    )


def attend(q, k, v, mask=None, **options):
    return na.attention(q, k, v, feature="d", query_axis="q", key_axis="k", mask=mask, **options)


def heads(batch, queries, keys):
    k = abstract(batch=batch, k=keys, head=32, d=128)
    return [abstract(batch=batch, q=queries, head=32, d=128), k, k]


def lstm(x, weight_ih, weight_hh):
    return na.recurrence(
        x, weight_ih, weight_hh, cell="lstm", axis="t", feature="e", hidden={"h": "i"}
    )


def over(semiring, size):
    operands = [abstract(i=size, k=size), abstract(k=size, j=size)]
    return lambda a, b: a.contract(b, "k", semiring), operands


HEAD = [abstract(n=16384, e=4096), abstract(v=128256, e=4096), abstract(int, n=16384)]
POINTS = [abstract(i=10000, k=128), abstract(j=10000, k=128)]
IMAGES = abstract(batch=256, c=64, y=112, x=112)
YX = "y", "x"

HEAVY = {
    "linear cross-entropy": Heavy(linear_loss, HEAD, Limits(steps=128)),
    "smoothed linear cross-entropy": Heavy(
        partial(linear_loss, label_smoothing=0.1), HEAD, Limits(steps=128)
    ),
    "max-plus": Heavy(*over(semirings.MAX_PLUS, 4096), Limits(scratch=FUSED)),
    "log": Heavy(*over(semirings.LOG, 1024), Limits(scratch=HELD, products=EXACT)),
    "a user's semiring": Heavy(
        *over(na.Semiring(jnp.add, jnp.minimum, 0, jnp.inf), 1024), Limits(scratch=HELD)
    ),
    "cdist, p=1": Heavy(lambda a, b: a.cdist(b, "k", 1), POINTS, Limits(scratch=FUSED)),
    "cdist, p=2": Heavy(lambda a, b: a.cdist(b, "k"), POINTS, Limits(0, products=EXACT)),
    "attention of 197": Heavy(attend, heads(64, 197, 197), Limits(steps=0)),
    "decoding": Heavy(partial(attend, causal=True, offset=99), heads(8, 1, 8192), Limits(steps=0)),
    "causal attention": Heavy(partial(attend, causal=True), heads(1, 4096, 4096), Limits(8, HELD)),
    "masked attention": Heavy(
        attend, [*heads(8, 512, 512), abstract(bool, batch=8, k=512)], Limits(steps=0)
    ),
    "padded attention": Heavy(
        attend, [*heads(8, 8192, 8192), abstract(bool, batch=8, k=8192)], Limits()
    ),
    "lstm": Heavy(
        lstm,
        [abstract(t=TIME, n=64, e=1024), *(abstract(gate=4, h=1024, **{i: 1024}) for i in "ei")],
        _OVER_TIME,
    ),
    "conv": Heavy(
        lambda x, weight: na.conv(x, weight, YX, "c", "o", padding=1),
        [IMAGES, abstract(o=64, c=64, y=3, x=3)],
        Limits(steps=0),
    ),
    "depthwise conv": Heavy(
        lambda x, weight: na.conv(x, weight, YX, "c", "o", padding=1, groups=64),
        [IMAGES, abstract(o=64, c=1, y=3, x=3)],
        Limits(steps=0),
    ),
}


@pytest.mark.parametrize("name", HEAVY)
def test_heavy(name):
    call, operands, limits = HEAVY[name]
    assert_within(limits, call, operands)


@pytest.mark.parametrize(
    ("name", "is_fused"),
    [
        ("attention of 197", True),
        ("causal attention", True),
        ("masked attention", True),
        ("padded attention", False),
        ("decoding", False),
    ],
)
def test_heavy_attention_on_a_gpu_with_cudnn(name, is_fused, monkeypatch):
    cudnn_stand_in.install(monkeypatch)
    call, operands, limits = HEAVY[name]
    (on_cuda,) = assert_within(limits._replace(platforms=("cuda",)), call, operands)
    assert ("SoftmaxBackward" in on_cuda.text) == is_fused
    if is_fused:
        assert (on_cuda.steps, on_cuda.products) == (0, set())
        assert on_cuda.largest <= on_cuda.interface


@pytest.mark.parametrize("window", [dict(kernel=3, stride=2, padding=1), dict(kernel=2)], ids=str)
def test_the_gradient_of_max_pool_is_xlas_own(window):
    for found in assert_within(Limits(steps=0), lambda x: x.max_pool(YX, **window), [IMAGES]):
        assert "select_and_scatter" in found.operations
        assert not {"scatter", "gather"} & set(found.operations)


@pytest.mark.parametrize(
    ("rows", "groups"), [(16384, 8), (16384, 256), (4097, 64), (65, 64), (8, 64), (1000, 3)]
)
@pytest.mark.parametrize("order", ["g k o", "g o k"])
def test_experts_on_cuda_take_at_most_twice_the_useful_work(rows, groups, order):
    def experts(x, weight, sizes):
        return x.grouped_contract(weight, "k", rows="n", group="g", sizes=sizes)

    extents = dict(g=groups, k=1024, o=2048)
    weight = abstract(**{name: extents[name] for name in order.split()})
    operands = [abstract(n=rows, k=1024), weight, abstract(int, g=groups)]
    on_cuda, on_tpu = assert_within(Limits(steps=0), experts, operands)
    useful = 3 * rows * 1024 * 2048  # The product, and its two gradients.
    assert useful <= on_cuda.multiplications <= 2 * useful
    assert on_cuda.operations["dot_general"] == 3
    assert "ragged_dot" not in on_cuda.text
    assert "ragged_dot" in on_tpu.text


@pytest.mark.parametrize("name", ["conv", "depthwise conv", "lstm", "causal attention"])
def test_a_cpu_host_lowers_no_form_of_its_own_for_an_accelerator(name):
    call, operands, _ = HEAVY[name]
    with jax.default_device(jax.devices("cpu")[0]):
        found = cost(jax.jit(call).trace(*operands), "cuda")
    with tuning.as_on("cuda"):
        expected = cost(jax.jit(call).trace(*operands), "cuda")
    assert (found.steps, found.products) == (expected.steps, expected.products)
    assert all(found.operations[name] == expected.operations[name] for name in COSTLY)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("decoding", "8x32x(8192x128|128x8192)"),
        ("linear cross-entropy", "(128256x4096|4096x128256)"),
    ],
)
def test_no_whole_cache_or_weight_is_widened(name, shape, platform):
    call, operands, _ = HEAVY[name]
    (found,) = lower(call, operands, (platform,)).costs
    assert re.search(f"<{shape}xbf16>", found.text)
    assert not re.search(f"convert .* -> tensor<{shape}xf32>", found.text)


def test_cdist_finds_the_nearest_neighbours_where_products_are_tf32(monkeypatch):
    exact = jax.lax.dot_general

    def rounding(a, b, numbers, precision=None):
        if precision != jax.lax.Precision.HIGHEST:
            a, b = (jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=10) for x in (a, b))
        return exact(a, b, numbers, precision)

    monkeypatch.setattr(jax.lax, "dot_general", rounding)
    a, b = rand(0, i=200, k=3) + 10, rand(1, j=200, k=3) + 10
    distances = np.linalg.norm(a.to_numpy()[:, None] - b.to_numpy()[None], axis=-1)
    assert a.cdist(b, "k").argmin("j").to_list() == distances.argmin(1).tolist()

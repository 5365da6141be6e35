"""The tuned forms of products, attention and recurrent layers agree with their plain kernels."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

import named_axis as na
from named_axis import nn
from named_axis.kernels.cpu.attention import in_blocks, in_causal_spans, seen_in_blocks
from named_axis.kernels.cpu.attention_decoding import (
    across_heads,
    appended_once,
    through_a_sort,
    without_copies,
)
from named_axis.kernels.cpu.attention_tiles import in_tiles
from named_axis.kernels.cpu.grouped_tiles import in_row_tiles
from named_axis.kernels.cpu.matrix_products import (
    folded,
    in_bfloat16,
    weight_first,
    widened_in_blocks,
    widened_in_registers,
    within_stack,
)
from named_axis.kernels.cpu.recurrence import with_own_backward
from named_axis.kernels.gpu.attention import by_cudnn, in_half_precision, in_large_blocks
from named_axis.kernels.gpu.grouped import by_ragged_dot, in_padded_tiles
from named_axis.kernels.products.contraction import loop_constant
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel, half
from tests.helpers import rand, temporary_bytes
from tests.named_axis import cudnn_stand_in


def grouped(sizes):
    options = dict(rows="i", group="g", sizes=na.Tensor(sizes, "g"))
    return lambda x, weight: x.grouped_contract(weight, "k", **options)


def in_float16(x, weight):
    """Also for each row apart, which ``vmap`` makes one product again."""
    x, weight = x.astype("float16"), weight.astype("float16")
    by_row = jax.vmap(lambda row: na.Tensor(row, "k").linear(weight, "k").array)(x.array)
    return x.linear(weight, "k"), na.Tensor(by_row, ("i", "o"))


def attend(q, k, v, bias=None, **options):
    return na.attention(q, k, v, feature="d", query_axis="q", key_axis="k", bias=bias, **options)


def attend_masked(q, k, v, bias, **options):
    return attend(q, k, v, bias, mask=bias > -1, causal=True, **options)


def masked_recurrence(cell, x, weight_ih, weight_hh, bias):
    axes = dict(axis="t", feature="c", hidden={"h": "i"})
    mask = na.Tensor([[True, True, False], [True, False, True]], ("n", "t"))
    return na.recurrence(
        x, weight_ih, weight_hh, bias, bias, cell=cell, mask=mask, reverse=cell == "gru", **axes
    )


def append_in_each_layer(q, new):
    def layer(total, sliced):
        new, cache = sliced
        return total + q.contract(cache.append(new, new)[0], "d"), None

    cache = nn.KeyValueCache({**new.shape, "k": 3}, "k")
    return na.scan(layer, "layer")(na.zeros({"k": 3}), (new, cache))[0], cache.keys.tensor


MATRICES = [dict(n=3, i=3, k=7), dict(n=3, k=7, j=5)]
SEQUENCES = [dict(n=2, q=5, d=8), dict(n=2, k=5, d=8), dict(n=2, k=5, d=8), dict(q=5, k=5)]

CASES = [
    # Products.
    Case(
        folded,
        lambda a, b: a.contract(b, ("k", "l")),
        [dict(i=2, n=2, k=3, j=2, l=2), dict(l=2, o=3, n=2, k=3)],
    ),
    *(
        Case(in_bfloat16, lambda a, b: half(a).contract(half(b), "k"), shapes, prepare=half)
        for shapes in (MATRICES, [dict(n=2, i=3, k=5), dict(o=4, k=5)], [dict(k=5), dict(o=4, k=5)])
    ),
    *(
        Case(weight_first, lambda a, b: a.contract(b, "k"), [dict(i=i, k=3), dict(o=2, p=3, k=3)])
        for i in (1, 2)
    ),
    *(
        Case(form, in_float16, [dict(i=2, k=11), weight], block=block, tolerance=2e-3)
        for form, block in ((widened_in_registers, 3), (widened_in_blocks, 22))
        for weight in (dict(o=5, k=11), dict(k=11, o=5))
    ),
    Case(within_stack, lambda a, b: a.contract(b, "k"), [dict(k=11), dict(o=2, p=3, k=11)]),
    Case(within_stack, lambda a, b: a.contract(b, "k"), [dict(i=3, k=11), dict(o=5, k=11)]),
    Case(within_stack, in_float16, [dict(i=2, k=11), dict(o=1, k=11)], tolerance=2e-3),
    Case(in_row_tiles, grouped([2, 0, 7, 1]), [dict(i=11, k=3), dict(g=4, k=3, o=2)]),
    Case(in_row_tiles, grouped([0, 0, 0, 0, 1, 8]), [dict(i=9, k=3), dict(g=6, o=2, k=3)]),
    Case(by_ragged_dot, grouped([2, 0, 7, 1]), [dict(i=11, k=3), dict(g=4, o=2, k=3)]),
    Case(in_padded_tiles, grouped([2, 0, 7, 1]), [dict(i=11, k=3), dict(g=4, k=3, o=2)]),
    Case(in_padded_tiles, grouped([0, 1, 0, 0, 2, 0]), [dict(i=3, k=3), dict(g=6, o=2, k=3)]),
    # Attention.
    *(
        Case(form, append_in_each_layer, [dict(d=2), dict(layer=3, k=1, d=2)])
        for form in (appended_once, through_a_sort)
    ),
    Case(in_half_precision, partial(attend, scale=0.3), SEQUENCES, prepare=half, tolerance=0.02),
    Case(
        in_large_blocks,
        partial(attend, causal=True, offset=-300),
        [dict(q=600, d=2), dict(k=5, d=2), dict(k=5, d=2)],
        block=1,
    ),
    Case(
        by_cudnn,
        partial(attend, causal=True),
        [dict(n=2, g=2, q=4, d=8), dict(n=2, k=4, d=8), dict(n=2, k=4, d=8)],
        prepare=half,
        tolerance=0.05,  # cuDNN rounds the weights to bfloat16.
    ),
    Case(in_tiles, attend_masked, SEQUENCES, block=2),
    Case(in_tiles, partial(attend_masked, offset=-1), SEQUENCES, block=60),
    Case(
        across_heads,
        partial(attend_masked, offset=2),
        [dict(n=2, q=2, h=3, g=2, d=4), *[dict(n=2, k=5, h=3, d=4)] * 2, dict(h=3, k=5)],
    ),
    Case(without_copies, partial(attend_masked, offset=-1, softcap=2.0), SEQUENCES),
    Case(seen_in_blocks, attend_masked, SEQUENCES, block=2),
    Case(in_blocks, partial(attend_masked, offset=1), SEQUENCES, block=2),
    Case(in_causal_spans, attend_masked, SEQUENCES, block=2),
    # Recurrent layers.
    Case(  # Wide enough for the weight to go on the left, and for the gates to be held.
        with_own_backward,
        partial(masked_recurrence, "gru"),
        [
            dict(t=3, n=2, c=2),
            *(dict(gate=3, h=256, **more) for more in ({"c": 2}, {"i": 256}, {})),
        ],
        prepare=lambda x: x / 16,
    ),
    Case(
        with_own_backward,
        partial(masked_recurrence, "lstm"),
        [dict(t=3, n=2, c=2), *(dict(gate=4, h=2, **more) for more in (dict(c=2), dict(i=2), {}))],
        prepare=half,
        tolerance=0.02,
    ),
    *(
        Case(
            with_own_backward,
            partial(masked_recurrence, cell),
            [
                dict(t=3, n=2, c=2),
                dict(**gate, h=2, c=2),
                dict(**gate, h=2, i=2),
                dict(**gate, h=2),
            ],
        )
        for cell, gate in dict(tanh={}, relu={}, gru={"gate": 3}, lstm={"gate": 4}).items()
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case, monkeypatch):
    if case.form is by_cudnn:
        cudnn_stand_in.install(monkeypatch)
    assert_agrees_with_the_plain_kernel(case)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_portable_program_has_only_ordinary_primitives(case):
    operands = [case.prepare(rand(seed, **shape)) for seed, shape in enumerate(case.shapes)]
    with na.portable():
        program = str(jax.make_jaxpr(lambda *xs: jax.jvp(case.call, xs, xs))(*operands))
    assert "dot_general" in program
    for primitive in ("platform_index", "optimization_barrier", "linear_map", "grouped_product"):
        assert primitive not in program


def test_a_constant_of_a_loop_sums_its_gradients_in_float32():
    def total(x):
        read = loop_constant(x)
        return jax.lax.map(lambda _: read(), jnp.arange(1024)).astype(float).sum()

    assert jax.grad(total)(jnp.ones((), jnp.bfloat16)) == 1024  # In bfloat16, 256 + 1 is 256.


def test_a_scan_over_layers_keeps_no_copy_of_its_weights():
    def layers(weights, x):
        def layer(x, weight):
            return x.contract(na.Tensor(weight, ("e", "o")), "e").rename("o", "e").tanh(), None

        return jax.lax.scan(layer, x, weights)[0].sum().array

    weights = jnp.zeros((20, 256, 256))
    assert temporary_bytes(jax.grad(layers), weights, rand(n=2, t=4, e=256)) < weights.nbytes / 2

"""Kernels that fold axes or loop over them leave a sharded one where it is, in bounded memory."""

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis import losses, semirings
from named_axis.kernels import tuning
from named_axis.kernels.cpu.distances import cdist_in_blocks
from named_axis.kernels.cpu.semirings import by_running_winners
from named_axis.kernels.cpu.vocabularies import vocabulary_in_chunks
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto, collectives, explicit, gathers, put

pytestmark = pytest.mark.four_devices

on_each_mesh = pytest.mark.parametrize("make_mesh", [auto, explicit])


def labels(count, **shape):
    return na.Tensor(
        np.random.default_rng(0).integers(0, count, tuple(shape.values())), tuple(shape)
    )


def sharded_step(f, operands, mesh, axis, compare=True):
    """The compiled value and gradient. ``compare`` checks them against those of one device."""
    varied = tuple(i for i, x in enumerate(operands) if x.dtype.kind == "f")
    step = jax.jit(na.value_and_grad(lambda *xs: f(*xs).square().mean(), varied))
    placed = [put(x, mesh, **{axis: "all"}) for x in operands]
    compiled = step.lower(*placed).compile()
    if compare:
        assert_close(jax.device_get(compiled(*placed)), step(*operands), rtol=1e-3, atol=1e-5)
    return compiled


def scratch(compiled):
    """Float32 elements on each device."""
    return compiled.memory_analysis().temp_size_in_bytes // 4


def over(semiring):
    return lambda a, b: a.contract(b, "k", semiring=semiring)


def manhattan(a, b):
    return a.cdist(b, "k", p=1)


def lstm(x, weight_ih, weight_hh):
    options = dict(cell="lstm", axis="t", feature="e", hidden={"h": "h_in"})
    return na.recurrence(x, weight_ih, weight_hh, **options)[0]


def ctc(x, targets):
    return losses.ctc_loss(x.log_softmax("c"), "t", "c", targets + 1, label_axis="k")


# The batch follows another axis, so folding the two would gather it.
MINOR = dict(t=3, batch=8)
FOLDING = {
    "max-plus rows": (over(semirings.MAX_PLUS), dict(**MINOR, k=5), dict(k=5, n=6)),
    "max-plus batch": (over(semirings.MAX_PLUS), dict(**MINOR, k=5), dict(**MINOR, k=5, n=6)),
    "log columns": (over(semirings.LOG), dict(m=6, k=5), dict(k=5, **MINOR)),
    "cdist": (manhattan, dict(**MINOR, k=5), dict(k=5, n=6)),
    "conv along time": (
        lambda x, w: x.conv(w, "t", "c", "o", padding=1),
        dict(**MINOR, c=2),
        dict(o=3, c=2, t=3),
    ),
    "conv of frames": (
        lambda x, w: x.conv(w, ("y", "x"), "c", "o", padding=1),
        dict(**MINOR, c=2, y=4, x=4),
        dict(o=3, c=2, y=3, x=3),
    ),
    "lstm": (
        lstm,
        dict(t=2, view=3, batch=8, e=2),
        dict(gate=4, h=3, e=2),
        dict(gate=4, h=3, h_in=3),
    ),
}
WITH_LABELS = {
    "ctc": (ctc, dict(t=6, view=3, batch=8, c=4), dict(view=3, batch=8, k=2)),
    "max_unpool": (lambda x, i: x.max_unpool("a", i, 4), dict(**MINOR, a=2), dict(**MINOR, a=2)),
    "linear cross-entropy": (
        lambda x, y: cross_entropy(x, rand(vocab=3, e=2), y),
        dict(**MINOR, e=2),
        MINOR,
    ),
}


@on_each_mesh
@pytest.mark.parametrize("name", [*FOLDING, *WITH_LABELS])
def test_a_batch_that_is_not_stored_first_is_not_gathered(make_mesh, name):
    f, *shapes = (FOLDING | WITH_LABELS)[name]
    operands = [rand(seed, **shape) for seed, shape in enumerate(shapes)]
    if name in WITH_LABELS:
        operands[-1] = labels(3, **shapes[-1])
    assert not gathers(sharded_step(f, operands, make_mesh(all=4), "batch"))


@on_each_mesh
@pytest.mark.parametrize(
    "f", [over(semirings.MAX_PLUS), over(semirings.LOG), manhattan], ids=["max", "log", "cdist"]
)
def test_a_loop_over_a_long_batch_gathers_nothing_and_holds_few_terms(make_mesh, f):
    m, k, n = 4 * 523, 256, 256
    operands = [rand(batch=m, k=k), rand(1, k=k, n=n)]
    compiled = sharded_step(f, operands, make_mesh(all=4), "batch", compare=False)
    assert not gathers(compiled)
    assert scratch(compiled) < (m // 4) * k * n / 4


@pytest.mark.parametrize(
    ("f", "form"),
    [(over(semirings.MAX_PLUS), by_running_winners), (manhattan, cdist_in_blocks)],
    ids=["max", "cdist"],
)
def test_a_step_that_takes_rows_from_every_shard_gives_the_values_of_no_loop(f, form):
    a, b = rand(batch=4 * 5, k=3), rand(1, k=3, n=6)
    step = jax.jit(na.value_and_grad(lambda a, b: (f(a, b) * a.sum("k")).mean(), (0, 1)))
    with tuning.force():
        expected = step(a, b)
    with tuning.force(form, block=12 if form is by_running_winners else 144):
        actual = step(put(a, auto(all=4), batch="all"), b)
    assert_close(jax.device_get(actual), expected, rtol=1e-5, atol=1e-5)


def cross_entropy(x, weight, targets, bias=None):
    return losses.linear_cross_entropy_with_logits(
        x, weight, bias, "e", targets, "vocab", label_smoothing=0.125
    )


def collectives_in_loops(compiled):
    lines = compiled.as_text().splitlines()
    return collectives("\n".join(line for line in lines if "while/body" in line))


@pytest.mark.parametrize(
    ("make_mesh", "rows"),
    [(auto, ("batch", "t")), (explicit, ("t", "batch"))],
    ids=["auto", "explicit"],
)
@pytest.mark.parametrize("axis", ["batch", "vocab"])
def test_linear_cross_entropy_gathers_nothing_and_holds_few_logits(make_mesh, rows, axis):
    def operands(extent, vocab):
        shape = dict.fromkeys(rows, extent)
        x, weight = rand(**shape, e=8), rand(1, vocab=vocab, e=8)
        return x, weight, labels(vocab, **shape), rand(2, vocab=vocab)

    mesh = make_mesh(all=4)
    with tuning.force(vocabulary_in_chunks, block=1):  # The last chunk overlaps.
        sharded_step(cross_entropy, operands(8, 4 * 70), mesh, axis)
    extent, vocab = 128, 4 * 8191
    compiled = sharded_step(cross_entropy, operands(extent, vocab), mesh, axis, compare=False)
    assert not gathers(compiled)
    assert bool(collectives_in_loops(compiled)) == (axis == "vocab")
    logits_on_a_device = extent * extent * vocab // 4
    assert scratch(compiled) < logits_on_a_device / 10

"""Derivative rules and loops inside ``jax.shard_map``, with a split batch and whole weights."""

import jax
import pytest
from jax.sharding import PartitionSpec as P

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu.dense_convolution import channels_last
from named_axis.kernels.cpu.depthwise_convolution import depthwise, weight_grad_by_tiles
from named_axis.kernels.cpu.recurrence import with_own_backward
from named_axis.kernels.cpu.semirings import by_running_winners, in_term_blocks
from named_axis.kernels.cpu.vocabularies import vocabulary_in_chunks
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto

pytestmark = pytest.mark.four_devices

IMAGES = dict(n=4, c=2, h=4, w=4)
MATRICES = [dict(n=4, k=7), dict(k=7, j=3)]


def convolve(x, weight, **options):
    return na.conv(x, weight, ("h", "w"), "c", "o", **options)


def lstm(x, weight_ih, weight_hh):
    axes = dict(axis="t", feature="c", hidden={"h": "i"})
    return na.recurrence(x, weight_ih, weight_hh, None, None, cell="lstm", **axes)[0]


def ctc(x, bias):
    log_probs = (x + bias).log_softmax("v")
    labels = na.Tensor([1, 2], "label")
    return na.losses.ctc_loss(log_probs, "t", "v", labels, label_axis="label", reduction="none")


def linear_losses(x, weight):
    return na.losses.linear_cross_entropy_with_logits(x, weight, None, "e", x.argmax("e"), "v")


# A function, the shapes of its operands, and the forms to use. Only the first operand is split.
CASES = {
    "clamp": (lambda x, low: x.clamp(low).relu6(), [dict(n=4, c=3), dict(c=3)], ()),
    "dense": (
        convolve,
        [IMAGES, dict(o=3, c=2, h=3, w=2)],
        (channels_last,),
    ),
    "depthwise": (
        lambda x, weight: convolve(x, weight, groups=2),
        [IMAGES, dict(o=2, c=1, h=3, w=2)],
        (depthwise, weight_grad_by_tiles),
    ),
    "lstm": (
        lstm,
        [dict(n=4, t=3, c=2), dict(gate=4, h=2, c=2), dict(gate=4, h=2, i=2)],
        (with_own_backward,),
    ),
    "ctc": (ctc, [dict(n=4, t=4, v=3), dict(v=3)], ()),
    "chunks": (linear_losses, [dict(n=4, e=2), dict(v=200, e=2)], (vocabulary_in_chunks,)),
    "argmax": (
        lambda a, b: a.contract_with_argmax(b, "k", na.semirings.MAX_PLUS)[0],
        MATRICES,
        (by_running_winners, in_term_blocks),
    ),
}


@pytest.mark.parametrize(("f", "shapes", "forms"), CASES.values(), ids=CASES)
def test_both_modes_give_what_one_device_does(f, shapes, forms):
    x, *weights = (rand(seed, **shape) for seed, shape in enumerate(shapes))

    def whole(x, weights):
        return f(x, *weights).square().sum().scalar()

    @jax.shard_map(mesh=auto(all=4), in_specs=(P("all"), P()), out_specs=P())
    def split(x, weights):
        return jax.lax.psum(whole(x, weights), "all")

    def both_modes(loss):
        def run(*operands):
            return jax.jvp(loss, operands, operands), jax.grad(loss, (0, 1))(*operands)

        return jax.jit(run)(x, weights)

    with tuning.force(*forms, block=2):
        assert_close(both_modes(split), both_modes(whole), rtol=1e-4, atol=1e-4)

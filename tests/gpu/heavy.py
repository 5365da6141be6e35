"""The heavy ops: in each precision, and at the sizes at which an accelerator's loops begin."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import named_axis as na
from named_axis import losses, semirings
from named_axis.kernels import tuning
from named_axis.kernels.gpu import attention, grouped, reductions
from tests.gpu.attention import attend
from tests.gpu.comparing import TOLERANCES, as_on_a_gpu, compare
from tests.helpers import rand

YX = "y", "x"


def linear_loss(x, weight):
    labels = na.arange("n", x.extent("n")) % weight.extent("v")
    return losses.linear_cross_entropy_with_logits(x, weight, None, "e", labels, "v")


def experts(rows, groups):
    """The call, with groups of very different sizes."""
    rng = np.random.default_rng(0)
    sizes = na.Tensor(rng.multinomial(rows, rng.dirichlet([0.5] * groups)).tolist(), "g")
    return lambda x, weight: x.grouped_contract(weight, "k", rows="n", group="g", sizes=sizes)


def over(semiring):
    return lambda a, b: a.contract(b, "k", semiring)


def _precision_cases(n):
    images = rand(batch=2, c=n, y=8, x=8)
    lstm = partial(na.recurrence, cell="lstm", axis="t", feature="e", hidden={"h": "i"})
    gates = [rand(seed, gate=4, h=n, **{name: n}) / n for seed, name in enumerate("ei", 1)]
    return {
        "contract": (lambda a, b: a.contract(b, "k"), rand(i=n, k=n), rand(1, k=n, j=n)),
        "conv": (lambda x, w: x.conv(w, YX, "c", "o"), images, rand(1, o=n, c=n, y=3, x=3)),
        "depthwise conv": (
            lambda x, w: x.conv(w, YX, "c", "o", groups=n),
            images,
            rand(1, o=n, c=1, y=3, x=3),
        ),
        "max_pool": (lambda x: x.max_pool(YX, 3, stride=2, padding=1), images),
        "log_softmax": (lambda x: x.log_softmax("c"), images),
        "linear cross-entropy": (linear_loss, rand(n=n, e=n), rand(1, v=4 * n, e=n) / n**0.5),
        "experts": (experts(4 * n, 8), rand(n=4 * n, k=n), rand(1, g=8, k=n, o=n)),
        "LSTM": (lstm, rand(t=8, batch=2, e=n), *gates),
    }


def _check_precision(f, operands, dtype):
    tolerance = max(TOLERANCES[dtype], TOLERANCES["float16"])  # TF32 has the digits of float16.
    compare(f, operands, dtype, precision=None, tolerance=tolerance)
    return "agrees"


def precision_checks(small):
    """At the default precision. A small run takes each op in one of the dtypes."""
    dtypes = list(TOLERANCES)
    for i, (name, (f, *operands)) in enumerate(_precision_cases(8 if small else 64).items()):
        for dtype in [dtypes[i % len(dtypes)]] if small else dtypes:
            yield f"{name} in {dtype}", partial(_check_precision, f, operands, dtype)


def _loop_cases(small):
    """For each: the forms that loop, the call, the operands' shapes, and their spread."""

    def n(extent):
        return extent // 128 if small else extent

    def matrices(i, k, j):
        return [dict(i=n(i), k=n(k)), dict(k=n(k), j=n(j))]

    keys = dict(head=n(128), k=n(2048), d=16)
    return {
        "Attention in blocks": (
            [attention.in_large_blocks],
            attend(causal=True, offset=0),
            [dict(head=n(128), q=1024, d=16), keys, keys],
            1,
        ),
        "Linear cross-entropy in chunks": (
            [reductions.vocabulary_in_large_chunks],
            linear_loss,
            [dict(n=n(2048), e=64), dict(v=n(2**17), e=64)],
            0.3,
        ),
        "Max-plus in tiles": (
            [reductions.best_in_large_tiles, reductions.winners_in_large_tiles],
            over(semirings.MAX_PLUS),
            matrices(2048, 1024, 1024),
            1,
        ),
        "The log semiring in tiles": (  # Its exponentials underflow, so it takes every term.
            [reductions.log_in_large_tiles],
            over(semirings.LOG),
            matrices(1024, 512, 512),
            100,
        ),
        "A user's semiring in tiles": (
            [reductions.general_in_large_tiles],
            over(na.Semiring(jnp.multiply, jnp.add, 1, 0)),
            matrices(1024, 512, 512),
            1,
        ),
        "cdist in blocks": (
            [reductions.cdist_in_large_blocks],
            lambda a, b: a.cdist(b, "k", 1),
            [dict(i=n(4096), k=128), dict(j=n(4096), k=128)],
            1,
        ),
    }


def _forced_if(small, *forms):
    return partial(tuning.force, *forms, block=32) if small else as_on_a_gpu


def _scratch(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def _check_loop(small, forms, f, shapes, spread):
    operands = [rand(seed, **shape) * spread for seed, shape in enumerate(shapes)]
    lowered, compiled = compare(f, operands, within=_forced_if(small, *forms))
    assert "stablehlo.while" in lowered.as_text(), "It agrees, but took no loop."
    return f"agrees, with {_scratch(compiled) / 2**20:.0f} MiB of scratch"


def _check_experts(small):
    rows, groups, width = (2048, 64, 16) if small else (65536, 64, 512)
    x, weight = rand(n=rows, k=width), rand(1, g=groups, k=width, o=width)
    within = _forced_if(small, grouped.in_padded_tiles)
    _, compiled = compare(experts(rows, groups), [x, weight], within=within)
    # A copy of the rows for each expert would be 25 times the operands and the result.
    ratio = _scratch(compiled) / (2 * x.array.nbytes + weight.array.nbytes)
    assert ratio < 8, f"Its scratch is {ratio:.1f} times its operands and result."
    return f"agrees, with scratch of {ratio:.1f} times its operands and result"


def memory_checks(small):
    yield "The memory of 64 experts", partial(_check_experts, small)
    for title, case in _loop_cases(small).items():
        yield title, partial(_check_loop, small, *case)

"""Each tuned form, forced at a small size, gives the value and gradient of its reference."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import lowering, tuning
from named_axis.kernels.lowering import Form
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, rand

FORMS = {name: form for name, form in vars(lowering).items() if isinstance(form, Form)}


class Case(NamedTuple):
    """A call in which a form is valid."""

    form: str
    call: Callable
    shapes: list[dict]
    """The call gets a random Tensor of each, and is differentiated with respect to all."""
    within: tuple[str, ...] = ()
    """The forms through which alone this one is reached."""
    block: int | None = None
    """A block small enough that the form's loop takes several steps, the last one short."""
    prepare: Callable = lambda x: x
    """Applied to each operand beforehand."""
    tolerance: float = 1e-5

    def __str__(self):
        return self.form


def awkward(x):
    """With ties, a row or two of ``-inf``, and one NaN."""
    values = x.to_numpy().round()
    values[values < -1] = -INF
    values[1, ..., :2] = -INF
    values.flat[2] = NAN
    return na.Tensor(values, x.names)


def half(x):
    return x.astype(jnp.bfloat16)


def convolve(x, weight, op=na.conv, **options):
    return op(x, weight, ("h", "w"), "c", "o", **options)


def convolve_volume(x, weight):
    return x.conv(weight, ("d", "h", "w"), "c", "o", stride=(2, 1, 1), padding=1)


def max_pool(x, **options):
    return x.max_pool(("h", "w"), **options, return_indices=True)


MATRICES = [dict(n=3, i=3, k=7), dict(n=3, k=7, j=5)]
IMAGES = dict(n=4, c=2, h=6, w=4)
DENSE = [IMAGES, dict(o=3, c=2, h=3, w=2)]
VOLUMES = [dict(n=2, c=2, d=5, h=3, w=4), dict(o=3, c=2, d=3, h=2, w=2)]
DEPTHWISE = [IMAGES, dict(o=4, c=1, h=3, w=2)]
CHANNELS_LAST = dict(w=4, n=2, h=3, c=2)
GROUPED = [dict(n=2, c=4, h=6, w=3), dict(o=6, c=2, h=3, w=2)]
GROUPED_TRANSPOSED = [dict(n=2, h=3, w=4, c=4), dict(c=4, o=3, h=3, w=2)]
DISJOINT = partial(convolve, stride=(4, 2), padding=(1, 0))
STRIDED = partial(convolve, stride=(2, 1), padding=(1, 2), dilation=(1, 2))
TRANSPOSED = partial(STRIDED, op=na.conv_transpose, padding=1, output_padding=(1, 0))
HALVING = partial(max_pool, kernel=2)
OVERLAPPING = partial(max_pool, kernel=(3, 2), stride=(2, 1), padding=1, ceil_mode=True)


CASES = [
    # Convolution.
    Case("CONV_AS_PRODUCT", STRIDED, DENSE),
    Case("CONV_AS_PRODUCT", partial(convolve, padding=1), [dict(IMAGES, h=1), DENSE[1]]),
    Case("DEPTHWISE_CONV", partial(STRIDED, groups=2), DEPTHWISE),
    Case("DEPTHWISE_CONV", partial(TRANSPOSED, groups=2), GROUPED_TRANSPOSED),
    Case("DEPTHWISE_CHANNELS_LAST", partial(STRIDED, groups=2), GROUPED, ("DEPTHWISE_CONV",)),
    Case("DEPTHWISE_GRAD_BY_TILES", partial(STRIDED, groups=2), GROUPED, ("DEPTHWISE_CONV",), 4),
    Case("DEPTHWISE_BY_ROWS", partial(STRIDED, groups=2, dilation=2), GROUPED, ("DEPTHWISE_CONV",)),
    Case("FENCE", partial(STRIDED, groups=2), GROUPED, ("DEPTHWISE_CONV",)),
    Case("GROUP_BY_GROUP_CONV", partial(STRIDED, groups=2), GROUPED),
    Case("GROUP_BY_GROUP_CONV", partial(TRANSPOSED, groups=2), GROUPED_TRANSPOSED),
    Case("PATCH_CONV", DISJOINT, DENSE),
    Case("PATCH_CONV", partial(DISJOINT, op=na.conv_transpose, output_padding=(2, 1)), DENSE),
    Case("PATCH_CONV", partial(DISJOINT, op=na.conv_transpose), [CHANNELS_LAST, DENSE[1]]),
    Case("POINTWISE_BY_EXAMPLE", DISJOINT, [IMAGES, dict(o=3, c=2, h=1, w=1)], ("PATCH_CONV",)),
    Case("CHANNELS_LAST_CONV", STRIDED, DENSE),
    Case("CHANNELS_LAST_CONV", TRANSPOSED, DENSE),
    Case("UNFUSED_CONV", STRIDED, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("CONV_BY_PHASES", STRIDED, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("CONV_BY_PHASES", TRANSPOSED, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("CONV_BY_PLANES", convolve_volume, VOLUMES, ("CHANNELS_LAST_CONV",)),
    Case("OVERHANGING_CONV", STRIDED, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("PADDED_CONV", convolve, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("CONV_GRAD_BLOCKS", STRIDED, DENSE, ("CHANNELS_LAST_CONV",), block=12),
    Case("TRANSPOSED_CONV_GRAD", TRANSPOSED, DENSE, ("CHANNELS_LAST_CONV",)),
    Case("WIDENED_CONV", partial(STRIDED, groups=2), DEPTHWISE, prepare=half, tolerance=0.02),
    # Pooling.
    Case("TILED_MAX_POOL", partial(max_pool, kernel=(2, 3), stride=3), [IMAGES], prepare=awkward),
    Case("HALVING_MAX_POOL_GRAD", HALVING, [IMAGES], ("TILED_MAX_POOL",), prepare=awkward),
    Case("UNROLLED_MAX_POOL", partial(OVERLAPPING, dilation=(2, 1)), [IMAGES], prepare=awkward),
    Case("FLAT_MAX_POOL_GRAD", OVERLAPPING, [IMAGES], ("UNROLLED_MAX_POOL",), prepare=awkward),
    Case("XLA_MAX_POOL", OVERLAPPING, [dict(w=4, n=4, h=6, c=2)], prepare=awkward),
    Case(
        "UNROLLED_AVG_POOL",
        lambda x: x.avg_pool(("h", "w"), (3, 2), (2, 1), padding=1, ceil_mode=True),
        [IMAGES],
    ),
    # Resampling.
    Case("AREA_AS_MEAN", lambda x: x.interpolate(dict(h=2, w=2), "area"), [IMAGES]),
    Case("NEAREST_AS_REPEAT", lambda x: x.interpolate(dict(h=18, w=6)), [IMAGES]),
    Case("LEADING_RESAMPLE", lambda x: x.interpolate(dict(w=7, h=4), "cubic"), [IMAGES]),
    *(
        Case("RESAMPLE_AS_PRODUCT", call, [shape], block=block, prepare=prepare)
        for call, shape, block, prepare in [
            (lambda x: x.interpolate(dict(h=4, c=3), "linear"), IMAGES, None, abs),
            (lambda x: x.interpolate(dict(h=9, w=7), "linear"), IMAGES, None, awkward),
            (lambda x: x.interpolate(dict(h=5, w=3), "area"), IMAGES, None, awkward),
            (lambda x: x.interpolate(dict(h=23, w=31), "cubic"), dict(n=2, h=11, w=13), 2, abs),
            (lambda x: x.interpolate(dict(h=11, w=9), "linear"), dict(h=47, w=50, c=2), 2, abs),
        ]
    ),
    Case(
        "GATHERED_ROWS",
        lambda x: x.interpolate(dict(h=9, w=7), "linear"),
        [IMAGES],
        ("RESAMPLE_AS_PRODUCT",),
        prepare=awkward,
    ),
    Case("UNROLLED_BAND", lambda x: x.interpolate(dict(h=9), "cubic"), [IMAGES]),
]


def value_and_gradient(case, forms):
    """The case as a function of its operands, with only these forms in use."""

    def loss(operands):
        value = case.call(*operands)
        leaves = [x for x in jax.tree.leaves(value) if jnp.issubdtype(x.dtype, jnp.floating)]
        weighted = [x.ravel() * np.cos(np.arange(x.size, dtype=np.float32)) for x in leaves]
        return sum((x.sum() for x in weighted), 0.0), value

    def run(operands):
        with tuning.force(*(FORMS[name] for name in forms), block=case.block):
            gradient, value = jax.grad(loss, has_aux=True)(operands)
            # Undifferentiated, a kernel with a derivative rule may take another path.
            return case.call(*operands), value, gradient

    return jax.jit(run)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.form)
def test_a_form_agrees_with_the_reference(case):
    operands = [case.prepare(rand(seed, **shape)) for seed, shape in enumerate(case.shapes)]
    tuned = value_and_gradient(case, (*case.within, case.form))
    without = value_and_gradient(case, case.within)
    reference = value_and_gradient(case, ()) if case.within else without
    assert tuned.lower(operands).as_text() != without.lower(operands).as_text()
    assert_close(tuned(operands), reference(operands), rtol=case.tolerance, atol=case.tolerance)


def test_xlas_max_pool_gives_the_gradient_to_the_first_nan():
    x = na.Tensor([1, NAN, 5, NAN, -INF, -INF, -INF, -INF], "t")
    with tuning.force(lowering.XLA_MAX_POOL):
        gradient = na.grad(lambda x: x.max_pool("t", 4).sum())(x)
    assert gradient.to_list() == [0, 1, 0, 0, 1, 0, 0, 0]

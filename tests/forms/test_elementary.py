import jax
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu.elementary import atan2_by_atan, tan_by_quotient
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel
from tests.helpers import INF, NAN

CASES = [
    Case(tan_by_quotient, na.tan, [dict(n=3, c=5)]),
    Case(atan2_by_atan, na.atan2, [dict(n=3, c=5), dict(c=5)]),
]

MAGNITUDES = np.float32([0, 1e-15, 1e-4, 0.3, 1, np.pi / 2, np.pi, 7, 1e4, 1e15, INF, NAN])
EDGES = np.concatenate([MAGNITUDES, -MAGNITUDES])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case):
    assert_agrees_with_the_plain_kernel(case)


def assert_same_floats(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=5e-7)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual)[zeros], np.signbit(expected)[zeros])


def test_zeros_infinities_poles_and_nan():
    x = na.Tensor(EDGES, "x")
    y = na.Tensor(EDGES, "y").expand(x.shape).permute("y", "x")
    with tuning.force(tan_by_quotient, atan2_by_atan):
        tangents, angles = jax.jit(lambda y, x: (x.tan(), y.atan2(x)))(y, x)
    wide = EDGES.astype(np.float64)
    with np.errstate(invalid="ignore"):
        assert_same_floats(tangents.to_numpy(), np.tan(wide))
    assert_same_floats(angles.to_numpy(), np.arctan2(wide[:, None], wide))

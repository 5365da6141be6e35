"""Along a long axis, which XLA cuts into blocks, running ops still keep NaN."""

import jax
import numpy as np
import pytest

import named_axis as na
from tests.seams.enlarged import THRESHOLD

pytestmark = pytest.mark.optimised


@pytest.mark.parametrize("position", [0, 77, 2 * THRESHOLD])
def test_everything_from_a_nan_onward_is_nan(position):
    values = np.linspace(0.999, 1.001, 2 * THRESHOLD + 1, dtype=np.float32)
    values[position] = np.nan
    for y in running(na.Tensor(values, "i")):
        np.testing.assert_array_equal(np.isnan(y.to_numpy()), np.arange(values.size) >= position)


@jax.jit
def running(x):
    return x.cummax("i")[0], x.cummin("i")[0], x.cumprod("i"), x.logcumsumexp("i")

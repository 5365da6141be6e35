"""Showing a Tensor that is split over devices."""

import pytest

from tests.helpers import NAN, rand
from tests.meshes.helpers import auto, explicit, put

pytestmark = pytest.mark.four_devices


@pytest.mark.parametrize("mesh", [auto, explicit])
def test_a_nan_on_the_last_device_is_found(mesh):
    x = rand(batch=8, embed=20).at[{"batch": 7, "embed": 3}].set(NAN)
    sharded = put(x, mesh(all=4), batch="all")
    assert repr(sharded).startswith("Tensor(batch=8, embed=20; float32; 1 NaN)")
    assert "first NaN at batch=7, embed=3" in sharded.to_html()

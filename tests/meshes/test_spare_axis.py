"""A mesh axis that splits nothing holds copies, which no sum may count."""

import jax
import pytest

import named_axis as na
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto, explicit, gathers, put

pytestmark = pytest.mark.four_devices

CONVOLUTIONS = {
    "plain": (lambda x, w: x.conv(w, "t", "c", "o", padding=1), dict(o=4, c=4, t=3)),
    "strided": (lambda x, w: x.conv(w, "t", "c", "o", stride=2, padding=1), dict(o=4, c=4, t=3)),
    "grouped": (lambda x, w: x.conv(w, "t", "c", "o", groups=2), dict(o=4, c=2, t=2)),
    "transposed": (lambda x, w: x.conv_transpose(w, "t", "c", "o", stride=2), dict(c=4, o=4, t=3)),
}


@pytest.mark.parametrize("make_mesh", [auto, explicit])
@pytest.mark.parametrize("axis", ["t", "batch"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_and_its_gradients(name, axis, make_mesh):
    convolve, shape = CONVOLUTIONS[name]
    x, weight = rand(view=3, c=4, batch=4, t=4), rand(1, **shape)
    step = jax.jit(na.value_and_grad(lambda x, w: convolve(x, w).square().mean(), (0, 1)))
    mesh = make_mesh(used=2, spare=2)
    placed = put(x, mesh, **{axis: "used"}), put(weight, mesh)
    compiled = step.lower(*placed).compile()
    assert_close(jax.device_get(compiled(*placed)), step(x, weight), rtol=1e-4, atol=1e-5)
    assert axis != "batch" or not gathers(compiled)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_spatial_axis_that_only_in_shardings_splits(name):
    convolve, shape = CONVOLUTIONS[name]
    x, weight = rand(c=4, batch=2, t=8), rand(1, **shape)
    gradients = na.grad(lambda x, w: convolve(x, w).square().mean(), (0, 1))
    mesh = auto(used=2, spare=2)
    shardings = [jax.NamedSharding(mesh, spec) for spec in (jax.P(None, None, "used"), jax.P())]
    found = jax.jit(gradients, in_shardings=shardings)(x, weight)
    with na.portable():
        expected = jax.jit(gradients)(x, weight)
    assert_close(jax.device_get(found), expected, rtol=1e-4, atol=1e-5)

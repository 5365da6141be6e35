"""Any function, the parts of complex numbers, and the errors of the elementary functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import special
from tests.helpers import INF, NAN, close, rand, t, value_and_gradient

X = rand(a=2, b=2)
Z = t([3 + 4j, -1j])


def test_map_gives_f_arrays_of_one_shape_and_weak_scalars(run):
    half = X.astype(jnp.bfloat16)
    y = run(lambda x: x.map(lambda a, b, c: jax.lax.select(a > 0, a, b) * c, x.sum("b"), 2.0), half)
    assert y.dtype == jnp.bfloat16
    na.testing.assert_close(y, na.where(half > 0, half, half.sum("b")) * 2)


def test_map_sees_the_current_closure():
    factors = [2.0]

    def scaled(a):
        return a * factors[0]

    close(t([1.0]).map(scaled), [2])
    factors[0] = 3.0
    close(t([1.0]).map(scaled), [3])


def test_map_compiles_a_function_of_jax_once(compilations):
    X.map(jnp.cbrt)
    renamed = X.rename("a", "c")
    compilations.clear()
    renamed.map(jnp.cbrt)
    assert not compilations


@pytest.mark.parametrize(
    "f", [jnp.sum, jnp.cumsum, jax.nn.softmax, jnp.sort, lambda a: a * jnp.ones((1, 2))]
)
def test_map_refuses_a_function_that_goes_by_position(f):
    with pytest.raises(ValueError, match=r"elementwise f.*na\.lift"):
        X.map(f)


@pytest.mark.parametrize("f", [na.ln, jnp.log])
def test_apply_where_has_a_finite_gradient_on_the_other_side(run, f):
    def safe_log(x):
        return na.apply_where((x > 0) & x.isfinite(), f, x, otherwise=7)

    y, gradient = run(value_and_gradient(safe_log), t([-1.0, 0.0, NAN, INF, 2.0]))
    close(y, [7, 7, 7, 7, np.log(2)])
    close(gradient, [0, 0, 0, 0, 0.5])


def test_apply_where_protects_a_shared_operand_and_a_closure():
    x = t([0.0, 4.0])

    def total(power, weight):
        return na.apply_where(x > 0, lambda x, p: weight * x.ln() * p, x, power).sum()

    gradients = jax.jit(na.grad(total, (0, 1)))(jnp.float32(2), na.Tensor(3.0))
    np.testing.assert_allclose(jax.tree.leaves(gradients), np.log(4) * np.array([3, 2]), 1e-6)


def test_the_parts_of_a_number():
    assert (Z.real.to_list(), Z.imag.to_list()) == ([3, 0], [4, -1])
    assert (t([2]).real.to_list(), t([2]).imag.to_list(), t([2]).conj().to_list()) == (
        [2],
        [0],
        [2],
    )
    assert repr(t([3 + 4j])) == "Tensor(i=1; complex64) [3.+4.j]"
    assert na.complex(t([1], dtype=jnp.bfloat16), 2).dtype == np.complex64


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: X.map(2), TypeError, "f to be a function"),
        (lambda: X.map(jnp.frexp), TypeError, "one JAX array, but got tuple"),
        (lambda: X.map(jnp.add, None), TypeError, "got None"),
        (lambda: X.map(jnp.add, np.ones(2)), na.AxisError, "no names"),
        (lambda: na.apply_where(X > 0, na.ln), TypeError, "needs a Tensor"),
        (lambda: na.apply_where(X > 0, na.ln, t([1.0])), na.AxisError, "apply_where"),
        (lambda: X.atan2(None), TypeError, "rhs to be a Tensor or a number"),
        (lambda: X.hypot(1j), TypeError, "hypot has no meaning for complex"),
        (lambda: X.isclose(X, rtol=-1), ValueError, "rtol to be"),
        (lambda: X.lerp(1, None), TypeError, "weight to be"),
        (lambda: na.tan(1.0), TypeError, "tan needs at least one Tensor"),
        (lambda: na.complex(1.0, 2.0), TypeError, "complex needs at least one Tensor"),
        (lambda: na.complex(Z, 1), TypeError, "complex numbers"),
        (lambda: na.grad(na.sum)(Z), TypeError, "grad has no meaning for complex"),
        (lambda: Z.with_grad().sum().backward(), TypeError, "backward has no meaning for complex"),
        (lambda: special.erfc(Z), TypeError, "erfc has no meaning for complex"),
        (lambda: special.logit(X, eps=-1), ValueError, "eps to be between"),
        (lambda: special.polygamma(-1, X), ValueError, "n to be at least 0"),
        (lambda: special.polygamma(1.5, X), TypeError, "n to be an int"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

"""What plain JAX leaves without names, or cannot differentiate, gets advice that works."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import treescope
from flax import nnx
from flax.errors import TraceContextError

import named_axis as na
from named_axis import AxisError, nn
from tests.helpers import close

POINT = na.Tensor([1.0, 2.0], "i")


@pytest.mark.parametrize(
    ("derivative", "names", "expected"),
    [
        (jax.jacfwd(lambda p: p**3), ("i", "j"), np.diag([3, 12])),
        (jax.jacrev(lambda p: (p**3).sum()), "i", [3, 12]),
        (jax.hessian(lambda p: (p**3).sum()), ("i", "j"), np.diag([6, 12])),
        (jax.hessian(lambda p: (p**3).sum().scalar()), ("i", "j"), np.diag([6, 12])),
    ],
)
def test_a_nested_tensor_prints_and_says_how_to_name_it(derivative, names, expected):
    nested = derivative(POINT)
    assert "12." in repr(nested)
    assert str(nested) == f"{nested}" == repr(nested)
    assert "Tensor" in treescope.render_to_text(nested)
    assert nested._repr_html_()
    for use in (lambda x: x.tag("j"), lambda x: x + 1, lambda x: x.shape, lambda x: x.size):
        with pytest.raises(AxisError, match=r"another Tensor.*na.jacobian.*jax.tree.leaves\(x\)"):
            use(nested)
    close(na.Tensor(jax.tree.leaves(nested)[0], names), expected)


@pytest.mark.parametrize("transform", [na.grad, na.value_and_grad, na.jacobian])
def test_a_derivative_names_the_input_that_is_no_float(transform):
    layer = nn.Dropout(rngs=nnx.Rngs(0))
    with pytest.raises(TypeError, match=r"input\.rngs\.count.* is uint32.*nnx.split"):
        transform(lambda x, layer: layer(x).sum(), 1)(POINT, layer)
    with pytest.raises(TypeError, match=r"input\['k'\] is key"):
        transform(lambda state: POINT.sum())({"k": jax.random.key(0)})


def test_grad_lets_other_type_errors_through():
    with pytest.raises(TypeError, match="needs f to return a pair"):
        na.grad(lambda x, n: x.sum(), has_aux=True)(POINT, 3)
    with pytest.raises(TypeError, match="argnums"):
        na.grad(na.sum, 1)(POINT)


def test_vjp_takes_a_module_with_a_dropout():
    layer = nn.Dropout(rngs=nnx.Rngs(0))
    ones = na.ones({"i": 8})
    y, pullback = na.vjp(lambda layer, x: layer(x), layer, ones)
    close(pullback(ones)[1], y.to_numpy())


@pytest.mark.parametrize("op", ["vmap", "scan"])
def test_an_output_whose_names_do_not_fit_is_blamed_on_the_function(op):
    def over_batch(f):
        x = na.ones({"batch": 3, "c": 2})
        if op == "vmap":
            return na.vmap(f, "batch")(x)
        return na.scan(lambda _, row: (None, f(row)), "batch")(None, x)[1]

    def steps(row):
        return jax.tree.map(lambda array: jnp.stack([array] * 4), row)

    with pytest.raises(AxisError, match=rf"{op} over 'batch'.*\(4, 2\).*tag\(\) before"):
        over_batch(steps)
    with pytest.raises(AxisError, match=f"{op} over 'batch'.*more names than axes"):
        over_batch(lambda row: jax.tree.map(jnp.sum, row))
    assert over_batch(lambda row: steps(row).tag("time")).names == ("batch", "time", "c")


def test_a_module_that_a_branch_updates_has_to_be_an_operand():
    dropout, x = nn.Dropout(0.5, rngs=nnx.Rngs(0)), na.ones({"i": 64})
    with pytest.raises(TraceContextError, match="Pass it as an operand"):
        na.cond(True, lambda x: dropout(x), lambda x: x, x)
    y = na.cond(True, lambda layer, x: layer(x), lambda _, x: x, dropout, x)
    assert set(y.to_list()) == {0, 2}

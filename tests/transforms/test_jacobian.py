"""``jacobian`` picks its mode, and names the blocks of Tensors and of variables."""

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import close, rand, t, temporary_bytes

MODES = "auto", "forward", "reverse"


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_derivative(mode, run):
    x, w = rand(n=3, i=3), rand(1, i=3)
    jacobian = na.jacobian(lambda w: (x * w).clamp(-1, 1), rename={"i": "j"}, mode=mode)
    inside = abs(x.to_numpy() * w.to_numpy()[None]) <= 1
    close(run(jacobian, w), np.einsum("ni,ij->nij", x.to_numpy() * inside, np.eye(3)), "n i j")


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 8000), (8000, 3)])
def test_the_cheaper_mode_is_chosen(inputs, outputs):
    matrix = jax.eval_shape(lambda: na.zeros({"i": inputs, "o": outputs}))

    def scratch(mode):
        jacobian = na.jacobian(lambda w, matrix: (w.sin() @ matrix).tanh(), mode=mode)
        return temporary_bytes(jacobian, na.zeros({"i": inputs}), matrix)

    assert scratch("auto") < 2**20
    assert scratch("reverse" if inputs < outputs else "forward") > 100 * 2**20


def test_auto_takes_whatever_reverse_mode_takes():
    @jax.custom_vjp
    def doubled_gradient(x):
        return x

    doubled_gradient.defvjp(lambda x: (x, None), lambda _, g: (g * 2,))
    x = t([1.0, 2.0, 3.0])
    close(na.jacobian(lambda w: x * doubled_gradient(w))(t(1.0, "")), [2, 4, 6])
    close(na.jacobian(lambda w: x * w if w > 0 else x)(t(1.0, "")), [1, 2, 3])
    assert na.jacobian(lambda w: (x * w).astype("bfloat16"))(t(1.0, "")).dtype == np.float32


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="'forward'"):
        na.jacobian(na.square, mode="fwd")


@pytest.mark.parametrize("mode", MODES)
def test_a_parameter_gains_the_axes_of_the_output(mode, run):
    layer, x = nn.Linear({"e": 3}, {"o": 3}, rngs=nnx.Rngs(0)), rand(e=3, batch=3)
    found = run(na.jacobian(lambda layer: layer(x), rename={"o": "p"}, mode=mode), layer)
    expected = np.einsum("eb,op->bope", x.to_numpy(), np.eye(3))
    close(found.weight.tensor, expected, "batch o p e")
    close(found.bias.tensor, np.broadcast_to(np.eye(3), (3, 3, 3)), "batch o p")


def test_a_tied_parameter_is_one_input():
    weight = nn.Param(t([1.0, 3.0]))
    found = na.jacobian(lambda ws: (ws[0].tensor * ws[1].tensor).sum())([weight, weight])
    close(found[0].tensor, [2, 6])


def test_a_tied_parameter_has_its_whole_gradient_in_each_place():
    def cubes(ws, *_):
        return (ws[0].tensor * ws[1].tensor * ws[2].tensor).sum()

    weights, counts = [nn.Param(t([1.0, 3.0]))] * 3, [nn.Buffer(t([0]))] * 2
    by_grad = na.grad(cubes)(weights)
    by_vjp, _ = na.vjp(cubes, weights, counts)[1](na.Tensor(1.0))
    for found in (by_grad, by_vjp, nnx.jit(na.grad(cubes, (0,)))(weights)[0]):
        assert found[0] is found[1] is found[2]
        close(found[0].tensor, [3, 27])


def test_the_hessian_with_respect_to_a_parameter():
    hessian = na.hessian(lambda w: (w.tensor**3).sum(), rename={"i": "j"})
    close(hessian(nn.Param(t([1.0, 2.0]))).tensor, [[6, 0], [0, 12]], "i j")


def test_state_that_is_not_float_is_refused_by_name():
    with pytest.raises(TypeError, match="num_batches_tracked is int32"):
        na.jacobian(lambda norm: norm(rand(c=2, n=2)))(nn.BatchNorm({"c": 2}))

"""Solvers and modules from the rest of the JAX ecosystem take a bare Tensor."""

import diffrax
import equinox as eqx
import jax
import lineax
import numpy as np
import optax
import optimistix
import pytest
import scipy.linalg

import named_axis as na
from tests.helpers import close, rand, t

pytestmark = pytest.mark.slow

POINTS = 6
LAPLACIAN = np.eye(POINTS, k=1) + np.eye(POINTS, k=-1) - 2 * np.eye(POINTS)


@pytest.fixture(autouse=True)
def as_a_user_would():
    with jax.numpy_rank_promotion("allow"):
        yield


def test_diffrax_solves_the_heat_equation_implicitly():
    start, times = rand(x=POINTS, c=1), np.array([0.25, 0.5])
    stencil = t([[[1.0, -2.0, 1.0]]], "o c x")

    def field(time, u, rate):
        return rate * u.conv(stencil, "x", "c", "o", padding=1).rename("o", "c")

    def energy(u, rate):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Kvaerno3(),
            t0=0,
            t1=0.5,
            dt0=0.01,
            y0=u,
            args=rate,
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-5),
        )
        states = solution.ys.tag("time")
        return states[{"time": -1}].square().sum(), states

    (start_grad, rate_grad), states = jax.jit(na.grad(energy, (0, 1), has_aux=True))(start, 2.0)
    flows = [scipy.linalg.expm(2 * time * LAPLACIAN) for time in times]
    exact = np.stack([flow @ start.to_numpy() for flow in flows])
    close(states, exact, "time x c", atol=1e-3)
    close(start_grad, 2 * flows[-1] @ exact[-1], "x c", atol=1e-3)
    assert rate_grad == pytest.approx((exact[-1].T @ LAPLACIAN @ exact[-1]).item(), abs=1e-3)


def test_diffrax_takes_a_field_that_changes_the_stored_order():
    start, matrix = rand(i=3, batch=3), rand(1, i=3, j=3)

    def field(time, y, _):
        return (y @ matrix).rename("j", "i").permute_like(y)

    solution = diffrax.diffeqsolve(diffrax.ODETerm(field), diffrax.Tsit5(), 0, 1, 0.1, start)
    exact = scipy.linalg.expm(matrix.to_numpy("j", "i")) @ start.to_numpy()
    close(solution.ys.tag("time"), exact[None], "time i batch", atol=1e-4)


def test_optimistix_fits_a_saturating_line_by_levenberg_marquardt():
    xs = np.linspace(-2, 2, 21)
    x, y = t(xs, "n"), t(np.clip(0.8 * xs + 0.3, -1, 1), "n")

    def residuals(line, _):
        return (x * line[{"term": 0}] + line[{"term": 1}]).clamp(-1, 1) - y

    solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
    fitted = optimistix.least_squares(residuals, solver, t([0.4, 0.0], "term")).value
    close(fitted, [0.8, 0.3], "term", atol=1e-4)


@pytest.mark.parametrize("solver", [lineax.LU(), lineax.GMRES(1e-6, 1e-6)], ids=["LU", "GMRES"])
def test_lineax_inverts_a_convolution(solver):
    b, stencil = rand(c=1, x=POINTS), t([[[1.0, -2.0, 1.0]]], "o c x")

    def laplacian(u):
        return u.conv(stencil, "x", "c", "o", padding=1).rename("o", "c")

    operator = lineax.FunctionLinearOperator(laplacian, jax.eval_shape(lambda: b))
    found = lineax.linear_solve(operator, b, solver).value
    close(found, np.linalg.solve(LAPLACIAN, b.to_numpy("x", "c")), "x c", atol=1e-4)


def test_an_equinox_module_of_tensors_trains_and_is_saved(tmp_path):
    class Affine(eqx.Module):
        weight: na.Tensor
        bias: na.Tensor
        axis: str = eqx.field(static=True)

        def __call__(self, x):
            return x.linear(self.weight, self.axis, self.bias)

    model, x = Affine(rand(o=3, e=3), rand(1, o=3), "e"), rand(2, e=3, batch=3)

    @eqx.filter_jit
    def step(model, x):
        grads = eqx.filter_grad(lambda model: model(x).square().sum().scalar())(model)
        descent = optax.sgd(0.1)
        return eqx.apply_updates(model, descent.update(grads, descent.init(model))[0])

    eqx.tree_serialise_leaves(tmp_path / "model.eqx", step(model, x))
    trained = eqx.tree_deserialise_leaves(tmp_path / "model.eqx", model)
    weight, bias, inputs = model.weight.to_numpy(), model.bias.to_numpy(), x.to_numpy()
    slope = 2 * (weight @ inputs + bias[:, None])
    close(trained.weight, weight - 0.1 * slope @ inputs.T, "o e", atol=1e-5)
    close(trained.bias, bias - 0.1 * slope.sum(1), atol=1e-5)

"""``derive``, against each adjoint's formula in NumPy."""

import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError
from tests.helpers import close, rand, t

A, B, G = rand(0, i=3, j=3), rand(1, j=3), rand(2, j=3, i=3)
a, b, g = A.to_numpy(), B.to_numpy(), G.to_numpy("i", "j")
YX = ("y", "x")


def check(gradients, **expected):
    assert list(gradients) == list(expected)
    for name, values in expected.items():
        close(gradients[name], values, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "by_a", "by_b"),
    [("add", g, g), ("sub", g, -g), ("mul", g * b, g * a), ("div", g / b, -g * a / b**2)],
)
def test_arithmetic_sums_broadcast_axes_back(op, by_a, by_b, run):
    gradients = run(lambda *xs: [*na.derive(op)(*xs, grad_out=G).items()][1][1], A, B)
    close(gradients, by_b.sum(0), rtol=1e-4)
    check(na.derive(f"tensor.{op}")(A, B, grad_out=G), x=by_a, rhs=by_b.sum(0))


def test_matmul():
    x, w, grad = rand(0, n=3, m=3, k=3), rand(1, k=3, p=3), rand(2, n=3, m=3, p=3)
    by_w = (x.to_numpy().mT @ grad.to_numpy()).sum(0)
    gradients = na.derive(na.matmul)(x, w, grad_out=grad)
    check(gradients, x=grad.to_numpy() @ w.to_numpy().T, rhs=by_w)


def test_batch_norm():
    gamma, mean, var = rand(3, j=3), rand(4, j=3), rand(5, j=3).abs()
    scale = 1 / np.sqrt(var.to_numpy() + 1e-5)
    check(
        na.derive("batch_norm")(A, gamma, B, mean, var, grad_out=G),
        x=g * gamma.to_numpy() * scale,
        gamma=(g * (a - mean.to_numpy()) * scale).sum(0),
        beta=g.sum(0),
    )


def test_concat():
    gradients = na.derive("concat")([A.narrow("j", 0, 1), A.narrow("j", 1, 2)], "j", grad_out=G)
    assert list(gradients) == ["values"]
    for piece, expected in zip(gradients["values"], np.split(g, [1], 1), strict=True):
        close(piece, expected)


def test_conv2d():
    x, w, grad = rand(0, c=2, y=5, x=5), rand(1, o=2, c=2, y=3, x=3), rand(2, o=2, y=3, x=3)
    padded = np.pad(x.to_numpy(), ((0, 0), (1, 1), (1, 1)))
    by_x, by_w = np.zeros_like(padded), np.zeros_like(w.to_numpy())
    for (o, row, col), value in np.ndenumerate(grad.to_numpy()):
        window = np.s_[:, 2 * row : 2 * row + 3, 2 * col : 2 * col + 3]
        by_x[window] += value * w.to_numpy()[o]
        by_w[o] += value * padded[window]
    gradients = na.derive("conv2d")(
        x, w, YX, "c", "o", rand(o=2), stride=2, padding=1, grad_out=grad
    )
    check(gradients, x=by_x[:, 1:-1, 1:-1], weight=by_w, bias=grad.to_numpy().sum((1, 2)))


def test_max_pool():
    x = t([[1.0, 5, 2, 2, 9], [3, 4, 2, 0, 9]], "y x")
    gradients = na.derive("max_pool")(x, YX, 2, grad_out=t([[7.0, 8]], "y x"))
    check(gradients, x=[[0, 7, 8, 0, 0], [0, 0, 0, 0, 0]])


def test_reshape_and_transpose():
    check(na.derive("reshape")(A, {"k": 9}, grad_out=t(g.ravel(), "k")), x=g)
    check(na.derive("transpose")(A, "i", "j", grad_out=G), x=g)


def test_several_results_losses_and_a_users_function():
    check(na.derive("top_k")(t([1.0, 3.0]), "i", 1, grad_out=t([5.0])), x=[0, 5])
    check(na.derive("moments")(t([1.0, 3.0]), "i", grad_out=(t(2.0, ""), t(1.0, ""))), x=[0, 2])
    assert list(na.derive("cross_entropy")(A, t([0, 1, 2]), "j", grad_out=t([1.0] * 3))) == ["x"]
    check(na.derive(lambda u, scale: u * scale)(A, 2.0, grad_out=G), u=2 * g)


@pytest.mark.parametrize("name", ["zeros", "tensor.shape", "to_list", "gt", "add_backward", ""])
def test_a_name_without_an_adjoint_gives_none(name):
    assert na.derive(name) is None


def test_grad_out_must_match_the_result():
    with pytest.raises(AxisError, match=r"adjoint of add.*\(i=3, j=3\) and \(j=3\)"):
        na.derive("add")(A, B, grad_out=B)
    with pytest.raises(TypeError, match="2, not 1"):
        na.derive("moments")(A, "i", grad_out=B)

"""Elementary, special and complex functions at zeros, poles, infinities and NaN."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import named_axis as na
from named_axis import special
from tests.helpers import INF, NAN, close, t
from tests.parity import Case, check, check_second_order, complex_normal, constant, given

POINTS = [-20, -2.25, -1, -0.5, -0.0, 0, 0.01, 0.5, 1, 2, 9.3, 20, 89]
EDGES = [-INF, *POINTS, INF, NAN]
PAIRED = [-2, -1, -0.0, 0, 0.5, 1, 3]
COMPLEX = given([0, 1, -1, 1j, -2j, 3 - 4j, -0.5 + 0.25j])


def theirs(name):
    function = getattr(torch, name, None) or getattr(torch.special, name)
    if name in ("sinh", "cosh"):
        # Their vector loop overflows at 89 in float32, and their scalar loop rightly does not.
        # Which loop an entry falls in depends on the processor.
        return lambda x: function(x.to(torch.promote_types(x.dtype, torch.float64))).to(x.dtype)
    return function


def ours(name):
    return getattr(na if name in na.__all__ else special, name)


def pairs(left, right):
    return [given(each.ravel()) for each in np.meshgrid(left, right)]


def compare(name, for_values, for_gradients):
    """One program compares both: the second set of operands also gets gradients."""
    count = len(for_values)

    def twice(f):
        return lambda *xs: (f(*xs[:count]), f(*xs[count:]))

    inputs = [*map(constant, for_values), *for_gradients]
    check(Case(name, twice(ours(name)), twice(theirs(name)), inputs, "i|i"), jax.jit)


UNARY = """tan asin acos atan sinh cosh asinh acosh atanh exp2 log2 log10 reciprocal rsqrt trunc
    nan_to_num angle erfc erfinv logit entr ndtr ndtri i0 i0e i1e"""


@pytest.mark.parametrize("name", UNARY.split())
def test_one_operand(name):
    compare(name, [given(EDGES)], [given(POINTS)])


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfcx", "log_ndtr", "sinc", "i1"])
def test_one_operand_where_pytorch_rounds_its_gradient(name):
    """In float32, theirs is finite at some poles, and cancels for large or small values."""
    compare(name, [given(EDGES)], [given([-2.25, -0.25, 0, 0.5, 1, 2])])


@pytest.mark.parametrize("name", ["atan2", "copysign", "nextafter", "fmod", "logaddexp"])
def test_two_operands(name):
    edges = [-INF, *PAIRED, INF, NAN]
    compare(name, pairs(edges, edges), pairs(PAIRED, PAIRED))


@pytest.mark.parametrize("name", ["hypot", "xlogy", "xlog1py"])
def test_two_operands_with_a_singular_point(name):
    edges = [-INF, *PAIRED, INF, NAN]
    compare(name, pairs(edges, edges), pairs(PAIRED, [-2, 0.5, 3]))


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    inputs = pairs([-1, 0, 0.5, 3], [-1, 0, 0.5, 3, INF])
    check(Case(name, ours(name), theirs(name), inputs, gradient=False), jax.jit)
    close(ours(name)(INF, t([2.0])), [name == "gammaincc"])


def test_zeta():
    x, q = pairs([0.5, 1, 2, 3.5], [-1, 0, 0.5, 4])
    check(Case("zeta", special.zeta, torch.special.zeta, [x, q], gradient=False), jax.jit)
    assert special.zeta(t([2.0, NAN]), t([-9.5, 0.0])).isnan().all()


@pytest.mark.parametrize("name", ["gammainc", "zeta"])
def test_a_gradient_that_pytorch_lacks_matches_finite_differences(name):
    with jax.enable_x64():
        operands = [t([1.5, 4.0]), t([0.5, 3.0])]
        na.testing.check_grads(jax.jit(ours(name)), operands, modes=("fwd", "rev"))


@pytest.mark.parametrize("n", [1, 2, 3])
def test_polygamma_far_below_zero(n):
    x = given([-100.25, -9.375, -0.125, 0.5, 30])
    f, reference = partial(special.polygamma, n), partial(torch.polygamma, n)
    check(Case("polygamma", f, reference, [x]), jax.jit)
    pole = INF if n % 2 else -INF
    assert f(t([0.0, -3.0, INF])).to_list() == [pole, pole, 0]


def test_logit_with_eps():
    f, reference = partial(special.logit, eps=0.25), partial(torch.logit, eps=0.25)
    check(Case("logit", f, reference, [given([-1, 0, 0.25, 0.5, 0.75, 1, INF])]), jax.jit)


def test_lerp_reaches_its_ends_exactly():
    start, end = t([1e8, 1e8]), t([0.1, 0.1])
    assert start.lerp(end, t([0.0, 1.0])).to_list() == [1e8, np.float32(0.1)]


def test_isclose_signbit_and_isinf():
    def masks(library, x, y):
        options = dict(rtol=0.5, atol=0.0, equal_nan=True)
        return library.isclose(x, y), library.isclose(x, y, **options), x.signbit(), x.isinf()

    inputs = pairs(EDGES, EDGES)
    check(Case("masks", partial(masks, na), partial(masks, torch), inputs, "i|i|i|i"), jax.jit)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_of_two_are_exact(dtype):
    with jax.enable_x64(dtype == "float64"):
        n = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
        powers = np.ldexp(np.ones((), dtype), n)
        np.testing.assert_array_equal(t(n, dtype=dtype).exp2(), powers)
        np.testing.assert_array_equal(t(powers).log2(), n)


def test_erfcx_has_no_gap():
    x = given(np.linspace(8, 28, 2001))
    for dtype in ("float32", "float64"):
        case = Case("erfcx", special.erfcx, torch.special.erfcx, [x], dtype=dtype, gradient=False)
        check(case, jax.jit)


def test_half_precision_steps_and_saturates_in_its_own_dtype():
    x = t([1.0, INF], dtype=jnp.bfloat16)
    reference = torch.tensor([1.0, INF], dtype=torch.bfloat16)
    assert x.nextafter(0).to_list() == reference.nextafter(torch.zeros_like(reference)).tolist()
    assert x.nan_to_num().to_list() == reference.nan_to_num().tolist()


def test_nan_to_num_replaces_once_and_in_each_part():
    assert t([NAN, INF]).nan_to_num(INF, posinf=1).to_list() == [INF, 1]
    assert t([complex(NAN, 2)]).nan_to_num(3).to_list() == [3 + 2j]
    assert t([1, 2]).nan_to_num().dtype == np.int32


@pytest.mark.parametrize(
    ("op", "x", "y", "expected"),
    [
        (na.hypot, 0.0, 0.0, (0, 0)),
        (na.logaddexp, -INF, -INF, (0, 0)),
        (na.logaddexp, INF, INF, (0.5, 0.5)),
        (na.atan2, 1.0, INF, (0, 0)),
        (na.copysign, INF, -1.0, (-1, 0)),
        (special.xlogy, 0.0, 0.0, (0, 0)),
        (special.xlog1py, 0.0, -1.0, (0, 0)),
    ],
)
def test_a_gradient_that_is_nan_in_pytorch(op, x, y, expected):
    gradients = jax.jit(na.grad(op, (0, 1)))(na.Tensor(x), na.Tensor(y))
    assert tuple(each.item() for each in gradients) == expected


def test_complex_operands():
    names = "tan asinh sinh cosh exp2 log2 log10 reciprocal rsqrt sinc exp sqrt tanh"

    def each(find):
        return lambda z: [find(name)(z) for name in names.split()]

    out = "|".join("i" for _ in names.split())
    check(Case("complex", each(ours), each(theirs), [complex_normal("i=5")], out), jax.jit)


@pytest.mark.parametrize(("name", "reference"), [("abs",) * 2, ("angle",) * 2, ("sign", "sgn")])
def test_a_complex_zero_has_no_gradient(name, reference):
    check(Case(name, ours(name), theirs(reference), [COMPLEX]), jax.jit)


SECOND_ORDER = {
    "abs": lambda library, x, y: library.complex(x, y).abs(),
    "angle": lambda library, x, y: library.complex(x, y).angle(),
    "hypot": lambda library, x, y: library.hypot(x, y) + library.atan2(x, y),
    "logaddexp": lambda library, x, y: library.logaddexp(x, y) + x.exp2(),
    "i0": lambda library, x, y: library.special.i0(x) + library.special.xlogy(x, y),
}


@pytest.mark.parametrize("name", SECOND_ORDER)
def test_second_order(name):
    f, inputs = SECOND_ORDER[name], [given([-1.5, 0.25, 2]), given([1, 0.5, 2])]
    check_second_order(Case(name, partial(f, na), partial(f, torch), inputs))


def test_backward_gives_pytorchs_complex_gradient_and_grad_its_conjugate():
    values = [3 + 4j, -1j]
    reference = torch.tensor(values, requires_grad=True)
    (reference * (1 + 2j)).abs().square().sum().backward()
    expected = t(reference.grad.numpy(force=True))

    def loss(z):
        return (z * (1 + 2j)).abs().square().sum()

    z = t(values).with_grad()
    loss(z).backward()
    na.testing.assert_close(z.grad, expected)
    na.testing.assert_close(na.grad(loss)(z.detach()), expected.conj())


def test_backward_takes_pytorchs_complex_cotangent():
    values, scales, cotangent = [3 + 4j, -1j], [2.0, -3.0], [1 - 2j, 0.5j]
    theirs = [torch.tensor(each, requires_grad=True) for each in (values, scales)]
    ours = [t(each).with_grad() for each in (values, scales)]
    for make, (z, scale) in ((torch.tensor, theirs), (t, ours)):
        (z * z * scale).backward(make(cotangent))
        z.backward(make(cotangent))
    for x, reference in zip(ours, theirs, strict=True):
        na.testing.assert_close(x.grad, t(reference.grad.numpy(force=True)))

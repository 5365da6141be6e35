"""Every semiring against NumPy, which holds all the terms."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import named_axis as na
from named_axis.semirings import BOOLEAN, LOG, MAX_MIN, MAX_MUL, MAX_PLUS, MIN_PLUS, STANDARD
from tests.helpers import INF, NAN, close, rand, t, temporary_bytes

SUMS = na.Semiring(lambda a, b: a + b, lambda a, b: a * b, 0, 1)
LATEST = na.Semiring(lambda a, b: jnp.maximum(a, b), lambda a, b: a + 2 * b, -INF, 0)
NUMPY = {
    MAX_PLUS: (np.max, np.add),
    MIN_PLUS: (np.min, np.add),
    MAX_MUL: (np.max, np.multiply),
    MAX_MIN: (np.max, np.minimum),
    LOG: (logsumexp, np.add),
    BOOLEAN: (np.max, np.logical_and),
    SUMS: (np.sum, np.multiply),
    LATEST: (np.max, lambda a, b: a + 2 * b),
}
PICKING = [MAX_PLUS, MIN_PLUS, MAX_MUL, MAX_MIN, BOOLEAN, LATEST]
# (batch, m, k, n): equal, single, a ragged scan, thin either way, a long vector, several tiles.
SIZES = [(3, 3, 3, 3), (1, 1, 1, 1), (2, 20, 53, 2), (1, 3, 300, 1), (2, 1031, 3, 259)]


def operands(size, semiring, dtype=np.float32):
    """Small whole numbers, so that there are ties; a tenth are the zero."""
    rng, (batch, m, k, n) = np.random.default_rng(0), size
    a, b = (rng.integers(0, 7, shape).astype(dtype) for shape in ((batch, m, k), (batch, k, n)))
    for x in (a, b):
        x[rng.random(x.shape) < 0.1] = semiring.zero_of(dtype)
    return (a > 4, b > 4) if semiring == BOOLEAN else (a, b)


def named(a, b):
    return t(a, "b m k").permute("k", "b", "m"), t(b, "b k n").permute("n", "k", "b")


def terms(semiring, a, b):
    return NUMPY[semiring][1](a[..., None].astype(float), b[:, None].astype(float))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("semiring", NUMPY)
def test_values_and_winners(semiring, size):
    a, b = operands(size, semiring)
    every = terms(semiring, a, b)
    expected = NUMPY[semiring][0](every, axis=2)
    close(na.contract(*named(a, b), "k", semiring), expected, "b m n")
    if semiring in PICKING:
        value, winners = jax.jit(lambda a, b: a.contract_with_argmax(b, "k", semiring))(
            *named(a, b)
        )
        close(value, expected, "b m n")
        close(winners["k"], (every == expected[:, :, None]).argmax(2), "b m n")


@pytest.mark.parametrize("size", [(3, 3, 3, 3), (2, 20, 53, 2)])
@pytest.mark.parametrize("semiring", [MAX_PLUS, MIN_PLUS, MAX_MUL, MAX_MIN, LOG, SUMS])
def test_gradients(run, semiring, size):
    rng, (batch, m, k, n) = np.random.default_rng(1), size
    a, b, g = (rng.uniform(0.1, 2, s) for s in ((batch, m, k), (batch, k, n), (batch, m, n)))
    every = terms(semiring, a, b)
    total = NUMPY[semiring][0](every, axis=2)[:, :, None]
    share = {LOG: np.exp(every - total), SUMS: 1}.get(semiring, every == total) * g[:, :, None]
    left, right = a[..., None], b[:, None]
    slopes = {MAX_MUL: (right, left), SUMS: (right, left), MAX_MIN: (left < right, right < left)}
    by_a, by_b = slopes.get(semiring, (1, 1))

    def f(a, b):
        return (a.contract(b, "k", semiring) * t(g, "b m n")).sum()

    gradients = run(na.grad(f, (0, 1)), *named(a, b))
    close(gradients[0], (share * by_a).sum(3), "b m k", rtol=1e-4)
    close(gradients[1], (share * by_b).sum(1), "b k n", rtol=1e-4)


def test_the_known_max_plus_product(run):
    a, b = t([[0, 3], [-INF, 1]], "m k"), t([[1.0, 0], [2, 5]], "k n")
    close(run(lambda a: a.contract(b, "k", MAX_PLUS), a), [[5, 8], [3, 6]])
    close(run(na.grad(lambda a: a.contract(b, "k", MAX_PLUS).sum()), a), [[0, 2], [0, 2]])


def test_ties_follow_the_order_of_the_axes():
    x = t([[0.0, 1], [1, 0]], "p q")
    for axes in (("p", "q"), ("q", "p")):
        winners = x.contract_with_argmax(x, axes, MAX_PLUS)[1]
        assert [winners[axis].item() for axis in axes] == [0, 1]


@pytest.mark.parametrize("length", [2, 600])
@pytest.mark.parametrize("semiring", [MAX_PLUS, MIN_PLUS, MAX_MUL, MAX_MIN, LOG, SUMS, LATEST])
def test_the_zero_annihilates_and_nan_propagates(semiring, length):
    zero, other = semiring.zero, -INF if semiring == MIN_PLUS else INF
    a = np.full((4, length), zero, float)
    a[1:, 1], a[2, 0], a[3, -1] = semiring.one, semiring.one, NAN
    b = np.array([other, *[2.0] * (length - 1)])
    two = NUMPY[semiring][1](semiring.one, 2.0)
    close(t(a, "m k").contract(t(b, "k"), "k", semiring), [zero, two, other, NAN])
    if semiring in PICKING:
        winners = t(a, "m k").contract_with_argmax(t(b, "k"), "k", semiring)[1]
        assert winners["k"].to_list() == [0, 1, 0, length - 1]


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
@pytest.mark.parametrize("semiring", [MAX_PLUS, MIN_PLUS, MAX_MUL, MAX_MIN])
def test_integers_do_not_overflow_at_the_zero(semiring, dtype):
    a, b = operands((1, 9, 2, 9), semiring, dtype)
    zero = semiring.zero_of(dtype)
    floats = (np.where(x == zero, semiring.zero, x) for x in (a, b))
    expected = NUMPY[semiring][0](terms(semiring, *floats), axis=2)
    result = na.contract(*named(a, b), "k", semiring)
    assert result.dtype == dtype
    close(result, np.where(np.isinf(expected), zero, expected), "b m n")


@pytest.mark.parametrize("semiring", [MAX_PLUS, LOG, SUMS])
def test_empty_axes(semiring):
    close(rand(m=2, k=0).contract(rand(k=0), "k", semiring), [semiring.zero] * 2)
    assert rand(m=0, k=2).contract(rand(k=2, n=3), "k", semiring).shape == {"m": 0, "n": 3}


def test_log_is_exact_where_shifted_exponentials_underflow(run):
    a, b = t([[0.0, -200], [-INF, -INF], [0, 0]], "m k"), t([[-200.0, -INF], [0, -INF]], "k n")
    close(
        run(lambda a: a.contract(b, "k", LOG), a), [[np.log(2) - 200, -INF], [-INF] * 2, [0, -INF]]
    )
    gradient = run(na.grad(lambda a: a.contract(b, "k", LOG).sum()), a)
    close(gradient, [[0.5, 0.5], [0, 0], [0, 1]])


def test_log_has_no_gradient_where_nothing_is_reachable(run):
    a, b = t([[0.0, -INF], [-INF, -INF]], "m k"), t([[1.0, -INF], [-INF, 2]], "k n")
    close(run(na.grad(lambda a: a.contract(b, "k", LOG).sum()), a), [[1, 0], [0, 0]])


@pytest.mark.parametrize("scale", [1, 300])
def test_log_differentiates_twice(scale):
    with jax.enable_x64():
        a, b = rand(m=2, k=50) * scale, rand(1, k=50, n=2) * scale
        na.testing.check_grads(
            lambda a, b: a.contract(b, "k", LOG), [a, b], 2, modes=("fwd", "rev")
        )


@pytest.mark.parametrize("semiring", [MAX_PLUS, LOG])
def test_half_precision(semiring):
    a, b = operands((1, 4, 40, 4), semiring)
    result = na.contract(*(x.astype(jnp.bfloat16) for x in named(a, b)), "k", semiring)
    assert result.dtype == jnp.bfloat16
    close(result, NUMPY[semiring][0](terms(semiring, a, b), axis=2), "b m n", rtol=4e-3)


@pytest.mark.parametrize("semiring", [MAX_PLUS, LOG, SUMS])
def test_no_pass_holds_every_term(semiring):
    a, b = jax.eval_shape(
        lambda: (na.zeros({"m": 2048, "k": 2048}), na.zeros({"k": 2048, "n": 2048}))
    )
    f = na.grad(lambda a, b: a.contract(b, "k", semiring).sum(), (0, 1))
    assert temporary_bytes(f, a, b) <= 10 * 3 * 4 * 2048**2


X = t([1.0, -2.0], "k")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: X.contract(X, "k", "max_plus"), TypeError, "na.semirings.MAX_PLUS"),
        (lambda: X.contract(X, "k", MAX_MUL), ValueError, "at least 0"),
        (lambda: X.contract(X, "k", BOOLEAN), ValueError, "0 and 1"),
        (lambda: X.contract(X.astype(int), "k", MIN_PLUS), TypeError, "zeros differ"),
        (lambda: X.contract_with_argmax(X, "k", LOG), ValueError, "no winner"),
        (lambda: X.contract_with_argmax(X, "k", STANDARD), ValueError, "no winner"),
        (lambda: na.einsum(X, out="kk"), na.AxisError, "Did you mean 'k'"),
        (lambda: na.einsum(X, rand(k=3), out=()), na.AxisError, "same extent"),
        (lambda: rand(a=2, b=3).diagonal("a", "b", "i"), na.AxisError, "same extent"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("out", ["", "ji", "kl"])
def test_einsum_with_a_name_in_three_operands_and_in_one(run, out):
    xs = rand(0, i=3, k=3), rand(1, k=3, j=3), rand(2, l=3, k=3), rand(3)
    arrays = [x.to_numpy() for x in xs]
    result = run(lambda *xs: na.einsum(*xs, out=tuple(out)), *xs)
    assert result.names == tuple(out)
    close(result, np.einsum(f"ik,kj,lk,->{out}", *arrays), atol=1e-5)
    every = np.log(np.einsum("ik,kj,lk,->ijkl", *map(np.exp, arrays)))
    best = every.max(tuple(i for i, name in enumerate("ijkl") if name not in out))
    close(na.einsum(*xs, out=tuple(out), semiring=MAX_PLUS), best, " ".join(sorted(out)))


def test_einsum_of_hundreds_of_tensors():
    rng = np.random.default_rng(0)
    steps = rng.dirichlet([1, 1], (300, 2))
    chain = [t(step, f"s{i} s{i + 1}") for i, step in enumerate(steps)]
    result = na.einsum(*(chain[i] for i in rng.permutation(300)), out=("s0", "s300"))
    close(result, functools.reduce(np.matmul, steps), rtol=1e-4)


def test_einsum_refuses_a_huge_plan_at_once(compilations):
    clique = [na.zeros({f"v{i}": 8, f"v{j}": 8}) for i in range(14) for j in range(i)]
    compilations.clear()
    with pytest.raises(ValueError, match=r"intermediate of [\d,]+ elements.*1,073,741,824"):
        na.einsum(*clique, out=())
    assert not compilations


def test_diagonal_gives_traces(run):
    x = rand(a=3, n=3, b=3)
    assert x.diagonal("b", "a", "i").names == ("i", "n")
    close(run(lambda x: x.diagonal("a", "b", "a").sum("a"), x), np.trace(x.to_numpy(), 0, 0, 2))


@pytest.mark.parametrize("value", [np.True_, np.int8(10)])
def test_einsum_promotes_before_it_pairs(value):
    a, b = (t(np.full((3, 3), value), names) for names in ("i k", "k j"))
    for operands in itertools.permutations((a, b, na.ones({"j": 3, "i": 3}))):
        assert na.einsum(*operands, out=()).item() == 27 * int(value) ** 2


def test_your_own_blending_semiring_has_no_winner_and_is_not_truncated():
    soft, x = na.Semiring(lambda a, b: jnp.logaddexp(a, b), jnp.add, -INF, 0), t([1, 2], "k")
    close(x.contract(x, "k", soft), np.logaddexp(2, 4))
    with pytest.raises(ValueError, match="no winner"):
        x.contract_with_argmax(x, "k", soft)

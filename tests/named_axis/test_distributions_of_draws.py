"""Every draw follows its distribution, in every float dtype and far into the tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import stats

import named_axis as na
from named_axis import nn
from named_axis.kernels.random import draws, sampling
from tests.helpers import INF, t

KEY = jax.random.key(3)
COUNT = 100_000
MANY = {"i": COUNT}
LEVELS = np.array([1e-4, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 0.9999])


@pytest.fixture(params=["bfloat16", "float16", "float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"):
        yield jnp.dtype(request.param)


def assert_frequency(count, total, probability):
    """Each count is within the central 99.9998% of its binomial distribution."""
    least, most = stats.binom.interval(1 - 2e-6, total, probability)
    assert np.all((least <= count) & (count <= most)), (count, total * probability)


def assert_follows(drawn, distribution):
    """The draws are the distribution's, rounded to the nearest value of their dtype."""
    low, high = distribution.support()
    values = np.sort(np.asarray(drawn, np.float64))
    assert low <= values[0] <= values[-1] <= high
    assert distribution.cdf(values[1]) < 1e-3 or drawn.dtype.itemsize < 4
    assert distribution.sf(values[-1]) > 1e-9 or values[-1] == high
    points = distribution.ppf(LEVELS).astype(drawn.dtype)
    following = np.nextafter(points, np.array(INF, drawn.dtype)).astype(np.float64)
    points = points.astype(np.float64)
    inner = (low <= points) & (following < high)
    edges = ((points + following) / 2)[inner]
    assert len(edges) >= 5
    assert_frequency(np.searchsorted(values, edges), len(values), distribution.cdf(edges))


DRAWS = {
    "uniform": (lambda **how: na.uniform(MANY, KEY, **how), stats.uniform()),
    "uniform about 0": (lambda **how: na.uniform(MANY, KEY, -3, 3, **how), stats.uniform(-3, 6)),
    "uniform, seed": (lambda **how: na.uniform(MANY, 2**50, -1, 3, **how), stats.uniform(-1, 4)),
    "normal": (lambda **how: na.normal(MANY, KEY, 1, 3, **how), stats.norm(1, 3)),
    "normal, seed": (lambda **how: na.normal(MANY, 0, **how), stats.norm()),
    "gumbel": (lambda **how: na.gumbel(KEY, MANY, **how), stats.gumbel_r()),
    "exponential": (lambda **how: na.exponential(KEY, MANY, rate=4, **how), stats.expon(0, 0.25)),
}


@pytest.mark.parametrize(("draw", "distribution"), DRAWS.values(), ids=DRAWS)
def test_a_draw_follows_its_distribution(draw, distribution, dtype):
    drawn = draw(dtype=dtype)
    assert drawn.dtype == dtype
    assert_follows(np.asarray(drawn.array), distribution)


def test_truncated_normal_follows_its_distribution(dtype):
    bounds = [(-INF, INF), (-2, 2), (0, INF), (3, INF), (4, INF), (6, 7), (-7, -6), (-INF, -12)]
    if dtype.itemsize >= 4:
        bounds += [(40, 41), (-INF, -200), (3, 3 + 2**-8), (1.25, 1.25 + 2**-10), (0, 2**-20)]
    for lower, upper in bounds:
        drawn = na.truncated_normal(KEY, MANY, lower, upper, dtype=dtype)
        assert drawn.dtype == dtype
        assert_follows(np.asarray(drawn.array), stats.truncnorm(lower, upper))


@pytest.mark.parametrize("bounds", [(-2, 2), (0.5, INF), (2, 3)])
def test_central_truncated_draws_are_jaxs(bounds):
    expected = jax.random.truncated_normal(KEY, *bounds, (COUNT,))
    np.testing.assert_allclose(na.truncated_normal(KEY, MANY, *bounds).array, expected, 5e-7)


def test_draws_in_a_tail_are_quantiles_and_have_their_gradient():
    lower, upper = np.array([6, -INF, 0, 30]), np.array([6.5, -5, 1, INF])

    def draw(bounds):
        drawn = na.truncated_normal(KEY, {"i": 4}, *bounds)
        return drawn.sum(), drawn

    bounds = t(lower, "i", float), t(upper, "i", float)
    gradients, drawn = jax.jit(na.grad(draw, has_aux=True))(bounds)
    unit = np.asarray(jax.random.uniform(KEY, (4,)), np.float64)
    x = stats.truncnorm.ppf(unit, lower, upper)
    np.testing.assert_allclose(drawn.array, x, 1e-6)
    for found, share, bound in zip(gradients, (1 - unit, unit), (lower, upper), strict=True):
        np.testing.assert_allclose(found.array, share * np.exp((x**2 - bound**2) / 2), 1e-3, 1e-6)


@pytest.mark.parametrize("source", [KEY, 2**50], ids=["key", "seed"])
def test_uniform_stays_in_its_half_open_range(source, dtype):
    for low, high in [(100, 101), (0.1, 0.3), (-1, 0)]:
        values = np.asarray(na.uniform(MANY, source, low, high, dtype=dtype).array, np.float64)
        assert np.float32(low) - 1e-8 <= values.min() <= values.max() < high


def test_uniform_spans_the_whole_of_a_dtype_and_no_more():
    assert_follows(np.asarray(na.uniform(MANY, KEY, -3e38, 3e38).array), stats.uniform(-3e38, 6e38))
    with pytest.raises(ValueError, match="within the range of float16"):
        na.uniform(MANY, KEY, 0, 1e5, dtype="float16")
    with pytest.raises(ValueError, match="low <= high"):
        na.uniform({"i": 2}, KEY, t([0.0, 2.0]), 1)


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [(-100, 100, "i1"), (0, 50_000, "u2"), (0, 3 * 2**29, "i4"), (-(2**31), 2**30, "i4")],
)
def test_randint_is_uniform(low, high, kind):
    drawn = na.randint(KEY, MANY, low, high, dtype=kind).to_numpy("i")
    assert low <= drawn.min() <= drawn.max() < high
    counts, _ = np.histogram(drawn, 10, (low, high))
    assert_frequency(counts, COUNT, 0.1)


def test_permutations_are_equally_likely():
    orders = jax.vmap(lambda key: na.permutation(key, "i", 3).array)(jax.random.split(KEY, 6000))
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert_frequency(counts, 6000, 1 / 6)


def test_bernoulli_and_dropout_have_their_rates(dtype):
    ones = na.ones(MANY, dtype=dtype)
    for rate in (2**-11, 0.1, 0.999):
        p = na.full({}, rate, dtype=dtype)
        assert_frequency(np.sum(na.bernoulli(KEY, p, MANY).to_numpy()), COUNT, p.item())
        assert_frequency(np.sum(np.asarray(ones.dropout(rate, KEY).array) == 0), COUNT, rate)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_dropout_treats_neighbours_independently(impl):
    ones = na.ones({"row": COUNT // 5, "i": 5})
    dropped = ones.dropout(0.3, jax.random.key(0, impl=impl)).to_numpy() == 0
    patterns = np.arange(32)[:, None] >> np.arange(5) & 1
    counts = np.bincount(dropped @ 2 ** np.arange(5), minlength=32)
    assert_frequency(counts, COUNT // 5, np.where(patterns, 0.3, 0.7).prod(1))


@pytest.mark.parametrize("rate", [2**-18, 1 - 2**-18])
def test_dropout_has_rates_that_16_bits_cannot_hold(rate):
    ones = na.ones({"row": 2**19, "i": 2})
    dropped = jax.jit(lambda key: (ones.dropout(rate, key) == 0).sum("row"))
    counts = sum(dropped(key).to_numpy() for key in jax.random.split(KEY, 32))
    assert_frequency(counts, 2**24, rate)


def test_dropout_of_whole_channels_does_not_round_its_scale():
    x = na.normal({"c": 8, "i": 500}, KEY, dtype="bfloat16")
    layer = nn.Dropout(0.1, shared="i")
    exact = layer(x.astype("float32"), rngs=nnx.Rngs(0)).astype("bfloat16")
    na.testing.assert_close(layer(x, rngs=nnx.Rngs(0)), exact, rtol=0, atol=0)


def test_the_samplers_follow_the_softmax(dtype):
    logits = t([-8, 0, -INF, -3, 1], "choice", dtype).expand({"i": COUNT // 2})
    weights = np.exp([-8, 0, -INF, -3, 1])
    chosen = na.categorical(KEY, logits, "choice").to_numpy()
    assert_frequency(np.bincount(chosen), COUNT // 2, weights / weights.sum())
    one_hot = na.gumbel_softmax(KEY, logits, "choice", hard=True)
    assert_frequency((one_hot == 1).sum("i").to_numpy(), COUNT // 2, weights / weights.sum())


@pytest.fixture
def coarse_uniform(monkeypatch):
    """Fix the uniform draws for an axis, to see what happens in one cell of their grid."""
    real = jax.random.uniform

    def fix(values):
        def uniform(key, shape, dtype):
            return jnp.asarray(values, dtype) if shape else real(key, shape, dtype)

        monkeypatch.setattr(jax.random, "uniform", uniform)

    return fix


def test_events_may_be_rarer_than_one_step_of_a_uniform_draw(coarse_uniform):
    keys = jax.random.split(KEY, 4000)
    step = 2.0**-23
    coarse_uniform([0])
    hits = jax.vmap(lambda key: draws.bernoulli(jnp.float32(step / 10), key, shape=(1,)))(keys)
    assert_frequency(hits.sum(), 4000, 0.1)
    coarse_uniform([1 / np.e, 1 - step])
    logits = jnp.log(jnp.array([1, step / 10]))
    chosen = jax.vmap(lambda key: sampling.categorical(logits, None, None, key, axis=0, k=None))
    assert_frequency(chosen(keys).sum(), 4000, 0.1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda bad: na.uniform({"i": 2}, KEY, 0, bad),
        lambda bad: na.uniform({"i": 2}, 5, 0, bad),
        lambda bad: na.normal({"i": 2}, KEY, 0, bad),
        lambda bad: na.exponential(KEY, {"i": 2}, rate=bad),
        lambda bad: na.gumbel_softmax(KEY, t([0.0, 1.0]), "i", tau=bad, hard=True),
        lambda bad: t([1.0, 1.0]).dropout(bad, KEY),
        lambda bad: t([1.0, 1.0]).dropout(1 - bad, KEY),
    ],
)
def test_a_bad_traced_parameter_gives_nan(draw):
    assert jax.jit(draw)(-0.5).isnan().to_list() == [True, True]


def test_bad_traced_bounds_give_the_invalid_integer():
    draw = jax.jit(lambda low, high: na.randint(KEY, {}, low, high, dtype="int8"))
    found = [draw(*bounds).item() for bounds in [(127, 128), (3, 3), (0, 129), (-129, 5)]]
    assert found == [127, -128, -128, -128]

"""Draws, names, bad input and transforms. SciPy is the oracle."""

import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import named_axis as na
from named_axis import AxisError, Tensor
from named_axis import distributions as d
from named_axis.testing import assert_close
from tests.distributions.table import KEY, ONE_OF_EACH, ROWS, in_order

INF = math.inf
DRAWS = 20_000
BY_NAME = {row.name: row for row in ONE_OF_EACH}


def vector(*values, axis="i"):
    return Tensor(np.float32(values), axis)


def assert_fits(draws, cdf, *, is_discrete, dtype=np.float32):
    """Kolmogorov-Smirnov at a level of 1e-4. A float stands for all that round to it."""
    values, counts = np.unique(draws, return_counts=True)
    upper = values
    if not is_discrete:
        with np.errstate(over="ignore"):
            following = np.nextafter(values.astype(dtype), np.asarray(INF, dtype))
        upper = (values + np.float64(following)) / 2
    distance = np.abs(counts.cumsum() / len(draws) - cdf(upper))[:-1].max()
    assert distance < 2.23 / math.sqrt(len(draws))


@pytest.mark.parametrize("row", ONE_OF_EACH, ids=str)
def test_draws_fit_and_lie_in_the_support_in_each_dtype(row):
    for dtype in (jnp.float32, jnp.bfloat16, jnp.float16, jnp.float64):
        with jax.enable_x64(dtype == jnp.float64):
            parameters = row.tensors(batch=(), dtype=dtype)
            drawn = jax.jit(lambda p: row.make(p).sample(KEY, {"n": DRAWS}))(parameters)
        assert drawn.dtype == dtype or row.name == "Categorical"
        values = in_order(drawn, ("n", *row.event)).reshape(DRAWS, -1)[:, -1]
        cdf = row.cdf(*(in_order(x, row.parameters[name][1]) for name, x in parameters.items()))
        assert_fits(values, cdf, is_discrete=row.is_discrete, dtype=dtype)
        assert cdf(np.nextafter(values.min(keepdims=True), INF)) > 0
        assert row.is_discrete or cdf(values.max(keepdims=True)) < 1


EXTREMES = {
    "Gamma": (lambda a, b: stats.gamma(a), [(0.1, 1), (0.99, 1), (1, 1), (300, 1), (1e8, 1)]),
    "Beta": (stats.beta, [(0.1, 0.5), (0.1, 1e4), (1e6, 1e6)]),
    "Poisson": (stats.poisson, [(0.01,), (9.99,), (10,), (47.5,), (1e7,)]),
    "Binomial": (stats.binom, [(1, 0.5), (19, 0.5), (20, 0.5), (1e7, 1e-7), (1e7, 0.3), (99, 0.8)]),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_rejection_samplers_fit_in_each_of_their_ranges(name):
    oracle, rows = EXTREMES[name]
    rows = np.float32(rows)
    drawn = getattr(d, name)(*(Tensor(x, "i") for x in rows.T)).sample(KEY, {"n": 5 * DRAWS})
    for values, row in zip(in_order(drawn, "in"), np.float64(rows), strict=True):
        assert_fits(values, oracle(*row).cdf, is_discrete=name in ("Poisson", "Binomial"))


def test_draws_that_would_round_onto_a_bound_stay_inside():
    tiny, huge = (Tensor(x, (), jnp.float16) for x in (1e-3, 50))
    for each in (d.Beta(tiny, tiny), d.TanhNormal(0, huge), d.LogNormal(0, huge)):
        assert np.isfinite(each.log_prob(each.sample(KEY, {"n": 500})).array).all()
    trials = d.Binomial(1003, logits=Tensor(INF, (), jnp.bfloat16))
    assert trials.sample(KEY).item() == 1000


@pytest.mark.parametrize("size", [4, 100])
def test_a_masked_choice_is_never_drawn(size):
    keep = np.arange(size) % 3 == 1
    choice = d.Categorical(logits=na.zeros({"k": size}), axis="k", mask=Tensor(keep, "k"))
    rows = jax.tree.map(lambda x: x.expand({"n": 999}), choice, is_leaf=lambda x: x is not choice)
    for drawn in (choice.sample(KEY, {"n": 999}), rows.sample(KEY)):
        assert set(drawn.to_list()) == set(np.flatnonzero(keep))
    assert choice.log_prob(0).item() == -INF


@pytest.mark.parametrize("name", ["Beta", "StudentT", "Dirichlet"])
def test_the_mean_gradient_of_draws_is_the_gradient_of_the_mean(name):
    row = BY_NAME[name]
    parameters = {key: x.abs() + 6 for key, x in row.tensors(batch=()).items()}

    def errors(parameters):
        each = row.make(parameters)
        drawn = each.sample(KEY, {"n": DRAWS})
        return (drawn - each.mean.detach()).square().mean("n").sum(), each.variance.sum()

    found, expected = jax.jit(jax.jacfwd(lambda p: [x.array for x in errors(p)]))(parameters)
    largest = max(np.abs(x).max() for x in jax.tree.leaves(expected))
    assert_close(found, expected, rtol=0.1, atol=0.03 * largest)


def test_values_beyond_the_support_are_impossible_and_give_no_gradient():
    cases = [
        (d.LogNormal(0, 1), [0, -1, INF]),
        (d.TanhNormal(0, 1), [-1.5, 1.001]),
        (d.Exponential(1), [-1]),
        (d.Uniform(0, 1), [-1, 1, 2]),
        (d.Gamma(2, 1), [-1, INF]),
        (d.Beta(2, 2), [-0.1, 1.1]),
        (d.Binomial(3, 0.5), [4]),
    ]
    for each, values in cases:
        assert set(each.log_prob(vector(*values)).to_list()) == {-INF}
        gradient = jax.jit(na.grad(lambda p, x: p.log_prob(x).sum()))(each, vector(values[0]))
        assert not np.any(jax.tree.leaves(gradient))


@pytest.mark.parametrize("make", [d.Bernoulli, lambda logits: d.Binomial(1, logits=logits)])
def test_infinite_logits_give_the_limit(make):
    def results(logits):
        p = make(logits=logits)
        return p.log_prob(vector(0, 1)), p.entropy(), d.kl_divergence(p, p), p.variance

    certain = vector(-INF, INF)
    assert_allclose(jax.tree.leaves(jax.jit(results)(certain)), 0, atol=2e-6)
    gradient = jax.jit(na.grad(lambda x: sum(results(x)).sum()))(certain)
    assert_allclose(gradient.array, 0, atol=1e-6)
    assert make(logits=certain).log_prob(vector(1, 0)).to_list() == [-INF, -INF]


def test_the_entropy_of_counts():
    rates = np.float32([0, 0.1, 20, 330, 340, 1e4])
    counts = np.arange(12_000)[:, None]
    expected = stats.entropy(stats.poisson(np.float64(rates)).pmf(counts))
    assert_allclose(d.Poisson(Tensor(rates, "i")).entropy().array, expected, 1e-5, 1e-6)
    totals, probs = [0, 5, 1300, 1400, 10_000], [0.5, 0.125, 0.5, 0.5, 0.875]
    expected = stats.entropy(stats.binom(totals, probs).pmf(counts))
    found = d.Binomial(vector(*totals), vector(*probs)).entropy()
    assert_allclose(found.array, expected, 1e-5, 2e-6)


def test_the_moments_and_entropy_of_tanh_normal():
    pairs = [(0.3, 0.01), (-1, 1), (2, 7), (5, 40), (12, 1)]
    policy = d.TanhNormal(*(vector(*column) for column in zip(*pairs, strict=True)))
    found = np.stack([policy.mean.array, policy.variance.array, policy.entropy().array], 1)
    for (loc, scale), row in zip(pairs, found, strict=True):
        normal = stats.norm(loc, scale)
        z = np.linspace(loc - 9 * scale, loc + 9 * scale, 20_001)
        log_slope = 2 * (np.log(2) - np.logaddexp(z, -z))
        terms = np.stack([np.tanh(z), np.tanh(z) ** 2, log_slope])
        mean, square, shrink = integrate.trapezoid(terms * normal.pdf(z), z)
        assert_allclose(row, [mean, square - mean**2, normal.entropy() + shrink], 1e-4, 1e-6)


def test_tanh_normal_where_tanh_saturates():
    policy = d.TanhNormal(vector(0.2, 30), 1)
    value, gradient = na.value_and_grad(lambda p: p.log_prob(vector(-1, 1)).sum())(policy)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((value, gradient)))
    action, log_prob = policy.sample_and_log_prob(KEY)
    assert_close(action, policy.sample(KEY))
    z = np.float64(d.Normal(policy.loc, 1).sample(KEY).array)
    assert_allclose(log_prob.array, stats.norm([0.2, 30]).logpdf(z) + 2 * np.log(np.cosh(z)), 1e-5)


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_a_bad_parameter_raises_or_gives_nan(row):
    good = row.tensors()
    value = Tensor(np.full((3,) * len(row.event), 1 / 3 if row.event else 0, "f"), row.event)

    @jax.jit
    def results(parameters):
        each = row.make(parameters)
        return each.log_prob(value), each.variance

    for name, x in good.items():
        may_be_negative = name in ("loc", "logits", "low")
        for wrong in [np.nan] if may_be_negative else [np.nan, -2, INF]:
            bad = good | {name: Tensor(np.full(x.array.shape, wrong, "f"), x.names)}
            with pytest.raises(ValueError, match=" needs | got a matrix"):
                row.make(bad)
            assert all(np.isnan(result.array).all() for result in results(bad))


def test_a_bad_parameter_spoils_its_own_draws_and_ends_every_loop():
    def draws(x):
        choice = d.Categorical(logits=x.log().expand({"k": 2}), axis="k")
        floats = d.Gamma(x, 1), d.Poisson(x), d.Binomial(x, 0.5), d.Bernoulli(x / 50)
        return [each.sample(KEY) for each in floats], choice.sample(KEY, {"n": 2}), choice.mode

    floats, drawn, mode = jax.jit(draws)(vector(40, -1, np.nan, INF))
    assert_array_equal(np.isnan(jax.tree.leaves(floats)), [[False, True, True, True]] * 4)
    assert_array_equal([*(drawn.array == -1), mode.array == -1], [[False, True, True, True]] * 3)


BAD_VALUES = [
    (lambda x: d.Normal(0, x).mean, Tensor(0.0)),
    (lambda x: d.Uniform(x, 1).mean, Tensor(1.0)),
    (lambda x: d.Bernoulli(0.5).log_prob(x), Tensor(0.3)),
    (lambda x: d.Poisson(1).log_prob(x), Tensor(1.5)),
    (lambda x: d.Categorical(vector(1, 1), axis="i").log_prob(x), Tensor(2)),
    (lambda x: d.Categorical(vector(1, 1), axis="i", mask=x).entropy(), vector(0, 0) > 0),
    (lambda x: d.Dirichlet(vector(1, 1), "i").log_prob(x), vector(0.5, 0.6)),
    (lambda x: d.kl_divergence(d.Binomial(2, 0.5), d.Binomial(x, 0.5)), Tensor(3)),
    (
        lambda x: d.MultivariateNormal(0, x, axes=("i", "j")).entropy(),
        Tensor([[1.0, 0.0], [0.5, 1.0]], ("i", "j")),
    ),
]


@pytest.mark.parametrize(("f", "bad"), BAD_VALUES)
def test_check_values_raises_what_an_eager_call_does(f, bad):
    with pytest.raises((ValueError, IndexError)) as eager:
        f(bad)
    with pytest.raises(eager.type) as checked:
        na.check_values(f)(bad)
    assert str(checked.value) == str(eager.value)
    assert math.isnan(jax.jit(f)(bad).item())


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_names(row):
    def check(parameters):
        each = row.make(parameters)
        drawn = each.sample(KEY, {"n": 2})
        assert drawn.shape == {"n": 2, **each.shape}
        assert set(each.log_prob(drawn).names) == {"n", "a", "b"}
        for name in each.shape:
            with pytest.raises(AxisError):
                each.log_prob(drawn.rename(name, "misspelt"))
        with pytest.raises(AxisError):
            each.sample(KEY, {"a": 2})
        for name in {name for x in parameters.values() for name in x.names} - set(each.shape):
            with pytest.raises(AxisError, match="acts over"):
                each.log_prob(drawn.expand({name: 3}))

    jax.eval_shape(check, row.tensors())


def test_misuse_is_named():
    with pytest.raises(AxisError, match="Did you mean"):
        d.Normal(vector(0, axis="batch"), vector(1, axis="bacth"))
    with pytest.raises(AxisError, match="same axes"):
        d.kl_divergence(*(d.Categorical(vector(1, axis=name), axis=name) for name in "ab"))
    with pytest.raises(ValueError, match="exactly one of probs, logits"):
        d.Bernoulli(0.5, 0.0)
    with pytest.raises(NotImplementedError, match="one class"):
        d.kl_divergence(d.Normal(0, 1), d.LogNormal(0, 1))
    with pytest.raises(NotImplementedError, match="no formula"):
        d.Mixture(vector(1, 1), d.Normal(vector(0, 1), 1), "i").entropy()
    with pytest.raises(AttributeError, match="immutable"):
        d.Normal(0, 1).loc = 1


@pytest.mark.parametrize("name", ["Poisson", "Categorical", "MultivariateNormal", "Mixture"])
def test_each_of_a_tensor_of_keys_draws_what_it_would_alone(name):
    row = BY_NAME[name]
    each = row.make(row.tensors())
    keys = na.split_key(KEY, {"chain": 2, "a": 3})
    drawn = jax.jit(lambda p: p.sample(keys, {"n": 4}))(each)
    one = row.make({name: x.isel(a=2) for name, x in row.tensors().items()})
    alone = jax.jit(lambda p: p.sample(keys.isel(chain=1, a=2), {"n": 4}))(one)
    assert_close(drawn.isel(chain=1, a=2), alone)


@pytest.mark.parametrize("name", ["Binomial", "Categorical", "MultivariateNormal", "Mixture"])
def test_it_passes_through_transforms_and_storage(name, tmp_path):
    row = BY_NAME[name]
    each = row.make(row.tensors())
    variance = jax.jit(lambda p: p.variance if name != "Categorical" else p.entropy())
    na.save(tmp_path / "saved", each)
    copies = [
        pickle.loads(pickle.dumps(each)),
        na.load(tmp_path / "saved", row.make(row.tensors(seed=1))),
        na.vmap(lambda p: p, "a")(each),
        na.scan(lambda carry, p: (carry, p), "b")(Tensor(0.0), each)[1],
    ]
    assert b"distributions._" not in pickle.dumps(each)
    for copy in copies:
        assert type(copy) is type(each)
        assert_close(variance(copy), variance(each))


def test_eager_backward():
    def loss(x):
        p = d.Normal(x, x.exp())
        mixed = d.Mixture(d.Categorical(logits=x, axis="i"), p, "i")
        return (d.kl_divergence(p, d.Normal(0, 1)) + p.sample(KEY)).sum() + mixed.log_prob(1)

    x = vector(0.3, -1).with_grad()
    loss(x).backward()
    assert_close(x.grad, jax.jit(na.grad(loss))(x.detach()))


def test_a_missing_observation_that_is_masked_out_leaves_the_gradient_alone(run):
    y = na.Tensor([3.0, np.nan], "obs")

    def total(loc, mask):
        return na.distributions.Normal(loc, 1).log_prob(y).sum(mask=mask).scalar()

    value, slope = run(jax.value_and_grad(total), 1.0, ~y.isnan())
    np.testing.assert_allclose([value, slope], [-2 - math.log(2 * math.pi) / 2, 2], rtol=1e-6)
    assert np.isnan(run(jax.value_and_grad(total), 1.0, None)).all()


def test_pytorchs_rsample_leads_to_sample():
    with pytest.raises(AttributeError, match=r"Use sample\(key\)"):
        na.distributions.Normal(0, 1).rsample()

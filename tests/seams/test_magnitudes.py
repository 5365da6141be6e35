"""Statistics, norms and products at the ends of float32, against NumPy in float64."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import nn
from named_axis.kernels import tuning
from named_axis.kernels.cpu import normalising, unscaled
from named_axis.kernels.reductions.statistics import rank_of
from tests.helpers import INF, NAN, close, rand, t, temporary_bytes

NOISE = np.random.default_rng(0).normal(size=(2, 768))
SUBNORMAL = 1.2e-38
KEPT = np.arange(768) % 3 > 0


@pytest.fixture(params=["plain", "tuned"])
def kernels(request):
    forms = (
        normalising.centring_in_place,
        normalising.plain_sums_first,
        unscaled.unscaled_squares_first,
        unscaled.unscaled_product_first,
        unscaled.unscaled_distances_first,
    )
    with tuning.force(*(forms if request.param == "tuned" else ())):
        yield


def length(x):
    return np.linalg.norm(x, axis=1, keepdims=True)


def centred(x):
    return x - x.mean(1, keepdims=True)


def assert_near(found, expected, name):
    """Where the exact result is in the range of float32, and relative to its largest value."""
    peak = np.abs(expected).max()
    if 1e-36 < peak < 3e38:
        np.testing.assert_allclose(
            found.to_numpy(), expected, 1e-4, 1e-5 * peak + SUBNORMAL, err_msg=name
        )


STATISTICS = {
    "var": (lambda x: x.var("e"), lambda x: x.var(1, ddof=1)),
    "std": (lambda x: x.std("e"), lambda x: x.std(1, ddof=1)),
    "masked std": (lambda x: x.std("e", mask=t(KEPT, "e")), lambda x: x[:, KEPT].std(1, ddof=1)),
    "moments": (lambda x: abs(x).moments("e")[0], lambda x: abs(x).mean(1)),
    "mean_square": (lambda x: x.mean_square("e"), lambda x: (x * x).mean(1)),
    "norm": (lambda x: x.norm("e"), lambda x: length(x)[:, 0]),
    "5-norm": (lambda x: x.norm("e", 5), lambda x: np.linalg.norm(x, 5, 1)),
    "normalize": (lambda x: x.normalize("e", eps=0), lambda x: x / length(x)),
    "rms_norm": (lambda x: x.rms_norm("e", eps=0), lambda x: x / length(x) * 768**0.5),
    "layer_norm": (
        lambda x: x.layer_norm("e"),
        lambda x: centred(x) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
    ),
    "cosine_similarity": (
        lambda x: x.cosine_similarity(abs(x), "e", eps=1e-37),
        lambda x: (x * abs(x)).sum(1) / (x * x).sum(1),
    ),
}
SCALES = 1e-33, 1e-22, 2e-18, 1, 1e18, 1e25, 5e37


def test_statistics_are_right_at_every_scale(kernels):
    program = jax.jit(lambda x: {name: f(x) for name, (f, _) in STATISTICS.items()})
    for scale in SCALES:
        x = np.float32(NOISE * scale)
        for name, found in program(t(x, "b e")).items():
            assert_near(found, STATISTICS[name][1](np.float64(x)), f"{name} at {scale}")


def test_their_gradients_are_right_at_every_scale(kernels):
    names = "var", "std", "norm", "normalize", "rms_norm"

    @jax.jit
    def program(x):
        return {name: na.grad(lambda x, f=STATISTICS[name][0]: f(x).sum())(x) for name in names}

    for scale in SCALES[:-1]:
        x = np.float64(np.float32(NOISE * scale))
        of_unit = (1 - x * x.sum(1, keepdims=True) / length(x) ** 2) / length(x)
        expected = {
            "var": 2 * centred(x) / 767,
            "std": centred(x) / 767 / x.std(1, ddof=1, keepdims=True),
            "norm": x / length(x),
            "normalize": of_unit,
            "rms_norm": of_unit * 768**0.5,
        }
        for name, found in program(t(np.float32(x), "b e")).items():
            assert_near(found, expected[name], f"{name} at {scale}")


@pytest.mark.parametrize("exact", [False, True])
def test_cdist_is_right_between_points_of_any_sizes(kernels, exact):
    sizes = np.repeat([0, 1e-30, 1, 1e30], 8)[:, None]
    a, b = np.float32(np.random.default_rng(0).normal(size=(2, 32, 16)) * sizes)
    expected = np.linalg.norm(np.float64(a)[:, None] - b, axis=-1)
    close(t(a, "i k").cdist(t(b, "j k"), "k", exact=exact), expected, rtol=1e-4, atol=0)


@pytest.mark.optimised
@pytest.mark.parametrize("before", [lambda x: x * 1.1, lambda x: x * 1.1 + 0.3])
def test_a_constant_group_has_no_deviations(kernels, before):
    def program(x):
        x = before(x)  # XLA may fuse the product with a sum, and not round it.
        return {
            "layer": x.layer_norm("e", eps=1e-12),
            "group": nn.GroupNorm({"b": 4}, 4, over="e")(x),
            "batch": nn.BatchNorm({"b": 4})(x),
            "masked": nn.InstanceNorm({"b": 4}, over="e")(x, mask=t(KEPT, "e")),
            "moments": x.batch_norm(None, None, *x.moments("e")),
            "std": x.std("e"),
        }

    x = t(np.float32([[5.3], [1234.567], [-7.7e9], [1e30]]).repeat(768, 1), "b e")
    for name, found in jax.jit(program)(x).items():
        assert not found.to_numpy().any(), name


def test_a_large_mean_or_an_outlier_costs_no_digits(kernels):
    x = np.float32([NOISE[0] + 1e6, NOISE[0] - 1e6, NOISE[0], np.sign(NOISE[0]) * 3e38])
    x[2, 0] = 1e6
    exact = np.float64(x)
    expected = centred(exact) / exact.std(1, keepdims=True)
    close(t(x, "b e").layer_norm("e", eps=0), expected, rtol=1e-5, atol=2e-6)
    close(t([[INF, INF], [1, -INF]], "b e").moments("e")[0], [INF, -INF])


def test_one_offset_or_constant_group_among_ordinary_ones_is_right(kernels):
    """Nothing overflows here, so only the mean shows that plain sums are not enough."""
    program = jax.jit(lambda x: x.layer_norm("e", eps=1e-12))
    for offset in (0, 3.5, 100, 1e6):
        x = np.float32(NOISE + np.array([[0], [offset]]))
        exact = np.float64(x)
        expected = centred(exact) / exact.std(1, keepdims=True)
        close(program(t(x, "b e")), expected, rtol=1e-5, atol=2e-6)
    for value in (0, 1.1e-25, 5.3):
        x = np.float32([NOISE[0], np.full(768, value)])
        assert not program(t(x, "b e")).to_numpy()[1].any()


@pytest.mark.optimised
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="It counts the CPU's buffers.")
@pytest.mark.parametrize("axis", ["b", "e"])
def test_a_norm_keeps_one_array_for_its_backward_pass(axis):
    x = rand(b=1024, e=64)

    def scratch(depth):
        def loss(layers, x):
            for matrix, weight in layers:
                x = t(x.array @ matrix, "b e").layer_norm(axis, weight, weight)
            return x.sin().sum().array

        layers = [(jnp.eye(64), rand(e=64))] * depth
        return temporary_bytes(jax.grad(loss), layers, x)

    # Each further product keeps its input too.
    assert scratch(5) - scratch(2) < 3 * 2.5 * x.array.nbytes


def test_the_spread_of_large_integers_keeps_its_digits():
    x = t([2**30 + 3, 2**30 + 1, 2**30 + 5])
    close(x.var(), 4)
    close(x.std(mask=t([True, False, True])), 2**0.5)
    close(t([-(2**31), 2**31 - 1]).std(correction=0), 2**31)


FACTORS = np.ones((6, 400), np.float32)
FACTORS[:3] = 2
FACTORS[0, 0] = FACTORS[1, [3, 9]] = FACTORS[2, 300] = 0
FACTORS[3, 1:5] = 1e-30, 1e30, 1e30, -1e-30
FACTORS[4, 1:5] = 1e30, 1e-30, 1e-30, 1e30
FACTORS[5, 1:4] = 0, INF, NAN


@np.errstate(all="ignore")
def test_a_product_is_right_whatever_its_partial_products_are(kernels):
    running, total = jax.jit(lambda x: (x.cumprod("i"), x.prod("i")))(t(FACTORS, "b i"))
    expected = np.float32(np.cumprod(np.float64(FACTORS), 1))
    close(running, expected, atol=0)
    close(total, expected[:, -1], atol=0)


@np.errstate(all="ignore")
@pytest.mark.parametrize("running", [True, False])
def test_an_infinite_gradient_at_a_zero_spoils_no_other(kernels, running):
    factors = np.float32([[2, 0, 1e30, 1e30], [2, 0, 3, 5], [0, 1e30, 0, 1e30]])
    expected = np.zeros((3, 4))
    for i in range(4):
        others = np.cumprod(np.where(np.arange(4) == i, 1, np.float64(factors)), 1)
        expected[:, i] = others[:, i if running else -1 :].sum(1)
    gradient = na.grad(lambda x: (x.cumprod("i") if running else x.prod("i")).sum())
    close(jax.jit(gradient)(t(factors, "b i")), np.float32(expected))


@pytest.mark.parametrize("last", [2**24 + 3, 100_000_000, 2**31 - 2])
def test_the_rank_of_a_quantile_is_exact_in_a_long_row(last):
    levels = ["0", "0.1", "0.25", "0.5", "0.7", "0.999", "1"]
    q = np.float64(levels)
    whole, fraction = jax.jit(rank_of, static_argnums=2)(np.float32(q), q - np.float32(q), last)
    ranks = [Fraction(level) * last for level in levels]
    assert whole.tolist() == [rank // 1 for rank in ranks]
    np.testing.assert_allclose(fraction, [float(rank % 1) for rank in ranks], atol=1e-4)


def test_a_half_precision_identity_grid_gives_the_image_back():
    image = rand(y=2, x=512).astype(jnp.bfloat16)
    theta = na.eye({"row": 2, "col": 3}, dtype=jnp.bfloat16)
    grid = na.affine_grid(theta, ("row", "col"), image.shape)
    close(image.grid_sample(grid), np.float64(image.to_numpy()), atol=0)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_the_hessian_of_det_is_right_at_every_rank(size):
    left, right = np.random.default_rng(0).integers(-2, 3, (2, size, size))
    matrices = [np.ones((size, size)), np.eye(size)]
    matrices += [left[:, :rank] @ right[:rank] for rank in range(size + 1)]
    hessian = jax.jit(jax.hessian(lambda a: na.linalg.det(t(a, "i j"), ("i", "j")).to_array()))
    steps = np.eye(size * size).reshape(-1, size, size)
    det = np.linalg.det
    for a in matrices:
        # A determinant is linear in each element, so differences are exact.
        once = det(a + steps)
        expected = det(a + steps + steps[:, None]) - once - once[:, None] + det(a)
        found = hessian(np.float32(a)).reshape(expected.shape)
        largest_minor = np.linalg.norm(a, 2) ** (size - 2)
        np.testing.assert_allclose(found, expected, atol=2e-6 * max(largest_minor, 1))


def test_local_response_norm_is_right_or_nan_where_a_square_overflows(run):
    x = t([1e18, 1e18, 0, 1e25, 0, 0, 2])
    y = run(lambda x: x.local_response_norm("i", 3, alpha=3.0, beta=0.5, k=0.0), x)
    close(y, [0.5**0.5, 0.5**0.5, NAN, NAN, NAN, 0, 1])

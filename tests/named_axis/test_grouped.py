"""``grouped_contract`` against a product with each row's own copy of its weight."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError
from named_axis.kernels import tuning
from named_axis.kernels.cpu.grouped_tiles import in_row_tiles
from named_axis.kernels.gpu.grouped import by_ragged_dot, in_padded_tiles
from named_axis.testing import assert_close
from tests.helpers import NAN, close, rand, t, temporary_bytes

X, WEIGHT, SIZES = rand(n=6, k=3), rand(1, g=3, k=3, o=3), t([3, 0, 2], "g")


FORMS = dict(plain=(), ragged=(by_ragged_dot,), tiles=(in_row_tiles,), padded=(in_padded_tiles,))


@pytest.fixture(params=FORMS)
def _each_form(request):
    with tuning.force(*FORMS[request.param]):
        yield


def grouped(x=X, weight=WEIGHT, sizes=SIZES, axis="k"):
    return x.grouped_contract(weight, axis, rows="n", group="g", sizes=sizes)


def by_membership(x, weight, sizes, axis="k"):
    """Every row times every weight, kept where the row is in the group."""
    row, ends = t(np.arange(x.extent("n")), "n"), sizes.cumsum("g")
    ends, row = na.broadcast_tensors(ends, row)
    product, keep = na.broadcast_tensors(
        x.contract(weight, axis), (row < ends) & (row >= ends - sizes)
    )
    return (product * keep).sum("g")


def with_gradients(f, x, weight, sizes):
    y, pullback = jax.vjp(lambda x, weight: f(x, weight, sizes), x, weight)
    return y, pullback(y.cos())


@pytest.mark.parametrize("form", ["tiles", "padded"])
def test_any_sizes_with_one_compilation(form):
    x, weight = rand(n=40, k=2), rand(1, g=10, o=3, k=2)
    program = jax.jit(with_gradients, static_argnums=0)
    rng = np.random.default_rng(0)
    drawn = [rng.multinomial(total, rng.dirichlet([0.2] * 10)) for total in [0, 1, 17, *[40] * 20]]
    most_padding = [1] * 9 + [29]
    for counts in [*drawn, most_padding]:
        sizes = t(counts, "g")
        with tuning.force(*FORMS[form]):
            actual, expected = (program(f, x, weight, sizes) for f in (grouped, by_membership))
        assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("_each_form")
@pytest.mark.parametrize("sizes", [SIZES, t([[1, 0], [2, 6], [3, 0]], "g b")], ids=["one", "many"])
def test_other_axes(sizes):
    x, weight = rand(l=2, b=2, n=6, h=2, k=3), rand(1, o=2, k=3, g=3, h=2, l=2, p=2)
    actual = grouped(x, weight, sizes, ("k", "l"))
    assert actual.names == ("b", "n", "h", "o", "p")
    assert_close(actual, by_membership(x, weight, sizes, ("k", "l")), rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("_each_form")
def test_second_derivatives():
    def hessian(f):
        return jax.jit(jax.hessian(lambda pair: f(*pair, SIZES).sin().sum().array))((X, WEIGHT))

    pairs = zip(*(jax.tree.leaves(hessian(f)) for f in (grouped, by_membership)), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("_each_form")
def test_a_nan_past_the_last_group_counts_for_nothing():
    actual = with_gradients(grouped, X.at[{"n": 5}].set(NAN), WEIGHT, SIZES)
    assert_close(actual, with_gradients(by_membership, X, WEIGHT, SIZES), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", ["plain", "tiles", "padded"])
def test_a_nan_in_a_weight_stays_within_its_group(form):
    with tuning.force(*FORMS[form]):
        y = grouped(weight=WEIGHT.at[{"g": 2}].set(NAN))
    assert y.isnan().any("o").to_list() == [False, False, False, True, True, False]


@pytest.mark.usefixtures("_each_form")
def test_bad_sizes_raise_or_leave_nan():
    program = jax.jit(with_gradients, static_argnums=0)
    for bad in ([3, -1, 2], [3, 2, 2], [2**31 - 1, 2**31 - 1, 2]):
        with pytest.raises(ValueError, match="sizes"):
            grouped(sizes=t(bad, "g"))
        y, (x_grad, weight_grad) = program(grouped, X, WEIGHT, t(bad, "g"))
        assert y.isnan().all().item()
        assert x_grad.isnan().all().item()
        assert weight_grad.isnan().any().item()


@pytest.mark.usefixtures("_each_form")
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.int32])
def test_a_long_sum_in_other_dtypes_with_narrow_sizes(dtype):
    x, weight = na.ones({"n": 300, "k": 512}, dtype=dtype), na.ones({"g": 2, "k": 512}, dtype=dtype)
    y = grouped(x, weight, t([200, 100], "g", jnp.uint8))
    assert y.dtype == dtype
    close(y, np.full(300, 512))


def test_no_rows():
    assert grouped(rand(n=0, k=3), sizes=t([0, 0, 0], "g")).shape == {"n": 0, "o": 3}


def test_the_loops_copy_neither_the_rows_nor_the_weight():
    x, weight, sizes = rand(n=1024, k=128), rand(g=32, k=128, o=128), t([32] * 32, "g")
    with tuning.force(in_row_tiles):
        assert temporary_bytes(grouped, x, weight, sizes) < weight.array.nbytes / 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_accelerator_gets_no_loop(platform):
    traced = jax.jit(with_gradients, static_argnums=0).trace(grouped, X, WEIGHT, SIZES)
    assert "while" not in traced.lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("operands", "error", "message"),
    [
        (dict(x=rand(n=6, k=3, g=3)), AxisError, "'g' only on the weight"),
        (dict(weight=rand(g=3, k=3, n=6)), AxisError, "'n' only on x"),
        (dict(sizes=t([1, 1], "g")), AxisError, "grouped_contract"),
        (dict(sizes=t([[1] * 3] * 3, "g o")), AxisError, "sizes"),
        (dict(sizes=t([1.0, 1, 1], "g")), TypeError, "sizes to hold integers"),
        (dict(sizes=[1, 1, 1]), TypeError, "needs a Tensor"),
        (dict(x=X > 0, weight=WEIGHT > 0), TypeError, "bools"),
        (dict(axis=("k", "n")), AxisError, "'n'"),
    ],
)
def test_bad_operands(operands, error, message):
    with pytest.raises(error, match=message):
        grouped(**operands)

"""Narrow integers, int masks, bad labels and bools: small inputs, with their right answers."""

import math
import operator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn
from tests.helpers import INF, NAN, close, t, value_and_gradient

INT_MIN = -(2**31)
ROW = t([10.0, 20.0, 30.0])
BYTES = t([0, 44, 255], dtype=np.uint8)
COMPARISONS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
DTYPES = np.int8, np.uint8, np.int32, np.uint32
ROLES = dict(feature="d", query_axis="t", key_axis="t")
SEQUENCE = t([[1.0], [2.0], [3.0]], "t d")


def _extremes(dtype):
    limits = np.iinfo(dtype)
    return [limits.min, 0, 44, limits.max - 99, limits.max]


def test_integers_are_compared_as_numbers():
    numbers = -(2**70), -100, -1, 256, 300, 2**31, 2**32 - 1, 2**32, np.int64(2**40)
    xs = [t(_extremes(dtype), dtype=dtype) for dtype in DTYPES]

    def compared(xs):
        return [[[compare(x, n) for n in (*numbers, *xs)] for compare in COMPARISONS] for x in xs]

    def exact(x):
        return np.array(x.to_list(), object) if isinstance(x, na.Tensor) else int(x)

    for x, by_comparison in zip(xs, jax.jit(compared)(xs), strict=True):
        for compare, results in zip(COMPARISONS, by_comparison, strict=True):
            expected = [compare(exact(x), exact(n)).tolist() for n in (*numbers, *xs)]
            assert [result.to_list() for result in results] == expected


@pytest.mark.parametrize(
    ("f", "number", "expected"),
    [
        (operator.eq, 256, [0, 0, 0]),
        (operator.gt, -1, [1, 1, 1]),
        (na.step, 300, [0, 0, 0]),
        (operator.mod, 256, [0, 44, 255]),
        (operator.floordiv, 300, [0, 0, 0]),
        (na.hardshrink, 300, [0, 0, 0]),
        (operator.add, 1, [1, 45, 0]),
    ],
)
def test_a_number_does_not_wrap_round_to_the_dtype_beside_it(run, f, number, expected):
    close(run(f, BYTES, number), expected)


@pytest.mark.parametrize(
    ("f", "traced"),
    [
        (lambda x, n: x.clamp(0, n), [0, 44, 100]),
        (lambda x, n: x.minimum(n), [0, 44, 100]),
        (lambda x, n: x.masked_fill(x == 0, n), [-128, 44, 100]),
        (lambda x, n: x.pad("i", 1, 0, value=n), [-128, 0, 44, 100]),
        (lambda x, n: x.at[{"i": 0}].set(n), [-128, 44, 100]),
    ],
)
def test_a_bound_or_fill_that_does_not_fit_raises_or_when_traced_does_not_wrap(f, traced):
    x = t([0, 44, 100], dtype=np.int8)
    with pytest.raises(ValueError, match="int8 cannot hold"):
        f(x, 258)
    close(jax.jit(f)(x, 258), traced)


def _assigned(x, value):
    variable = nn.Buffer(x)
    variable.tensor = value
    return variable.tensor


def _assigned_at(index, x, value):
    variable = nn.Param(x)
    variable[index] = value
    return variable.tensor


WRITES = {
    "set": lambda x, value: x.at[...].set(value),
    "set_listed": lambda x, value: x.at[{"i": [0, 1]}].set(value),
    "max": lambda x, value: x.at[...].max(value),
    "slice_scatter": lambda x, value: x.slice_scatter(value, "i"),
    "tensor": _assigned,
    "ellipsis": partial(_assigned_at, ...),
    "slice": partial(_assigned_at, slice(2)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize(
    ("target", "source", "bad"),
    [(np.int8, np.int32, 128), (np.uint8, np.int8, -1), (np.int32, np.uint32, 2**31 + 5)],
)
def test_a_written_tensor_that_does_not_fit_raises_or_is_invalid(write, target, source, bad):
    lowest = np.iinfo(target).min
    x = t([lowest, lowest], dtype=target)
    written = write(x, t([7, 127], dtype=source))
    assert (written.dtype, written.to_list()) == (target, [7, 127])
    with pytest.raises(ValueError, match=f"{bad}, which {x.dtype} cannot hold"):
        write(x, t([7, bad], dtype=source))
    assert jax.jit(write)(x, t([7, bad + (bad > 0)], dtype=source)).to_list() == [7, lowest]


def test_other_writes_that_do_not_fit_raise():
    for value in (256, np.array([1, 2, 256]), t([1.0, 2.0, 256.0]), t([1.0, 2.0, NAN])):
        with pytest.raises(ValueError, match=r"Param got .* uint8 cannot hold"):
            _assigned_at(..., BYTES, value)
    with pytest.raises(ValueError, match="256, which uint8 cannot hold"):
        BYTES.pad("i", 1, 0, value=na.Tensor(256))
    close(BYTES.at[{"i": 1}].add(na.Tensor(-1)), [0, 43, 255])


def test_what_is_made_has_to_fit_its_dtype():
    key = jax.random.key(0)
    assert na.arange("i", 256, dtype=np.uint8).to_list()[-1] == 255
    assert na.randint(key, {}, 255, 256, dtype=np.uint8).item() == 255
    with pytest.raises(ValueError, match="256, which uint8 cannot hold"):
        na.arange("i", 257, dtype=np.uint8)
    with pytest.raises(ValueError, match="256, which uint8 cannot hold"):
        na.randint(key, {}, 0, 257, dtype=np.uint8)


def test_a_padding_row_beyond_the_dtype_of_the_ids(run):
    table = nn.Embedding({"v": 257}, {"e": 1}, padding_idx=256, rngs=nnx.Rngs(0))
    gradient = run(
        jax.grad(lambda table, ids: table(ids).sum().array), table, t([0, 0, 7], dtype=np.uint8)
    )
    close(gradient.weight.tensor[{"v": [0, 7, 256]}], [[2], [1], [0]])


@pytest.mark.parametrize(
    ("dtype", "ignore_index", "second"), [(np.uint8, -100, 156), (np.uint32, 2**32 - 1, 2**32 - 1)]
)
def test_ignore_index_is_compared_as_a_number(run, dtype, ignore_index, second):
    def measured(labels):
        x, weight = na.zeros({"i": 2, "c": 200}), na.zeros({"v": 200, "c": 200})
        options = dict(ignore_index=ignore_index)
        return (
            losses.cross_entropy(x, labels, "c", **options).sum(),
            losses.linear_cross_entropy_with_logits(x, weight, None, "c", labels, "v", **options),
            losses.categorical_accuracy(x, labels, "c", **options).total,
        )

    counted = 1 if second == ignore_index else 2
    plain, linear, total = run(measured, t([0, second], dtype=dtype))
    close(plain, counted * math.log(200))
    close(linear.sum(), counted * math.log(200))
    assert total.item() == counted


def test_label_255_does_not_end_a_list_of_labels(run):
    x = na.zeros({"c": 256})
    loss = partial(losses.multi_label_margin_loss, x, axis="c", label_axis="i")
    close(run(loss, t([255], dtype=np.uint8)), 255 / 256)


def test_a_large_shift_or_offset_does_not_wrap(run):
    def moved(n):
        scores = na.zeros({"q": 2, "k": 2})
        attended = na.attention(SEQUENCE * 0, SEQUENCE, SEQUENCE, **ROLES, causal=True, offset=n)
        return ROW.roll("i", n), scores.causal_mask("q", "k", n), attended

    rolled, masked, attended = run(moved, na.Tensor(2**32 - 1, dtype=np.uint32))
    close(rolled, [10, 20, 30])
    close(masked, [[0, 0], [0, 0]])
    close(attended, [[2], [2], [2]])


def test_a_narrow_numpy_start_counts_from_the_end_of_a_long_axis():
    close(na.arange("i", 300).narrow("i", np.int8(-2), 2), [298, 299])


def test_an_inverted_int_mask_raises_or_when_traced_gives_nan():
    keep = t([1, 1, 0])
    with pytest.raises(ValueError, match="logical_not"):
        ROW.masked_fill(~keep, 0)

    @jax.jit
    def filled(keep):
        return (
            *value_and_gradient(lambda x: x.masked_fill(~keep, 0))(ROW),
            ROW.astype(int).masked_fill(~keep, 0),
            ROW.masked_fill(keep.logical_not(), 0),
        )

    expected = [NAN] * 3, [NAN] * 3, [INT_MIN] * 3, [10, 20, 0]
    for result, values in zip(filled(keep), expected, strict=True):
        close(result, values)


def test_a_bool_mask_is_not_checked():
    program = jax.make_jaxpr(lambda x, keep: x.masked_fill(keep, 0.0))(ROW, ROW > 0)
    assert "reduce_and" not in str(program)


def test_a_draw_from_no_distribution_is_minus_one():
    logits = t([[NAN, 0], [0, INF], [-INF, -INF], [-INF, 0]], "row v")
    close(jax.jit(lambda x: na.categorical(jax.random.key(0), x, "v"))(logits), [-1, -1, -1, 1])


def test_a_bad_label_makes_accuracy_nan_in_any_sum():
    count = jax.jit(lambda labels: losses.categorical_accuracy(t([[1.0, 0]], "i c"), labels, "c"))
    good, bad = count(t([0])), count(t([7]))
    close((good + count(t([-100]))).accuracy, 1)
    for counts in (bad, bad + good, good + bad, bad + bad):
        close(counts.accuracy, NAN)


def _linear(x, label):
    weight = na.ones({"c": 2, "i": 2})
    return losses.linear_cross_entropy_with_logits(
        x, weight, None, "i", label, "c", label_smoothing=1
    )


@pytest.mark.parametrize(
    "f",
    [
        lambda x, label: losses.nll_loss(x, label, "i"),
        lambda x, label: losses.nll_loss(x, label, "i", weight=t([1.0, 0.0])),
        lambda x, label: losses.cross_entropy(x, label, "i", label_smoothing=1),
        _linear,
        lambda x, label: losses.hinge_embedding_loss(x, label),
        lambda x, label: losses.multi_margin_loss(x, label * t([0, 1]) + t([1, 0]), "i"),
        lambda x, label: losses.multi_label_margin_loss(x, label * t([1, 0]), "i"),
        lambda x, label: losses.multi_label_margin_loss(
            x, label.unsqueeze("k"), "i", label_axis="k"
        ),
        lambda x, label: losses.ctc_loss(x.unsqueeze("t"), "t", "i", [1], input_lengths=-label),
        lambda x, label: x.gather("i", label),
        lambda x, label: x.narrow("i", label, 1),
    ],
)
def test_label_7_of_2_leaves_a_trace_in_value_and_gradient(f):
    traced = jax.jit(lambda x, label: value_and_gradient(lambda x: f(x, label))(x))
    value, gradient = traced(t([9.0, 2.0]), na.Tensor(7))
    assert np.isnan(value.to_numpy()).all()
    assert np.isnan(gradient.to_numpy()).any()


@pytest.mark.parametrize("start", [0, 3, -1])
def test_narrow_of_length_zero(run, start):
    value, gradient = run(value_and_gradient(lambda x: x.narrow("i", start, 0)), ROW)
    close(value, [])
    close(gradient, [0, 0, 0])


def test_fold_of_bools_is_true_where_any_window_is(run):
    windows = t([[False, True], [True, False], [False, False]], "t tap")
    folded = run(lambda x: x.fold("t", "tap", 4), windows)
    assert folded.dtype == bool
    close(folded, [0, 1, 0, 0])


@pytest.mark.parametrize("form", [list, tuple, np.array, jnp.array, lambda bools: t(bools, "c")])
def test_bools_select_the_true_entries(run, form):
    x = t([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], "c n")
    keep, nothing = form([True, False, True]), form([False] * 3)
    value, gradient = run(value_and_gradient(lambda x: x[{"c": keep}]), x)
    close(value, [[1, 2], [5, 6]], "c n")
    close(gradient, [[1, 1], [0, 0], [1, 1]], "c n")
    close(run(lambda x: x.at[{"c": keep, "n": 0}].set(t([7.0, 8.0], "c")), x)[{"n": 0}], [7, 3, 8])
    assert x[{"c": nothing}].shape == {"c": 0, "n": 2}
    with pytest.raises(TypeError, match="traced mask"):
        jax.jit(lambda keep: x[{"c": keep}])(keep)
    with pytest.raises(na.AxisError, match="an entry for each position"):
        x[{"c": form([True, False])}]
    with pytest.raises(TypeError, match=r"x\[\{'c': mask\}\]"):
        x.gather("c", keep)


def test_a_mask_as_an_index_has_the_indexed_axis_alone():
    x = na.zeros({"c": 2, "n": 2})
    for keep in (x == 0, t([True, False], "n")):
        with pytest.raises(TypeError, match="that axis alone"):
            x[{"c": keep}]


def test_an_int_mask_as_a_bias_is_refused(run):
    def attend(bias):
        return na.attention(SEQUENCE * 0, SEQUENCE, SEQUENCE, **ROLES, bias=bias)

    with pytest.raises(TypeError, match=r"mask=.*astype"):
        run(attend, t([1, 1, 0], "t"))
    close(attend(t([1.0, 1.0, 0.0], "t")), [[(3 * math.e + 3) / (2 * math.e + 1)]] * 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a @ b,
        lambda a, b: a.contract(b, "i"),
        lambda a, b: a.linear(b, "i"),
        lambda a, b: a.tensordot(b, "i", "i"),
        lambda a, b: na.einsum(a, b, b, out=()),
        lambda a, b: na.einsum(a, out=()),
    ],
)
def test_a_sum_of_products_of_bools_is_refused(run, f):
    keep = t([True, True, False])
    with pytest.raises(TypeError, match=r"astype.*BOOLEAN"):
        run(f, keep, keep)


def test_bools_that_are_counted_or_not_summed_are_accepted():
    keep = t([True, True, False])
    assert (keep.astype(int) @ keep).item() == 2
    assert keep.contract(keep, "i", na.semirings.BOOLEAN).item() is True
    assert keep.outer(keep).to_list() == [True, True, False]


def test_a_bad_index_that_is_masked_afterwards_leaves_no_trace():
    def picked(x, labels):
        return x.gather("i", labels).masked_mean(labels != -100)

    labels = t([2, -100, 2, 0], "n")
    value, gradient = jax.jit(na.value_and_grad(picked))(ROW, labels)
    close(value, 70 / 3)
    close(gradient, [1 / 3, 0, 2 / 3])

    def transposed_twice(x, labels):
        _, pullback = jax.vjp(lambda x: picked(x, labels), x)
        return jax.linear_transpose(pullback, value)((x,))[0]

    close(jax.jit(transposed_twice)(ROW, labels), 70 / 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a.clamp(max=b),
        lambda a, b: a.maximum(b),
        lambda a, b: a + b,
        lambda a, b: a // b,
        lambda a, b: a | b,
        lambda a, b: a @ b,
        lambda a, b: na.where(a > 0, a, b),
        lambda a, b: na.concat([a, b], "i"),
        lambda a, b: na.stack([a, b], "n"),
    ],
)
def test_integers_that_no_dtype_holds_together_are_refused(f):
    small = t([-5, 100], dtype=np.int8)
    with pytest.raises(TypeError, match="int8 and uint32"):
        f(small, t([2**32 - 1, 1], dtype=np.uint32))
    with jax.enable_x64(), pytest.raises(TypeError, match="int8 and uint64"):
        f(small, t([2**32 - 1, 1], dtype=np.uint64))


def test_a_traced_bound_does_not_wrap_round():
    words = t([5, 2**32 - 2], dtype=np.uint32)
    assert jax.jit(na.clamp)(words, -1, 7).to_list() == [5, 7]
    assert jax.jit(na.maximum)(words, -1).to_list() == words.to_list()
    assert jax.jit(na.maximum)(t([5], dtype=np.int8), 300).to_list() == [-128]


def test_integers_are_rounded_without_floats():
    values = [2**24 + 1, 2**30 + 1, 25, 35, -25, -26]
    for decimals in (1, -1, -3):
        assert t(values).round(decimals=decimals).to_list() == [round(v, decimals) for v in values]


@pytest.mark.parametrize(("dtype", "largest"), [(np.int32, 2**26), (np.uint8, 255)])
def test_a_convolution_of_integers_is_exact(dtype, largest):
    signal = np.random.default_rng(0).integers(largest // 2, largest, 7)
    taps = np.array([1, 3, 5])
    x, weight = t([signal], "c t", dtype), t([[taps]], "o c t", dtype)
    y = x.conv(weight, "t", "c", "o", stride=2, padding=1)
    assert y.to_list() == [np.correlate(signal, taps, "same")[::2].tolist()]
    assert x.conv_transpose(weight, "t", "c", "o").to_list() == [np.convolve(signal, taps).tolist()]


@pytest.mark.parametrize(
    ("f", "quotient"), [(operator.floordiv, -4), (operator.mod, 1), (na.fmod, -1)]
)
def test_integers_are_not_divided_by_zero(f, quotient):
    x, divisors = t([-7, 7]), t([2, 0])
    for call in (f, na.check_values(f)):
        with pytest.raises(ValueError, match="integers by zero"):
            call(x, divisors)
    with pytest.raises(ValueError, match="integers by zero"):
        f(x, 0)
    assert jax.jit(f)(x, divisors).to_list() == [quotient, INT_MIN]
    assert f(x.astype(float), divisors).isfinite().to_list() == [True, False]

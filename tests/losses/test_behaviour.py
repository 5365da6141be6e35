"""Known answers, masks, bad input and memory."""

import inspect
import itertools

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError, losses
from tests.helpers import INF, NAN, close, rand, t, temporary_bytes, value_and_gradient

LOGITS, LABELS = t([[0.0, 0], [2, 0], [5, 1]], "n c"), t([0, 1, -100], "n")
THIRDS = np.log(np.full((2, 3), 1 / 3))


def ctc(targets, **options):
    return lambda x: losses.ctc_loss(x, "t", "c", targets, reduction="sum", **options)


KNOWN = [
    (lambda x: losses.binary_cross_entropy(x, 1), t([0.0]), [100], [-1e12]),
    (lambda x: losses.binary_cross_entropy(x, 0), t([1e-9]), [1e-9], [1]),
    (lambda x: losses.huber_loss(x, 0), t([1.0]), [0.5], [1]),
    (lambda x: losses.margin_ranking_loss(x, t([1.0]), 1), t([1.0]), [0], [-1]),
    (lambda v: losses.gaussian_nll_loss(t([1.0]), 0, v, 0.1), t([0.05]), [3.848707], [-45]),
    (lambda x: losses.nll_loss(x, na.Tensor(0), "i"), t([0, -INF]), 0, [-1, 0]),
    (lambda x: losses.nll_loss(x, t([1, 0]), "i"), t([0, -INF]), 0, [-1, 0]),
    (lambda x: losses.cross_entropy(x, t([1.0, 0]), "i"), t([0, -INF]), 0, [0, 0]),
    (lambda x: losses.soft_margin_loss(x, -1), t([200.0]), [200], [1]),
    (lambda x: losses.binary_cross_entropy_with_logits(x, 1), t([INF]), [0], [0]),
    (lambda x: losses.poisson_nll_loss(x, 0), t([-INF]), [0], [0]),
    (lambda x: losses.kl_div_loss(x, 0), t([-INF]), [0], [0]),
    (
        lambda x: losses.cosine_embedding_loss(x, t([3e25, 4e25]), 1, "i"),
        t([1e25, 0]),
        0.4,
        [0, -8e-26],
    ),
    (ctc([2]), t(THIRDS, "t c"), 1.098612, [[-1 / 3, 0, -2 / 3]] * 2),
    (ctc([2, 2]), t(THIRDS, "t c"), INF, np.zeros((2, 3))),
    (ctc([2, 2], zero_infinity=True), t(THIRDS, "t c"), 0, np.zeros((2, 3))),
    (ctc([]), t([[0, -INF], [-1, -INF]], "t c"), 1, [[-1, 0]] * 2),
]


@pytest.mark.parametrize(("f", "x", "value", "gradient"), KNOWN)
def test_known_answer(run, f, x, value, gradient):
    y, g = run(value_and_gradient(f), x)
    close(y, value, atol=0)
    close(g, gradient)


def test_the_mean_divides_by_the_weights(run):
    def mean(labels, weight):
        return losses.cross_entropy(LOGITS, labels, "c", weight, reduction="mean")

    close(run(mean, LABELS, None), 1.410038)
    close(run(mean, LABELS, t([1.0, 3.0], "c")), 1.768483)


def test_ctc_has_its_second_derivatives_where_paths_tie(run):
    """Minus the covariance of what the paths emit, of which three here are equally likely."""
    emissions = np.array([np.eye(3)[path].ravel() for path in ([2, 2], [0, 2], [2, 0])])
    hessian = run(na.hessian(ctc([2]), rename={"t": "u", "c": "d"}), t(THIRDS, "t c"))
    expected = -np.cov(emissions.T, bias=True).reshape(2, 3, 2, 3)
    close(hessian.permute("t", "c", "u", "d"), expected)


def test_ctc_sums_over_every_path():
    x, total = rand(t=4, c=3), 0
    for path in itertools.product(range(3), repeat=4):
        if [c for c, _ in itertools.groupby(path) if c] == [1, 1]:
            total += np.exp(x.to_numpy()[range(4), path].sum())
    close(ctc([1, 1])(x), -np.log(total))
    na.testing.check_grads(ctc([1, 1]), [x], order=2, modes=("fwd", "rev"))
    assert str(jax.make_jaxpr(ctc([1, 1]))(x)).count(" scan[") == 1


def _adaptive(x, y, w, **options):
    head, down = w.narrow("v", 0, 2), w.narrow("v", 0, 1).rename("v", "h")
    tails = [(down, w[{"c": slice(1), "v": slice(2)}].rename("c", "h"))]
    return losses.adaptive_log_softmax_with_loss(
        x, "c", y, head, None, tails, [1], 3, 2, **options
    )[1]


def _gap(a, b, w):
    return ((a - b) @ w).square().sum("v").sqrt()


# Each takes rows x, p (probabilities), y (labels), s (signs), and a shared parameter w.
MASKED = {
    "squared_error": lambda x, p, w, **k: losses.squared_error(x, w[{"v": 0}], weight=p, **k),
    "absolute_error": lambda x, p, **k: losses.absolute_error(x, p, **k),
    "huber_loss": lambda x, p, **k: losses.huber_loss(x, p, **k),
    "smooth_l1_loss": lambda x, p, **k: losses.smooth_l1_loss(x, p, **k),
    "poisson_nll_loss": lambda x, p, **k: losses.poisson_nll_loss(x, p, full=True, **k),
    "gaussian_nll_loss": lambda x, p, w, **k: losses.gaussian_nll_loss(w[{"v": 0}], x, p, **k),
    "cross_entropy": lambda x, y, **k: losses.cross_entropy(x, y, "c", label_smoothing=0.1, **k),
    "categorical_cross_entropy_with_logits": lambda x, p, **k: losses.cross_entropy(x, p, "c", **k),
    "nll_loss": lambda x, y, **k: losses.nll_loss(x, y, "c", t([1.0, 2, 3], "c"), **k),
    "kl_div_loss": lambda x, p, **k: losses.kl_div_loss(x, p, **k),
    "binary_cross_entropy": lambda p, **k: losses.binary_cross_entropy(p, p, **k),
    "binary_cross_entropy_with_logits": lambda x, p, **k: losses.binary_cross_entropy_with_logits(
        x, p, **k
    ),
    "sigmoid_focal_loss": lambda x, p, **k: losses.sigmoid_focal_loss(x, p, **k),
    "soft_margin_loss": lambda x, s, **k: losses.soft_margin_loss(x, s, **k),
    "multilabel_soft_margin_loss": lambda x, p, **k: losses.multilabel_soft_margin_loss(
        x, p, "c", **k
    ),
    "margin_ranking_loss": lambda x, p, s, **k: losses.margin_ranking_loss(x, p, s, **k),
    "hinge_embedding_loss": lambda x, s, **k: losses.hinge_embedding_loss(x, s, **k),
    "cosine_embedding_loss": lambda x, p, s, **k: losses.cosine_embedding_loss(x, p, s, "c", **k),
    "triplet_margin_loss": lambda x, p, w, **k: losses.triplet_margin_loss(
        x, p, w[{"v": 0}], "c", **k
    ),
    "triplet_margin_with_distance_loss": lambda x, p, w, **k: (
        losses.triplet_margin_with_distance_loss(
            x, p, w[{"v": 0}], distance=lambda a, b: _gap(a, b, w), **k
        )
    ),
    "multi_margin_loss": lambda x, y, **k: losses.multi_margin_loss(x, y, "c", **k),
    "multi_label_margin_loss": lambda x, y, **k: losses.multi_label_margin_loss(
        x, y.unsqueeze("k"), "c", label_axis="k", **k
    ),
    "linear_cross_entropy_with_logits": lambda x, y, w, **k: (
        losses.linear_cross_entropy_with_logits(x, w, None, "c", y, "v", **k)
    ),
    "adaptive_log_softmax_with_loss": _adaptive,
    "ctc_loss": lambda x, y, **k: losses.ctc_loss(
        x.expand({"t": 2}), "t", "c", y.unsqueeze("k"), input_lengths=y, **k
    ),
}


def test_every_loss_is_tested_with_a_mask():
    assert set(MASKED) == {name for name in losses.__all__ if "accuracy" not in name.lower()}


@pytest.mark.parametrize("name", MASKED)
def test_a_masked_row_is_as_good_as_absent(run, name):
    def mean(floats, ints, mask=None):
        arguments = {**floats, **ints}
        wanted = inspect.signature(MASKED[name]).parameters
        chosen = {key: value for key, value in arguments.items() if key in wanted}
        return MASKED[name](**chosen, reduction="mean", mask=mask)

    floats = {"x": rand(n=2, c=3), "p": rand(1, n=2, c=3).softmax("c"), "w": rand(2, v=3, c=3)}
    ints = {"y": t([2, 1], "n"), "s": t([1, -1], "n")}
    junk = t([[NAN, INF, -INF]], "n c")
    dirty = {k: v if k == "w" else na.concat([v, junk], "n") for k, v in floats.items()}
    labels = {k: v.pad("n", 0, 1, value=77) for k, v in ints.items()}

    expected, by_clean = jax.jit(na.value_and_grad(mean))(floats, ints)
    value, by_dirty = run(na.value_and_grad(mean), dirty, labels, t([1, 1, 0], "n"))
    assert expected.isfinite()
    na.testing.assert_close(value, expected)
    padded = {k: v if k == "w" else v.pad_zeros("n", 0, 1) for k, v in by_clean.items()}
    na.testing.assert_close(by_dirty, padded)
    for key in "xp":
        assert by_dirty[key][{"n": 2}].to_list() == [0, 0, 0]


def test_an_ignored_row_may_hold_anything(run):
    x = LOGITS.at[{"n": 2}].set(NAN)
    identity = t(np.eye(2), "e c")
    for f in (
        lambda x: losses.cross_entropy(x, LABELS, "c", reduction="mean"),
        lambda x: losses.linear_cross_entropy_with_logits(
            x.rename("c", "e"), identity, None, "e", LABELS, "c", reduction="mean"
        ),
    ):
        value, gradient = run(na.value_and_grad(f), x)
        close(value, 1.410038)
        assert gradient[{"n": 2}].to_list() == [0, 0]


def test_targets_and_weights_get_no_gradient():
    def loss(targets, weight):
        return losses.cross_entropy(LOGITS, targets, "c", weight, reduction="sum")

    for gradient in na.grad(loss, (0, 1))(LOGITS.softmax("c"), t([1.0, 2.0], "c")):
        assert not gradient.any()


X = rand(n=3, c=2)
W = rand(v=5, c=2)
BAD_VALUES = [
    (lambda y: losses.cross_entropy(X, y, "c"), [0, 1, 2], IndexError),
    (lambda y: losses.cross_entropy(X, y, "c"), [0, 1, -1], IndexError),
    (lambda y: losses.nll_loss(X, y, "c"), [0, 1, -1], IndexError),
    (lambda y: losses.multi_margin_loss(X, y, "c"), [0, 1, 2], IndexError),
    (
        lambda y: losses.multi_label_margin_loss(X, y.unsqueeze("k"), "c", label_axis="k"),
        [0, 1, 2],
        IndexError,
    ),
    (
        lambda y: losses.linear_cross_entropy_with_logits(X, W, None, "c", y, "v"),
        [0, 1, 5],
        IndexError,
    ),
    (
        lambda y: _adaptive(rand(n=3, c=3), y, rand(v=3, c=3), reduction="none"),
        [0, 1, 3],
        IndexError,
    ),
    (lambda p: losses.binary_cross_entropy(p, 1), [0, 1, 1.5], ValueError),
    (lambda v: losses.gaussian_nll_loss(t([0.0] * 3, "n"), 0, v), [0, 1, -1.0], ValueError),
    (lambda s: losses.hinge_embedding_loss(t([0.0] * 3, "n"), s), [1, -1, 0], ValueError),
    (lambda s: losses.soft_margin_loss(t([0.0] * 3, "n"), s), [1, -1, 0], ValueError),
    *(
        (
            lambda v, name=name: losses.ctc_loss(
                rand(n=3, t=2, c=2),
                "t",
                "c",
                **{"targets": t([1], "k"), name: v.unsqueeze("k") if name == "targets" else v},
                reduction="none",
            ),
            values,
            error,
        )
        for name, values, error in [
            ("targets", [1, 1, 2], IndexError),
            ("targets", [1, 1, 0], ValueError),
            ("input_lengths", [1, 2, 3], ValueError),
            ("target_lengths", [0, 1, -1], ValueError),
        ]
    ),
]


@pytest.mark.parametrize(("f", "values", "error"), BAD_VALUES)
def test_a_bad_value_raises_or_when_traced_gives_nan(f, values, error):
    with pytest.raises(error):
        f(t(values, "n"))
    assert jax.jit(f)(t(values, "n")).isnan().to_list() == [False, False, True]


def _adaptive_with(tails, cutoffs=(2,)):
    return losses.adaptive_log_softmax_with_loss(
        X, "c", [0, 1, 3], rand(head=3, c=2), None, tails, cutoffs, 4, div_value=0.6
    )


def _ctc_with(targets, **options):
    return losses.ctc_loss(rand(t=2, n=3, c=2), "t", "c", targets, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: losses.cross_entropy(X, LABELS, None), TypeError, "an axis name"),
        (lambda: losses.squared_error(X, None), TypeError, "got None"),
        (lambda: losses.poisson_nll_loss(X, None), TypeError, "needs targets"),
        (lambda: losses.soft_margin_loss(X, None), TypeError, "needs targets"),
        (lambda: losses.squared_error(na.Tensor(1j), 0), TypeError, "complex"),
        (lambda: losses.kl_div_loss(X, 0, reduction="batch_mean"), ValueError, "'batchmean'"),
        (
            lambda: losses.kl_div_loss(X, 0, reduction="batchmean", batch_axis="m"),
            AxisError,
            "kl_div_loss",
        ),
        (lambda: losses.categorical_accuracy(X, t([0, 2], "c"), "c"), ValueError, "between"),
        (lambda: losses.categorical_accuracy(X, LABELS, "c", ignore_index="0"), TypeError, "int"),
        (lambda: losses.categorical_accuracy(X, LABELS, "c") + 1, TypeError, "unsupported"),
        (lambda: _ctc_with([1, 1, 1]), TypeError, "a list of labels for each"),
        (lambda: _ctc_with([[1]] * 3, input_lengths=[2, 2]), AxisError, "input_lengths"),
        (lambda: _ctc_with([[1]] * 3, zero_infinity="no"), TypeError, "a bool"),
        (lambda: _adaptive_with([W]), ValueError, "a pair"),
        (lambda: _adaptive_with([], cutoffs=2), TypeError, "a list of ints"),
        (lambda: _adaptive_with([(X, rand(n=3, rare=2))]), AxisError, "an axis of the rows"),
        (lambda: losses.squared_error(rand(batch=2), rand(example=2)), AxisError, "cannot align"),
        (lambda: losses.squared_error(X, X, reduction="avg"), ValueError, "one of"),
        (lambda: losses.cross_entropy(X, LABELS, "c", mask=X > 0), AxisError, "a mask"),
        (lambda: losses.cross_entropy(X, rand(n=3), "c"), TypeError, "integers"),
        (lambda: losses.cross_entropy(X, LABELS, "c", rand(n=3)), AxisError, "no axis 'c'"),
        (lambda: losses.huber_loss(X, X, 0), ValueError, "positive"),
        (lambda: losses.multi_margin_loss(X, na.ones_like(X), "c"), ValueError, "one-hot"),
        (lambda: losses.multi_margin_loss(X, LABELS, "c", 3), ValueError, "1 or 2"),
        (lambda: losses.kl_div_loss(X, 0, reduction="batchmean"), ValueError, "batch_axis"),
        (lambda: losses.ctc_loss(rand(t=2, n=3, c=2), "t", "c", [[1]]), AxisError, "1 lists"),
        (
            lambda: losses.adaptive_log_softmax_with_loss(X, "c", [0] * 3, W, None, [], [3, 2], 5),
            ValueError,
            "rise",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_complex_error_has_a_real_size():
    error = losses.absolute_error(na.Tensor([3 + 4j], "n"), 0, weight=2, reduction="mean")
    assert (error.dtype, error.item()) == (np.float32, 5)


@pytest.mark.parametrize(("bias", "dtype"), [(rand(v=5), "float32"), (1.0, "bfloat16")])
def test_a_bias_promotes_alike_for_labels_and_probabilities(bias, dtype):
    x, w, labels = X.astype("bfloat16"), W.astype("bfloat16"), t([0, 4, 1], "n")
    for targets in (labels, labels.one_hot("v", 5)):
        assert losses.linear_cross_entropy_with_logits(x, w, bias, "c", targets, "v").dtype == dtype


def test_accuracy_adds_up(run):
    x = t([[1.0, 1], [0, 3], [NAN, 0], [2, 0]], "n c")
    labels = t([0, 0, 0, -100], "n")
    first = run(lambda y: losses.categorical_accuracy(x, y, "c"), labels)
    assert (int(first.correct), int(first.total)) == (1, 3)
    second = losses.masked_categorical_accuracy(x, x.isfinite() * 0.5, t([1, 0, 0, 1], "n"), "c")
    total = sum([first, second])
    assert (int(total.correct), int(total.total)) == (3, 5)
    close(total.accuracy, 0.6)


@pytest.mark.parametrize(("tokens", "vocab"), [(2048, 32768), (20480, 32768), (2048, 327680)])
def test_the_logits_are_never_held(tokens, vocab):
    def loss(x, w, bias, labels):
        return losses.linear_cross_entropy_with_logits(
            x, w, bias, "e", labels, "v", label_smoothing=0.1, reduction="mean"
        )

    args = jax.eval_shape(
        lambda: (
            na.zeros({"n": tokens, "e": 256}),
            na.zeros({"v": vocab, "e": 256}),
            na.zeros({"v": vocab}),
            na.zeros({"n": tokens}, dtype=int),
        )
    )
    assert temporary_bytes(na.grad(loss, (0, 1, 2)), *args) < 0.1 * 4 * tokens * vocab


def test_ctc_checks_the_labels_that_count_whatever_their_order():
    x = rand(t=4, a=2, b=2, c=3)
    labels = np.ones((2, 2, 2), int)
    labels[1, 1, 0] = 7
    targets = t(labels, "label b a")

    def loss(**options):
        return losses.ctc_loss(x, "t", "c", targets, **options).item()

    assert np.isfinite(loss(target_lengths=t([[2, 1], [2, 2]], "a b")))
    assert np.isfinite(loss(mask=t([False, True], "a")))
    for options in (
        {"target_lengths": t([[2, 2], [1, 2]], "a b")},
        {"mask": t([False, True], "b")},
    ):
        with pytest.raises(IndexError, match="7"):
            loss(**options)

"""Each kind of bad input is refused, eagerly and while tracing, with its cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError
from tests.helpers import INF, NAN, close, rand, t

X = na.full({"batch": 2, "embed": 3}, 777.0)


def z(**shape):
    return na.zeros(shape)


def attend(q, k, v=None, **options):
    v = k if v is None else v
    return na.attention(q, k, v, feature="d", query_axis="q", key_axis="k", **options)


def convolve(x, weight, op=na.conv, **options):
    return op(x, weight, "embed", "batch", "out", **options)


WEIGHT = z(out=4, batch=2, embed=2)

STATIC = [
    (lambda x: x + z(batch=2, embd=3), AxisError, r"\(batch=2, embed=3\) with \(batch=2, embd=3\)"),
    (lambda x: x + z(embd=3), AxisError, "Did you mean 'embed' for 'embd'"),
    (lambda x: x * z(embed=1), AxisError, "1 does not stretch"),
    (lambda x: x - z(embed=4), AxisError, "has 3 and 4"),
    (lambda x: np.ones(3) + x, AxisError, "no names"),
    (lambda x: jnp.ones(3) * x, AxisError, "no names"),
    (lambda x: x / np.ones(3), AxisError, "no names"),
    (lambda x: np.ones(3) == x, AxisError, "no names"),
    (lambda x: np.ones(3) @ x, TypeError, "needs a Tensor"),
    (lambda x: x + [1, 2, 3], TypeError, "Tensor or a scalar"),  # noqa: RUF005
    (lambda x: x + None, TypeError, "None"),
    (lambda x: na.exp(2.0), TypeError, "Tensor"),
    (lambda x: na.sum(x.array), AxisError, "no names"),
    (lambda x: x.sum("emebd"), AxisError, "sum found no axis 'emebd'.*Did you mean 'embed'"),
    (lambda x: x.sum(0), TypeError, "axis name"),
    (lambda x: x.sum("batch embed"), AxisError, "pass a tuple"),
    (lambda x: x.sum(["batch", "batch"]), AxisError, "twice"),
    (lambda x: x.rename("batch", "embed"), AxisError, "'embed' twice"),
    (lambda x: x.split("embed", {"batch": 3}), AxisError, "'batch' twice"),
    (lambda x: x.merge(["embed"], "batch"), AxisError, "'batch' twice"),
    (lambda x: x.unsqueeze("batch"), AxisError, "'batch' twice"),
    (lambda x: na.stack([x, x], "batch"), AxisError, "'batch' twice"),
    (lambda x: x.gather("embed", [0, 1], "batch"), AxisError, "'batch' twice"),
    (lambda x: x.scatter_add("embed", [0, 0, 0], "batch", 2), AxisError, "'batch' twice"),
    (lambda x: x.astype(int).one_hot("embed", 3), AxisError, "'embed' twice"),
    (lambda x: x.tensordot(x, "embed", "embed"), AxisError, "'batch' twice"),
    (lambda x: x.tensordot(z(a=2), "embed", "a"), AxisError, "cannot pair"),
    (lambda x: z(row=2, k=3).contract(z(m=3, col=2), "k"), AxisError, r"\(m=3.*\(row=2, k=3\)"),
    (lambda x: x @ x, AxisError, "they share 'batch', 'embed'"),
    (lambda x: x @ z(embd=3), AxisError, "share none. Did you mean"),
    (lambda x: x.pad("embed", -3, 1, mode="circular"), AxisError, "leaves nothing of 'embed'"),
    (lambda x: x.split("embed", {"a": 2, "b": -1}), AxisError, "multiply to 3"),
    (lambda x: x.reshape({"a": -1, "b": -1}), AxisError, "one extent of -1"),
    (lambda x: x.permute("embed"), AxisError, "Add 'batch'"),
    (lambda x: x.squeeze("batch"), AxisError, "not 1"),
    (lambda x: x.broadcast_to({"embed": 3}), AxisError, "not 'batch'"),
    (lambda x: na.concat([x, z(embed=3)], "embed"), AxisError, "same axes"),
    (lambda x: na.concat([x, z(batch=1, embed=3)], "embed"), AxisError, "same extent"),
    (lambda x: na.stack([], "n"), ValueError, "at least one"),
    (lambda x: x[0], TypeError, "mapping from names"),
    (lambda x: x[{"batch": 2}], IndexError, "beyond 'batch'"),
    (lambda x: x[{"batch": 0.0}], TypeError, "int"),
    (lambda x: x[{"batch": x > 0}], TypeError, "integers"),
    (lambda x: x.gather("embed", [3]), IndexError, "below 3"),
    (lambda x: x.narrow("embed", 2, 2), IndexError, "within the axis"),
    (lambda x: x.narrow("embed", 0, -1), ValueError, "at least 0"),
    (lambda x: x.at[{"embed": 0}].set(z(embed=3)), AxisError, "not 'embed'"),
    (lambda x: x.astype(int).at[...].set(0.5), TypeError, "cut a float"),
    (lambda x: x.pad("embed", 3, 0, mode="reflect"), AxisError, "at most 2"),
    (lambda x: x.pad("embed", 1, 0, mode="reflct"), ValueError, "Did you mean 'reflect'"),
    (lambda x: x.top_k("embed", 4), AxisError, "cannot take 4"),
    (lambda x: x[{"embed": slice(0)}].max("embed"), AxisError, "empty"),
    (lambda x: x.max("batch", "embed"), TypeError, "pass a tuple"),
    (lambda x: x.var("batch", "embed"), TypeError, "pass a tuple"),
    (lambda x: x.sum({"batch", "embed"}), TypeError, "sequence of names"),
    (lambda x: x.astype("uint8").clamp(0, 256), ValueError, "uint8 cannot hold"),
    (lambda x: x.astype("uint8").masked_fill(x > 0, -100), ValueError, "uint8 cannot hold"),
    (lambda x: x.astype("uint8").at[...].set(300), ValueError, "uint8 cannot hold"),
    (lambda x: x.astype(int).pad("embed", 1, 0, value=-INF), TypeError, "cut a float"),
    (lambda x: na.Tensor(x.array, {"a": 3, "b": 2}), AxisError, "same extent"),
    (lambda x: attend(z(q=2, d=3), z(k=2, d=3), bias=z(k=2) > 0), TypeError, "mask="),
    (lambda x: x.clamp(1, 0), ValueError, "min <= max"),
    (lambda x: x.clamp(NAN), ValueError, "a number"),
    (lambda x: x.maximum(0, ties="right"), ValueError, "one of"),
    (lambda x: x.astype(int) ** -1, ValueError, "negative power"),
    (lambda x: x.layer_norm("embed", z(embd=3)), AxisError, "weight.*Did you mean"),
    (lambda x: x.dropout(1.5, jax.random.key(0)), ValueError, "between 0 and 1"),
    (lambda x: x.dropout(0.5, 0), TypeError, "random key"),
    (lambda x: float(x), AxisError, "single value"),
    (lambda x: list(x), TypeError, "unstack"),
    (lambda x: attend(z(q=2, d=3), z(k=4, d=3), causal=True), AxisError, "needs an offset"),
    (lambda x: attend(z(q=2, d=3), z(k=2, d=3), offset=1), ValueError, "causal=True"),
    (lambda x: attend(z(q=2, d=3), z(k=2, d=4)), AxisError, "same extent"),
    (lambda x: attend(z(head=1, q=2, d=3), z(haed=1, k=2, d=3)), AxisError, "Did you mean"),
    (lambda x: attend(z(b=1, q=2, d=3), z(b=1, k=2, d=3), z(c=1, k=2)), AxisError, "no axis 'b'"),
    (lambda x: attend(z(q=2, d=3), z(k=2, d=3), mask=z(d=3)), AxisError, "a mask"),
    (lambda x: attend(z(q=2, d=3), z(k=2, d=3), dropout=0.1), TypeError, "random key"),
    (lambda x: x.leaky_relu(-0.1), ValueError, "negative_slope to be finite and at least 0"),
    (lambda x: x.prelu(z(embd=3)), AxisError, "weight.*Did you mean"),
    (lambda x: x.softplus(0), ValueError, "beta to be finite and positive"),
    (lambda x: x.elu(INF), ValueError, "alpha to be finite"),
    (lambda x: x.celu(0), ValueError, "not 0"),
    (lambda x: x.hardtanh(1, -1), ValueError, "min_val <= max_val"),
    (lambda x: x.hardshrink(-1), ValueError, "at least 0"),
    (lambda x: x.softshrink(NAN), ValueError, "lambd to be finite"),
    (lambda x: x.threshold(0, NAN), ValueError, "value to be finite"),
    (lambda x: x.glu("embed"), AxisError, "has to be even"),
    (lambda x: x.unfold("embed", "batch", 2), AxisError, "'batch' twice"),
    (lambda x: x.unfold("embed", "tap", 4), AxisError, "cannot fit a window"),
    (lambda x: x.unfold("embed", "tap", 2, 0), ValueError, "step to be at least 1"),
    (lambda x: x.fold("batch", "embed", 9), AxisError, "has 2 windows"),
    (lambda x: x.unfold2d("batch", "embed", na.Axis("p").of(5), 2), AxisError, "4 values, not 5"),
    (lambda x: x.unfold2d("embed", "embed", "p", 2), AxisError, "twice"),
    (lambda x: convolve(x, z(out=4, batch=3, embed=2)), AxisError, "to have the extent 3"),
    (lambda x: convolve(x, z(out=3, batch=1, embed=2), groups=2), AxisError, "divide 'out'"),
    (lambda x: convolve(x, z(out=4, batch=2, embd=2)), AxisError, "Did you mean"),
    (lambda x: convolve(x, WEIGHT.unsqueeze("layer")), AxisError, "na.vmap"),
    (lambda x: convolve(x.unsqueeze("out"), WEIGHT), AxisError, "'out' twice"),
    (lambda x: convolve(x, WEIGHT, bias=z(out=3)), AxisError, "same extent"),
    (lambda x: convolve(x, WEIGHT, dilation=3), AxisError, "spans 4"),
    (lambda x: convolve(x, WEIGHT, padding="full"), ValueError, "'valid' or 'same'"),
    (lambda x: convolve(x, WEIGHT, padding=-1), ValueError, "at least 0"),
    (lambda x: convolve(x, WEIGHT, stride={"embd": 2}), AxisError, "Did you mean 'embed'"),
    (lambda x: convolve(x, WEIGHT, na.conv2d), AxisError, "2 spatial axes"),
    (lambda x: convolve(x, WEIGHT, na.conv_transpose, output_padding=1), ValueError, "below"),
    (lambda x: convolve(x, WEIGHT, na.conv_transpose, padding=2), AxisError, "leaves nothing"),
    (lambda x: x.max_pool("embed", 2, padding=2), ValueError, "at most half"),
    (lambda x: x.max_pool("embed", (2, 2)), AxisError, "one kernel for each"),
    (lambda x: x.max_pool("embed", 2.0), TypeError, "an int"),
    (lambda x: x.max_pool((), 2), AxisError, "one or more spatial axes"),
    (lambda x: x.avg_pool("embed", 2, divisor_override=0), ValueError, "not 0"),
    (lambda x: x.adaptive_avg_pool("embed", 0), ValueError, "at least 1"),
    (lambda x: x.adaptive_max_pool3d("embed", 1), AxisError, "3 spatial axes"),
    (lambda x: x.max_unpool("embed", [0, 1], 6), AxisError, "needs 6 indices"),
    (lambda x: x.max_unpool("embed", [6] * 6, 6), IndexError, "below 6"),
    (lambda x: x.max_unpool("embed", x, 6), TypeError, "integers"),
    (lambda x: x.interpolate({"embed": 4}, "cubc"), ValueError, "Did you mean 'cubic'"),
    (lambda x: x.interpolate({"embed": 4}, antialias=True), ValueError, "only for 'linear'"),
    (lambda x: x.resample_bilinear("embed", 0), ValueError, "at least 1"),
    (lambda x: x.upsample_nearest("embed", 1.5), TypeError, "an int"),
    (lambda x: x.rms_norm("embed", eps=NAN), ValueError, "eps to be finite"),
    (lambda x: x.batch_norm(1, 0, z(embd=3), 1), AxisError, "mean.*Did you mean"),
    (lambda x: x.batch_norm(1, 0, 0, -1), ValueError, "var to be at least 0"),
    (lambda x: x.normalize("embed", NAN), ValueError, "a number"),
    (lambda x: x.cosine_similarity(z(batch=2), "embed"), AxisError, "no axis 'embed'"),
    (lambda x: x.cosine_similarity(x, "embed", 0), ValueError, "positive"),
    (lambda x: x.pairwise_distance(x, "embed", 0), ValueError, "p to be positive"),
    (lambda x: x.cdist(z(other=2, embed=4), "embed"), AxisError, "same extent"),
    (lambda x: x.cdist(x, "embed", -1), ValueError, "p to be positive"),
]


@pytest.mark.parametrize(("f", "error", "message"), STATIC)
def test_refused_before_any_array_work(run, f, error, message):
    with pytest.raises(error, match=message) as caught:
        run(f, X)
    assert "777" not in str(caught.value)


def test_an_axis_error_is_a_value_error():
    assert issubclass(AxisError, ValueError)


ROW = t([10.0, 20.0, 30.0])
INT_MIN = np.iinfo(np.int32).min


@pytest.mark.parametrize("bad", [5, 3, -1])
@pytest.mark.parametrize(
    ("f", "traced"),
    [
        (lambda i: ROW.gather("i", i), NAN),
        (lambda i: ROW.select("i", i), NAN),
        (lambda i: ROW.astype(int).gather("i", i), INT_MIN),
        (lambda i: ROW.astype(np.uint8).gather("i", i), 0),
        (lambda i: ROW.narrow("i", i, 1), [NAN]),
        (lambda i: i.one_hot("k", 3), [NAN] * 3),
        (lambda i: ROW.at[{"i": i}].set(0), [10, 20, NAN]),
        (lambda i: ROW.at[{"i": i}].add(1), [10, 20, NAN]),
        (lambda i: t([1.0]).scatter_add("i", i.unsqueeze("i"), "k", 3), [NAN] * 3),
        (lambda i: na.bincount(i, "k", 3), [INT_MIN] * 3),
        (lambda i: na.losses.cross_entropy(ROW, i, "i"), NAN),
    ],
)
def test_an_index_out_of_range_never_reaches_a_neighbour(f, traced, bad):
    with pytest.raises(IndexError):
        f(na.Tensor(bad))
    close(jax.jit(f)(na.Tensor(bad)), traced)


def test_a_traced_bad_label_spoils_the_gradient_too():
    gradient = jax.jit(na.grad(lambda x, label: na.losses.cross_entropy(x, label, "i")))
    close(gradient(ROW, na.Tensor(3)), [NAN] * 3)


def test_a_narrow_index_dtype_reaches_a_long_axis(run):
    close(run(lambda i: na.arange("v", 300).gather("v", i), t([255], dtype=np.uint8)), [255])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda: na.where(t([0, 2, 1]), ROW, 0), "0 and 1"),
        (lambda: ROW.masked_softmax("i", t([0.5, 1, 1])), "0 and 1"),
        (lambda: ROW.masked_mean(t([0, 0, 0])), "keeps nothing"),
        (lambda: t([NAN, INF]).argmin("i"), "no finite value"),
        (lambda: na.categorical(jax.random.key(0), t([0, NAN]), "i"), "NaN"),
        (lambda: na.bernoulli(jax.random.key(0), t([0.5, 2])), "between 0 and 1"),
    ],
)
def test_concrete_values_are_checked(f, message):
    with pytest.raises(ValueError, match=message):
        f()


def test_plain_vmap_over_a_named_axis_points_to_ours():
    with pytest.raises(AxisError, match="na.vmap"):
        jax.vmap(lambda x: x + 1)(rand(a=2, b=2))


def test_an_unnamed_leading_axis_points_to_tag():
    with pytest.raises(AxisError, match=r"tag\(\)"):
        rand(a=2, b=2).untag("a").sum("b")

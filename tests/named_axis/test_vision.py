"""What PyTorch has no counterpart of: other ranks, JAX's padding, dilated means, and errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import lax

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, close, rand, t

YX = ("y", "x")


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_coordinates_that_are_not_finite(mode):
    def sample(at):
        line = t([1.0, 2.0, 3.0], "t")
        return [
            line.grid_sample({"t": at}, mode, padding_mode=padding, align_corners=True)
            for padding in ("zeros", "border")
        ]

    zeros, border = jax.jit(sample)(t([NAN, -INF, INF, -1e30, 1e30, 0.0]))
    close(zeros, [NAN, 0, 0, 0, 0, 2])
    close(border, [NAN, 1, 3, 1, 3, 2])


def test_nearest_keeps_labels_as_integers():
    labels = t([[2**24 + 1, 7], [3, 4]], "y x")
    sampled = labels.grid_sample({"y": -0.5, "x": t([-0.5, 0.5, 3.0])}, "nearest")
    assert sampled.dtype == labels.dtype
    assert sampled.to_list() == [2**24 + 1, 7, 0]


def test_cubic_sampling_of_three_axes_is_that_of_each_in_turn():
    at = {"z": 0.3, "y": -0.9, "x": 0.55}
    expected = x = rand(z=3, c=2, y=4, x=5)
    for name, coordinate in at.items():
        expected = expected.grid_sample({name: coordinate}, "cubic")
    assert_close(x.grid_sample(at, "cubic"), expected, atol=1e-5)


def test_pixel_shuffles_with_a_factor_for_each_axis():
    x = rand(y=2, c=12, n=2, x=3)
    shuffled = x.pixel_shuffle("c", ("x", "y"), {"y": 2, "x": 3})
    blocks = x.to_numpy("c", "y", "x", "n").reshape(2, 3, 2, 2, 3, 2)
    close(shuffled, blocks.transpose(0, 3, 2, 4, 1, 5).reshape(2, 4, 9, 2), "c y x n")
    assert_close(shuffled.pixel_unshuffle("c", ("x", "y"), (3, 2)), x)


@pytest.mark.parametrize(
    ("sizes", "stride", "dilation", "groups"),
    [((3, 3), (2, 2), (1, 1), 1), ((2, 1), (2, 4), (1, 1), 1), ((4, 3), (3, 2), (1, 2), 2)],
)
def test_same_padding_at_a_stride_is_that_of_jax(sizes, stride, dilation, groups):
    def ours(x, w):
        x, w = na.Tensor(x, ("n", "c", *YX)), na.Tensor(w, ("o", "i", *YX))
        options = dict(stride=stride, padding="same", dilation=dilation, groups=groups)
        return x.conv(w, YX, "i", "o", channel="c", **options).array

    def theirs(x, w):
        options = dict(rhs_dilation=dilation, feature_group_count=groups)
        return lax.conv_general_dilated(x, w, stride, "SAME", **options)

    def with_gradients(f, *operands):
        y, pullback = jax.vjp(f, *operands)
        return y, *pullback(y)

    x, w = rand(n=2, c=2, y=7, x=8).array, rand(o=2, i=2 // groups, y=sizes[0], x=sizes[1]).array
    actual, expected = (jax.jit(with_gradients, static_argnums=0)(f, x, w) for f in (ours, theirs))
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("ours", "theirs"), [("zeros", "constant"), ("circular", "wrap")])
def test_a_layer_pads_each_input_by_its_own_extent(ours, theirs):
    options = dict(
        stride=2, padding="same", padding_mode=ours, weight_init=jax.nn.initializers.ones
    )
    layer = nn.Conv({"c": 1}, {"c": 1}, {"t": 3}, bias=False, **options, rngs=nnx.Rngs(0))
    for extent, widths in [(5, (1, 1)), (6, (0, 1))]:
        x = rand(c=1, t=extent)
        padded = np.pad(x.to_numpy()[0], widths, theirs)
        close(layer(x), [np.convolve(padded, np.ones(3), "valid")[::2]])


@pytest.mark.parametrize("size", [3, 130])  # The second is too large to unroll.
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_a_dilated_mean(size, count_include_pad):
    extent, padding = 2 * size + 2, size - 1
    x = rand(t=extent)
    options = dict(padding=padding, dilation=2, ceil_mode=True, count_include_pad=count_include_pad)
    y, pullback = jax.vjp(jax.jit(lambda x: x.avg_pool("t", size, 4, **options)), x)

    matrix = np.zeros((-(-(extent - 1) // 4) + 1, extent))
    margin = padding if count_include_pad else 0
    for window, row in enumerate(matrix):
        taps = 4 * window - padding + 2 * np.arange(size)
        counted = (taps >= -margin) & (taps < extent + margin)
        row[taps[(taps >= 0) & (taps < extent)]] = 1 / counted.sum()
    close(y, matrix @ x.to_numpy())
    close(pullback(y)[0], matrix.T @ y.to_numpy())


def attend(q, k, query_axis=YX, key_axis=YX, **options):
    return na.attention(q, k, k, feature="c", query_axis=query_axis, key_axis=key_axis, **options)


def test_segments_along_one_of_several_axes():
    x = rand(y=3, c=2, x=3)
    by_rows = attend(x, x, "x", "x")
    within_segments = attend(x, x, segments=na.arange("y", 3))
    assert within_segments.names == x.names
    assert_close(within_segments, by_rows)


def test_a_mask_on_axes_that_play_both_parts_is_about_the_keys():
    q, k = rand(c=2, y=2, x=2), rand(1, c=2, y=3, x=4)
    masked = attend(q, k, mask=t([True, True, False], "y"))
    assert_close(masked, attend(q, k[{"y": slice(2)}]))


IMAGE = na.ones({"n": 2, "c": 6, "y": 4, "x": 4})
THETA, MATRIX = na.ones({"row": 2, "col": 3}), ("row", "col")
POINTS = na.zeros({"p": 3})

ERRORS = [
    (lambda x: x.grid_sample(POINTS), TypeError, "along each axis by name"),
    (lambda x: x.grid_sample({}), AxisError, "one or more spatial axes"),
    (lambda x: x.grid_sample({"z": POINTS}), AxisError, "no axis 'z'"),
    (lambda x: x.grid_sample({"y": None}), TypeError, "got None"),
    (lambda x: x.grid_sample({"y": POINTS, "x": t([0.0])}), AxisError, "neither has all"),
    (lambda x: x.grid_sample({"y": POINTS.rename("p", "n")}), AxisError, "'n' needs the same"),
    (lambda x: x.grid_sample({"y": POINTS}, "area"), ValueError, "mode to be one of"),
    (lambda x: x.grid_sample({"y": POINTS}, padding_mode="reflect"), ValueError, "'reflection'"),
    (lambda x: x.grid_sample({"y": POINTS.astype(jnp.complex64)}), TypeError, "complex"),
    (lambda x: na.affine_grid(THETA, MATRIX[::-1], {"y": 2, "x": 2}), AxisError, "extents 2 and 3"),
    (lambda x: na.affine_grid(THETA, MATRIX, x.shape), AxisError, "only the axes to sample"),
    (lambda x: na.affine_grid(THETA, "row", {"y": 2}), AxisError, "the pair"),
    (lambda x: x.pixel_shuffle("c", YX, 2), AxisError, "'c' to be a multiple of 4"),
    (lambda x: x.pixel_shuffle("y", YX, 2), AxisError, "'y' twice"),
    (lambda x: x.pixel_unshuffle("c", YX, 3), AxisError, "'y' to be a multiple of 3"),
    (lambda x: x.pixel_unshuffle("c", (), 2), AxisError, "one or more spatial axes"),
    (lambda x: x.lp_pool(YX, 0, 2), ValueError, "p to be finite and not 0"),
    (lambda x: x.local_response_norm("c", 0), ValueError, "size to be at least 1"),
    (lambda x: x.avg_pool(YX, 2, padding=2, dilation=2), ValueError, "at most half"),
    (lambda x: x.interpolate(), TypeError, "either a shape or a scale_factor"),
    (lambda x: x.interpolate({"y": 2}, scale_factor={"x": 2}), TypeError, "not both"),
    (lambda x: x.interpolate(scale_factor=2), TypeError, "to name its axes"),
    (lambda x: x.interpolate(scale_factor={"y": -1}), ValueError, "finite and positive"),
    (lambda x: x.interpolate(scale_factor={"y": 0.1}), AxisError, "leaves nothing of 'y'"),
    (lambda x: x.interpolate(scale_factor={"y": jnp.ones(())}), TypeError, "a Python number"),
    (lambda x: attend(x, x, key_axis=("x", "y")), AxisError, "in one order"),
    (lambda x: attend(x, x, key_axis="x"), AxisError, "on q alone"),
    (lambda x: attend(x, x, query_axis=()), AxisError, "one or more names"),
    (lambda x: attend(x, x, bias=na.ones({"y": 2, "x": 8})), AxisError, "'y' needs the same"),
]


@pytest.mark.parametrize(("call", "error", "message"), ERRORS)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(IMAGE)

"""The text and the card, treescope, plots and xarray."""

import base64
import html
import io
import itertools
import re
import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import treescope
import xarray
from flax import nnx
from matplotlib.figure import Figure
from matplotlib.image import imread

import named_axis as na
from named_axis import AxisError, nn
from tests.helpers import INF, NAN, close, rand, t


def words(x):
    """The text of a card, with one space for any run of markup."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", x.to_html())).split())


def images(x):
    encoded = re.findall('base64,([^"]*)', x._repr_html_())
    return np.stack([(imread(io.BytesIO(base64.b64decode(png))) * 255).round() for png in encoded])


def pixels(x):
    (image,) = images(x)
    return image[..., :3]


def photos(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def stored(values, names, order):
    return na.Tensor(values.transpose([names.index(name) for name in order]), order)


def test_a_small_tensor_is_a_table_under_its_statistics():
    assert words(t([[1, NAN], [-INF, 4]], "a b")) == (
        "Tensor a= 2 b= 2 float32 cpu:0 min 1 mean 2.5 max 4 NaN 1 inf 1 "
        "first NaN at a=0, b=1 first inf at a=1, b=0 b a 0 1 0 1 nan 1 -inf 4"
    ).replace("cpu:0", f"{jax.default_backend()}:0")


@pytest.mark.parametrize(
    ("x", "shown"),
    [
        (na.zeros({"a": 0, "b": 99}), "empty"),
        (t([True, False]), "mean 0.5 max 1 NaN 0 inf 0 i 0 1 True False"),
        (t([1.5], dtype=jnp.bfloat16), "max 1.5"),
        (t([3 + 4j]), "magnitude: min 5"),
        (t([2**31 - 1]), "max 2147483647"),
        (t([3e38] * 40), "mean 3e+38"),
        (t([NAN] * 40), "NaN 40"),
        (na.Tensor(2.5), "inf 0 2.5"),
        (na.Tensor(jax.random.key(0)), "random keys"),
        (jax.eval_shape(na.relu, t([1.0])), "abstract"),
        (jax.tree.map(lambda _: None, t([1.0])), "None"),
        (rand(a=2, b=1, c=30, d=30), "at a=0"),
        (rand(a=2, b=2).untag("a"), "?= 2"),
    ],
)
def test_any_tensor_has_a_card(x, shown):
    assert shown in words(x)


def test_a_traced_tensor_has_a_card():
    seen = []
    jax.jit(lambda x: seen.append(words(x)))(t([1.0]))
    assert seen == ["Tensor i= 1 float32 traced"]


def test_the_heat_map_puts_values_where_they_are():
    values = np.zeros((20, 30))
    values[2, 5], values[3, 6], values[4, 7], values[5, 8] = 1, -1, NAN, INF
    image = pixels(t(values, "y x"))
    assert image.shape == (20, 30, 3)
    colours = [bytes(image[2 + i, 5 + i].astype(np.uint8)).hex() for i in range(5)]
    assert colours == ["b3261e", "1f5aa6", "ff00ff", "00e000", "f2f2f2"]


@pytest.mark.parametrize("shape", [dict(a=256, b=256), dict(a=1500, b=2001), dict(a=3_000_000)])
def test_a_card_stays_small_and_hides_no_nan(shape):
    values = rand(**shape).to_numpy()
    values.flat[-1] = NAN
    x = na.Tensor(values, shape)
    assert len(x.to_html()) < 100_000
    assert f"mean {np.nanmean(values, dtype=float):.4g}" in words(x)
    assert pixels(x)[-1, -1].tolist() == [255, 0, 255]


def test_the_card_shows_the_slice_with_the_first_nan():
    values = np.zeros((3, 5, 300, 300), np.float32)
    values[0, 1, 2, 3], values[2, 3, 40, 60], values[2, 4, 0, 0] = -INF, NAN, NAN
    x = t(values, "layer head q k")
    assert "first NaN at layer=2, head=3, q=40, k=60 first inf at layer=0, head=1," in words(x)
    assert "at layer=2, head=3 means" in words(x)
    assert pixels(x)[20, 30].tolist() == [255, 0, 255]
    assert pixels(x[{"layer": 0}])[1, 1].tolist() == [0, 224, 0]


def test_a_batch_of_images_is_a_strip_in_any_stored_order():
    values, names = photos(4, 9, 14, 3), ("batch", "y", "x", "channel")
    for order in itertools.permutations(names):
        np.testing.assert_array_equal(images(stored(values, names, order)), values)


@pytest.mark.parametrize(
    ("names", "channels", "convert", "scale"),
    [
        ("height width rgb", 3, lambda x: x / 255, "RGB, 0 to 1"),
        ("H W C", 3, lambda x: x.astype(np.int32), "RGB, 0 to 255"),
        ("i j colour", 3, lambda x: x / 51 - 2, "RGB, -2 to 3"),
        ("y x channel", 4, lambda x: x, "RGBA, 0 to 255"),
        ("y x rgba", 4, lambda x: x / 255, "RGBA, 0 to 1"),
    ],
)
def test_an_image_has_its_colours(names, channels, convert, scale):
    values = photos(20, 30, channels)
    x = na.Tensor(convert(values), names.split())
    np.testing.assert_array_equal(images(x), [values])
    assert scale in words(x)


@pytest.mark.parametrize(
    "shape",
    [
        dict(batch=3, y=20, x=20),
        dict(batch=8, channel=3, time=50),
        dict(channel=4, y=20, x=20),
        dict(a=20, b=20, c=3),
    ],
)
def test_other_tensors_are_not_taken_for_images(shape):
    assert 'alt="Heat map"' in na.zeros(shape).to_html()


def test_a_strip_includes_the_image_with_the_first_nan():
    values = photos(2, 21, 6, 7, 3)
    floats = values / 255
    floats[1, 19, 2, 3, 1] = NAN
    values[1, 19, 2, 3] = 255, 0, 255
    x = t(floats, "view batch y x channel")
    np.testing.assert_array_equal(images(x), values[1, 13:])
    assert "13 14 15 16 17 18 19 20 batch" in words(x)
    assert words(x).endswith("at view=1")


@pytest.mark.parametrize("shape", [(1, 147, 147, 3), (1, 1024, 1536, 4), (40, 104, 104, 3)])
def test_a_card_of_noisy_images_stays_small(shape):
    assert len(na.Tensor(photos(*shape), ("batch", "y", "x", "channel")).to_html()) < 100_000


def test_a_large_image_shows_the_means_of_blocks():
    values = photos(100, 100, 3)
    x = na.Tensor(values.repeat(3, 0).repeat(3, 1), ("y", "x", "channel"))
    np.testing.assert_array_equal(pixels(x), values)


def test_names_stay_text_beside_images_and_positions():
    x = na.full({"<a>": 2, "<u>": 2, "y": 9, "x": 9, "channel": 3}, NAN)
    assert not re.search("<[au]>", x.to_html())
    assert "first NaN at <a>=0, <u>=0" in words(x)


@pytest.mark.parametrize(
    ("x", "start"),
    [
        (t([1.0, 2.0]), "Tensor(i=2; float32) [1., 2.]"),
        (t([NAN, INF, -INF]), "Tensor(i=3; float32; 1 NaN, 2 inf) ["),
        (t([0] * 500 + [NAN] + [0] * 500, dtype=jnp.bfloat16), "Tensor(i=1001; bfloat16; 1 NaN) ["),
        (t([complex(INF, NAN), complex(0, INF)]), "Tensor(i=2; complex64; 1 NaN, 1 inf) ["),
        (na.Tensor(INF).with_grad(), "Tensor(float32; requires grad; 1 inf) inf"),
        (na.zeros({"i": 0}), "Tensor(i=0; float32) []"),
    ],
)
def test_the_text_counts_what_is_not_finite(x, start):
    assert repr(x).startswith(start)


def test_the_text_of_a_tracer_counts_nothing():
    seen = []
    jax.jit(lambda x: seen.append(repr(x)))(t([NAN]))
    assert seen == ["Tensor(i=1; float32) traced"]


def test_the_text_stays_short():
    assert len(repr(na.zeros(dict.fromkeys("abcdefgh", 5)))) < 200


def test_an_unknown_theme_is_refused():
    with pytest.raises(ValueError, match="'light', 'dark'"):
        t([1]).to_html("sepia")


@pytest.mark.parametrize("autovisualizer", [None, treescope.ArrayAutovisualizer()])
def test_treescope_shows_the_names_in_a_model(autovisualizer):
    layer = nn.Linear({"embed": 40}, {"<i>": 3}, rngs=nnx.Rngs(0))
    with treescope.active_autovisualizer.set_scoped(autovisualizer):
        page = treescope.render_to_html([layer, nnx.eval_shape(lambda: layer)], compressed=False)
    assert "Tensor(&lt;i&gt;=3, embed=40; float32)" in html.unescape(page).replace(
        "<i>", "&lt;i&gt;"
    )


def test_treescope_draws_an_array_by_name():
    figure = treescope.render_array(rand(a=2, b=3), rows=["b"], columns=["a"])
    assert "b:3" in treescope.render_to_html(figure, compressed=False).replace(" ", "")


def test_a_plot_goes_by_name():
    x, (image, lines, curve) = rand(a=3, b=3), Figure().subplots(3)
    x.plot(x="a", y="b", ax=image)
    np.testing.assert_array_equal(image.images[0].get_array(), x.to_numpy("b", "a"))
    assert (image.get_xlabel(), image.get_ylabel()) == ("a", "b")
    x.with_grad().plot("a", ax=lines)
    np.testing.assert_array_equal([line.get_ydata() for line in lines.lines], x.to_numpy("b", "a"))
    t([4, 9], "$\\$").plot(t([2, 3], "$\\$"), ax=curve).figure.savefig(io.BytesIO())
    assert curve.lines[0].get_xydata().tolist() == [[2, 4], [3, 9]]


def test_a_plot_needs_one_or_two_known_axes():
    with pytest.raises(AxisError, match="one or two axes"):
        rand(a=2, b=2, c=2).plot()
    with pytest.raises(AxisError, match="Did you mean 'time'"):
        rand(time=2).plot("tme")


@pytest.fixture
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("_figures")
def test_panels_go_by_name():
    x = rand(k=4, head=2, q=3, layer=1)
    grid = x.plot(x="k", row="layer", col="head")
    assert grid.axs.shape == (1, 2)
    for ax, expected in zip(grid.axs[0], x.to_numpy("layer", "head", "q", "k")[0], strict=True):
        np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], expected)
    ax = x.plot(y="q", row="head", col="layer").axs[1, 0]
    np.testing.assert_array_equal(
        ax.images[0].get_array(), x.to_numpy("head", "layer", "q", "k")[1, 0]
    )
    assert ax.yaxis_inverted()


@pytest.mark.usefixtures("_figures")
def test_panels_take_coordinates_and_any_name():
    grid = na.Tensor([[4, 9], [1, 0]], ("$\\$", "$^$")).plot(t([2, 3], "$^$"), col="$\\$")
    grid.fig.savefig(io.BytesIO())
    assert grid.axs[0, 1].lines[0].get_xydata().tolist() == [[2, 1], [3, 0]]


@pytest.mark.usefixtures("_figures")
@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x / 255, lambda x: x / 51 - 2])
def test_a_plot_draws_colour(convert):
    values = photos(2, 4, 5, 3)
    values[0, 0, 0] = 0, 255, 0
    x = stored(convert(values), ("n", "i", "j", "band"), ("band", "j", "n", "i"))
    ax = Figure().subplots()
    assert x[{"n": 0}].plot("j", rgb="band", ax=ax) is ax
    panels = x.plot(y="i", col="n", rgb="band").axs[0]
    drawn = [each.images[0].get_array()[..., :3] for each in (ax, *panels)]
    np.testing.assert_allclose(drawn, values[[0, 0, 1]] / 255, atol=1e-6)


def drawn_colours(x, **options):
    """The colour on the canvas in the middle of each image, alone and then in panels."""
    alone = x.plot(rgb="channel", ax=plt.figure().subplots(), **options)
    grid = na.stack([x, x], "batch").plot(col="batch", rgb="channel", **options)
    found = []
    for ax in (alone, *grid.axs.flat):
        ax.figure.canvas.draw()
        across, up = ax.transData.transform((1, 1)).astype(int)
        found.append(np.asarray(ax.figure.canvas.buffer_rgba())[-up, across, :3])
    return np.array(found, int)


@pytest.mark.usefixtures("_figures")
@pytest.mark.parametrize(
    ("rest", "middle", "options", "expected"),
    [
        (1.0, 1.0, {}, 255),
        (0.0, 0.0, {}, 0),
        (np.uint8(255), 255, {}, 255),
        (0.6, 0.4, {}, 102),
        (0.6, 0.4, dict(vmin=0, vmax=1), 102),
        (0.6, 0.4, dict(vmax=0.5), 204),
        (0.4, 0.6, dict(robust=True), 255),
        (1.0, [1, NAN, 1], {}, (255, 0, 255)),
        (1.0, [1, 1, -INF], {}, (0, 224, 0)),
    ],
)
def test_colours_are_drawn_as_they_are(rest, middle, options, expected):
    values = np.full((3, 3, 3), rest)
    values[:, 1, 1] = middle
    found = drawn_colours(na.Tensor(values, ("channel", "y", "x")), **options)
    assert np.abs(found - expected).max() <= 1


def test_a_colour_plot_is_upright_in_any_stored_order():
    ax = na.zeros(dict(width=2, rgb=3, height=2)).plot(rgb="rgb", ax=Figure().subplots())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("width", "height")


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (dict(col="bach"), AxisError, "Did you mean 'batch'"),
        (dict(col="batch", x="batch"), AxisError, "batch"),
        (dict(col="batch"), AxisError, "one or two axes"),
        (dict(col="batch", rgb="y"), AxisError, "3 or 4 positions"),
        (dict(rgb="channel"), AxisError, "two axes for a colour image"),
        (dict(col="batch", rgb="channel", ax=object()), ValueError, "new figure"),
        (dict(col="batch", rgb="channel", x=t([0, 1], "x")), TypeError, "axis name"),
        (dict(col=0), TypeError, "name"),
    ],
)
def test_panels_and_colour_need_axes_that_suit(arguments, error, cause):
    with pytest.raises(error, match=cause):
        na.zeros(dict(batch=2, y=2, x=2, channel=3)).plot(**arguments)


def test_xarray_both_ways():
    x = rand(a=2, b=3)
    xarray.testing.assert_identical(x.to_xarray(), xarray.DataArray(x.to_numpy(), dims=("a", "b")))
    close(na.from_xarray(x.to_xarray().T), x.to_numpy(), "a b")
    close(na.from_xarray(x.to_xarray().to_dataset(name="x"))["x"], x.to_numpy(), "a b")


def test_a_missing_optional_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match="pip install xarray"):
        t([1]).to_xarray()

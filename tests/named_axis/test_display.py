"""The text and the card, treescope, plots and xarray."""

import base64
import html
import io
import re
import sys

import jax
import jax.numpy as jnp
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


def pixels(x):
    encoded = re.search('base64,([^"]*)', x._repr_html_())[1]
    return (imread(io.BytesIO(base64.b64decode(encoded)))[..., :3] * 255).round()


def test_a_small_tensor_is_a_table_under_its_statistics():
    assert words(t([[1, NAN], [-INF, 4]], "a b")) == (
        "Tensor a= 2 b= 2 float32 cpu:0 min 1 mean 2.5 max 4 NaN 1 inf 1 b a 0 1 0 1 nan 1 -inf 4"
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


def test_xarray_both_ways():
    x = rand(a=2, b=3)
    xarray.testing.assert_identical(x.to_xarray(), xarray.DataArray(x.to_numpy(), dims=("a", "b")))
    close(na.from_xarray(x.to_xarray().T), x.to_numpy(), "a b")
    with pytest.raises(TypeError, match="one variable"):
        na.from_xarray(x.to_xarray().to_dataset(name="x"))


def test_a_missing_optional_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ModuleNotFoundError, match="pip install xarray"):
        t([1]).to_xarray()

"""What users of Flax try first: its tables, serialization, metadata and stock layers."""

import re
from functools import partial

import jax
import numpy as np
import optax
import pytest
from flax import nnx, serialization

import named_axis as na
from named_axis import nn
from named_axis.testing import assert_close
from tests.helpers import close, python, rand

E = {"e": 4}
X = rand(t=3, e=4)


def linear(rngs=None, **options):
    return nn.Linear(E, E, **options, rngs=rngs or nnx.Rngs(0))


@pytest.mark.parametrize(
    ("make", "args", "options"),
    [
        (linear, [X], {}),
        (partial(nn.Bilinear, E, E, {"o": 2}), [X, X], {}),
        (partial(nn.LSTM, E, {"h": 2}, axis="t"), [X], {}),
        (partial(nn.TransformerEncoderLayer, E, 2, 4, axis="t"), [X], {"causal": True}),
        (partial(nn.Stack, linear, {"layer": 2}), [X], {}),
    ],
)
def test_tabulate_shows_names_and_leaves_the_class_whole(make, args, options):
    model = make(rngs=nnx.Rngs(0))
    console = {"force_terminal": False, "width": 300}
    members = {type(node): set(vars(type(node))) for _, node in nnx.iter_graph(model)}
    table = nnx.tabulate(model, *args, **options, console_kwargs=console)
    # Flax copies inherited methods into each class, which would break nnx.capture in later tests.
    for cls, before in members.items():
        for name in set(vars(cls)) - before:
            delattr(cls, name)
    assert "float32(t=3, e=4)" in table
    assert "read_" not in table
    jax.eval_shape(lambda: make(rngs=nnx.Rngs(0))(*args, **options))


def test_serialization_aligns_by_name():
    saved = {"w": rand(i=2, j=2), "step": rand(), "half": X.astype("bfloat16")}
    target = jax.eval_shape(lambda: {**saved, "w": saved["w"].transpose()})
    restored = serialization.from_bytes(target, serialization.to_bytes(saved))
    assert restored["w"].names == ("j", "i")
    assert restored["half"].dtype == "bfloat16"
    assert_close(restored, saved, rtol=0, atol=0)


@pytest.mark.parametrize("saved", [rand(i=2, k=2), rand(i=2, j=3), np.ones((2, 2)), {"a": 1}])
def test_serialization_refuses_what_it_cannot_align(saved):
    with pytest.raises(na.AxisError, match=r"flax.serialization at \./w"):
        serialization.from_bytes({"w": rand(i=2, j=2)}, serialization.to_bytes({"w": saved}))


@pytest.mark.parametrize("imports", ["named_axis, flax", "flax, named_axis"])
def test_serialization_needs_no_order_of_imports(imports):
    python("-c", f"import {imports}; assert flax.serialization.is_serializable(named_axis.Tensor)")


@pytest.mark.parametrize(
    "make",
    [
        linear,
        partial(nn.Embedding, {"v": 4}, E, padding_idx=1),
        partial(nn.Conv, E, E, {"t": 1}, groups=2),
        partial(nn.MultiheadAttention, E, 2, axis="t"),
        partial(nn.LayerNorm, E),
    ],
)
def test_an_initialisers_metadata_reaches_the_variable(make):
    init = nnx.initializers.normal()
    tagged = make(weight_init=nnx.with_metadata(init, tag="a"), rngs=nnx.Rngs(0))
    plain = make(weight_init=init, rngs=nnx.Rngs(0))
    pairs = zip(*(nnx.to_flat_state(nnx.state(m, nnx.Param)) for m in (tagged, plain)), strict=True)
    for (path, ours), (_, theirs) in pairs:
        assert ours.get_metadata().get("tag") == ("a" if "weight" in path[-1] else None)
        assert_close(ours.tensor, theirs.tensor, rtol=0, atol=0)


def test_a_sharding_for_more_axes_than_the_initialiser_sees():
    with pytest.raises(ValueError, match=r"the initialiser sees, \(4, 4\)"):
        linear(weight_init=nnx.with_partitioning(nnx.initializers.ones, (None, None, "model")))


@pytest.mark.parametrize("stock", [nnx.LayerNorm, partial(nnx.Linear, 4)])
@pytest.mark.parametrize("transform", [lambda f: f, nnx.jit], ids=["eager", "jit"])
def test_a_stock_layer_refuses_a_tensor(stock, transform):
    layer, x = stock(4, rngs=nnx.Rngs(0)), rand(e=4, t=4)
    call = transform(lambda layer, x: layer(x))
    with pytest.raises(TypeError, match=r"nn\.Named"):
        call(layer, x)
    close(call(nn.Named(layer, "e", "e"), x), layer(x.to_array("t", "e")), "t e")


def message_for(variable, name):
    with pytest.raises(AttributeError) as caught:
        getattr(variable, name)
    return str(caught.value)


def test_a_variable_points_to_its_tensor():
    weight = nn.Param(X)
    for name in ("names", "plot", "norm"):
        (spelling,) = re.findall("`(.*?)`", message_for(weight, name))
        assert spelling == f"variable.tensor.{name}"
    assert "variable.tensor, use `x.to_numpy" in message_for(weight, "numpy")
    assert "nnx.grad" in message_for(weight, "grad")
    assert "tensor" not in message_for(weight, "nothing")
    assert weight.shape == (3, 4)


def test_an_ensemble_from_nnx_vmap():
    ensemble = nnx.vmap(lambda key: linear(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 2))
    with pytest.raises(na.AxisError, match=r"no name, as after nnx.vmap.*tag\('ee'\)") as caught:
        na.vmap(lambda layer: layer(X), "ee")(ensemble)
    assert "Did you mean" not in str(caught.value)
    assert ensemble.bias.tensor.tag("ee").shape == {"ee": 2, "e": 4}
    assert nnx.vmap(lambda layer: layer(X))(ensemble).tag("ee").shape == {"ee": 2, **X.shape}


DERIVATIVES = {
    "grad": lambda f: na.grad(f)(X),
    "vjp": lambda f: na.vjp(f, X),
    "jvp": lambda f: na.jvp(f, (X,), (X,)),
    "jacobian": lambda f: na.jacobian(f)(X),
    "nested": lambda f: na.grad(lambda x: na.cond(True, f, f, x))(X),
}


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_a_derivative_through_dropout_that_it_closes_over(derivative):
    model = nn.Dropout(0.5, rngs=nnx.Rngs(0))
    with pytest.raises(Exception, match="closes over") as caught:
        derivative(lambda x: model(x).sum())
    assert "".join(caught.value.__notes__).count("closes over") == 1
    derivative(lambda x: nnx.clone(model)(x).sum())


def test_the_advice_for_a_gradient_by_the_input():
    model = nn.Dropout(0.5, rngs=nnx.Rngs(0))
    twin = nnx.clone(model)
    with pytest.raises(Exception, match="closes over") as caught:
        na.grad(lambda x: model(x).sum())(X)
    spelling = re.search("`(nnx.grad.*?)`", "".join(caught.value.__notes__))[1]
    for _ in range(2):  # The stream advances.
        assert_close(eval(spelling, dict(nnx=nnx, x=X, model=model)), twin(na.ones_like(X)))


def test_adafactor_factors_each_head():
    attend = nn.MultiheadAttention({"e": 8}, 2, axis="t", bias=False, rngs=nnx.Rngs(0))
    tx = optax.adafactor(0.1, min_dim_size_to_factor=attend.head_dim)
    optimizer = nnx.Optimizer(attend, tx, wrt=nnx.Param)
    moments = optimizer.opt_state[0]
    assert moments.v_row["in_proj_weight"].shape == (3, 2, 4)
    assert moments.v_col["in_proj_weight"].shape == (3, 2, 8)

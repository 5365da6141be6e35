"""``weight_init=`` and ``bias_init=``."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.nn import initializers

import named_axis as na
from named_axis import nn

IN, OUT, KERNEL = {"a": 4, "b": 8}, {"a": 6, "d": 16}, {"y": 3, "x": 2}
CHANNELS = {"c": 32}, {"c": 96}

# A layer, and the (fan in, fan out) of some of its weights.
FANS = [
    (partial(nn.Linear, IN, OUT), {"weight": (32, 96)}),
    (partial(nn.Bilinear, {"a": 4}, {"a": 8}, OUT), {"weight": (32, 96)}),
    (partial(nn.Embedding, {"v": 32}, OUT), {"weight": (32, 96)}),
    (partial(nn.Conv, *CHANNELS, KERNEL, groups=2), {"weight": (16 * 6, 48 * 6)}),
    (partial(nn.ConvTranspose, *CHANNELS, KERNEL, groups=2), {"weight": (16 * 6, 48 * 6)}),
    (
        partial(nn.MultiheadAttention, OUT, 4, axis="t"),
        {"in_proj_weight": (96, 96), "out_proj.weight": (96, 96)},
    ),
    (
        partial(nn.TransformerEncoderLayer, OUT, 3, 32, axis="t", kv_heads=1),
        {"self_attn.k_proj_weight": (96, 32), "linear1.weight": (96, 32)},
    ),
    (
        partial(nn.LSTM, IN, OUT, axis="t"),
        {"weight_ih_l0": (32, 96), "weight_hh_l0": (96, 96)},
    ),
    (partial(nn.LSTMCell, IN, OUT), {"weight_ih": (32, 96), "weight_hh": (96, 96)}),
    (
        partial(nn.Transformer, OUT, 3, 32, axis="t", num_encoder_layers=1, num_decoder_layers=1),
        {"decoder.layers.0.multihead_attn.in_proj_weight": (96, 96)},
    ),
    (partial(nn.RNN, IN, OUT, axis="t"), {"weight_ih_l0": (32, 96)}),
    (
        partial(nn.AdaptiveLogSoftmaxWithLoss, {"c": 32}, {"v": 99}, [95], head_bias=True),
        {"head.weight": (32, 96)},
    ),
]


def name(value):
    return value.func.__name__ if isinstance(value, partial) else ""


@pytest.mark.parametrize(("make", "fans"), FANS, ids=name)
def test_the_variance_follows_from_the_fans(make, fans):
    for side, mode in enumerate(("fan_in", "fan_out")):
        init = initializers.variance_scaling(1, mode, "uniform")
        state = nn.torch_state_dict(make(weight_init=init, rngs=nnx.Rngs(0)))
        for key, fan in fans.items():
            assert state[key].var() * fan[side] == pytest.approx(1, rel=0.06), (key, mode)


@pytest.mark.parametrize(
    "make", [make for make, _ in FANS if make.func is not nn.Embedding], ids=name
)
def test_bias_init_fills_every_bias_outside_a_norm(make):
    layer = make(
        weight_init=initializers.ones, bias_init=initializers.constant(3), rngs=nnx.Rngs(0)
    )
    state = nn.torch_state_dict(layer)
    biases = [value for key, value in state.items() if "bias" in key and "norm" not in key]
    assert {float(each) for bias in biases for each in bias} == {3}


def test_each_gate_is_a_matrix_of_its_own():
    init = initializers.orthogonal()
    layer = nn.GRU({"c": 4}, {"c": 4}, axis="t", weight_init=init, rngs=nnx.Rngs(0))
    gates = layer.weight_hh_l0.tensor.to_numpy("gate", "c", "c_in")
    np.testing.assert_allclose(gates @ gates.transpose(0, 2, 1), [np.eye(4)] * 3, atol=1e-5)
    assert not np.allclose(gates[0], gates[1])


def test_an_initialiser_sees_the_layout_of_a_flax_kernel():
    def counting(key, shape, dtype):
        return jnp.arange(np.prod(shape), dtype=dtype).reshape(shape)

    layer = nn.Conv({"i": 4}, {"o": 4}, {"t": 2}, groups=2, weight_init=counting, rngs=nnx.Rngs(0))
    group = np.arange(8).reshape(2, 2, 2)
    np.testing.assert_array_equal(layer.weight.tensor.to_numpy("t", "i", "o"), np.tile(group, 2))


def test_a_norm_needs_rngs_only_for_a_random_initialiser():
    shape = {"c": 4}
    weight = dict(weight_init=initializers.constant(2))
    both = dict(weight, bias_init=initializers.constant(3))
    for layer in (nn.RMSNorm(shape, **weight), nn.PReLU(shape, **weight)):
        assert layer.weight.tensor.to_list() == [2] * 4
    for layer in (
        nn.LayerNorm(shape, **both),
        nn.BatchNorm(shape, **both),
        nn.GroupNorm(shape, 2, over="t", **both),
        nn.InstanceNorm(shape, over="t", affine=True, **both),
    ):
        assert (layer.weight.tensor.to_list(), layer.bias.tensor.to_list()) == ([2] * 4, [3] * 4)
    random = partial(nn.LayerNorm, shape, weight_init=initializers.normal())
    assert len(set(random(rngs=nnx.Rngs(0)).weight.tensor.to_list())) == 4
    with pytest.raises(TypeError, match=r"needs rngs=nnx.Rngs\(seed\)"):
        random()


def test_what_is_not_an_initialiser_is_refused():
    make = partial(nn.Linear, IN, OUT, rngs=nnx.Rngs(0))
    with pytest.raises(TypeError, match="function of a key"):
        make(bias_init=0)
    with pytest.raises(ValueError, match=r"he_normal\(\)"):
        make(weight_init=initializers.he_normal)
    for by_name in (na.zeros, na.normal):
        with pytest.raises(TypeError, match=f"Linear needs an init.*calling {by_name.__name__}"):
            make(weight_init=by_name)


def test_the_roles_of_a_weights_axes_are_checked():
    make = partial(nn.Layer().initial_value, IN, None, None, default=0)
    with pytest.raises(na.AxisError, match="Layer found no axis 'c'"):
        make(inputs="c")
    with pytest.raises(na.AxisError, match="'a' twice"):
        make(inputs="a", kernel="a")
    with pytest.raises(TypeError, match="needs inputs="):
        make(kernel="a")

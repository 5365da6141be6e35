"""A state dict goes by the names of a weight's axes, in whatever order it is stored."""

import numpy as np
import pytest
import torch
from flax import nnx
from safetensors.torch import load_file

import named_axis as na
from named_axis import nn
from tests.helpers import close, rand

tnn = torch.nn
WIDE, OUT, C, O = {"a": 2, "b": 2}, {"p": 2, "q": 2}, {"c": 2}, {"o": 2}  # noqa: E741
YX = {"y": 2, "x": 2}

LAYERS = {
    "Linear": (lambda r: nn.Linear(WIDE, OUT, rngs=r), lambda: tnn.Linear(4, 4)),
    "Bilinear": (lambda r: nn.Bilinear(C, C, O, rngs=r), lambda: tnn.Bilinear(2, 2, 2)),
    "Embedding": (lambda r: nn.Embedding(C, OUT, rngs=r), lambda: tnn.Embedding(2, 4)),
    "PReLU": (lambda r: nn.PReLU(WIDE), lambda: tnn.PReLU(4)),
    "Conv": (lambda r: nn.Conv(C, O, YX, rngs=r), lambda: tnn.Conv2d(2, 2, 2)),
    "ConvTranspose": (
        lambda r: nn.ConvTranspose(C, C, YX, rngs=r),
        lambda: tnn.ConvTranspose2d(2, 2, 2),
    ),
    "LayerNorm": (lambda r: nn.LayerNorm(WIDE), lambda: tnn.LayerNorm((2, 2))),
    "packed": (
        lambda r: nn.MultiheadAttention({"e": 4}, 2, axis="t", rngs=r),
        lambda: tnn.MultiheadAttention(4, 2),
    ),
    "cross": (
        lambda r: nn.MultiheadAttention({"e": 4}, 2, axis="t", key_shape=C, value_shape=C, rngs=r),
        lambda: tnn.MultiheadAttention(4, 2, kdim=2, vdim=2),
    ),
    "GRUCell": (lambda r: nn.GRUCell(C, O, rngs=r), lambda: tnn.GRUCell(2, 2)),
    "LSTM": (
        lambda r: nn.LSTM(
            C, {"o": 3}, axis="t", num_layers=2, bidirectional=True, proj_size=2, rngs=r
        ),
        lambda: tnn.LSTM(2, 3, num_layers=2, bidirectional=True, proj_size=2),
    ),
    "WeightNorm": (
        lambda r: nn.WeightNorm(nn.Linear(WIDE, OUT, rngs=r)),
        lambda: tnn.utils.parametrizations.weight_norm(tnn.Linear(4, 4)),
    ),
}


def reverse_axes(model):
    for _, module in nnx.iter_modules(model):
        for name, value in list(vars(module).items()):
            if isinstance(value, nn.Param):
                names = value.get_metadata()["axis_names"][::-1]
                array = value.get_value()
                array = array.update(shape=array.shape[::-1])
                setattr(module, name, nn.Param(array, axis_names=names))
    return model


@pytest.mark.parametrize(("make", "make_theirs"), LAYERS.values(), ids=LAYERS)
def test_weights_that_are_stored_in_reverse(make, make_theirs, tmp_path):
    torch.manual_seed(0)
    state = {key: torch.randn_like(value) for key, value in make_theirs().state_dict().items()}
    usual = nnx.eval_shape(lambda: make(nnx.Rngs(0)))
    turned = reverse_axes(nnx.clone(usual))
    path = tmp_path / "model.safetensors"
    for model in (usual, turned):
        nn.load_torch_state_dict(model, state)
        nn.save_torch_state_dict(path, model, like=state)
        torch.testing.assert_close(load_file(path), state, rtol=0, atol=0)
    nn.load_torch_state_dict(turned, path)
    na.testing.assert_close(nnx.state(turned, nnx.Param), nnx.state(usual, nnx.Param))
    np.testing.assert_equal(nn.torch_state_dict(turned), nn.torch_state_dict(usual))


def test_a_square_weight_that_is_tied_the_other_way_round(tmp_path):
    encoder = nn.Linear(C, O, bias=False, rngs=nnx.Rngs(0))
    decoder = nn.Linear(O, C, bias=False, rngs=nnx.Rngs(0))
    decoder.weight = encoder.weight
    ours = nnx.Sequential(encoder, decoder)
    theirs = tnn.Sequential(tnn.Linear(2, 2, bias=False), tnn.Linear(2, 2, bias=False))
    nn.save_torch_state_dict(tmp_path / "model.safetensors", ours)
    theirs.load_state_dict(load_file(tmp_path / "model.safetensors"))
    x = rand(c=2)
    close(ours(x), theirs(torch.tensor(x.to_numpy())).detach().numpy())
    nn.load_torch_state_dict(ours, theirs.state_dict())
    with pytest.raises(ValueError, match="tied"):
        nn.load_torch_state_dict(ours, dict.fromkeys(["0.weight", "1.weight"], theirs[0].weight))


def test_weight_norm_of_a_turned_weight_has_a_magnitude_for_each_output():
    layer = nn.Linear(C, O, rngs=nnx.Rngs(0))
    layer.weight = nn.Param(layer.weight.tensor.permute("c", "o"))
    assert nn.WeightNorm(layer).weight_g.tensor.names == ("o",)

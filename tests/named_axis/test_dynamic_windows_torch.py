"""Networks whose convolutions and pooling slide over a dynamic axis."""

import json

import jax
import pytest
import torch
import torch.nn.functional as F
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.recording import network_format
from tests.helpers import close, rand

DENSE, DEPTHWISE = rand(1, o=2, c=2, t=4), rand(2, o=2, c=1, t=3)


def to_torch(x):
    return torch.tensor(x.to_numpy(), requires_grad=True)


def conv(x, weight=DENSE, **options):
    return x.conv(weight, "t", "c", "o", **options).rename("o", "c")


def weighted(y, positions):
    return y * (positions + 1)


# Ours, PyTorch's, and the shortest input.
CASES = {
    "dilated": (
        lambda x: conv(x, stride=3, padding=1, dilation=2),
        lambda x: F.conv1d(x, to_torch(DENSE), None, 3, 1, 2),
        5,
    ),
    "same": (
        lambda x: conv(x, stride=3, padding="same"),
        lambda x: F.conv1d(
            F.pad(x, [(0, 1), (1, 2), (1, 1)][x.shape[1] % 3]), to_torch(DENSE), None, 3
        ),
        1,
    ),
    "depthwise after circular padding": (
        lambda x: conv(x.pad("t", 3, 1, mode="circular"), DEPTHWISE, stride=2, groups=2),
        lambda x: F.conv1d(F.pad(x, (3, 1), "circular"), to_torch(DEPTHWISE), stride=2, groups=2),
        3,
    ),
    "transposed": (
        lambda x: x.conv_transpose(DENSE, "t", "o", "c", channel="c", stride=3, padding=3),
        lambda x: F.conv_transpose1d(x, to_torch(DENSE), stride=3, padding=3),
        2,
    ),
    "max": (
        lambda x: weighted(*x.max_pool("t", 4, 2, padding=1, ceil_mode=True, return_indices=True)),
        lambda x: weighted(*F.max_pool1d(x, 4, 2, 1, ceil_mode=True, return_indices=True)),
        1,
    ),
    "tiled and average": (
        lambda x: x.max_pool("t", 2).avg_pool("t", 3, 2, ceil_mode=True),
        lambda x: F.avg_pool1d(F.max_pool1d(x, 2), 3, 2, ceil_mode=True),
        4,
    ),
    "wide": (
        lambda x: x.max_pool("t", 50, 7) + x.lp_pool("t", 2, 50, 7),
        lambda x: F.max_pool1d(x, 50, 7) + F.lp_pool1d(x, 2, 50, 7),
        50,
    ),
    "adaptive": (
        lambda x: x.adaptive_avg_pool("t", 6) * x.adaptive_max_pool("t", 6),
        lambda x: F.adaptive_avg_pool1d(x, 6) * F.adaptive_max_pool1d(x, 6),
        1,
    ),
    "global": (
        lambda x: x.avg_pool("t", x.extent("t")) * x.max_pool("t", x.extent("t")),
        lambda x: F.avg_pool1d(x, x.shape[1]) * F.max_pool1d(x, x.shape[1]),
        1,
    ),
}


def reloaded(network, path):
    network.save(path)
    return na.Network.load(path)


def with_gradients(f, *args):
    """The result, and the gradients of half its sum of squares, from one compilation."""

    def both(*args):
        y, pullback = jax.vjp(f, *args)
        return y, *pullback(y)

    return jax.jit(both)(*args)


@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_the_shortest_input(name, tmp_path):
    ours, theirs, least = CASES[name]
    network = reloaded(na.record(ours, rand(c=2, t=64), dynamic="t"), tmp_path / "n")
    x, shortest = rand(c=2, t=least + 13), rand(c=2, t=least)
    y, x_grad = with_gradients(lambda x: network.run(x).output, x)
    expected = theirs(leaf := to_torch(x))
    expected.backward(expected.detach())
    close(y, expected.detach().numpy(), "c t", atol=1e-5)
    close(x_grad, leaf.grad.numpy(), "c t", atol=1e-4)
    expected = theirs(to_torch(shortest))
    close(network.run(shortest).output, expected.detach().numpy(), "c t", atol=1e-5)
    if least > 1:
        with pytest.raises(na.AxisError, match=f"'t' .* at least {least},.* x has {least - 1}"):
            network.run(rand(c=2, t=least - 1))


def test_the_seven_convolutions_of_wav2vec2_with_their_weights_as_an_argument(tmp_path):
    windows = [(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]
    theirs = torch.nn.Sequential(*(torch.nn.Conv1d(2, 2, *window) for window in windows))
    rngs = nnx.Rngs(0)
    layers = [nn.Conv({"c": 2}, {"c": 2}, {"t": k}, stride=s, rngs=rngs) for k, s in windows]
    for layer, peer in zip(layers, theirs, strict=True):
        peer.weight.data = to_torch(layer.weight.tensor)
        peer.bias.data = to_torch(layer.bias.tensor)
    model = nnx.Sequential(*layers)
    recorded = na.record(lambda model, x: model(x), model, rand(c=2, t=500), dynamic="t")
    network = reloaded(recorded, tmp_path / "n")
    assert network.describe().endswith("minimums:\n  t: 400")
    x = rand(c=2, t=1203)
    y, gradients = with_gradients(lambda model: network.run(model, x).output, model)
    expected = theirs(to_torch(x))
    expected.backward(expected.detach())
    close(y, expected.detach().numpy(), "c t")
    for layer, peer in zip(gradients.layers, theirs, strict=True):
        close(layer.weight.tensor, peer.weight.grad.numpy(), atol=1e-7)


def test_each_axis_has_its_own_minimum_also_in_a_network_within_a_network():
    x = rand(y=9, x=9)
    inner = na.record(lambda x: x.avg_pool(("y", "x"), (2, 3)), x, dynamic=("y", "x"))
    outer = na.record(lambda x: inner.run(x.max_pool("x", 2)).output, x, dynamic=("y", "x"))
    assert outer.describe().endswith("minimums:\n  y: 2\n  x: 6")
    x = rand(y=5, x=13)
    expected = F.avg_pool2d(F.max_pool1d(to_torch(x), 2)[None], (2, 3))[0]
    close(outer.run(x).output, expected.detach().numpy(), "y x")


def test_strided_windows_are_saved_for_accelerators_with_their_gradient(tmp_path):
    network = na.record(lambda x: conv(x, stride=2).max_pool("t", 2), rand(c=2, t=9), dynamic="t")
    network.save(tmp_path / "n", platforms=("cuda", "tpu"))
    assert na.load(tmp_path / "n")["gradient"] is not None


def test_an_example_that_is_too_short_is_refused():
    with pytest.raises(na.AxisError, match="cannot fit a window that spans 4 into 't' of .*t=3"):
        na.record(conv, rand(c=2, t=3), dynamic="t")
    with pytest.raises(na.AxisError, match="example that is longer than any kernel"):
        na.record(conv, rand(c=2, t=4), DENSE, dynamic="t")


@pytest.mark.parametrize("minimums", [{"c": 2}, {"t": "2"}, [2]])
def test_damaged_minimums_are_refused(minimums, tmp_path):
    path = tmp_path / "n"
    na.record(na.relu, rand(c=2, t=3), dynamic="t").save(path, gradient=False)
    contents = na.load(path)
    contents["signature"] = json.dumps(json.loads(contents["signature"]) | {"minimums": minimums})
    na.save(path, contents | {"sha256": network_format.checksum(contents)})
    with pytest.raises(ValueError, match="damaged"):
        na.Network.load(path)

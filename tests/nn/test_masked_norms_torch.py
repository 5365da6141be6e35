"""Under a mask, a norm does what PyTorch's does with only the values that are kept."""

import numpy as np
import pytest
import torch
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import NAN, close, rand, t

NAMES = "batch time c"
VALUES = rand(batch=3, time=3, c=3).to_numpy()


def padded(keep):
    return t(np.where(keep[..., None], VALUES, NAN), NAMES, float).permute("c", "batch", "time")


@nnx.jit
def step(layer, x, mask):
    def loss(layer, x):
        y = layer(x, mask=mask)
        return (y + 1).pow(3).sum().scalar(), y

    return nnx.grad(loss, argnums=(0, 1), has_aux=True)(layer, x)


@pytest.mark.parametrize("momentum", [0.3, None])
def test_batch_norm_while_training_and_after(momentum):
    ours = nn.BatchNorm({"c": 3}, momentum=momentum)
    theirs = torch.nn.BatchNorm1d(3, momentum=momentum)
    for lengths, training in [([3, 1, 0], True), ([2, 2, 3], True), ([1, 0, 2], False)]:
        if not training:
            ours.eval()
        keep = np.arange(3) < np.array(lengths)[:, None]
        (gradients, x_grad), y = step(ours, padded(keep), t(keep, "batch time"))
        theirs.train(training).zero_grad()
        kept = torch.tensor(VALUES[keep], requires_grad=True)
        result = theirs(kept)
        (result + 1).pow(3).sum().backward()
        for found, wanted in ((y, result), (x_grad, kept.grad)):
            expected = np.zeros_like(VALUES)
            expected[keep] = wanted.detach().numpy()
            close(found, expected, NAMES, atol=2e-5)
        for name in ("weight", "bias"):
            close(gradients[name].tensor, getattr(theirs, name).grad.numpy(), atol=2e-5)
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            close(getattr(ours, name).tensor, getattr(theirs, name).numpy())


def test_a_group_with_too_few_values_leaves_the_running_moments():
    layer = nn.InstanceNorm({"c": 3}, over="time", affine=True, track_running_stats=True)
    theirs = torch.nn.InstanceNorm1d(3, track_running_stats=True)
    theirs(torch.tensor(VALUES[:1, :2]).transpose(1, 2))
    for lengths in ([2, 1, 0], [0, 0, 0]):
        keep = np.arange(3) < np.array(lengths)[:, None]
        (gradients, x_grad), y = step(layer, padded(keep), t(keep, "batch time"))
        assert all(each.isfinite().all() for each in (y, x_grad, gradients["weight"].tensor))
        close(layer.running_mean.tensor, theirs.running_mean.numpy())
        close(layer.running_var.tensor, theirs.running_var.numpy())


def test_a_batch_with_too_few_values_has_no_weight_in_the_average():
    layer, theirs = nn.BatchNorm({"c": 3}, momentum=None), torch.nn.BatchNorm1d(3, momentum=None)
    for lengths in ([0, 0, 0], [2, 2, 3], [1, 0, 0], [3, 1, 0]):
        keep = np.arange(3) < np.array(lengths)[:, None]
        step(layer, padded(keep), t(keep, "batch time"))
        if keep.sum() > 1:
            theirs(torch.tensor(VALUES[keep]))
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            close(getattr(layer, name).tensor, getattr(theirs, name).numpy())


def test_group_norm_of_padded_rows():
    values, lengths = rand(batch=4, c=4, time=4).to_numpy(), [4, 1, 3, 0]
    keep = np.arange(4) < np.array(lengths)[:, None]
    ours, theirs = nn.GroupNorm({"c": 4}, 2, over="time"), torch.nn.GroupNorm(2, 4)
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.tensor(rand(seed, c=4).to_numpy())
    nn.load_torch_state_dict(ours, theirs.state_dict())
    x = t(np.where(keep[:, None], values, NAN), "batch c time").permute("time", "batch", "c")
    (gradients, x_grad), y = step(ours, x, t(keep, "batch time"))
    rows, expected = torch.tensor(values, requires_grad=True), torch.zeros(4, 4, 4)
    for row, length in enumerate(lengths[:-1]):
        expected[row, :, :length] = theirs(rows[None, row, :, :length])[0]
    (expected + 1).pow(3).sum().backward()
    close(y, expected.detach().numpy(), "batch c time", atol=2e-5)
    close(x_grad, rows.grad.numpy(), "batch c time", atol=1e-4)
    for name in ("weight", "bias"):
        close(gradients[name].tensor, getattr(theirs, name).grad.numpy(), atol=1e-4)


def test_group_norm_with_masked_channels():
    values, keep = rand(c=6, time=3).to_numpy(), np.array([1, 0, 1, 0, 1, 1], bool)
    x = t(np.where(keep[:, None], values, NAN), "c time")
    expected = np.zeros_like(values)
    expected[keep] = torch.nn.functional.group_norm(torch.tensor(values[None, keep]), 2)[0].numpy()
    close(nn.GroupNorm({"c": 6}, 2, over="time")(x, mask=t(keep, "c")), expected, "c time")


def test_a_mask_with_another_axis_is_refused():
    with pytest.raises(na.AxisError, match="GroupNorm got a mask of shape"):
        nn.GroupNorm({"c": 3}, 1, over="time")(t(VALUES, NAMES), mask=t([True], "tme"))
    with pytest.raises(na.AxisError, match="BatchNorm got a mask of shape"):
        nn.BatchNorm({"c": 3})(t(VALUES, NAMES), mask=t([True], "tme"))


def test_values_whose_variance_is_out_of_range():
    keep = np.arange(3) < np.array([3, 1, 0])[:, None]
    y = nn.BatchNorm({"c": 3})(padded(keep) * 1e25, mask=t(keep, "batch time"))
    expected = np.zeros_like(VALUES)
    expected[keep] = torch.nn.BatchNorm1d(3, eps=1e-30)(torch.tensor(VALUES[keep])).detach().numpy()
    close(y, expected, NAMES, atol=2e-5)

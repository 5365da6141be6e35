"""The focal loss against torchvision's formula, and where that overflows."""

import jax
import numpy as np
import pytest
import torch

import named_axis as na
from named_axis import losses
from tests.helpers import close, t
from tests.parity import Case, constant, given, parity_tests

OPTIONS = [(0.25, 2), (None, 0), (1, 0.5)]


def torchvision(x, targets, alpha, gamma):
    right = x.sigmoid() * targets + (1 - x.sigmoid()) * (1 - targets)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(x, targets, reduction="none")
    balance = 1 if alpha is None else alpha * targets + (1 - alpha) * (1 - targets)
    return balance * entropy * (1 - right) ** gamma


TestParity = parity_tests(
    [
        Case(
            "hard and soft targets",
            lambda x, y: [losses.sigmoid_focal_loss(x, y, alpha=a, gamma=g) for a, g in OPTIONS],
            lambda x, y: [torchvision(x, y, *options) for options in OPTIONS],
            [
                given([[-8.0, -1, 0, 2, 8]] * 3, "n c"),
                constant(given([[0.0] * 5, [0.3] * 5, [1] * 5], "n c")),
            ],
            "n c|n c|n c",
        )
    ]
)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_saturated_logits_have_the_limits_of_the_loss_and_its_derivatives(gamma):
    @jax.jit
    def derivatives(x, gamma):
        def loss(x):
            return losses.sigmoid_focal_loss(x, 1, gamma=gamma)

        slope = na.grad(lambda x: loss(x).sum())
        return loss(x), slope(x), jax.jvp(slope, (x,), (na.ones_like(x),))[1]

    x = np.array([-1e4, -90, -40, 20, 40, 60, 87, 1e4], np.float32)
    value, slope, curvature = derivatives(t(x), float(gamma))
    close(value, 0.25 * np.maximum(-x, 0))
    close(slope, -0.25 * (x < 0))
    close(curvature, np.zeros_like(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"alpha": -1}, "or None"), ({"gamma": -1}, "at least 0"), ({"targets": 2}, "0 and 1")],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        losses.sigmoid_focal_loss(t([0.0]), **{"targets": 1} | options)

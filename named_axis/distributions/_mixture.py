"""A weighted choice among distributions of one class."""

from __future__ import annotations

import jax

from named_axis.checks.arguments import Key
from named_axis.core.axes import Names, Shape, ShapeLike, as_name, positions, union, widest
from named_axis.core.base import Operand, is_tensor
from named_axis.core.errors import AxisError
from named_axis.creation.random import split_key
from named_axis.ops.random.keys import as_keys, require_key_in_place
from named_axis.tensor import Tensor

from ._base import Distribution, as_tensor, require_absent
from ._discrete import Categorical


class Mixture(Distribution):
    """PyTorch's ``MixtureSameFamily``: a draw from one of the components, chosen by weight.

    No gradient flows through its draws. It has no formula for its entropy or its mode.

    Args:
        weights: A ``Categorical`` over ``axis``, or a Tensor of its ``probs``.
        components: A distribution whose parameters have ``axis``.
        axis: The axis of the components. Values and draws do not have it.

    Example:
        >>> peaks = na.distributions.Normal(Tensor([0.0, 4.0], "k"), 1)
        >>> na.distributions.Mixture(Tensor([0.25, 0.75], "k"), peaks, axis="k").mean.item()
        3.0
    """

    def __init__(self, weights: Categorical | Tensor, components: Distribution, axis: str) -> None:
        op = "Mixture"
        self._axes = (as_name(op, axis),)
        if not isinstance(weights, Categorical):
            weights = Categorical(weights, axis=axis)
        if not isinstance(components, Distribution):
            kind = type(components).__name__
            raise TypeError(f"{op} needs one distribution with the axis {axis!r}, but got {kind}.")
        if weights._axes != self._axes:
            raise AxisError(f"{op} over {axis!r} got weights over {weights._axes[0]!r}.")
        self._parameters = {"weights": weights, "components": components}
        positions(op, components.shape.without(*self._event), self._axes)
        require_absent(op, weights.shape, components._axes)
        widest(op, weights._layout(op).shape, components.shape, ignoring=self._event)

    @property
    def weights(self) -> Categorical:
        """The distribution of the choice of a component."""
        weights: Categorical = self._parameters["weights"]
        return weights

    @property
    def components(self) -> Distribution:
        """The distributions that are mixed."""
        components: Distribution = self._parameters["components"]
        return components

    @property
    def _event(self) -> Names:
        return self.components._event

    @property
    def shape(self) -> Shape:
        """The axes of one ``sample``."""
        return self._joint_shape.without(*self._axes)

    @property
    def _joint_shape(self) -> Shape:
        return union("Mixture", self.weights.shape, self.components.shape)

    def sample(self, key: Key, shape: ShapeLike | None = None) -> Tensor:
        """Random draws for a key, or a Tensor of keys. ``shape`` adds axes."""
        op = "Mixture.sample"
        require_key_in_place(op, "key, shape", key, shape=shape)
        (axis,) = self._axes
        batch = self._sampled_batch(op, as_keys(op, key), shape)
        first, second = split_key(key, {axis: 2}).unstack(axis)
        choice = self.weights.sample(first, batch)

        def chosen(x: Tensor) -> Tensor:
            return x.gather(axis, choice) if axis in x.names else x

        if self._event:  # A copy of a matrix for each draw would cost more than all the draws.
            drawn = chosen(self.components.sample(second, batch))
        else:
            drawn = jax.tree.map(chosen, self.components, is_leaf=is_tensor).sample(second, batch)
        return drawn.permute((*batch, *self._event)).detach()

    def log_prob(self, value: Operand) -> Tensor:
        """The log of the weighted sum of the components' densities at each value."""
        op = "Mixture.log_prob"
        x = as_tensor(op, "value", value)
        positions(op, x.shape, self._event)
        require_absent(op, x.shape, self._axes)
        widest(op, x.shape, self.shape)
        each = self.components.log_prob(x.broadcast_to(union(op, x.shape, self._joint_shape)))
        return (each + self.weights.logits).logsumexp(self._axes)

    def _averaged(self, x: Tensor) -> Tensor:
        return (x.broadcast_to(self._joint_shape) * self.weights.probs).sum(self._axes)

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self._averaged(self.components.mean)

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        offsets = self.components.mean.broadcast_to(self._joint_shape) - self.mean
        return self._averaged(offsets.square() + self.components.variance)

"""Normalisation layers. A result has the dtype of the input, or the layer's ``dtype``."""

from __future__ import annotations

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Axes, Names, Shape, ShapeLike, as_names, distinct, minus, positions
from named_axis.checks import as_flag, as_int, require_finite, require_probability
from named_axis.core import apply_many, plan_of
from named_axis.creation import full
from named_axis.errors import AxisError
from named_axis.kernels import normalising as kernels
from named_axis.kernels.precision import working_dtype
from named_axis.tensor import Tensor

from ._layer import Layer, size, unused
from ._state import BatchStat, Param, tensor_of


class _Norm(Layer):
    def __init__(
        self,
        shape: ShapeLike,
        affine: bool,
        bias: bool,
        dtype: DTypeLike | None,
        param_dtype: DTypeLike,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.shape = self._sizes(shape)
        affine, bias = as_flag(self._op, "affine", affine), as_flag(self._op, "bias", bias)
        self.weight = nnx.data(self._filled(1) if affine else None)
        self.bias = nnx.data(self._filled(0) if affine and bias else None)

    def _filled(self, value: float) -> Param:
        return Param(full(self.shape, value, dtype=self.param_dtype))

    def _eps(self, eps: float) -> float:
        require_finite(self._op, eps=eps)
        return float(eps)

    def _over(self, over: Axes) -> Names:
        names = as_names(self._op, over)
        distinct(self._op, (*self.shape, *names))
        return names


class LayerNorm(_Norm):
    """``layer_norm`` over the axes of ``shape``."""

    def __init__(
        self,
        shape: ShapeLike,
        *,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, elementwise_affine, bias, dtype, param_dtype)
        self.eps = self._eps(eps)

    def __call__(self, x: Tensor) -> Tensor:
        x, weight, bias = self._input(x, self.shape), tensor_of(self.weight), tensor_of(self.bias)
        return x.layer_norm(tuple(self.shape), weight, bias, eps=self.eps)


class RMSNorm(_Norm):
    """``rms_norm`` over the axes of ``shape``."""

    def __init__(
        self,
        shape: ShapeLike,
        *,
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, elementwise_affine, False, dtype, param_dtype)
        self.eps = None if eps is None else self._eps(eps)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._input(x, self.shape)
        return x.rms_norm(tuple(self.shape), tensor_of(self.weight), eps=self.eps)


class GroupNorm(_Norm):
    """Normalise each of ``groups`` runs of channels, together with the axes ``over``."""

    def __init__(
        self,
        shape: ShapeLike,
        groups: int,
        *,
        over: Axes,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, affine, bias, dtype, param_dtype)
        self.groups = as_int(self._op, "groups", groups, at_least=1)
        if self._one_axis("shape", self.shape)[1] % self.groups:
            raise AxisError(f"{self._op} needs {groups} groups to divide {self.shape}.")
        self.over, self.eps = self._over(over), self._eps(eps)

    def __call__(self, x: Tensor) -> Tensor:
        x, (channel,) = self._input(x, self.shape), self.shape
        positions(self._op, x.shape, self.over)
        parts = {unused("group", x.names): self.groups, channel: -1}
        affine = [
            v if v is None else v.tensor.split(channel, parts) for v in (self.weight, self.bias)
        ]
        y = x.split(channel, parts).layer_norm((channel, *self.over), *affine, eps=self.eps)
        return y.merge(tuple(parts), channel)


class BatchNorm(_Norm):
    """Normalise each element of ``shape`` over all the other axes, or only those in ``over``.

    Training uses the batch's moments and updates the running ones, which ``eval()`` switches to.
    A ``momentum`` is the weight of the new batch, as in PyTorch; None weighs all batches equally.

    >>> layer = nn.BatchNorm({"channel": 1})
    >>> _ = layer(Tensor([[1.0], [5.0]], ("batch", "channel")))
    >>> f"{layer.running_mean.tensor.item():.1f} {layer.running_var.tensor.item():.1f}"
    '0.3 1.7'
    """

    _counts_batches = True

    def __init__(
        self,
        shape: ShapeLike,
        *,
        over: Axes | None = None,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        bias: bool = True,
        track_running_stats: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, affine, bias, dtype, param_dtype)
        if momentum is not None:
            require_probability(self._op, momentum=momentum)
        self.over = None if over is None else self._over(over)
        self.eps, self.momentum, self.use_running_average = self._eps(eps), momentum, False
        tracks = as_flag(self._op, "track_running_stats", track_running_stats)

        def statistic(shape: Shape, value: int, dtype: DTypeLike) -> BatchStat | None:
            return nnx.data(BatchStat(full(shape, value, dtype=dtype)) if tracks else None)

        # In half precision, a small step would be rounded away.
        self.running_mean = statistic(self.shape, 0, working_dtype(self.param_dtype))
        self.running_var = statistic(self.shape, 1, working_dtype(self.param_dtype))
        self.num_batches_tracked = statistic(Shape(), 0, jnp.int32)

    def __call__(self, x: Tensor) -> Tensor:
        x, affine = self._input(x, self.shape), (tensor_of(self.weight), tensor_of(self.bias))
        over = minus(x.names, self.shape) if self.over is None else self.over
        positions(self._op, x.shape, over)
        mean, var = tensor_of(self.running_mean), tensor_of(self.running_var)
        if self.use_running_average and mean is not None and var is not None:
            return x.batch_norm(*affine, mean, var, self.eps)
        count = size(x.shape.pick(*over))
        if count == 1 and not self.use_running_average:
            raise AxisError(
                f"{self._op} of {x.shape} has one value for each statistic, and needs more to "
                "train. Use a larger batch, or call eval()."
            )
        plan = plan_of(self._op, (x, *affine), over)
        names, operands = (plan.names, plan.others, plan.others), (x, *affine, self.eps)
        y, mean, var = apply_many(
            kernels.standardise, names, *operands, views=plan.views, axes=plan.axes
        )
        if 0 not in x.shape.values():
            self._track(mean, var * count / (count - 1))
        return y

    def _track(self, mean: Tensor, var: Tensor) -> None:
        seen = self.num_batches_tracked
        if seen is None or self.running_mean is None or self.running_var is None:
            return
        if self._counts_batches:
            seen.tensor += 1
        elif self.momentum is None:
            return
        rate = 1 / seen.tensor if self.momentum is None else self.momentum
        for running, new in ((self.running_mean, mean), (self.running_var, var)):
            new = new.detach().mean(minus(new.names, self.shape))
            running.tensor = (1 - rate) * running.tensor + rate * new

    def set_view(self, use_running_average: bool | None = None) -> None:
        """The hook of ``nnx.view``."""
        if use_running_average is not None:
            self.use_running_average = as_flag(self._op, "use_running_average", use_running_average)


class InstanceNorm(BatchNorm):
    """Normalise each channel of each example over the axes ``over``. By default it has no state."""

    _counts_batches = False  # PyTorch's has the counter, but never moves it.

    def __init__(
        self,
        shape: ShapeLike,
        *,
        over: Axes,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        bias: bool = True,
        track_running_stats: bool = False,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(
            shape,
            over=as_names(self._op, over),
            eps=eps,
            momentum=momentum,
            affine=affine,
            bias=bias,
            track_running_stats=track_running_stats,
            dtype=dtype,
            param_dtype=param_dtype,
        )

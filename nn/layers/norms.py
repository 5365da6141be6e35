"""Normalisation layers. A result has the dtype of the input, or the layer's ``dtype``."""

from __future__ import annotations

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int
from named_axis.checks.values import require_finite, require_probability
from named_axis.core.axes import Names, as_names, distinct, minus, positions, require_within
from named_axis.core.base import shape_of
from named_axis.typing import Axes, Initializer, ShapeLike

from ..variables.layer import Layer
from ..variables.shapes import size, unused
from ..variables.state import BatchStat, Param, tensor_of


class _Norm(Layer):
    shape: Shape
    weight: Param | None
    bias: Param | None

    def __init__(
        self,
        shape: ShapeLike,
        affine: bool,
        bias: bool,
        weight_init: Initializer | None,
        bias_init: Initializer | None,
        dtype: DTypeLike | None,
        param_dtype: DTypeLike,
        rngs: nnx.Rngs | None,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.shape = self.read_shape(shape)
        affine = as_flag(self._op, "affine", affine)
        bias = as_flag(self._op, "bias", bias)
        self.weight = nnx.data(None)
        self.bias = nnx.data(None)
        if affine:
            self.weight = Param(self.initial_value(self.shape, weight_init, rngs, default=1))
        if affine and bias:
            self.bias = Param(self.initial_value(self.shape, bias_init, rngs, default=0))

    def _read_eps(self, eps: float) -> float:
        require_finite(self._op, eps=eps)
        return float(eps)

    def _affine(self, y: Tensor, dtype: DTypeLike) -> Tensor:
        """Scale and shift normalised values, and round them to ``dtype`` if that is a float."""
        y = y if self.weight is None else y * self.weight.tensor.astype(y.dtype)
        y = y if self.bias is None else y + self.bias.tensor.astype(y.dtype)
        return y.astype(dtype) if jnp.issubdtype(dtype, jnp.inexact) else y

    def _read_over(self, over: Axes) -> Names:
        names = as_names(self._op, over)
        distinct(self._op, (*self.shape, *names))
        return names


class LayerNorm(_Norm):
    """``layer_norm`` with a learned scale and shift.

    Args:
        shape: The axes to normalise over.
        eps: Added to the variance.
        elementwise_affine: Whether to learn a scale and a shift.
        bias: False leaves out the shift.
        weight_init: A JAX initialiser for the scale, which it sees as flat. By default, ones.
        bias_init: Likewise for the shift. By default, zeros.
        dtype: The dtype of the result. By default, that of the input.
        param_dtype: The dtype to store the weights in.
        rngs: Needed only by a random initialiser.

    Example:
        >>> nn.LayerNorm({"embed": 2}, eps=0)(Tensor([1.0, 5.0], "embed")).to_list()
        [-1.0, 1.0]
    """

    eps: float

    def __init__(
        self,
        shape: ShapeLike,
        *,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(
            shape, elementwise_affine, bias, weight_init, bias_init, dtype, param_dtype, rngs
        )
        self.eps = self._read_eps(eps)

    def __call__(self, x: Tensor) -> Tensor:
        """Normalise ``x`` over the axes of ``shape``."""
        x = self.read_input(x, self.shape)
        return x.layer_norm(self.shape, tensor_of(self.weight), tensor_of(self.bias), eps=self.eps)


class RMSNorm(_Norm):
    """``rms_norm`` with a learned scale.

    Other arguments are those of ``LayerNorm``.

    Args:
        eps: Added to the mean square. By default, the machine epsilon.
        elementwise_affine: Whether to learn a scale.

    Example:
        >>> nn.RMSNorm({"embed": 2}, eps=0)(Tensor([2.0, -2.0], "embed")).to_list()
        [1.0, -1.0]
    """

    eps: float | None

    def __init__(
        self,
        shape: ShapeLike,
        *,
        eps: float | None = None,
        elementwise_affine: bool = True,
        weight_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(
            shape,
            elementwise_affine,
            bias=False,
            weight_init=weight_init,
            bias_init=None,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.eps = None if eps is None else self._read_eps(eps)

    def __call__(self, x: Tensor) -> Tensor:
        """Normalise ``x`` over the axes of ``shape``."""
        x = self.read_input(x, self.shape)
        return x.rms_norm(self.shape, tensor_of(self.weight), eps=self.eps)


class GroupNorm(_Norm):
    """Normalise each group of consecutive channels, together with the axes ``over``.

    Other options are those of ``LayerNorm``.

    Args:
        shape: The one axis of the channels.
        groups: The number of groups, which has to divide the channels.
        over: The other axes to normalise over, such as ``("y", "x")``.
        affine: Whether to learn a scale and a shift for each channel.

    Example:
        >>> layer = nn.GroupNorm({"channel": 4}, 2, over=(), eps=0)
        >>> layer(Tensor([1.0, 5.0, 0.0, 2.0], "channel")).to_list()
        [-1.0, 1.0, -1.0, 1.0]
    """

    groups: int
    over: Names
    eps: float

    def __init__(
        self,
        shape: ShapeLike,
        groups: int,
        *,
        over: Axes,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, affine, bias, weight_init, bias_init, dtype, param_dtype, rngs)
        self.groups = as_int(self._op, "groups", groups, at_least=1)
        _, channels = self._read_one_axis("shape", self.shape)
        if channels % self.groups:
            raise AxisError(f"{self._op} needs {groups} groups to divide {self.shape}.")
        self.over = self._read_over(over)
        self.eps = self._read_eps(eps)

    def __call__(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Normalise each group.

        Args:
            x: Has the axes of ``shape`` and ``over``.
            mask: True for the values to keep, with any of the axes of ``x``. The others give 0, and
                add nothing to the moments or the gradients, even if they are NaN.
        """
        x = self.read_input(x, self.shape)
        positions(self._op, x.shape, self.over)
        (channel,) = self.shape
        parts = {unused("group", x.names): self.groups, channel: -1}
        if mask is not None:
            require_within(self._op, "a mask", shape_of(self._op, mask), x.shape)
            keep = mask.split(channel, parts) if channel in mask.names else mask
            groups = na.where(mask, x, 0).split(channel, parts)
            y, *_ = _masked_norm(groups, (channel, *self.over), keep, self.eps)
            return na.where(mask, self._affine(y.merge(tuple(parts), channel), x.dtype), 0)
        weight = None if self.weight is None else self.weight.tensor.split(channel, parts)
        bias = None if self.bias is None else self.bias.tensor.split(channel, parts)
        y = x.split(channel, parts).layer_norm((channel, *self.over), weight, bias, eps=self.eps)
        return y.merge(tuple(parts), channel)


class BatchNorm(_Norm):
    """Normalise each element of ``shape`` over the batch.

    Training uses the batch's moments and updates the running ones, which ``eval()`` switches to.
    Other options are those of ``LayerNorm``.

    Args:
        shape: The axes that have a statistic for each position, such as the channels.
        over: The axes to take the moments over. By default, all the others.
        momentum: The weight of the new batch, as in PyTorch. None weighs all batches equally.
        affine: Whether to learn a scale and a shift.
        track_running_stats: False keeps no running moments, and always uses the batch's.

    Example:
        >>> layer = nn.BatchNorm({"channel": 1})
        >>> _ = layer(Tensor([[1.0], [5.0]], ("batch", "channel")))
        >>> f"{layer.running_mean.tensor.item():.1f} {layer.running_var.tensor.item():.1f}"
        '0.3 1.7'
    """

    _counts_batches = True

    over: Names | None
    eps: float
    momentum: float | None
    use_running_average: bool
    running_mean: BatchStat | None
    running_var: BatchStat | None
    num_batches_tracked: BatchStat | None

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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(shape, affine, bias, weight_init, bias_init, dtype, param_dtype, rngs)
        if momentum is not None:
            require_probability(self._op, momentum=momentum)
        self.over = None if over is None else self._read_over(over)
        self.eps = self._read_eps(eps)
        self.momentum = momentum
        self.use_running_average = False
        tracks = as_flag(self._op, "track_running_stats", track_running_stats)

        def statistic(shape: Shape, value: int, dtype: DTypeLike) -> BatchStat | None:
            return nnx.data(BatchStat(na.full(shape, value, dtype=dtype)) if tracks else None)

        self.running_mean = statistic(self.shape, 0, _statistics_dtype(self.param_dtype))
        self.running_var = statistic(self.shape, 1, _statistics_dtype(self.param_dtype))
        self.num_batches_tracked = statistic(Shape(), 0, jnp.int32)

    def __call__(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Normalise, and while training update the running moments.

        Args:
            x: Has ``shape``, and ``over`` if that was given.
            mask: True for the values to keep, with any of the axes of ``x``. The others give 0, and
                add nothing to the moments or the gradients, even if they are NaN. A group with
                fewer than two values kept does not move the running moments. With
                ``momentum=None``, all groups share one count: of the batches that moved any.
        """
        x = self.read_input(x, self.shape)
        over = minus(x.names, self.shape) if self.over is None else self.over
        positions(self._op, x.shape, over)
        if mask is None:
            return self._normalise(x, over, None)
        require_within(self._op, "a mask", shape_of(self._op, mask), x.shape)
        return na.where(mask, self._normalise(na.where(mask, x, 0), over, mask), 0)

    def _normalise(self, x: Tensor, over: Names, keep: Tensor | None) -> Tensor:
        weight = tensor_of(self.weight)
        bias = tensor_of(self.bias)
        mean = tensor_of(self.running_mean)
        var = tensor_of(self.running_var)
        if self.use_running_average and mean is not None and var is not None:
            return x.batch_norm(weight, bias, mean, var, self.eps)
        if size(x.shape.pick(*over)) == 1 and not self.use_running_average:
            raise AxisError(
                f"{self._op} of {x.shape} has one value for each statistic, and needs more to "
                "train. Use a larger batch, or call eval()."
            )
        if keep is None:
            y = x.layer_norm(over, weight, bias, eps=self.eps)
            self._update_running(x.detach(), over)
            return y
        y, mean, deviations, count = _masked_norm(x, over, keep, self.eps)
        self._update_running_masked(mean.detach(), deviations.detach().mean_square(over), count)
        return self._affine(y, x.dtype)

    def _count_batch(self, batches: Tensor | int = 1) -> Tensor | float | None:
        """Count a batch, and return its weight in the running moments, or None if they stay."""
        seen = self.num_batches_tracked
        if seen is None:
            return None
        if not self._counts_batches:
            return self.momentum
        seen.tensor += batches
        return 1 / seen.tensor if self.momentum is None else self.momentum

    def _update_running(self, x: Tensor, over: Names) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        rate = self._count_batch()
        # As in PyTorch, an empty batch is counted, and updates no moment.
        if rate is None or 0 in x.shape.values():
            return
        # layer_norm computes the same sums, so under jit XLA computes them once.
        dtype = _statistics_dtype(x.dtype)
        mean, var = (x if x.dtype == dtype else x.astype(dtype)).moments(over)
        count = size(x.shape.pick(*over))
        unbiased_var = var * (count / (count - 1))
        for running, new in ((self.running_mean, mean), (self.running_var, unbiased_var)):
            if examples := minus(new.names, self.shape):
                new = new.mean(examples)
            running.tensor = running.tensor * (1 - rate) + new * rate

    def _update_running_masked(self, mean: Tensor, var: Tensor, count: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        enough = count > 1
        if (rate := self._count_batch(enough.any().astype(jnp.int32))) is None:
            return
        examples = minus(count.names, self.shape)
        unbiased_var = var * count / (count - 1)
        for running, new in ((self.running_mean, mean), (self.running_var, unbiased_var)):
            moved = (1 - rate) * running.tensor + rate * new.mean(examples, mask=enough)
            running.tensor = na.where(enough.any(examples), moved, running.tensor)

    def set_view(self, use_running_average: bool | None = None) -> None:
        """The hook of ``nnx.view``.

        Args:
            use_running_average: Whether to use the running moments. None changes nothing.

        Example:
            >>> nnx.view(nn.BatchNorm({"c": 2}), use_running_average=True).use_running_average
            True

        What ``nnx.view_info`` lists, which it finds only by this indentation:
          use_running_average: Whether to use the running moments, and leave them as they are.
        """
        if use_running_average is not None:
            self.use_running_average = as_flag(self._op, "use_running_average", use_running_average)


def _masked_norm(
    x: Tensor, over: Names, keep: Tensor, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """``x`` normalised, its mean, deviations whose mean square is its variance, and the count."""
    mean, count = _masked_mean(x, over, keep)
    # A mean square counts the masked zeros too, which the factor makes up for.
    factor = (size(x.shape.pick(*over)) / count.clamp(min=1)).sqrt()
    # Unlike `x - mean`, this is 0 for equal values even if XLA fuses it with a product.
    centred = na.where(keep, x.astype(mean.dtype).batch_norm(None, None, mean, 1, eps=0), 0)
    deviations = na.where(count > 0, centred * factor, 1)
    y = deviations.rms_norm(over, eps=eps) / factor  # The variance itself may overflow.
    return y, mean, deviations, count


def _masked_mean(x: Tensor, over: Names, keep: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the count of what is kept. An empty group has the mean 0."""
    x = x.astype(_statistics_dtype(x.dtype))
    mean = x.mean(over, mask=keep)
    repeated = minus(over, keep.names)
    count = keep.count_nonzero(minus(over, repeated)) * size(x.shape.pick(*repeated))
    count = count.broadcast_like(mean).astype(x.dtype)
    mean = na.where(count > 0, mean, 0)
    # A second pass corrects the rounding of the first, so a constant group is centred exactly.
    mean += na.where(count > 0, (x - mean).mean(over, mask=keep), 0).detach()
    return mean, count


def _statistics_dtype(dtype: DTypeLike) -> DTypeLike:
    """At least float32: in half precision, a small step would be rounded away."""
    return dtype if jnp.dtype(dtype).itemsize >= 4 else jnp.float32


class InstanceNorm(BatchNorm):
    """Normalise each channel of each example over the axes ``over``. By default it has no state.

    Other options are those of ``LayerNorm``.

    Args:
        shape: The axes of the channels.
        over: The axes to take the moments over, such as ``("y", "x")``.
        momentum: The weight of the new batch in the running moments. None leaves them as they are.
        affine: Whether to learn a scale and a shift.
        track_running_stats: Whether to keep running moments, which ``eval()`` switches to.

    Example:
        >>> layer = nn.InstanceNorm({"channel": 1}, over="time", eps=0)
        >>> layer(Tensor([[1.0, 5.0]], ("channel", "time"))).to_list()
        [[-1.0, 1.0]]
    """

    _counts_batches = False  # PyTorch's has the counter, but never increments it.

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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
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
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )

"""Convolution layers, over as many spatial axes as the kernel has."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Shape, ShapeLike, replaced
from named_axis.checks import as_flag, as_int, require_choice
from named_axis.errors import AxisError
from named_axis.kernels.structure import PAD_MODES
from named_axis.ops.geometry import PerAxis, padding_widths, per_axis
from named_axis.tensor import Tensor

from ._layer import Layer, as_inputs, joined, size


class _Convolution(Layer):
    def _build(
        self,
        shapes: tuple[ShapeLike, ShapeLike, ShapeLike],
        stride: PerAxis,
        dilation: PerAxis,
        groups: int,
        bias: bool,
        rngs: nnx.Rngs,
        transposed: bool,
    ) -> None:
        op = self._op
        self.in_shape, self.out_shape, self.kernel = map(self._sizes, shapes)
        self._channel, inputs = self._one_axis("in_shape", self.in_shape)
        self._out_axis, outputs = self._one_axis("out_shape", self.out_shape)
        if not self.kernel:
            raise AxisError(f"{op} needs a kernel with one or more axes, such as {{'time': 3}}.")
        joined(op, self.in_shape, self.kernel)
        (self._in_axis,) = as_inputs(self.in_shape, (self._out_axis, *self.kernel))
        self.stride = per_axis(op, "stride", stride, tuple(self.kernel), default=1)
        self.dilation = per_axis(op, "dilation", dilation, tuple(self.kernel), default=1)
        self.groups = as_int(op, "groups", groups, at_least=1)
        if inputs % self.groups or outputs % self.groups:
            raise AxisError(f"{op} needs {groups} groups to divide both {inputs} and {outputs}.")
        dims = [(self._out_axis, outputs), (self._in_axis, inputs)]
        (first, whole), (second, grouped) = dims[::-1] if transposed else dims
        rest = Shape({second: grouped // self.groups, **self.kernel})
        bound = size(rest) ** -0.5
        self.weight = self._uniform(rngs, bound, {first: whole}, *({a: n} for a, n in rest.items()))
        biased = as_flag(op, "bias", bias)
        self.bias = nnx.data(self._uniform(rngs, bound, self.out_shape) if biased else None)

    def _arguments(self, x: Tensor) -> tuple[tuple[Any, ...], dict[str, Any]]:
        replaced(self._op, x.shape, (self._channel,), (self._out_axis,))
        weight, bias = self._value(self.weight), self._optional(self.bias)
        options = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        arguments = weight, tuple(self.kernel), self._in_axis, self._out_axis, bias
        return arguments, {"channel": self._channel, **options}


class Conv(_Convolution):
    """``conv`` with a weight ``(out, in, *kernel)``. ``padding_mode`` is any mode of ``pad``.

    >>> layer = nn.Conv({"channel": 3}, {"channel": 16}, {"y": 3, "x": 3}, rngs=nnx.Rngs(0))
    >>> layer(na.ones({"y": 8, "x": 8, "channel": 3})).shape
    Shape(y=6, x=6, channel=16)
    """

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        kernel: ShapeLike,
        *,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self._build((in_shape, out_shape, kernel), stride, dilation, groups, bias, rngs, False)
        require_choice(self._op, "padding_mode", padding_mode, ("zeros", *PAD_MODES[1:]))
        self.padding_mode, axes = padding_mode, tuple(self.kernel)
        geometry = tuple(self.kernel.values()), self.stride, self.dilation
        self._widths = padding_widths(self._op, padding, axes, *geometry)
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in self._widths)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._input(x, self.in_shape)
        arguments, options = self._arguments(x)
        if self.padding_mode == "zeros":
            return x.conv(*arguments, padding=self.padding, **options)
        for axis, widths in zip(self.kernel, self._widths, strict=True):
            x = x.pad(axis, *widths, mode=self.padding_mode)  # type: ignore[arg-type]
        return x.conv(*arguments, **options)


class ConvTranspose(_Convolution):
    """``conv_transpose``. As in PyTorch, its weight is ``(in, out, *kernel)``."""

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        kernel: ShapeLike,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self._build((in_shape, out_shape, kernel), stride, dilation, groups, bias, rngs, True)
        op, axes = self._op, tuple(self.kernel)
        self.padding = per_axis(op, "padding", padding, axes, 0, default=0)
        self.output_padding = per_axis(op, "output_padding", output_padding, axes, 0, default=0)

    def __call__(self, x: Tensor) -> Tensor:
        x = self._input(x, self.in_shape)
        arguments, options = self._arguments(x)
        options |= {"padding": self.padding, "output_padding": self.output_padding}
        return x.conv_transpose(*arguments, **options)

"""Convolution layers, over as many spatial axes as the kernel has."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int, require_choice
from named_axis.ops.windows.geometry import PerAxis, as_padding, padding_widths, per_axis
from named_axis.typing import Initializer, ShapeLike

from ..variables.initialisers import reshaped, transformed
from ..variables.layer import Layer
from ..variables.shapes import as_inputs, joined, size, unused
from ..variables.state import Param

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _Convolution(Layer):
    _transposed: ClassVar[bool]

    in_shape: Shape
    out_shape: Shape
    kernel: Shape
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    weight: Param
    bias: Param | None
    _channel: str
    _in_axis: str
    _out_axis: str

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        kernel: ShapeLike,
        *,
        stride: PerAxis,
        dilation: PerAxis,
        groups: int,
        bias: bool,
        weight_init: Initializer | None,
        bias_init: Initializer | None,
        dtype: DTypeLike | None,
        param_dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        op = self._op
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        self.kernel = self.read_shape(kernel)
        self._channel, inputs = self._read_one_axis("in_shape", self.in_shape)
        self._out_axis, outputs = self._read_one_axis("out_shape", self.out_shape)
        if not self.kernel:
            raise AxisError(f"{op} needs a kernel with one or more axes, such as {{'time': 3}}.")
        joined(op, self.in_shape, self.kernel)
        (self._in_axis,) = as_inputs(self.in_shape, (self._out_axis, *self.kernel))
        self.stride = per_axis(op, "stride", stride, tuple(self.kernel), default=1)
        self.dilation = per_axis(op, "dilation", dilation, tuple(self.kernel), default=1)
        self.groups = as_int(op, "groups", groups, at_least=1)
        if inputs % self.groups or outputs % self.groups:
            raise AxisError(f"{op} needs {groups} groups to divide both {inputs} and {outputs}.")

        # The weight's first axis spans all the groups, and its second spans one.
        if self._transposed:
            channels = {self._in_axis: inputs, self._out_axis: outputs // self.groups}
        else:
            channels = {self._out_axis: outputs, self._in_axis: inputs // self.groups}
        shape = joined(op, channels, self.kernel)
        first, *rest = shape
        bound = size(shape.pick(*rest)) ** -0.5
        group = unused("group", shape)
        values = self.initial_value(
            {group: self.groups, **shape, first: shape[first] // self.groups},
            weight_init,
            rngs,
            default=partial(na.uniform, low=-bound, high=bound),
            inputs=self._in_axis,
            kernel=self.kernel,
            blocks=group,
        )
        # The groups merge into the first axis.
        values = transformed(values, lambda x: reshaped(x.array, shape))
        self.weight = self._param(values, *(shape.pick(name) for name in shape))
        self.bias = nnx.data(None)
        if as_flag(op, "bias", bias):
            self.bias = self._new_bias(bias_init, rngs, bound, self.out_shape)


class Conv(_Convolution):
    """``conv`` with a weight ``(out, in, *kernel)``.

    Args:
        in_shape: The input's channel axis.
        out_shape: The output's channel axis, which takes its place. It may have the same name.
        kernel: The spatial axes, each with the kernel's extent along it.
        stride: An int, a tuple in the order of ``kernel``, or a mapping from names.
        padding: What to add at both ends, given as ``stride`` is; or ``"valid"``; or
            ``"same"``, which turns an extent ``n`` into ``ceil(n / stride)``.
        dilation: The spacing of the kernel's taps, given as ``stride`` is.
        groups: The number of groups of channels, which are convolved separately.
        bias: Whether to add a learned bias.
        padding_mode: ``"zeros"``, ``"reflect"``, ``"replicate"`` or ``"circular"``.
        weight_init: A JAX initialiser. It sees each group as ``(*kernel, inputs, outputs)``. By
            default, PyTorch's.
        bias_init: A JAX initialiser for the bias, which it sees as flat. By default, PyTorch's.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights.

    Example:
        >>> layer = nn.Conv({"channel": 3}, {"channel": 16}, {"y": 3, "x": 3}, rngs=nnx.Rngs(0))
        >>> layer(na.ones({"y": 8, "x": 8, "channel": 3})).shape
        Shape(y=6, x=6, channel=16)
    """

    _transposed = False

    padding: tuple[int, ...] | str
    padding_mode: str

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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            in_shape,
            out_shape,
            kernel,
            stride=stride,
            dilation=dilation,
            groups=groups,
            bias=bias,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        require_choice(self._op, "padding_mode", padding_mode, _PADDING_MODES)
        self.padding_mode = padding_mode
        self.padding = as_padding(self._op, padding, tuple(self.kernel))

    def _padded(self, x: Tensor) -> Tensor:
        axes = tuple(self.kernel)
        sizes = tuple(self.kernel.values())
        widths = padding_widths(
            self._op, self.padding, x.shape, axes, sizes, self.stride, self.dilation
        )
        for axis, (before, after) in zip(axes, widths, strict=True):
            x = x.pad(axis, before, after, mode=self.padding_mode)  # type: ignore[arg-type]
        return x

    def __call__(self, x: Tensor) -> Tensor:
        """Convolve along the kernel's axes. ``out_shape`` replaces ``in_shape``."""
        x = self.read_input(x, self.in_shape)
        if self.padding_mode != "zeros":
            x = self._padded(x)
        return x.conv(
            self.read_weight(self.weight),
            tuple(self.kernel),
            self._in_axis,
            self._out_axis,
            self.read_weight(self.bias),
            channel=self._channel,
            stride=self.stride,
            padding=self.padding if self.padding_mode == "zeros" else 0,
            dilation=self.dilation,
            groups=self.groups,
        )


class ConvTranspose(_Convolution):
    """``conv_transpose``. As in PyTorch, its weight is ``(in, out, *kernel)``.

    Other arguments are those of ``Conv``.

    Args:
        padding: What to cut from both ends of the result, given as ``stride`` is.
        output_padding: What to add to the far end of the result, likewise.

    Example:
        >>> layer = nn.ConvTranspose({"c": 3}, {"c": 1}, {"t": 2}, stride=2, rngs=nnx.Rngs(0))
        >>> layer(na.ones({"c": 3, "t": 4})).shape
        Shape(c=1, t=8)
    """

    _transposed = True

    padding: tuple[int, ...]
    output_padding: tuple[int, ...]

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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(
            in_shape,
            out_shape,
            kernel,
            stride=stride,
            dilation=dilation,
            groups=groups,
            bias=bias,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        op = self._op
        axes = tuple(self.kernel)
        self.padding = per_axis(op, "padding", padding, axes, 0, default=0)
        self.output_padding = per_axis(op, "output_padding", output_padding, axes, 0, default=0)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the transposed convolution. ``out_shape`` replaces ``in_shape``."""
        return self.read_input(x, self.in_shape).conv_transpose(
            self.read_weight(self.weight),
            tuple(self.kernel),
            self._in_axis,
            self._out_axis,
            self.read_weight(self.bias),
            channel=self._channel,
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation=self.dilation,
            groups=self.groups,
        )

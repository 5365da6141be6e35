"""Discrete Fourier transforms over one axis or several, and shifts of their results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

import jax.numpy as jnp

from named_axis.checks.arguments import require_choice
from named_axis.core.apply import Kernel, along, relabel
from named_axis.core.axes import Axes, Shape
from named_axis.core.base import shape_of
from named_axis.core.errors import AxisError
from named_axis.core.meshes import split_over
from named_axis.core.registry import register
from named_axis.kernels import fourier as kernels
from named_axis.ops.keywords import REQUIRED, axes_or_axis
from named_axis.ops.windows.geometry import PerAxis, per_axis
from named_axis.tensor import Tensor

from ._arguments import as_length, as_renaming, is_complex

Norm: TypeAlias = Literal["backward", "forward", "ortho"]


def _by_old_name(op: str, n: Mapping[str, int], renaming: dict[str, str]) -> dict[str, int]:
    """``n`` may name an axis as the input does, or as the result does."""
    old_names = {new: old for old, new in renaming.items() if new not in renaming}
    if isinstance(n, Shape):  # The whole signal's, which may have a batch too.
        n = {name: n[name] for name in n if name in renaming or name in old_names} or n
    lengths = {old_names.get(name, name): length for name, length in n.items()}
    if len(lengths) < len(n):
        raise AxisError(f"{op} got n={dict(n)}, which has an axis under both of its names.")
    return lengths


def _lengths(
    op: str, shape: Shape, renaming: dict[str, str], n: PerAxis | None, from_half: bool
) -> tuple[int, ...]:
    """The length of the signal along each transformed axis."""
    old = tuple(renaming)
    lengths = {name: shape[name] for name in old}
    for name, extent in lengths.items():
        if extent == 0:
            raise AxisError(f"{op} of {shape} cannot transform {name!r}, which is empty.")
    if from_half:
        lengths[old[-1]] = 2 * (shape[old[-1]] - 1)
    if n is not None:
        given = lengths | _by_old_name(op, n, renaming) if isinstance(n, Mapping) else n
        lengths = dict(zip(old, per_axis(op, "n", given, old), strict=True))
    if lengths[old[-1]] == 0:
        raise AxisError(f"{op} of {shape} has one frequency along {old[-1]!r}. Pass n=1.")
    return tuple(as_length(op, f"the length of {name!r}", lengths[name]) for name in old)


def _renamed(x: Tensor, renaming: dict[str, str]) -> Tensor:
    return relabel(x, tuple(renaming.get(name, name) for name in x.names))


def _transform(
    op: str,
    kernel: Kernel,
    x: Tensor,
    axes: Axes,
    n: PerAxis | None,
    norm: Norm,
    *,
    from_half: bool = False,
) -> Tensor:
    shape = shape_of(op, x)
    renaming = as_renaming(op, shape, axes)
    if not renaming:
        raise AxisError(f"{op} of {shape} needs one or more axes to transform, but got none.")
    require_choice(op, "norm", norm, kernels.NORMS)
    lengths = _lengths(op, shape, renaming, n, from_half)
    result = along(
        op,
        kernels.per_shard,
        tuple(renaming),
        x,
        transform=kernel,
        split=tuple(split_over(x._array)),
        lengths=lengths,
        norm=norm,
    )
    return _renamed(result, renaming)


def _shift(op: str, kernel: Kernel, x: Tensor, axes: Axes) -> Tensor:
    renaming = as_renaming(op, shape_of(op, x), axes)
    return _renamed(along(op, kernel, tuple(renaming), x), renaming)


def _require_real(op: str, x: Tensor, instead: str) -> None:
    shape_of(op, x)
    if is_complex(x):
        raise TypeError(f"{op} needs real values, but got {x.dtype}. Use {instead}.")


@register(namespace="fft")
def fft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The discrete Fourier transform: ``y[k] = sum(x[t] * exp(-2j * pi * k * t / n))``.

    Args:
        x: Real or complex, with ``axes`` and any others.
        axes: One name or several. A mapping, such as ``{"time": "freq"}``, also renames them.
        n: The length of the signal: an int, one for each axis, or a mapping by either name.
            Each axis is first cropped, or padded with zeros, at its end.
        norm: Which direction divides by the number of points, ``"backward"`` or ``"forward"``.
            With ``"ortho"``, both divide by its square root.
        axis: The same as ``axes``.

    Returns:
        Complex values, with the axes of ``x``. Each transformed one has the extent ``n``.

    Example:
        >>> y = na.fft.fft(Tensor([1.0, 2.0, 3.0, 4.0], "time"), {"time": "freq"})
        >>> y.shape, y[{"freq": 1}].item()
        (Shape(freq=4), (-2+2j))
    """
    op = "fft"
    return _transform(op, kernels.fft, x, axes_or_axis(op, axes, axis), n, norm)


@register(namespace="fft")
def ifft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The inverse of ``fft``: ``y[t] = sum(x[k] * exp(2j * pi * k * t / n)) / n``.

    The arguments are those of ``fft``.
    """
    op = "ifft"
    return _transform(op, kernels.ifft, x, axes_or_axis(op, axes, axis), n, norm)


@register(namespace="fft")
def rfft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The ``fft`` of a real signal, without the negative frequencies, which mirror the others.

    ``x`` has to be real. The last of ``axes`` is halved, to the extent ``n // 2 + 1``. The
    arguments are those of ``fft``.

    Example:
        >>> na.fft.rfft(na.ones({"y": 6, "x": 8}), {"y": "ky", "x": "kx"}).shape
        Shape(ky=6, kx=5)
    """
    op = "rfft"
    _require_real(op, x, "fft")
    return _transform(op, kernels.rfft, x, axes_or_axis(op, axes, axis), n, norm)


@register(namespace="fft")
def irfft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The inverse of ``rfft``: the real signal that has this half of a spectrum.

    The last of ``axes`` is the one that was halved. Its ``n`` is by default ``2 * (extent - 1)``,
    so an odd one has to be given. The arguments are those of ``fft``.

    Example:
        >>> na.fft.irfft(Tensor([3.0, 0.0], "freq"), {"freq": "time"}, n=3)
        Tensor(time=3; float32) [1., 1., 1.]
    """
    op = "irfft"
    return _transform(op, kernels.irfft, x, axes_or_axis(op, axes, axis), n, norm, from_half=True)


@register(namespace="fft")
def hfft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The ``fft`` of a signal with Hermitian symmetry, from its first half.

    The result is real. The last of ``axes`` and its ``n`` are as in ``irfft``. The arguments are
    those of ``fft``.
    """
    op = "hfft"
    return _transform(op, kernels.hfft, x, axes_or_axis(op, axes, axis), n, norm, from_half=True)


@register(namespace="fft")
def ihfft(
    x: Tensor,
    axes: Axes = REQUIRED,
    *,
    n: PerAxis | None = None,
    norm: Norm = "backward",
    axis: Axes | None = None,
) -> Tensor:
    """The inverse of ``hfft``: the first half of the ``ifft`` of a real spectrum.

    The last of ``axes`` is halved, to the extent ``n // 2 + 1``. The arguments are those of
    ``fft``.
    """
    op = "ihfft"
    _require_real(op, x, "ifft")
    return _transform(op, kernels.ihfft, x, axes_or_axis(op, axes, axis), n, norm)


@register(namespace="fft")
def fftshift(x: Tensor, axes: Axes = REQUIRED, *, axis: Axes | None = None) -> Tensor:
    """Move the zero frequency to the middle, so that frequencies ascend.

    Args:
        axes: One name or several. A mapping from name to name also renames them.
        axis: The same as ``axes``.

    Example:
        >>> na.fft.fftshift(Tensor([0, 1, 2, -2, -1], "freq"), "freq").to_list()
        [-2, -1, 0, 1, 2]
    """
    op = "fftshift"
    return _shift(op, jnp.fft.fftshift, x, axes_or_axis(op, axes, axis))


@register(namespace="fft")
def ifftshift(x: Tensor, axes: Axes = REQUIRED, *, axis: Axes | None = None) -> Tensor:
    """The inverse of ``fftshift``: move the zero frequency back to the start.

    The options are those of ``fftshift``.
    """
    op = "ifftshift"
    return _shift(op, jnp.fft.ifftshift, x, axes_or_axis(op, axes, axis))

"""Windows that taper a frame. They are constants, computed on the host and rounded once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from named_axis.checks.arguments import as_flag
from named_axis.checks.conversion import Placement
from named_axis.checks.values import concrete, require_finite, require_non_negative
from named_axis.core.axes import as_name
from named_axis.tensor import Tensor

from ._arguments import as_float_dtype, as_length


def _window(
    op: str,
    symmetric: Callable[[int], Any],
    axis: str,
    n: int,
    periodic: bool,
    dtype: DTypeLike | None,
    device: Placement | None,
) -> Tensor:
    """A periodic window is the symmetric one of one more point, without its last."""
    n = as_length(op, "n", n, at_least=0)
    points = n + 1 if as_flag(op, "periodic", periodic) else n
    values = symmetric(points)[:n] if n > 1 else np.ones(n)
    return Tensor(values, as_name(op, axis), as_float_dtype(op, dtype), device=device)


def _as_coefficient(op: str, name: str, value: float) -> float:
    require_finite(op, **{name: value})
    known = concrete(value)
    if known is None or known.ndim:
        raise TypeError(f"{op} needs {name} to be one number that is not traced.")
    return float(known)


def _hamming(points: int, alpha: float, beta: float) -> NDArray[Any]:
    return alpha - beta * np.cos(np.linspace(0, 2 * np.pi, points))


def hann_window(
    axis: str,
    n: int,
    *,
    periodic: bool = True,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The Hann window, ``(1 - cos(2 * pi * k / N)) / 2``.

    Args:
        axis: The name of the new axis.
        n: Its extent: a static int, 0 or more.
        periodic: If true, as for ``stft``, the period ``N`` is ``n``. If false, it is ``n - 1``,
            and the window is symmetric, as for designing a filter.
        dtype: A float dtype; by default, JAX's float.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.

    Example:
        >>> na.fft.hann_window("time", 4).to_list()
        [0.0, 0.5, 1.0, 0.5]
    """
    op = "hann_window"
    return _window(op, np.hanning, axis, n, periodic, dtype, device)


def hamming_window(
    axis: str,
    n: int,
    *,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The Hamming window, ``alpha - beta * cos(2 * pi * k / N)``.

    Other arguments are those of ``hann_window``.

    Args:
        alpha: The constant term.
        beta: The weight of the cosine.
    """
    op = "hamming_window"
    alpha = _as_coefficient(op, "alpha", alpha)
    beta = _as_coefficient(op, "beta", beta)
    symmetric = partial(_hamming, alpha=alpha, beta=beta)
    return _window(op, symmetric, axis, n, periodic, dtype, device)


def blackman_window(
    axis: str,
    n: int,
    *,
    periodic: bool = True,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The Blackman window, ``0.42 - 0.5 * cos(2 * pi * k / N) + 0.08 * cos(4 * pi * k / N)``.

    The arguments are those of ``hann_window``.
    """
    op = "blackman_window"
    return _window(op, np.blackman, axis, n, periodic, dtype, device)


def bartlett_window(
    axis: str,
    n: int,
    *,
    periodic: bool = True,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The Bartlett window, a triangle: ``1 - abs(2 * k / N - 1)``.

    The arguments are those of ``hann_window``.
    """
    op = "bartlett_window"
    return _window(op, np.bartlett, axis, n, periodic, dtype, device)


def kaiser_window(
    axis: str,
    n: int,
    *,
    periodic: bool = True,
    beta: float = 12.0,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The Kaiser window, ``i0(beta * sqrt(1 - (2 * k / N - 1) ** 2)) / i0(beta)``.

    Other arguments are those of ``hann_window``.

    Args:
        beta: At least 0, which is flat. A larger one has lower side lobes and a wider main lobe.
    """
    op = "kaiser_window"
    require_non_negative(op, beta=beta)
    symmetric = partial(np.kaiser, beta=_as_coefficient(op, "beta", beta))
    return _window(op, symmetric, axis, n, periodic, dtype, device)

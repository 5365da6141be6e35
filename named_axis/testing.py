"""Assertions for tests of named code, on chex. They all ignore the stored order of axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np

from named_axis.axes import Axes, Dim, ShapeLike, as_names, minus
from named_axis.core import Tensor, is_tensor, shape_of
from named_axis.display.text import describe_axes
from named_axis.errors import AxisError, did_you_mean
from named_axis.host import require_unmasked
from named_axis.trees.alignment import realign

__all__ = ["assert_axes", "assert_close", "check_grads"]

# (rtol, atol): the defaults of torch.testing.assert_close.
_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def _host(leaf: Any) -> np.ndarray[Any, Any]:
    array = leaf._array if is_tensor(leaf) else leaf
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    require_unmasked("assert_close", array)
    return np.asarray(array)


def assert_close(a: Any, b: Any, *, rtol: float | None = None, atol: float | None = None) -> None:
    """Assert that two Tensors, or trees of them, have the same named shapes and close values.

    The default tolerances are PyTorch's, for the coarser of the two dtypes. NaN equals NaN.

    Args:
        a: A Tensor, an array, or a pytree of them.
        b: The same structure, with the axes in any order.
        rtol: The relative tolerance: ``|a - b| <= atol + rtol * |b|`` has to hold.
        atol: The absolute tolerance.

    Returns:
        Nothing. A mismatch raises ``AssertionError``.

    Example:
        >>> x = na.normal({"a": 2, "b": 2}, 1)
        >>> na.testing.assert_close(x, x.transpose())
    """
    try:
        b = realign("assert_close", "the two sides must match", b, a)
    except (AxisError, TypeError) as error:
        raise AssertionError(str(error)) from None
    pairs = zip(jax.tree.leaves_with_path(a, is_tensor), jax.tree.leaves(b, is_tensor), strict=True)
    for (path, left), right in pairs:
        arrays = _host(left), _host(right)
        default_rtol, default_atol = max(_TOLERANCES.get(x.dtype.name, (0, 0)) for x in arrays)
        axes = f"({describe_axes(left)})" if is_tensor(left) else ""
        where = f"{jax.tree_util.keystr(path)} {axes}".strip()
        chex.assert_trees_all_close(
            *(x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for x in arrays),
            rtol=default_rtol if rtol is None else rtol,
            atol=default_atol if atol is None else atol,
            custom_message=f"At {where}" if where else None,
        )


def assert_axes(x: Tensor, shape: ShapeLike | Axes) -> None:
    """Assert that ``x`` has exactly these axes.

    It runs while tracing too, so it can stay in a model.

    Args:
        x: The Tensor to check.
        shape: A shape, in which None is any extent; or bare names. The order is ignored.

    Returns:
        Nothing. A mismatch raises ``AssertionError``.

    Example:
        >>> na.testing.assert_axes(na.zeros({"batch": 8, "embed": 4}), {"embed": 4, "batch": None})
    """
    entries: Any = shape.items() if isinstance(shape, Mapping) else shape
    if isinstance(shape, str | Dim):
        entries = [shape]
    expected = dict((entry, None) if isinstance(entry, str) else entry for entry in entries)
    found = shape_of("assert_axes", x)
    names = as_names("assert_axes", expected)
    matches = set(found) == set(names) and all(
        extent is None or extent == found[name] for name, extent in expected.items()
    )
    if not matches:
        wanted = ", ".join(
            name if extent is None else f"{name}={extent}" for name, extent in expected.items()
        )
        hint = did_you_mean(minus(names, found), minus(found, names))
        raise AssertionError(f"Expected the axes ({wanted}), but found {found}.{hint}")


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    *,
    modes: Sequence[str] = ("rev",),
    rtol: float | None = None,
    atol: float | None = None,
    eps: float | None = None,
) -> None:
    """Assert that the derivatives of ``f`` at ``args`` match finite differences.

    Args:
        f: A function that returns float Tensors, or a pytree of them.
        args: Its arguments, each of which is varied.
        order: The highest derivative to check.
        modes: ``"rev"`` checks ``jax.vjp``, and ``"fwd"`` checks ``jax.jvp``. Every op has
            both; a ``custom_vjp`` of your own has only the first.
        rtol: The relative tolerance; by default, JAX's for gradients of that dtype.
        atol: The absolute tolerance, likewise.
        eps: The step of the finite differences; by default, JAX's.

    Returns:
        Nothing. A mismatch raises ``AssertionError``.

    Example:
        >>> na.testing.check_grads(lambda x: x.softmax("i"), [Tensor([0.5, 2.0], "i")])
    """
    jax.test_util.check_grads(
        lambda *args: f(*jax.tree.map(jnp.asarray, args)),
        tuple(args),
        order,
        modes=tuple(modes),
        rtol=rtol,
        atol=atol,
        eps=eps,
    )

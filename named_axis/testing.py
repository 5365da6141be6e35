"""Assertions for tests of named code, on chex. They all ignore the stored order of axes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
from numpy.typing import NDArray

from named_axis.core.axes import Axes, Dim, ShapeLike, as_names, minus
from named_axis.core.base import Tensor, is_tensor, shape_of
from named_axis.core.errors import AxisError, did_you_mean
from named_axis.core.host import require_unmasked
from named_axis.display.summary import position_of
from named_axis.display.text import describe_axes, labels_of
from named_axis.trees.alignment import realign
from named_axis.trees.holders import as_tensor, is_named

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

    The default tolerances are PyTorch's, for the coarser of the two dtypes. NaN equals NaN. The
    ``AssertionError`` counts the values that differ, and gives the first and the worst of them by
    named position.

    Args:
        a: A Tensor, an array, or a pytree of them.
        b: The same structure, with the axes in any order.
        rtol: The relative tolerance: ``|a - b| <= atol + rtol * |b|`` has to hold.
        atol: The absolute tolerance.
    """
    try:
        b = realign("assert_close", "the two sides must match", b, a)
    except (AxisError, TypeError) as error:
        raise AssertionError(str(error)) from None
    for (path, left), right in zip(_leaves(a), (leaf for _, leaf in _leaves(b)), strict=True):
        arrays = [_host(left), _host(right)]
        default_rtol, default_atol = max(_TOLERANCES.get(x.dtype.name, (0, 0)) for x in arrays)
        arrays = [x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for x in arrays]
        relative = default_rtol if rtol is None else rtol
        absolute = default_atol if atol is None else atol
        try:
            chex.assert_trees_all_close(
                *arrays, rtol=relative, atol=absolute, custom_message=f"At {path}" if path else None
            )
        except AssertionError:
            if not is_tensor(left) or arrays[0].shape != arrays[1].shape:
                raise
            where = f"{path} ({describe_axes(left)})".strip()
            report = _differences(labels_of(left), arrays[0], arrays[1], relative, absolute)
            raise AssertionError(f"At {where}: {report}") from None


def _leaves(tree: Any) -> list[tuple[str, Any]]:
    """Each leaf with its path. A variable with named axes counts as its Tensor."""
    return [
        (jax.tree_util.keystr(path), as_tensor(leaf) if is_named(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree, is_named)
    ]


def _differences(
    names: list[str], a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float
) -> str:
    """How many values are not close, and the first and the worst of them. A NaN is the worst."""
    with np.errstate(invalid="ignore", over="ignore"):
        wrong = np.flatnonzero(~np.isclose(a, b, rtol, atol, equal_nan=True))
        wide = np.complex128 if np.iscomplexobj(a) or np.iscomplexobj(b) else np.float64
        gaps = np.abs(a.flat[wrong].astype(wide) - b.flat[wrong].astype(wide))

    def line(label: str, which: int) -> str:
        position = position_of(wrong[which], a)
        # The data of random keys has one more axis than their names.
        at = ", ".join(f"{name}={index}" for name, index in zip(names, position, strict=False))
        place = f"{label} at {at}" if at else label
        return f"  {place}: {a[position]!s} against {b[position]!s}, off by {gaps[which]:.3g}"

    lines = [f"{wrong.size} of {a.size} values differ, with rtol={rtol} and atol={atol}."]
    lines.append(line("first", 0))
    if worst := int(gaps.argmax()):
        lines.append(line("worst", worst))
    return "\n".join(lines)


def assert_axes(x: Tensor, shape: ShapeLike | Axes) -> None:
    """Assert that ``x`` has exactly these axes.

    It runs while tracing too, so it can stay in a model.

    Args:
        shape: A shape, in which None is any extent; or bare names. The order is ignored.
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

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
from named_axis.errors import AxisError, did_you_mean
from named_axis.trees.alignment import realign

__all__ = ["assert_axes", "assert_close", "check_grads"]

# (rtol, atol): the defaults of torch.testing.assert_close.
_TOLERANCES = {"bfloat16": (1.6e-2, 1e-5), "float16": (1e-3, 1e-5), "float32": (1.3e-6, 1e-5)}
_TOLERANCES |= {"complex64": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7), "complex128": (1e-7, 1e-7)}


def _host(leaf: Any) -> np.ndarray[Any, Any]:
    array = leaf._array if is_tensor(leaf) else leaf
    if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array)


def assert_close(a: Any, b: Any, *, rtol: float | None = None, atol: float | None = None) -> None:
    """Assert that two Tensors, or trees of them, have the same named shapes and close values.

    The default tolerances are PyTorch's, for the coarser of the two dtypes. NaN equals NaN.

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
        where = f"{jax.tree_util.keystr(path)} {left.shape if is_tensor(left) else ''}".strip()
        chex.assert_trees_all_close(
            *(x.astype(np.float32) if x.dtype == jnp.bfloat16 else x for x in arrays),
            rtol=default_rtol if rtol is None else rtol,
            atol=default_atol if atol is None else atol,
            custom_message=f"At {where}" if where else None,
        )


def assert_axes(x: Tensor, shape: ShapeLike | Axes) -> None:
    """Assert that ``x`` has exactly these axes: a shape, or bare names. None is any extent.

    It runs while tracing too, so it can stay in a model.

    >>> na.testing.assert_axes(na.zeros({"batch": 8, "embed": 4}), {"embed": 4, "batch": None})
    """
    entries: Any = shape.items() if isinstance(shape, Mapping) else shape
    if isinstance(shape, str | Dim):
        entries = [shape]
    expected = dict((entry, None) if isinstance(entry, str) else entry for entry in entries)
    found, names = shape_of("assert_axes", x), as_names("assert_axes", expected)
    if set(found) != set(names) or any(n not in (None, found[a]) for a, n in expected.items()):
        wanted = ", ".join(a if n is None else f"{a}={n}" for a, n in expected.items())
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
    """Assert that the derivatives of ``f`` at ``args``, up to ``order``, match finite differences.

    Add ``"fwd"`` to ``modes`` to check plain ``jax.jvp`` too.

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

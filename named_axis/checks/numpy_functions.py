"""NumPy's functions of several Tensors. They go by position, so names must not say otherwise."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from named_axis.checks.conversion import names_of
from named_axis.core.axes import Names, view
from named_axis.core.errors import AxisError
from named_axis.core.hints import CONVENTIONS

_ELEMENTWISE = frozenset(
    """
    allclose array_equal array_equiv broadcast_arrays choose clip isclose select where
    """.split()  # noqa: SIM905
)
"""Their operands broadcast against each other."""

_UNPAIRED = frozenset(
    """
    apply_along_axis atleast_1d atleast_2d atleast_3d can_cast common_type dot einsum einsum_path
    intersect1d isin kron lstsq matmul may_share_memory meshgrid multi_dot outer result_type savez
    savez_compressed setdiff1d setxor1d shares_memory solve take tensordot tensorsolve union1d
    """.split()  # noqa: SIM905
)
"""They do not pair the first axis of one operand with that of another, and so on."""


def _named(value: Any) -> Iterator[Names]:
    """The names of each operand among some arguments."""
    if type(value) in (list, tuple):
        for item in value:
            yield from _named(item)
    elif names := names_of(value):
        yield names


def _clash(a: Names, b: Names) -> bool:
    """Whether lining up the last axes, as NumPy does, would part two axes of one name."""
    return any(a[::-1].index(name) != b[::-1].index(name) for name in a if name in b)


def _aligned(value: Any, order: Names) -> Any:
    """Some arguments, with each named operand as an array that broadcasts to ``order``."""
    if type(value) in (list, tuple):
        return type(value)(_aligned(item, order) for item in value)
    names = names_of(value)
    if not names or (seen := view(names, order)) is None:
        return value
    array = np.asarray(value).transpose([axis for axis in seen if axis is not None])
    return np.expand_dims(array, [i for i, axis in enumerate(seen) if axis is None])


def _by_name(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of a NumPy function, such that their positions agree with their names."""
    operands = list(dict.fromkeys(_named([*args, *kwargs.values()])))
    broadcasts = name in _ELEMENTWISE or bool(names_of(kwargs.get("where")))
    clashes = [
        (a, b)
        for a in operands
        for b in operands
        if (broadcasts or len(a) == len(b)) and _clash(a, b)
    ]
    if not clashes or name in _UNPAIRED:
        return args, kwargs
    order = max(operands, key=len)
    if name in _ELEMENTWISE and all(set(names) <= set(order) for names in operands):
        return _aligned(args, order), {key: _aligned(each, order) for key, each in kwargs.items()}
    a, b = clashes[0]
    raise AxisError(
        f"numpy.{name} goes by position, but got the axes {a} and {b}, which would not line up. "
        "Give it each operand in the order that you mean, with to_numpy(*names)."
    )


def _array_function(
    x: Any, function: Callable[..., Any], types: Collection[type], args: Any, kwargs: Any
) -> Any:
    if not all(issubclass(kind, np.ndarray | type(x)) for kind in types):
        return NotImplemented
    args, kwargs = _by_name(function.__name__, args, kwargs)
    # The method of a plain array runs NumPy's own code, as if nothing had stepped in.
    try:
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
    except TypeError as error:
        name = function.__name__
        if not str(error).startswith(f"{name}() got an unexpected keyword"):
            raise
        # NumPy has called the Tensor's method of that name as if it were an array's.
        raise TypeError(
            f"numpy.{name} cannot take a Tensor. Use its method {name}(), with axis names, or "
            f"give NumPy `x.to_numpy(*names)`. {CONVENTIONS.get(name, '')}".rstrip()
        ) from None


class ArrayFunction:
    """``__array_function__``, on the class alone, which is where NumPy looks for it.

    xarray and others look on the instance. They would take a Tensor for an array with NumPy's
    methods, and keep it in place of converting it.
    """

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError("__array_function__")
        return _array_function

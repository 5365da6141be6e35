"""Extremes and sorting. Ties go to the first position."""

from named_axis.axes import Axes, as_name
from named_axis.checks import as_flag, as_int, concrete
from named_axis.core import T, along, apply_many, extent_of, plan_of, reduce, shape_of
from named_axis.errors import AxisError
from named_axis.kernels import ordering as kernels


def _require_candidates(op: str, x: T, axes: Axes | None) -> None:
    plan = plan_of(op, (x,), axes)
    shape = shape_of(op, x)
    for name in (plan.names[axis] for axis in plan.axes):
        if shape[name] == 0:
            raise AxisError(f"{op} of {shape} has nothing to choose from: {name!r} is empty.")


def _extreme(op: str, x: T, axes: Axes | None, skip: bool, largest: bool) -> T:
    skip = as_flag(op, "skip_nonfinite", skip)
    _require_candidates(op, x, axes)
    return reduce(op, kernels.extreme, axes, x, largest=largest, skip=skip, split=axes is None)


def max(x: T, axes: Axes | None = None, skip_nonfinite: bool = True) -> T:
    """The largest finite value; a group without one gives NaN, and a gradient of 0.

    The gradient goes to the first of any ties, row-major in the order of ``axes``, but with
    ``axes=None`` they share it. ``skip_nonfinite=False`` is PyTorch's: infinities count, and NaN
    wins.

    >>> Tensor([1.0, float("inf"), float("nan"), 2.0], "i").max("i").item()
    2.0
    """
    return _extreme("max", x, axes, skip_nonfinite, largest=True)


def min(x: T, axes: Axes | None = None, skip_nonfinite: bool = True) -> T:
    """The smallest finite value, with the conventions of ``max``."""
    return _extreme("min", x, axes, skip_nonfinite, largest=False)


def _arg_extreme(op: str, x: T, axis: str, skip: bool, largest: bool) -> T:
    skip = as_flag(op, "skip_nonfinite", skip)
    _require_candidates(op, x, as_name(op, axis))
    index = reduce(op, kernels.arg_extreme, axis, x, largest=largest, skip=skip)
    if skip and (found := concrete(index)) is not None and (found < 0).any():
        raise ValueError(
            f"{op} of {x.shape} found a group with no finite value along {axis!r}. "
            "Pass skip_nonfinite=False to count infinities and NaN."
        )
    return index


def argmax(x: T, axis: str, skip_nonfinite: bool = True) -> T:
    """The first position of the largest finite value. Without one: an error, or -1 under ``jit``.

    >>> Tensor([1.0, 7.0, 7.0], "i").argmax("i").item()
    1
    """
    return _arg_extreme("argmax", x, axis, skip_nonfinite, largest=True)


def argmin(x: T, axis: str, skip_nonfinite: bool = True) -> T:
    """The first position of the smallest finite value, with the conventions of ``argmax``."""
    return _arg_extreme("argmin", x, axis, skip_nonfinite, largest=False)


def sort(x: T, axis: str, descending: bool = False) -> T:
    """The values in order. The sort is stable, and NaN counts as the largest."""
    descending = as_flag("sort", "descending", descending)
    return along("sort", kernels.sort, as_name("sort", axis), x, descending=descending)


def argsort(x: T, axis: str, descending: bool = False) -> T:
    """The positions from which ``sort`` takes its values."""
    descending = as_flag("argsort", "descending", descending)
    return along("argsort", kernels.argsort, as_name("argsort", axis), x, descending=descending)


def top_k(x: T, axis: str, k: int, largest: bool = True) -> tuple[T, T]:
    """The ``k`` largest or smallest values, best first, and their positions.

    >>> [t.to_list() for t in Tensor([1, 9, 4], "i").top_k("i", 2)]
    [[9, 4], [1, 2]]
    """
    k, largest = as_int("top_k", "k", k, at_least=0), as_flag("top_k", "largest", largest)
    if k > extent_of("top_k", x, axis):
        raise AxisError(f"top_k cannot take {k} values along {axis!r} of {x.shape}. Lower k.")
    axes = plan_of("top_k", (x,), axis).axes
    values, indices = apply_many(kernels.top_k, [x.names] * 2, x, axes=axes, k=k, largest=largest)
    return values, indices

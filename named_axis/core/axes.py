"""Axis names, named shapes, and the rules for aligning them. Nothing here touches an array."""

# Annotations are not postponed here, or help() would show the fields of Dim as ForwardRefs.
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from jax import export

from named_axis.core.errors import AxisError, did_you_mean, quoted

Names: TypeAlias = tuple[str, ...]
Axes: TypeAlias = str | Sequence[str] | Mapping[str, Any]
"""One axis name, or several. A mapping, such as a ``Shape``, stands for its keys."""

# An operand's names and extents in stored order. Plans are cached under this rather than under
# Shape, whose equality ignores the order.
Signature: TypeAlias = tuple[Names, tuple[int, ...]]

# How a kernel sees an operand: for each axis, the stored position that it comes from, or None
# for a new axis of extent 1. A view of None shows the operand as it is stored.
View: TypeAlias = tuple[int | None, ...] | None

CACHE_SIZE = 8192

is_symbolic: Callable[[Any], bool] = export.is_symbolic_dim
"""Whether a value is one of the free extents of ``jax.export``."""


class Axis(str):
    """A name for an axis. It is an ordinary string, and any string will do in its place.

    Args:
        name: A non-empty string without spaces or commas.

    Example:
        >>> Axis("batch").of(32)
        Dim(axis='batch', extent=32)
    """

    __slots__ = ()

    def __new__(cls, name: str) -> "Axis":
        return super().__new__(cls, as_name("Axis", name))

    def of(self, extent: int) -> "Dim":
        """This axis with an extent of 0 or more, as a ``Dim``. A list of those is a shape."""
        return Dim(self, _as_extent("Axis.of", self, extent))


class Dim(NamedTuple):
    """One axis of a shape: its name and its extent.

    Example:
        >>> na.Shape(na.Dim("batch", 8))
        Shape(batch=8)
    """

    axis: str
    extent: int


ShapeLike: TypeAlias = Mapping[str, int] | Iterable[tuple[str, int]] | Dim
"""Names with extents: a ``Shape`` or another mapping, an iterable of ``Dim``, or one ``Dim``."""


class Shape(Mapping[str, int]):
    """An ordered, hashable mapping from name to extent, whose equality ignores the order.

    Args:
        dims: A mapping from name to extent, an iterable of ``Dim``, or one ``Dim``.
        **extents: More axes, which come after those of ``dims``.

    Example:
        >>> shape = na.Shape({"batch": 8}, embed=64)
        >>> shape["embed"]
        64
        >>> shape == {"embed": 64, "batch": 8}
        True
    """

    __slots__ = ("_extents",)

    def __init__(self, dims: "ShapeLike" = (), /, **extents: int) -> None:
        pairs = [*_pairs("Shape", dims), *extents.items()]
        self._extents = as_extents("Shape", pairs)

    def pick(self, *names: str) -> "Shape":
        """Only these axes, in the order given."""
        positions("pick", self, as_names("pick", names))
        return _trusted((name, self[name]) for name in names)

    def without(self, *names: str) -> "Shape":
        """All but these axes, in their order."""
        positions("without", self, as_names("without", names))
        return _trusted((name, self[name]) for name in minus(self, names))

    def __getitem__(self, name: str) -> int:
        try:
            return self._extents[name]
        except (KeyError, TypeError) as error:
            if not isinstance(name, int | slice):
                raise
            raise type(error)(
                f"The shape {self} is read by name, not by position. Use `x.shape[axis]`, or for "
                "a tuple in stored order, `x.array.shape`."
            ) from None

    def __contains__(self, name: object) -> bool:
        return name in self._extents

    def __iter__(self) -> Iterator[str]:
        return iter(self._extents)

    def __len__(self) -> int:
        return len(self._extents)

    def __hash__(self) -> int:
        return hash(frozenset(self._extents.items()))

    def __reduce__(self) -> tuple[type["Shape"], tuple[dict[str, int]]]:
        return Shape, (self._extents,)

    def __str__(self) -> str:
        return f"({', '.join(f'{name}={extent}' for name, extent in self.items())})"

    def __repr__(self) -> str:
        return f"Shape{self}"


def _trusted(dims: Iterable[tuple[str, int]]) -> Shape:
    shape = Shape.__new__(Shape)
    shape._extents = dict(dims)
    return shape


# Reading arguments.


def as_name(op: str, name: object) -> str:
    """One valid name, as a plain string.

    A user's name never holds a space, so an op may use one that does for an axis of its own.
    """
    if not isinstance(name, str):
        hint = " Pass dim.axis." if isinstance(name, Dim) else _position_hint(name)
        raise TypeError(f"{op} needs an axis name, a string, but got {type(name).__name__}.{hint}")
    if not name:
        raise AxisError(f"{op} got an empty axis name. A name needs at least one character.")
    parts = name.replace(",", " ").split()
    if parts != [name]:
        raise AxisError(
            f"{op} got the axis name {name!r}, but a name cannot hold a space or a comma. "
            f"For several axes, pass a tuple: {tuple(parts)}."
        )
    return str(name)


def _position_hint(axis: object) -> str:
    if type(axis) is not int:
        return ""
    return f" The axis that is stored at that position is `x.names[{axis}]`."


def as_names(op: str, axes: Axes) -> Names:
    """One name or several, as a tuple of valid and distinct names."""
    if isinstance(axes, str):
        return (as_name(op, axes),)
    if isinstance(axes, set | frozenset) or not isinstance(axes, Iterable):
        raise TypeError(
            f"{op} needs an axis name or a sequence of names, but got {type(axes).__name__}."
            + _position_hint(axes)
        )
    return distinct(op, tuple(as_name(op, name) for name in axes))


def distinct(op: str, names: Names, *operands: Shape) -> Names:
    if len(set(names)) == len(names):
        return names
    twice = next(name for name in names if names.count(name) > 1)
    if not operands:
        raise AxisError(f"{op} got the axis {twice!r} twice in {names}. Names must be distinct.")
    raise AxisError(
        f"{op} of {listed(operands)} would have the axis {twice!r} twice. "
        "Choose another name, or rename() one of them first."
    )


def as_shape(op: str, shape: ShapeLike) -> Shape:
    return shape if isinstance(shape, Shape) else _trusted(as_extents(op, shape).items())


def as_extents(op: str, shape: ShapeLike, *, smallest: int = 0) -> dict[str, int]:
    """A shape as a checked dict; ``smallest=-1`` lets through an extent left to be inferred."""
    pairs = _pairs(op, shape)
    names = as_names(op, [name for name, _ in pairs])
    return {
        name: _as_extent(op, name, extent, smallest)
        for name, (_, extent) in zip(names, pairs, strict=True)
    }


def _pairs(op: str, shape: Any) -> list[tuple[str, int]]:
    if isinstance(shape, Mapping):
        return list(shape.items())
    if isinstance(shape, Dim):
        return [shape]
    if isinstance(shape, Iterable) and not isinstance(shape, str | Set):
        pairs = list(shape)
        if all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
            return pairs
    raise TypeError(
        f"{op} needs a shape with names and extents, such as {{'batch': 8}} or "
        f"[Axis('batch').of(8)], but got {type(shape).__name__}, which lacks one or the other."
    )


def _as_extent(op: str, name: str, extent: Any, smallest: int = 0) -> Any:
    if is_symbolic(extent):
        return extent
    if isinstance(extent, bool) or not hasattr(extent, "__index__"):
        raise TypeError(f"{op} needs an int extent for {name!r}, but got {type(extent).__name__}.")
    if operator.index(extent) < smallest:
        raise AxisError(f"{op} got the extent {extent} for {name!r}. It cannot be negative.")
    return operator.index(extent)


@lru_cache(CACHE_SIZE)
def bind(op: str, signature: Signature) -> Shape:
    """The shape of an operand, after checking that it has as many names as axes."""
    names, extents = signature
    if len(names) == len(extents):
        return _trusted(zip(names, extents, strict=True))
    found = f"{op} got a Tensor with the names {names} over an array of shape {extents}"
    if len(names) < len(extents):
        raise AxisError(
            f"{found}: {len(extents) - len(names)} of its leading axes have no name, as after "
            "untag() or a plain jax.vmap or lax.scan. Name them with tag(). In place of "
            "jax.jacobian or jax.hessian, use na.jacobian or na.hessian."
        )
    raise AxisError(
        f"{found}: it has more names than axes, as when a plain jax.vmap or lax.scan maps over a "
        "named axis. Use na.vmap or na.scan, or untag() the axis first."
    )


# From names to positions.


def listed(shapes: Iterable[Shape]) -> str:
    """Shapes for a message: ``(a=2) and (b=3)``."""
    return " and ".join(map(str, shapes))


def positions(op: str, shape: Shape, names: Names, *others: Shape) -> tuple[int, ...]:
    """Where ``shape`` stores each name. ``others`` are the op's other operands, for the message."""
    missing = [name for name in names if name not in shape]
    if missing:
        raise _missing_axes(op, shape, missing, *others)
    stored = tuple(shape)
    return tuple(stored.index(name) for name in names)


def _missing_axes(op: str, shape: Shape, missing: Sequence[str], *others: Shape) -> AxisError:
    beside = f", given with {listed(others)}" if others else ""
    hint = did_you_mean(missing, shape) or " Name an axis that it has, or rename() one."
    return AxisError(f"{op} found no axis {quoted(missing)} in {shape}{beside}.{hint}")


def permutation(op: str, shape: Shape, order: Names) -> tuple[int, ...]:
    """As ``positions``, for names that must cover the whole shape."""
    found = positions(op, shape, order)
    if len(order) != len(shape):
        raise AxisError(
            f"{op} needs every axis of {shape}, but got {order}. Add {quoted(minus(shape, order))}."
        )
    return found


def minus(names: Iterable[str], removed: Collection[str]) -> Names:
    """The names that are not in ``removed``, in their order."""
    return tuple(name for name in names if name not in removed)


def replaced(op: str, shape: Shape, old: Names, new: Names) -> Names:
    """The names of ``shape`` with ``new`` where the earliest of ``old`` was, and ``old`` gone."""
    first = min(positions(op, shape, old), default=len(shape))
    kept = minus(shape, old)
    return distinct(op, (*kept[:first], *new, *kept[first:]), shape)


def view(stored: Iterable[str], wanted: Iterable[str]) -> View:
    """The view that shows axes ``stored`` in the order ``wanted``, the absent ones at extent 1."""
    stored = tuple(stored)
    wanted = tuple(wanted)
    if stored == wanted:
        return None
    return tuple(stored.index(name) if name in stored else None for name in wanted)


# Alignment.


def union(op: str, *shapes: Shape) -> Shape:
    """Every axis of the shapes, in order of appearance. Shared names must have equal extents."""
    extents: dict[str, int] = {}
    for shape in shapes:
        for name, extent in shape.items():
            if extents.setdefault(name, extent) != extent:
                first = next(other for other in shapes if name in other)
                raise _unequal_extents(op, first, shape, name)
    return _trusted(extents.items())


def _unequal_extents(op: str, first: Shape, second: Shape, name: str) -> AxisError:
    fix = (
        "An extent of 1 does not stretch: squeeze() it away."
        if 1 in (first[name], second[name])
        else "If they are different axes, rename() one."
    )
    return AxisError(
        f"{op} cannot align {first} with {second}: {name!r} needs the same extent in "
        f"both, but has {first[name]} and {second[name]}. {fix}"
    )


def require_axes(op: str, shape: Shape, expected: Shape) -> None:
    """Check that ``shape`` has every axis of ``expected``, at the same extent."""
    for name in expected:
        if name not in shape:
            raise _missing_axes(op, shape, minus(expected, shape))
        if shape[name] != expected[name]:
            raise _unequal_extents(op, shape, expected, name)


_BINARY_OPS = """
    add sub mul div pow fmod maximum minimum atan2 hypot logaddexp
    eq ne lt le gt ge logical_and logical_or logical_xor
"""


def _pairing_advice(op: str, lead: Shape, other: Shape) -> str:
    """Other ops may act on axes of their own, which ``broadcast_tensors`` would repeat too."""
    if op in _BINARY_OPS.split():
        return f"use a.outer(b, na.{op}) or na.broadcast_tensors(a, b)"
    lacking = {name: other[name] for name in minus(other, lead)}
    return f"call expand({lacking}) on the operand with {lead}"


def widest(op: str, *shapes: Shape, ignoring: Collection[str] = ()) -> Shape:
    """The leftmost shape that has the names of all the others, apart from those in ``ignoring``."""
    compared = [set(minus(shape, ignoring)) for shape in shapes]
    most = max(compared, key=len)
    lead = shapes[compared.index(most)]
    for shape, names in zip(shapes, compared, strict=True):
        if not names <= most:
            apart = f" apart from {quoted(ignoring)}," if ignoring else ""
            raise AxisError(
                f"{op} cannot align {lead} with {shape}:{apart} neither has all of the other's "
                f"axes.{did_you_mean(minus(shape, lead), minus(lead, shape))} "
                f"For every pairing, {_pairing_advice(op, lead, shape)}."
            )
    union(op, *shapes)
    return lead


def require_within(op: str, role: str, shape: Shape, within: Shape, fix: str = "") -> None:
    """Check that the operand called ``role`` has only axes of ``within``, at the same extents."""
    extra = minus(shape, within)
    if extra:
        hint = did_you_mean(extra, minus(within, shape)) or f" Remove or rename() it.{fix}"
        raise AxisError(
            f"{op} got {role} of shape {shape}, which may only have axes of {within}, "
            f"and so not {quoted(extra)}.{hint}"
        )
    union(op, within, shape)


class Plan(NamedTuple):
    """Operands aligned for a kernel."""

    views: tuple[View, ...]
    names: Names
    """The axes as the kernel sees them."""
    axes: tuple[int, ...]
    """Where the kernel finds the axes that the op acts on."""
    others: Names
    """The axes that the op does not act on."""


@lru_cache(CACHE_SIZE)
def align(op: str, signatures: tuple[Signature | None, ...], axes: Axes | None = ()) -> Plan:
    """Align operands by the elementwise rule; a signature of None stands for a scalar.

    The first operand must have ``axes``, the axes to act on. None means all.
    """
    shapes = [bind(op, signature) for signature in signatures if signature is not None]
    if not shapes:
        raise TypeError(f"{op} needs at least one Tensor. Make one with Tensor(data, names).")
    lead = widest(op, *shapes)
    names = tuple(lead)
    acted = names if axes is None else as_names(op, axes)
    if axes is not None:
        positions(op, shapes[0], acted, *shapes[1:])
    stored_names = [() if signature is None else signature[0] for signature in signatures]
    views = tuple(view(stored, names) if stored else None for stored in stored_names)
    return Plan(views, names, positions(op, lead, acted), minus(names, acted))

"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack, overload

from named_axis.checks.arguments import (
    as_flag,
    as_int,
    as_mask,
    guarded,
    require_integers,
    require_scalars,
)
from named_axis.checks.values import concrete, require_positive, require_probability, requirement
from named_axis.core.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    Shape,
    Signature,
    View,
    as_name,
    as_names,
    bind,
    distinct,
    is_symbolic,
    minus,
    positions,
    require_within,
    union,
    view,
    widest,
)
from named_axis.core.base import Operand, Tensor, operand_shape, shape_of, signature_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.products import attention as kernels
from named_axis.kernels.products.contraction import Groups
from named_axis.ops.products.attention_axes import MergedAxes
from named_axis.ops.random.keys import apply_many_with_key, as_keys, with_key_axes
from named_axis.ops.shape.structure import expand

_OP = "attention"
_QUERY = "the query axis"  # No operand can have it, because it holds a space.
_ABSENT = "an absent axis"
_WIDEST = 2**31 - 1  # A window is traced as an int32, and no axis is longer.

Window: TypeAlias = Operand | tuple[Operand, Operand]
Segments: TypeAlias = Tensor | tuple[Tensor, Tensor]


class _Options(TypedDict, total=False):
    mask: Tensor | None
    bias: Tensor | None
    causal: bool
    offset: Operand | None
    window: Window | None
    segments: Segments | None
    scale: Operand | None
    softcap: Operand | None
    dropout: float
    key: Any


class _Plan(NamedTuple):
    names: Names
    views: tuple[View, View, View]
    groups: Groups
    scores: Shape
    """What a mask or a bias may have."""
    score_order: Names
    queries: int
    keys: int
    inner_heads: int


def _require_roles(q: Shape, k: Shape, v: Shape, feature: str, query: str, key: str) -> None:
    """Check that the feature, query and key axes are on the operands that need them."""
    positions(_OP, q, as_names(_OP, (feature, query)), k, v)
    positions(_OP, k, as_names(_OP, (feature, key)), q, v)
    positions(_OP, v, minus(k, (feature,)), q, k)
    if query != key and (key in q or query in k or query in v):
        raise AxisError(
            f"{_OP} of {q}, {k} and {v} needs {query!r} on q alone, and {key!r} on k and v alone. "
            "If one axis plays both parts, name it as both query_axis and key_axis."
        )


def _require_equal_heads(q: Shape, k: Shape, roles: Names) -> None:
    """Check for grouped-query attention written with one name for both numbers of heads."""
    for name in minus(q, roles):
        if name in k and not is_symbolic(q[name]) and not is_symbolic(k[name]):
            is_multiple = 1 < k[name] < q[name] and q[name] % k[name] == 0
            if is_multiple:
                groups = {name: k[name], "group": q[name] // k[name]}
                raise AxisError(
                    f"{_OP} cannot align {q} with {k}: {name!r} needs the same extent in both, but "
                    f"has {q[name]} and {k[name]}. For groups of query heads that share a key "
                    f"head, use q.split({name!r}, {groups})."
                )


def _outer_axes(q: Shape, k: Shape, v: Shape, feature: str, query: str, key: str) -> Shape:
    """The other axes of the scores, after checking that the operands agree on every extent."""
    widest(_OP, q.without(query), k.without(key))
    union(_OP, k.without(feature), v.without(feature) if feature in v else v)
    outer = union(_OP, q.without(query, feature), k.without(key, feature))
    union(_OP, outer, v)
    return outer


def _inner_heads(k: Shape, v: Shape, batch: Names, feature: str, key: str) -> int:
    """How many batch axes follow the key axis, if both are stored in the order of ``batch``."""
    stored = minus(k, (feature,))
    if minus(stored, (key,)) != batch or tuple(v)[: len(stored)] != stored:
        return 0
    return len(batch) - stored.index(key)


@lru_cache(CACHE_SIZE)
def _plan(signatures: tuple[Signature, ...], feature: str, query: str, key: str) -> _Plan:
    q, k, v = (bind(_OP, signature) for signature in signatures)
    _require_roles(q, k, v, feature, query, key)
    _require_equal_heads(q, k, (feature, query, key))
    outer = _outer_axes(q, k, v, feature, query, key)
    batch = tuple(name for name in outer if name in v)
    group = minus(outer, v)
    value = minus(v, (*batch, key))
    from_q = [each for name in q for each in (value if name == feature else (name,))]
    result = distinct(_OP, (*from_q, *minus(outer, q)), q, k, v)
    order = tuple(map((*batch, *group, query, *value).index, result))
    views = (
        view(q, (*batch, *group, query, feature)),
        view(k, (*batch, feature, key)),
        view(v, (*batch, key, *value)),
    )
    scores = Shape({**outer, query: q[query], key: k[key]})
    score_order = (*batch, *group, _QUERY if query == key else query, key)
    groups = Groups(len(batch), 1, order)
    inner_heads = _inner_heads(k, v, batch, feature, key)
    return _Plan(result, views, groups, scores, score_order, q[query], k[key], inner_heads)


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    feature: str,
    query_axis: Axes,
    key_axis: Axes,
    need_weights: Literal[False] = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    feature: str,
    query_axis: Axes,
    key_axis: Axes,
    need_weights: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Tensor, Tensor]: ...
@register(method=False)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    feature: str,
    query_axis: Axes,
    key_axis: Axes,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    causal: bool = False,
    offset: Operand | None = None,
    window: Window | None = None,
    segments: Segments | None = None,
    scale: Operand | None = None,
    softcap: Operand | None = None,
    dropout: float = 0.0,
    key: Any = None,
    need_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Scaled dot-product attention: ``softmax(scale * q.k + bias) . v``, over the keys.

    Axes of ``q`` that ``k`` lacks share its keys, which is grouped-query attention. The query and
    key axes may have one name; on a mask or a bias that name then means the keys. Long sequences go
    in blocks of queries, so memory grows with the length and not its square, also for a first or
    a second derivative. A key that no query sees may hold anything, even NaN, and so may its value:
    it changes no result and no gradient.

    Args:
        q: The queries: ``query_axis``, ``feature``, and any batch or head axes.
        k: The keys: ``key_axis``, ``feature``, and batch or head axes aligned with those of ``q``.
        v: The values: every axis of ``k`` but ``feature``, and any of their own, which may include
            ``feature``.
        feature: The axis over which ``q`` and ``k`` are multiplied.
        query_axis: The axis of ``q`` that runs over the queries. Several, such as
            ``("y", "x")``, count as one, row-major in that order. An operand that has only some of
            them counts as repeated along the rest.
        key_axis: The axis or axes of ``k`` and ``v`` that run over the keys.
        mask: True where a query may see a key. It has any of the axes of the scores, which are
            those of ``q`` and ``k`` but ``feature``.
        bias: Floats that are added to the scaled scores, with any of their axes.
        causal: Whether query ``i`` sees key ``j`` only if ``j <= i + offset``.
        offset: For ``causal`` and ``window``: query ``i`` is at key ``i + offset``. An int, which
            may be traced, or an int Tensor with axes of the scores. It is needed when the numbers
            of queries and keys differ, and is otherwise 0.
        window: ``(left, right)``: a query sees its own key, and so many before and after it. With
            ``causal`` it may be one int: the last so many keys, its own included. In a long
            sequence the keys outside are skipped, unless the window is traced.
        segments: For packed sequences: a query sees only the keys that have its number. Ints with
            ``query_axis`` and any batch axes, which serve the keys too; or a pair, of which the
            second has ``key_axis``.
        scale: A scalar. By default it is one over the square root of the extent of ``feature``.
        softcap: A positive scalar. The scaled scores become ``softcap * tanh(scores / softcap)``,
            before the bias and the mask.
        dropout: The rate at which weights are dropped after the softmax.
        key: A JAX random key, which ``dropout`` needs. A Tensor of them from ``split_key`` may
            have batch and head axes, and new ones, which the result gains.
        need_weights: Whether to give the weights too, after dropout. They are then held whole,
            and need two names for the query and key axes.

    Returns:
        The axes of ``q``, with the values' own in place of ``feature``, and then any batch axes
        that ``q`` lacks. A query that sees no key gives 0. With ``need_weights``, a pair of that
        and the weights, which have the axes of the scores.

    Example:
        >>> x = Tensor([[2.0], [6.0]], ("time", "dim"))
        >>> axes = dict(feature="dim", query_axis="time", key_axis="time")
        >>> na.attention(x * 0, x, x, **axes, causal=True).to_list()
        [[2.0], [4.0]]
        >>> na.attention(x * 0, x, x, **axes, window=(0, 1)).to_list()
        [[4.0], [6.0]]
        >>> na.attention(x * 0, x, x, **axes, segments=Tensor([0, 1], "time")).to_list()
        [[2.0], [6.0]]
    """
    drops = not (isinstance(dropout, int | float) and dropout == 0)
    if drops or isinstance(key, Tensor):
        key = as_keys(f"{_OP} with dropout", key)
    if isinstance(key, Tensor):
        q, k, v = _expanded(q, k, v, key, (feature, query_axis, key_axis))
    merged = mask_table = bias_table = None
    if not (isinstance(query_axis, str) and isinstance(key_axis, str)):
        merged = MergedAxes(q, k, v, feature, query_axis, key_axis)
        q, k, v = merged.queries(q), merged.keys(k), merged.keys(v)
        mask, mask_table = merged.table(mask)
        bias, bias_table = merged.table(bias)
        offset = merged.scores(offset)
        segments = merged.segments(segments)
        query_axis, key_axis = merged.query_axis, merged.key_axis
    signatures = tuple(signature_of(_OP, x) for x in (q, k, v))
    plan = _plan(signatures, *(as_name(_OP, name) for name in (feature, query_axis, key_axis)))
    causal = as_flag(_OP, "causal", causal)
    need_weights = as_flag(_OP, "need_weights", need_weights)
    if need_weights and query_axis == key_axis:
        raise AxisError(
            f"{_OP} cannot give weights whose queries and keys are both called {key_axis!r}. "
            "Give the keys' axis a name of its own, and pass that as key_axis."
        )
    left, right = _sides(window, causal)
    _require_offset(plan, causal, window is not None, offset)
    segment_pair, segment_views = _segments(plan, segments, query_axis, key_axis)
    require_scalars(_OP, scale=scale, softcap=softcap, dropout=dropout)
    if softcap is not None:
        require_positive(_OP, softcap=softcap)
    require_probability(_OP, dropout=dropout)
    _check_bias(bias)
    fix = " If it runs over the keys, name it as key_axis." if query_axis == key_axis else ""
    views = (
        *plan.views,
        _score_view(plan, "a mask", mask, fix, mask_table),
        _score_view(plan, "a bias", bias, fix, bias_table),
        _score_view(plan, "an offset", offset, fix),
        *segment_views,
    )
    q, keep = with_mask(_OP, q, mask)
    for role, operand in (("mask", mask), ("bias", bias)):
        require_on_keys(_OP, role, operand, query_axis, key_axis, plan.keys)
    is_regular = not {query_axis, key_axis} & set(operand_shape(_OP, offset))
    results = apply_many_with_key(
        kernels.attention,
        (plan.names, plan.score_order) if need_weights else (plan.names,),
        q,
        k,
        v,
        keep,
        bias,
        offset,
        *segment_pair,
        left,
        right,
        scale,
        softcap,
        dropout if drops else None,
        key=key if drops else None,
        views=views,
        groups=plan.groups,
        causal=causal,
        window=_width(left, right) if is_regular else None,
        inner_heads=plan.inner_heads,
        covers_keys=offset is None and not isinstance(segments, tuple | list),
        need_weights=need_weights,
        mask_table=mask_table,
        bias_table=bias_table,
    )
    if merged is not None:
        results = merged.result(results[0]), *map(merged.weights, results[1:])
    y = guarded(results[0], mask)
    return (y, guarded(results[1], mask)) if need_weights else y


def _expanded(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, roles: Sequence[Axes]) -> list[Tensor]:
    """The operands, repeated along the axes of the random keys that are new to them."""
    outer = {*shape_of(_OP, q), *shape_of(_OP, k)}
    values = minus(shape_of(_OP, v), outer)
    whole = (*(name for axes in roles for name in as_names(_OP, axes)), *values)
    for x in (q, k):
        with_key_axes(_OP, x.shape, keys, whole)
    new = keys.shape.pick(*minus(keys.names, outer))
    return [expand(x, new) if new else x for x in (q, k, v)]


def _sides(window: Window | None, causal: bool) -> tuple[Any, Any]:
    """How many keys a query sees before and after its own. None where the window sets no limit."""
    if window is None:
        return None, None
    if not isinstance(window, tuple | list):
        size = _window_size(window, at_least=1)
        if not causal:
            raise ValueError(
                f"{_OP} takes one int as its window only with causal=True. For keys on both sides "
                "of a query, pass window=(left, right)."
            )
        return size - 1, None
    if len(window) != 2:
        raise ValueError(f"{_OP} needs window to be an int or (left, right), but got {window}.")
    left, right = (_window_size(side, at_least=0) for side in window)
    return left, None if causal else right


def _window_size(size: Any, at_least: int) -> Any:
    """A Python int, unless it is traced."""
    if size is None:
        raise TypeError(
            f"{_OP} needs an int for each side of its window. For no limit, pass a large one."
        )
    require_scalars(_OP, window=size)
    require_integers(_OP, window=size)
    requirement(f"at least {at_least}", lambda v: v >= at_least)(_OP, window=size)
    value = concrete(size)
    return size if value is None else min(as_int(_OP, "window", value.item()), _WIDEST)


def _width(left: Any, right: Any) -> int | None:
    """The most keys that a query sees, if that is known before tracing."""
    if isinstance(left, int) and isinstance(right, int | None):
        return left + 1 + (right or 0)
    return None


def _segments(
    plan: _Plan, segments: Segments | None, query: str, key: str
) -> tuple[tuple[Tensor | None, ...], tuple[View, ...]]:
    """The segments of the queries and of the keys, and the views that align them as scores."""
    if segments is None:
        return (None, None), (None, None)
    *outer, _, _ = plan.score_order
    batch = plan.scores.pick(*outer)

    def aligned(x: Tensor, axis: str, extent: int, order: Names) -> View:
        shape = shape_of(_OP, x)
        require_integers(_OP, segments=x)
        op = f"{_OP} with segments"
        positions(op, shape, (axis,))
        require_within(op, "segments", shape, Shape({**batch, axis: extent}), "")
        return view(shape, (*outer, *order))

    if isinstance(segments, tuple | list):
        if len(segments) != 2 or not all(isinstance(each, Tensor) for each in segments):
            raise TypeError(f"{_OP} needs segments to be a Tensor, or a pair of Tensors.")
        of_queries, of_keys = segments
    elif plan.queries == plan.keys:
        of_queries = of_keys = segments
        key = query
    else:
        raise AxisError(
            f"{_OP} of {plan.queries} queries over {plan.keys} keys needs a pair of segments: "
            "those of the queries, and those of the keys."
        )
    return (of_queries, of_keys), (
        aligned(of_queries, query, plan.queries, (query, _ABSENT)),
        aligned(of_keys, key, plan.keys, (_ABSENT, key)),
    )


def _check_bias(bias: Tensor | None) -> None:
    """Refuse a bias that may be a mask. Under ``jit`` only its dtype can tell."""
    if isinstance(bias, Tensor) and bias.dtype.kind in "biu":
        kind = "bools" if bias.dtype == bool else bias.dtype
        raise TypeError(
            f"{_OP} adds its bias to the scores, so a 0 hides nothing, but got {kind}. If they "
            "mark the keys to keep, pass them as mask=. To add them, pass bias.astype(float)."
        )


def _score_view(
    plan: _Plan, role: str, operand: Operand | None, fix: str, table: kernels.Table | None = None
) -> View:
    """The view that aligns an operand with the scores."""
    shape = operand_shape(_OP, operand)
    checked = shape if table is None else shape.without(*plan.score_order[-2:])
    require_within(_OP, role, checked, plan.scores, fix)
    return view(shape, plan.score_order)


def require_on_keys(op: str, role: str, x: object, query: str, key: str, keys: int) -> None:
    """Refuse a mask or a bias that would fit the keys, but is named for the queries alone."""
    if not isinstance(x, Tensor) or key in x.names or query not in x.names:
        return
    if keys != 1 and x.extent(query) == keys:
        raise AxisError(
            f"{op} got a {role} with the queries' axis {query!r} but not the keys' axis {key!r}, "
            "which would hide no padding among the keys. If it is about the keys, pass "
            f"{role}.rename({query!r}, {key!r}). If it is about the queries, expand() it along "
            f"{key!r}."
        )


def with_mask(op: str, q: Tensor, mask: Any) -> tuple[Tensor, Any]:
    """The queries, and the mask as bools. PyTorch's additive mask would mean the opposite.

    So it is refused, or if it is traced, the queries become NaN.
    """
    keep = as_mask(op, mask, fix=" Pass an additive mask of 0 and -inf as bias=.")
    return guarded(q, mask), keep


def _require_offset(plan: _Plan, causal: bool, windowed: bool, offset: Operand | None) -> None:
    queries, keys = plan.queries, plan.keys
    if offset is not None:
        if not (causal or windowed):
            raise ValueError(
                f"{_OP} got an offset, which only has a meaning with causal=True or a window."
            )
        require_integers(_OP, offset=offset)
    elif (causal or windowed) and queries != keys:
        kind = "causal" if causal else "windowed"
        raise AxisError(
            f"{kind} {_OP} of {queries} queries over {keys} keys needs an offset: 0 lines up the "
            f"first of each, and {keys - queries} lines up the last."
        )

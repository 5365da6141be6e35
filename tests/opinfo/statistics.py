"""Statistics, running ops and matrices."""

import named_axis as na
from tests.opinfo.positional import (
    aligned,
    along,
    at_least_1d,
    axes_at,
    axes_of,
    kept,
    names_for,
    renamed,
    require_float32,
)
from tests.opinfo.reductions import reduced, reduction
from tests.opinfo.registry import translates

for name in ["nansum", "nanmean", "count_nonzero"]:
    translates(name)(reduction(getattr(na, name)))


@translates("aminmax")
def aminmax(x, dim=None, keepdim=False):
    return reduced(na.amin, x, dim, keepdim), reduced(na.amax, x, dim, keepdim)


def flat(x, axes):
    return x.merge(axes, "flat") if axes else x.unsqueeze("flat")


def middle(x, axes):
    """Where the lower median of the values that are not NaN is."""
    x = flat(x, axes)
    count = x.isnan().logical_not().count_nonzero("flat")
    return x.argsort("flat").gather("flat", (count - 1).clamp(min=0) // 2)


@translates("median")
def median(x, dim=None, keepdim=False):
    if dim is None:
        return x.median()
    return reduced(na.median, x, dim, keepdim), reduced(middle, x, dim, keepdim)


@translates("nanmedian")
def nanmedian(x, dim=None, keepdim=False):
    values = reduced(lambda x, axes: flat(x, axes).gather("flat", middle(x, axes)), x, dim, keepdim)
    return values if dim is None else (values, reduced(middle, x, dim, keepdim))


@translates("quantile")
def quantile(x, q, dim=None, keepdim=False, interpolation="linear"):
    if isinstance(q, na.Tensor):
        q = renamed(q, "A"[: q.ndim])
    axes = axes_of(x) if dim is None else axes_at(x, dim)
    return kept(x.quantile(q, axes, interpolation=interpolation), axes, keepdim)


@translates("cumprod")
def cumprod(x, dim, dtype=None):
    require_float32(dtype)
    return along(x, dim, na.cumprod)


for name in ["cummax", "cummin"]:
    translates(name)(lambda x, dim, f=getattr(na, name): along(x, dim, f))


@translates("logcumsumexp", in_float64=True)
def logcumsumexp(x, dim):
    return along(x, dim, na.logcumsumexp)


@translates("diff")
def diff(x, n=1, dim=-1, prepend=None, append=None):
    (axis,) = axes_at(x, dim)
    pieces = [piece for piece in (prepend, x, append) if piece is not None]
    return (na.concat(pieces, axis) if n else x).diff(axis, n)


def with_points(y, x, dim):
    """The samples and their positions, aligned, and the axis to integrate along."""
    (axis,) = axes_at(y, dim)
    if x is None:
        return y, None, axis
    return *aligned(y, renamed(x, [axis]) if x.ndim == 1 else x), axis


@translates("trapezoid trapz")
def trapezoid(y, x=None, dx=None, dim=-1):
    y, points, axis = with_points(y, x, dim)
    return y.trapezoid(axis, dx=dx, points=points)


@translates("cumulative_trapezoid")
def cumulative_trapezoid(y, x=None, dx=1, dim=-1):
    y, points, axis = with_points(y, x, dim)
    heights = y[{axis: slice(1, None)}] - y.diff(axis) / 2
    return (heights * (dx if points is None else points.diff(axis))).cumsum(axis)


for name in ["tril", "triu"]:
    translates(name)(lambda x, diagonal=0, f=getattr(na, name): f(x, axes_of(x)[-2:], diagonal))


@translates("trace")
def trace(x):
    return x.trace(axes_of(x))


@translates("diag_embed")
def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    names = names_for(x.ndim + 1)
    pair = names[dim1], names[dim2]
    others = [name for name in names if name not in pair]
    return renamed(x, [*others, "values"]).diag_embed("values", pair, offset=offset)


@translates("diagflat")
def diagflat(x, offset=0):
    x = at_least_1d(x)
    return x.merge(axes_of(x), "flat").diag_embed("flat", names_for(2), offset=offset)


@translates("diag")
def diag(x, diagonal=0):
    if x.ndim == 1:
        return diagflat(x, diagonal)
    row, col = axes_of(x)
    x = x[{row: slice(max(-diagonal, 0), None), col: slice(max(diagonal, 0), None)}]
    square = slice(min(x.shape.values()))
    return x[{row: square, col: square}].diagonal(row, col, col)


@translates("eye")
def eye(n, m=None, dtype=None, **_):
    require_float32(dtype)
    return na.eye({"i": n, "j": n if m is None else m})


@translates("linalg.vander")
def vander(x, N=None):
    x = at_least_1d(x)
    powers = x.extent(axes_of(x)[-1]) if N is None else N
    return x.expand({"z": powers - 1}).cumprod("z").pad("z", 1, 0, value=1)

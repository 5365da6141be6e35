"""Reductions, extremes and sorting."""

import named_axis as na
from tests.opinfo.positional import along, axes_at, axes_of, kept, require_float32
from tests.opinfo.registry import NotExpressible, translates


def reduced(f, x, dim, keepdim):
    """``f(x, axes)``, where no ``dim`` or an empty one means all axes."""
    axes = axes_of(x) if dim in (None, (), []) else axes_at(x, dim)
    return kept(f(x, axes), axes, keepdim)


def reduction(f):
    def port(x, dim=None, keepdim=False, dtype=None):
        require_float32(dtype)
        return reduced(f, x, dim, keepdim)

    return port


def logical(f):
    """To ``any`` and ``all``, an empty ``dim`` means no axes."""
    return lambda x, dim=None, keepdim=False: f(x, ()) if dim == () else reduced(f, x, dim, keepdim)


def spread(f):
    def port(x, dim=None, unbiased=True, keepdim=False, correction=None):
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        correction = int(unbiased) if correction is None else correction
        return reduced(lambda x, axes: f(x, axes, correction), x, dim, keepdim)

    return port


def position_of(f):
    def port(x, dim=None, keepdim=False):
        axes = axes_of(x) if dim is None else axes_at(x, dim)
        flat = x.merge(axes, "flat") if axes else x.unsqueeze("flat")
        return kept(f(flat, "flat"), axes, keepdim)

    return port


def with_position(extreme, position):
    return lambda *args: (reduction(extreme)(*args), position_of(position)(*args))


for name in ["sum", "mean", "prod", "logsumexp"]:
    translates(name)(reduction(getattr(na, name)))
for name in ["any", "all"]:
    translates(name)(logical(getattr(na, name)))
for name in ["var", "std"]:
    translates(f"{name} {name}.unbiased")(spread(getattr(na, name)))
for name, extreme, position in [("max", na.max, na.argmax), ("min", na.min, na.argmin)]:
    translates(f"{name}.reduction_no_dim")(extreme)
    translates(f"{name}.reduction_with_dim")(with_position(extreme, position))
    translates(f"a{name}")(reduction(extreme))
    translates(f"arg{name}")(position_of(position))


@translates("var_mean var_mean.unbiased")
def var_mean(x, *args, **kwargs):
    mean = spread(lambda x, axes, _: x.moments(axes)[0])
    return spread(na.var)(x, *args, **kwargs), mean(x, *args, **kwargs)


@translates("linalg.vector_norm")
def vector_norm(x, ord=2, dim=None, keepdim=False):
    return reduced(lambda x, axes: x.norm(axes, ord), x, dim, keepdim)


@translates("norm norm.fro norm.inf")
def norm(x, p="fro", dim=None, keepdim=False):
    return vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim)


@translates("cumsum")
def cumsum(x, dim, dtype=None):
    require_float32(dtype)
    return along(x, dim, na.cumsum)


@translates("sort")
def sort(x, dim=-1, descending=False, stable=False):
    return along(x, dim, lambda x, axis: (x.sort(axis, descending), x.argsort(axis, descending)))


@translates("argsort")
def argsort(x, dim=-1, descending=False, stable=False):
    return along(x, dim, lambda x, axis: x.argsort(axis, descending))


@translates("topk")
def topk(x, k, dim=-1, largest=True, sorted=True):
    if not sorted:
        raise NotExpressible("results in no particular order")
    return along(x, dim, lambda x, axis: x.top_k(axis, k, largest))

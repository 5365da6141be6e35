"""``torch.masked``: by ``mask=`` where an op takes one, and otherwise by filling in an identity."""

from math import inf, nan

import named_axis as na
from tests.opinfo import reductions
from tests.opinfo.positional import aligned, along
from tests.opinfo.registry import translates
from tests.opinfo.statistics import cumprod, nanmedian


def under_mask(translator, f):
    """What ``translator`` makes of ``f``, with the mask bound."""

    def port(x, *args, mask=None, **kwargs):
        x, mask = aligned(x, mask)
        return translator(lambda *given: f(*given, mask=mask))(x, *args, **kwargs)

    return port


def filled(x, mask, identity):
    x, mask = aligned(x, mask)
    return x if mask is None else na.where(mask, x, identity)


def after_filling(port, identity):
    return lambda x, *args, mask=None, **kwargs: port(filled(x, mask, identity), *args, **kwargs)


def float_position_of(f):
    """``torch.masked`` gives a position in the dtype of its input."""
    return reductions.position_of(lambda x, axis: f(x, axis, False).astype(x.dtype))


for name in ["sum", "mean", "logsumexp"]:
    translates(f"masked.{name}")(under_mask(reductions.reduction, getattr(na, name)))
for name in ["var", "std"]:
    translates(f"masked.{name}")(under_mask(reductions.spread, getattr(na, name)))
for name, port, identity in [
    ("amax", reductions.reduction(na.amax), -inf),
    ("amin", reductions.reduction(na.amin), inf),
    ("argmax", float_position_of(na.argmax), -inf),
    ("argmin", float_position_of(na.argmin), inf),
    ("cumsum", reductions.cumsum, 0),
    ("cumprod", cumprod, 1),
    ("median", lambda x, dim=-1, keepdim=False: nanmedian(x, dim, keepdim)[0], nan),
]:
    translates(f"masked.{name}")(after_filling(port, identity))


def _has_no_nan(x, *args, **kwargs):
    """At a NaN, our gradient is the product of the rest. PyTorch's divides by the NaN."""
    return not x.isnan().any()


translates("masked.prod", has_gradient=_has_no_nan)(after_filling(reductions.reduction(na.prod), 1))


def normalised(f, x, dim, mask):
    """``f`` under a mask, and then PyTorch's NaN for each group with nothing kept."""
    x, mask = aligned(x, mask)

    def along_axis(x, axis):
        if mask is None:
            return f(x, axis)
        return na.where(mask.broadcast_like(x).any(axis), f(x, axis, mask=mask), nan)

    return along(x, dim, along_axis)


@translates("masked.softmax")
def softmax(x, dim, mask=None):
    return normalised(na.softmax, x, dim, mask)


@translates("masked.softmin")
def softmin(x, dim, mask=None):
    return normalised(na.softmax, -x, dim, mask)


def _keeps_all(x, dim, mask=None):
    """Otherwise PyTorch's gradient includes that of results which are a constant ``-inf``."""
    return mask is None or bool(mask.all())


@translates("masked.log_softmax", has_gradient=_keeps_all)
def log_softmax(x, dim, mask=None):
    return normalised(na.log_softmax, x, dim, mask)


@translates("masked.normalize")
def normalize(x, ord, dim, mask=None):
    return along(filled(x, mask, 0), dim, lambda x, axis: x.normalize(axis, ord))


@translates("masked.logaddexp")
def logaddexp(x, other, input_mask=None, other_mask=None):
    pair = filled(x, input_mask, -inf), filled(other, other_mask, -inf)
    return na.stack(pair, "pair").logsumexp("pair")


@translates("masked.norm")
def norm(x, ord, dim=None, keepdim=False, mask=None):
    return reductions.vector_norm(filled(x, mask, inf if ord == -inf else 0), ord, dim, keepdim)

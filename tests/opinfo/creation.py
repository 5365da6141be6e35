"""Constructors."""

import named_axis as na
from tests.opinfo.positional import require_float32, shape_for
from tests.opinfo.registry import translates


def in_float32(f):
    def port(*args, dtype=None, device=None, requires_grad=False):
        require_float32(dtype)
        return f(*args, dtype=float)

    return port


def by_shape(f):
    return in_float32(lambda extents, *args, dtype: f(shape_for(extents), *args, dtype=dtype))


for name in ["zeros", "ones", "full"]:
    translates(name)(by_shape(getattr(na, name)))
for name in ["zeros_like", "ones_like"]:
    translates(name)(in_float32(getattr(na, name)))
translates("linspace")(in_float32(lambda *args, dtype: na.linspace("j", *args, dtype=dtype)))

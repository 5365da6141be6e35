"""Elementwise arithmetic, comparisons and masks."""

import operator

import named_axis as na
from tests.opinfo.positional import aligned, names_for, with_gap
from tests.opinfo.registry import translates


def elementwise(f):
    return lambda *operands: f(*aligned(*operands))


def reflected(f):
    return lambda x, other: f(*aligned(other, x))


SAME_NAME = """abs ceil cos erf exp expm1 floor log log1p neg sign sin sqrt square tanh mul pow
    maximum minimum eq ne ge gt le lt logical_and logical_or logical_not isnan isfinite
    masked_fill clamp"""
COUNTERPARTS = {name: getattr(na, name) for name in SAME_NAME.split()} | {
    "true_divide div.no_rounding_mode": na.div,
    "positive": operator.pos,
    "max.binary": na.maximum,
    "min.binary": na.minimum,
    "clamp_min": na.clamp,
    "clamp_max": lambda x, high: x.clamp(max=high),
    "where": lambda x, condition, other: na.where(condition, x, other),
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
}
REFLECTED = {
    "__radd__": operator.add,
    "__rsub__": operator.sub,
    "__rmul__": operator.mul,
    "__rdiv__": operator.truediv,
    "__rmod__": operator.mod,
    "__rpow__": operator.pow,
    "__rand__": operator.and_,
    "__ror__": operator.or_,
    "__rxor__": operator.xor,
}

for entries, f in COUNTERPARTS.items():
    translates(entries)(elementwise(f))
for entries, f in REFLECTED.items():
    translates(entries)(reflected(f))
translates("round round.decimals_0 round.decimals_3 round.decimals_neg_3")(na.round)


@translates("add")
def add(x, other, alpha=1):
    return na.add(*aligned(x, other.scale(alpha)))


@translates("sub")
def sub(x, other, alpha=1):
    return na.sub(*aligned(x, other.scale(alpha)))


@translates("rsub")
def rsub(x, other, alpha=1):
    return sub(other, x, alpha)


@translates("div.floor_rounding")
def floor_div(x, other, rounding_mode):
    return operator.floordiv(*aligned(x, other))


@translates("F.one_hot", on_host=[0])
def one_hot(labels, num_classes):
    x, axis = with_gap(na.Tensor(labels, names_for(labels.ndim)), -1)
    return x.one_hot(axis, labels.max() + 1 if num_classes == -1 else num_classes, dtype=int)

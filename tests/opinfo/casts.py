"""Casts, and constructors that take their type or shape from a Tensor."""

import math

import jax.numpy as jnp

import named_axis as na
from tests.opinfo.creation import by_shape, in_float32
from tests.opinfo.registry import translates


def cast_to(dtype):
    return lambda x, memory_format=None: x.astype(dtype)


for name, dtype in {
    "bool": bool,
    "char": jnp.int8,
    "short": jnp.int16,
    "int": jnp.int32,
    "long": int,
    "float": jnp.float32,
}.items():
    translates(name)(cast_to(dtype))
translates("double", in_float64=True)(cast_to(jnp.float64))


@translates("byte", before=abs)  # C leaves the cast of a negative float undefined.
def byte(x, memory_format=None):
    return x.abs().astype(jnp.uint8)


def without_source(port):
    return lambda x, *args, **kwargs: port(*args, **kwargs)


for name in ["zeros", "ones", "full"]:
    translates(f"new_{name}")(without_source(by_shape(getattr(na, name))))
translates("scalar_tensor")(in_float32(lambda value, dtype: na.full({}, value, dtype=dtype)))
translates("zero_")(na.zeros_like)
translates("fill")(lambda x, value: na.full(x.shape, value, dtype=x.dtype))


@translates("arange")
def arange(start, end=None, step=1, dtype=None, **_):
    if end is None:
        start, end = 0, start
    count = math.ceil((end - start) / step)
    return start + step * na.arange("j", count, dtype=dtype and float)


@translates("logspace")
@in_float32
def logspace(start, end, steps, base=10.0, *, dtype):
    return base ** na.linspace("j", start, end, steps, dtype=dtype)

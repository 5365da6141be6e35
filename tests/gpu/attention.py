"""Attention in half precision, which has to be cuDNN's wherever the manual says that it is."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax

import named_axis as na
from tests.gpu.comparing import compare
from tests.helpers import NAN, rand

LENGTH = 196


class Case(NamedTuple):
    call: Callable
    operands: list
    dtype: str = "bfloat16"
    needs_cudnn: bool = True


def compute_capability():
    """The major version of an NVIDIA GPU, or else 0."""
    major = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdecimal() else 0


def attend(**options):
    return partial(na.attention, feature="d", query_axis="q", key_axis="k", **options)


def cases(length):
    def operands(queries=length, keys=length, width=64, **group):
        k, v = (rand(seed, batch=2, head=2, k=keys, d=width) for seed in (1, 2))
        return [rand(0, batch=2, head=2, **group, q=queries, d=width), k, v]

    def mapped(q, k, v):
        return na.vmap(lambda *xs, keep: attend(mask=keep)(*xs), "batch")(q, k, v, keep=padding)

    def with_shared_keys(q, k, v):
        return na.vmap(attend(), "batch")(q, k[{"batch": 0}], v[{"batch": 0}])

    def with_hidden_keys(value, q, k, v):
        return attend(mask=padding)(q, na.where(padding, k, value), v)

    def with_one_key(q, k, v):  # Their gradients are otherwise nothing but rounding.
        return attend()(q, k, v) + q + k.sum("k")

    def first(*counts):
        return na.arange("k", length).expand({"batch": 2}) < na.Tensor(list(counts), "batch")

    padding = first(length, length // 2)
    causal = attend(causal=True)
    q, k, v = usual = operands()
    return {
        "causal": Case(causal, usual),
        "causal, float16": Case(causal, usual, "float16"),
        "plain": Case(attend(), usual),
        "a padding mask": Case(attend(mask=padding), usual),
        "heads of 128": Case(causal, operands(width=128)),
        "heads of 256": Case(causal, operands(width=256), needs_cudnn=compute_capability() == 9),
        "grouped queries": Case(causal, operands(group=4)),
        "a window": Case(attend(causal=True, window=length // 4), usual),
        "an odd length": Case(attend(), operands(length + 1, length + 1)),
        "fully masked rows": Case(attend(mask=first(length, 0)), usual),
        "NaN in a masked key": Case(partial(with_hidden_keys, NAN), usual),
        "a huge masked key, float16": Case(
            partial(with_hidden_keys, 1000), [na.full_like(q, 8), k / 8, v], "float16", False
        ),
        "one key": Case(with_one_key, operands(keys=1), needs_cudnn=False),
        "decoding": Case(attend(causal=True, offset=length // 2), operands(1), needs_cudnn=False),
        "vmap, with a mask": Case(mapped, usual),
        "vmap, with shared keys": Case(with_shared_keys, usual),
    }


def check(case):
    lowered, _ = compare(case.call, case.operands, case.dtype, precision=None)
    if "__cudnn$" in lowered.as_text():
        return "agrees, by cuDNN"
    if case.needs_cudnn and compute_capability() >= 8:
        raise AssertionError("It agrees, but cuDNN should have been used and was not.")
    return "agrees, without cuDNN"


def checks(small):
    for name, case in list(cases(8).items())[::3] if small else cases(LENGTH).items():
        yield f"Attention, {name}", partial(check, case)

"""What to write here, for what users of PyTorch, NumPy and xarray type out of habit."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any


def _by_habit(spellings: dict[str, str]) -> dict[str, str]:
    return {habit: ours for habits, ours in spellings.items() for habit in habits.split()}


# Each is both a method and a function elsewhere, or could be taken for one.
OPS = _by_habit(
    {
        "T mT swapaxes swapdims t": "x.transpose(axis, other_axis)",
        "movedim moveaxis": "x.permute(axis, ...)",
        "view": "x.reshape(shape)",
        "flatten ravel": "x.merge(axes, new_axis)",
        "unflatten": "x.split(axis, parts)",
        "expand_dims": "x.unsqueeze(new_axis)",
        "expand_as": "x.broadcast_like(y)",
        "repeat": "x.tile(axis, n)",
        "unbind": "x.unstack(axis)",
        "sel loc iloc": "x[{axis: i}]",
        "index_select take take_along_dim take_along_axis": "x.gather(axis, index)",
        "masked_select": "x.compress(axis, keep)",
        "scatter index_put": "x.at[{axis: index}].set(value)",
        "index_add": "x.at[{axis: index}].add(value)",
        "clip": "x.clamp(low, high)",
        "clamp_min": "x.clamp(min=low)",
        "clamp_max": "x.clamp(max=high)",
        "topk": "x.top_k(axis, k)",
        "dot mm bmm": "x.contract(y, axis)",
        "power": "x.pow(n)",
        "absolute": "x.abs()",
        "arcsin": "x.asin()",
        "arccos": "x.acos()",
        "arctan": "x.atan()",
        "logsigmoid": "x.log_sigmoid()",
        "isnull": "x.isnan()",
        "fillna": "x.masked_fill(x.isnan(), value)",
        "equal array_equal": "(x == y).all()",
        "cat concatenate": "na.concat([x, y], axis)",
        "det": "na.linalg.det(x, axes)",
        "inverse": "na.linalg.inv(x, axes)",
        "cholesky": "na.linalg.cholesky(x, axes)",
        "copy": "x.clone()",
        "numel nelement": "x.size",
    }
)

ATTRIBUTES = OPS | _by_habit(
    {
        "numpy values": "x.to_numpy(*names)",
        "data": "x.to_array(*names)",
        "where": "na.where(mask, x, y)",
        "tolist": "x.to_list()",
        "dims axes": "x.names",
        "sizes": "x.shape",
        "dim": "x.ndim",
        "nbytes": "x.array.nbytes",
        "sharding": "x.array.sharding",
        "float": 'x.astype("float32")',
        "double": 'x.astype("float64")',
        "half": 'x.astype("float16")',
        "bfloat16": 'x.astype("bfloat16")',
        "int long": "x.astype(int)",
        "bool": "x.astype(bool)",
        "type": "x.astype(dtype)",
        "type_as": "x.astype(y.dtype)",
        "cpu": 'x.to("cpu")',
        "cuda": 'x.to("cuda")',
        "contiguous": "x",
        "requires_grad_": "x.with_grad()",
        "new_zeros": "na.zeros(shape, dtype=x.dtype)",
        "new_ones": "na.ones(shape, dtype=x.dtype)",
        "zero_": "na.zeros_like(x)",
        "fill_": "na.full_like(x, value)",
    }
)

FUNCTIONS = OPS | _by_habit(
    {
        "as_tensor array asarray from_numpy DataArray": "na.Tensor(data, names)",
        "randn": "na.normal(shape, key)",
        "rand": "na.uniform(shape, key)",
        "randperm": "na.permutation(key, axis, n)",
        "empty": "na.zeros(shape)",
    }
)

# What the spelling alone would leave out.
_REMARKS = _by_habit(
    {
        "T mT t movedim moveaxis": "Ops align by name, so the order seldom matters.",
        "view": "To regroup some axes by name, use split() and merge().",
        "repeat": "NumPy's repeat is repeat_interleave().",
        "sel loc": "Axes have positions, but no coordinates.",
        "double": "It needs jax_enable_x64.",
        "contiguous": "There are no strides to put right.",
    }
)

# A keyword, and those that take its place in the ops that have them.
KEYWORDS = {
    **dict.fromkeys(["dim", "dims", "axes"], ("axis", "axes")),
    **dict.fromkeys(["ddof", "unbiased"], ("correction",)),
    **dict.fromkeys(["where", "attn_mask"], ("mask",)),
    "is_causal": ("causal",),
    "ord": ("p",),
}


def missing_attribute(cls: type, name: str) -> str | None:
    """The message for an attribute that a Tensor lacks, if it is a known habit."""
    start = f"{cls.__name__!r} object has no attribute {name!r}."
    if name in ATTRIBUTES:
        return start + _pointer(name, ATTRIBUTES)
    pure = name.removesuffix("_")
    if pure != name and not name.startswith("_") and hasattr(cls, pure):
        return f"{start} A Tensor is immutable. Use x = x.{pure}(...)."
    return None


def missing_function(name: str) -> str:
    """The message for a name that the package lacks."""
    start = f"module 'named_axis' has no attribute {name!r}"
    return f"{start}.{_pointer(name, FUNCTIONS)}" if name in FUNCTIONS else start


def _pointer(name: str, spellings: dict[str, str]) -> str:
    return f" Use `{spellings[name]}`. {_REMARKS.get(name, '')}".rstrip()


def with_pointers(op: Callable[..., Any]) -> Callable[..., Any]:
    """An op that says how it is called, when Python refuses its arguments."""

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except TypeError as error:
            has_started = error.__traceback__ and error.__traceback__.tb_next
            if has_started:
                raise
            raise TypeError(f"{str(error).rstrip('.?')}. {_usage(op, kwargs)}") from None

    return call


def _usage(op: Callable[..., Any], keywords: dict[str, Any]) -> str:
    parameters = inspect.signature(op).parameters
    sentences = []
    for keyword in keywords:
        if keyword in ("keepdim", "keepdims") and keyword not in parameters:
            sentences.append(f"Leave {keyword}= out: the result aligns by name without it.")
        elif keyword not in parameters:
            ours = [each for each in KEYWORDS.get(keyword, ()) if each in parameters]
            sentences += [f"Use {each}= for {keyword}=." for each in ours[:1]]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters.values()])
    return " ".join([*sentences, f"The call is {op.__name__}{bare}."])

"""Hints in error messages: our spellings of PyTorch's, NumPy's and xarray's names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _by_name(spellings: dict[str, str]) -> dict[str, str]:
    return {name: ours for names, ours in spellings.items() for name in names.split()}


_SWAP = "x.rename({axis: other_axis, other_axis: axis})"
_TRANSPOSES = "T mT t t_ swapaxes swapdims transpose_"
_UNARY_SPECIAL = (
    "digamma entr erfc erfcx erfinv i0 i0e i1 i1e lgamma log_ndtr logit ndtr ndtri sinc"
)
_BINARY_SPECIAL = "gammainc gammaincc xlog1py xlogy zeta"

# Each is both a method and a function elsewhere, or could be taken for one.
OPS = _by_name(
    {
        _TRANSPOSES: _SWAP,
        "movedim moveaxis": "x.to_array(*names)",
        "view": "x.reshape(shape)",
        "flatten ravel": "x.merge(axes, new_axis)",
        "unflatten": "x.split(axis, parts)",
        "expand_dims": "x.unsqueeze(new_axis)",
        "expand_as": "x.broadcast_like(y)",
        "repeat": "x.tile(axis, n)",
        "unbind": "x.unstack(axis)",
        "iloc": "x[{axis: i}]",
        "sel loc": "na.from_xarray(data_array.sel({axis: label}))",
        "rolling": 'x.pad(axis, n - 1, 0, value=math.nan).unfold(axis, "window", n).mean("window")',
        "groupby": 'x.scatter_reduce(axis, group_index, new_axis, n, "mean")',
        "shift": "x.pad(axis, n, 0, value=math.nan).narrow(axis, 0, x.extent(axis))",
        "index_select take take_along_dim take_along_axis": "x.gather(axis, index)",
        "masked_select": "x.merge(axes, new_axis).compress(new_axis, mask.merge(axes, new_axis))",
        "scatter index_put": "x.at[{axis: index}].set(value)",
        "index_add scatter_add_": "x.at[{axis: index}].add(value)",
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
        "equal array_equal": "x.shape == y.shape and (x == y).all().item()",
        "cat concatenate": "na.concat([x, y], axis)",
        "det": "na.linalg.det(x, axes)",
        "inverse": "na.linalg.inv(x, axes)",
        "cholesky": "na.linalg.cholesky(x, axes)",
        "copy": "x.clone()",
        "numel nelement": "x.size",
        **{name: f"na.special.{name}(x)" for name in _UNARY_SPECIAL.split()},
        **{name: f"na.special.{name}(x, y)" for name in _BINARY_SPECIAL.split()},
        "gammaln": "na.special.lgamma(x)",
        "polygamma": "na.special.polygamma(n, x)",
    }
)

ATTRIBUTES = OPS | _by_name(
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

FUNCTIONS = OPS | _by_name(
    {
        "as_tensor array asarray from_numpy DataArray": "na.Tensor(data, names)",
        "randn": "na.normal(shape, key)",
        "rand": "na.uniform(shape, key)",
        "randn_like": "na.normal(x.shape, key, dtype=x.dtype)",
        "rand_like": "na.uniform(x.shape, key, dtype=x.dtype)",
        "randperm": "na.permutation(key, axis, n)",
        "empty": "na.zeros(shape)",
    }
)

# A layer here serves any number of axes, so each stands for its 1d, 2d and 3d forms.
_OF_ANY_RANK = {
    "Conv": "nn.Conv",
    "ConvTranspose": "nn.ConvTranspose",
    "BatchNorm": "nn.BatchNorm",
    "InstanceNorm": "nn.InstanceNorm",
    "Dropout": "nn.Dropout",
    "MaxPool": "na.max_pool",
    "AvgPool": "na.avg_pool",
    "AdaptiveMaxPool": "na.adaptive_max_pool",
    "AdaptiveAvgPool": "na.adaptive_avg_pool",
}

LAYERS = {f"{kind}{n}d": ours for kind, ours in _OF_ANY_RANK.items() for n in "123"} | {
    "Module": "nnx.Module",
    "ModuleList": "nnx.List",
    "ModuleDict": "nnx.Dict",
    "Sequential": "nnx.Sequential",
    "Parameter": "nn.Param",
    "GELU": "na.gelu_exact",
    "ReLU": "na.relu",
    "LeakyReLU": "na.leaky_relu",
    "SiLU": "na.silu",
    "Sigmoid": "na.sigmoid",
    "Tanh": "na.tanh",
    "Softmax": "na.softmax",
    "CrossEntropyLoss": "na.losses.cross_entropy",
}

FOURIER = {
    f"{kind}{rank}": f"na.fft.{kind}"
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for rank in "2n"
}

_IMMUTABLE = "A Tensor is immutable, so assign the result."
_TRANSPOSING = (
    "That is for two axes that trade roles, as in x + x.T; transpose() and permute() change only "
    "the stored order, which ops ignore. For a product such as x @ y.T, use `x.contract(y, axis)`, "
    "and for an array in another order, `x.to_array(*names)`."
)

# What the spelling alone would leave out.
_REMARKS = _by_name(
    {
        _TRANSPOSES: _TRANSPOSING,
        "movedim moveaxis": "Ops align by name, so only a plain array needs its axes in an order.",
        "expand_dims": "Broadcasting needs no such axis: it goes by name.",
        "take": "To index the flattened values, merge() the axes first.",
        "dot mm bmm": "Any other name that both have is batched, so rename() it if it is not.",
        "equal": "NumPy's equal is `x == y`.",
        "inverse": "Its rows lie along the second of the axes, and its columns along the first.",
        "data": "PyTorch's data is `x.detach()`.",
        "where": "For xarray's default, y is NaN.",
        "rolling groupby": 'For other statistics, see "xarray" in the recipes.',
        "shift": (
            "To shift by -n, use `x.pad(axis, 0, n, value=math.nan).narrow(axis, n, "
            "x.extent(axis))`. roll() wraps round."
        ),
        "requires_grad_ zero_ fill_ scatter_add_": _IMMUTABLE,
        "view": "To regroup some axes by name, use split() and merge().",
        "repeat": "NumPy's repeat is repeat_interleave().",
        "sel loc": "A Tensor has no coordinates, so select labels first. By position, use isel().",
        "double": "It needs jax_enable_x64.",
        "contiguous": "There are no strides to put right.",
        "Module": "It is Flax's, and has __call__ in place of forward.",
        "ModuleList": "For layers that are alike, nn.Stack compiles faster.",
        "Dropout1d Dropout2d Dropout3d": "To drop whole channels, pass shared=spatial_axes.",
        "CrossEntropyLoss": 'For the mean, pass reduction="mean".',
        "GELU": "na.gelu is the tanh form.",
        " ".join(FOURIER): "It takes any number of axes.",
    }
)

# A keyword, and those that take its place in the ops that have them.
KEYWORDS = {
    **dict.fromkeys(["dim", "dims", "axes", "axis"], ("axis", "axes")),
    **dict.fromkeys(["ddof", "unbiased"], ("correction",)),
    **dict.fromkeys(["where", "attn_mask"], ("mask",)),
    "is_causal": ("causal",),
    "ord": ("p",),
}

# Where an op gives other numbers than its namesake elsewhere.
CONVENTIONS = _by_name(
    {
        "var std": "For the default of NumPy and xarray, pass correction=0.",
        "max": "Along an axis, max skips NaN and infinities; `x.amax(axis)` counts them.",
        "min": "Along an axis, min skips NaN and infinities; `x.amin(axis)` counts them.",
        "median": "The median of NumPy and xarray is `x.quantile(0.5, axis)`.",
        "norm": "It is a vector norm, also over two axes.",
        "attention": "True in a mask keeps a key. Pass a mask of floats as bias=.",
    }
)

# xarray's skipna=True, by op.
WITHOUT_NAN = {
    **{name: f"x.nan{name}(axis)" for name in ("sum", "mean")},
    **{name: f"x.{name}(axis, correction=0, mask=~x.isnan())" for name in ("var", "std")},
    **{name: f"x.masked_fill(x.isnan(), 1).{name}(axis)" for name in ("prod", "cumprod")},
    "cumsum": "x.masked_fill(x.isnan(), 0).cumsum(axis)",
    "max": "x.masked_fill(x.isnan(), -math.inf).amax(axis)",
    "min": "x.masked_fill(x.isnan(), math.inf).amin(axis)",
    "argmax": "x.masked_fill(x.isnan(), -math.inf).argmax(axis)",
    "argmin": "x.masked_fill(x.isnan(), math.inf).argmin(axis)",
    "median": "na.from_xarray(x.to_xarray().median(axis))",
    "quantile": "na.from_xarray(x.to_xarray().quantile(q, axis))",
}


class NotAnArray:
    """What ``Tensor.__jax_array__`` returns. Any use of it as an array raises.

    The method cannot raise itself, because ``jax_scalar * x`` calls it too. On seeing a type that
    it does not know, that operator defers to the Tensor's.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def __repr__(self) -> str:  # Some of JAX's functions raise their own error, and quote this.
        return (
            f"a Tensor with the axes {self._names}, which JAX would read by position. Use the "
            "Tensor's own method, or wrap a stock Flax layer in nn.Named and a function of arrays "
            "in na.lift, or pass `x.to_array(*names)`."
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError(f"Expected a plain array, but got {self!r}")


def missing_attribute(cls: type, name: str) -> str | None:
    """The message for an attribute that a Tensor lacks, if another library has it."""
    start = f"{cls.__name__!r} object has no attribute {name!r}."
    if name in ATTRIBUTES:
        return start + _hint(name, ATTRIBUTES)
    pure = name.removesuffix("_")
    if pure != name and not name.startswith("_") and hasattr(cls, pure):
        return f"{start} A Tensor is immutable. Use x = x.{pure}(...)."
    if pure in ATTRIBUTES:
        return f"{start}{_hint(pure, ATTRIBUTES)} {_IMMUTABLE}"
    return None


def refuse_name(module: str, spellings: dict[str, str], name: str) -> NoReturn:
    """Raise the error for a name that a module lacks."""
    start = f"module {module!r} has no attribute {name!r}"
    raise AttributeError(f"{start}.{_hint(name, spellings)}" if name in spellings else start)


def module_getattr(module: str, spellings: dict[str, str]) -> Callable[[str], NoReturn]:
    """A ``__getattr__`` for a module. Hide it from type checkers, or they accept any name."""
    return functools.partial(refuse_name, module, spellings)


def _hint(name: str, spellings: dict[str, str]) -> str:
    return f" Use `{spellings[name]}`. {_REMARKS.get(name, '')}".rstrip()


def with_hints(op: Function, alias: str | None = None) -> Function:
    """An op that says how it is called when its arguments are refused, under its shortest name."""
    name = min(op.__name__, alias or op.__name__, key=len)

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except TypeError as error:
            has_started = error.__traceback__ and error.__traceback__.tb_next
            if not has_started:
                problem = str(error).rstrip(".?").replace(op.__name__, name, 1)
            elif other := _swapped_with_axis(op, args):
                problem = f"{name} got axis and {other} the wrong way round"
            elif name in ("transpose", "permute") and any(type(arg) is int for arg in args):
                raise TypeError(f"{name} got a position. Use `{_SWAP}`. {_TRANSPOSING}") from None
            else:
                raise
            raise TypeError(f"{problem}. {_usage(op, name, args, kwargs)}") from None

    return cast(Function, call)


def _swapped_with_axis(op: Callable[..., Any], args: tuple[Any, ...]) -> str | None:
    """The parameter for an int that got a name, if ``axis`` got an int, as in PyTorch's order."""
    parameters = inspect.signature(op).parameters
    given = dict(zip(parameters, args, strict=False))
    if type(given.get("axis")) is not int:
        return None
    kinds = "int", "PerAxis"
    for_ints = (name for name in given if str(parameters[name].annotation).startswith(kinds))
    return next((name for name in for_ints if isinstance(given[name], str)), None)


def _usage(
    op: Callable[..., Any], name: str, args: tuple[Any, ...], keywords: dict[str, Any]
) -> str:
    parameters = inspect.signature(op).parameters
    sentences = []
    if type(dict(zip(parameters, args, strict=False)).get("shape")) is int:
        sentences.append("A shape has names and extents, such as {'row': 2, 'col': 3}.")
    unknown = [keyword for keyword in keywords if keyword not in parameters]
    for keyword in unknown:
        if keyword in ("keepdim", "keepdims"):
            sentences.append(f"Leave {keyword}= out: the result aligns by name without it.")
        elif keyword == "skipna" and name in WITHOUT_NAN:
            skipping = f"To skip NaN, use `{WITHOUT_NAN[name]}`."
            sentences.append(skipping if keywords[keyword] is not False else "Leave skipna= out.")
        elif keyword == "approximate" and name.startswith("gelu"):
            sentences.append("gelu is the tanh form, and gelu_exact is PyTorch's default.")
        else:
            ours = [each for each in KEYWORDS.get(keyword, ()) if each in parameters]
            sentences += [f"Use {each}= for {keyword}=." for each in ours[:1]]
    if unknown and name in CONVENTIONS:
        sentences.append(CONVENTIONS[name])
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters.values()])
    return " ".join([*sentences, f"The call is {name}{bare}."])

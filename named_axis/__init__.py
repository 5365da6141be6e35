"""Named axes for JAX, with PyTorch's numbers. Everything public is listed in ``__all__``."""

import typing as _typing

from named_axis import _packages, semirings
from named_axis.annotations.decorator import checked
from named_axis.core import namespaces as _namespaces
from named_axis.core.axes import Axis, Dim, Shape
from named_axis.core.errors import AxisError, AxisWarning
from named_axis.creation.constants import (
    arange,
    bincount,
    eye,
    from_dlpack,
    from_list,
    from_slice,
    from_strided,
    from_xarray,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from named_axis.creation.random import (
    bernoulli,
    categorical,
    exponential,
    gumbel,
    gumbel_softmax,
    normal,
    permutation,
    randint,
    split_key,
    truncated_normal,
    uniform,
)
from named_axis.display.xarray_bridge import to_xarray
from named_axis.kernels import cpu as _cpu  # noqa: F401  Attaches the tuned forms.
from named_axis.kernels import gpu as _gpu  # noqa: F401
from named_axis.kernels.tuning import portable
from named_axis.ops.shape.symbols import symbol
from named_axis.recording.network import Network, Run
from named_axis.recording.tracing import record
from named_axis.semirings import Semiring
from named_axis.sharding.by_name import shard
from named_axis.storage import flax_serialization as _flax_serialization
from named_axis.storage import pickle_migration as _pickle_migration
from named_axis.storage.checkpoint import load, save
from named_axis.storage.sharded import load_sharded, save_sharded
from named_axis.tensor import Tensor
from named_axis.transforms.adjoints import derive
from named_axis.transforms.checking import check_values
from named_axis.transforms.control_flow import associative_scan, cond, scan, vmap, while_loop
from named_axis.transforms.differentiation import grad, hessian, jacobian, jvp, value_and_grad, vjp
from named_axis.transforms.lifting import lift

# isort: split
# Private, but held by public objects. Pickles have these names, so they must not change.
from named_axis.annotations.patterns import Pattern as _Pattern  # noqa: F401
from named_axis.ops.indexing.lookup import At as _At  # noqa: F401
from named_axis.ops.indexing.lookup import Update as _Update  # noqa: F401
from named_axis.transforms.adjoints import _pull_back  # noqa: F401
from named_axis.transforms.lifting import _Lifted  # noqa: F401

# BEGIN GENERATED: `make generate` writes this from the op registry.
# isort: off
from named_axis.ops.elementwise.activations import relu
from named_axis.ops.elementwise.activations import relu6
from named_axis.ops.elementwise.activations import leaky_relu
from named_axis.ops.elementwise.activations import prelu
from named_axis.ops.elementwise.activations import sigmoid
from named_axis.ops.elementwise.activations import silu
from named_axis.ops.elementwise.activations import gelu
from named_axis.ops.elementwise.activations import gelu_exact
from named_axis.ops.elementwise.activations import softplus
from named_axis.ops.elementwise.activations import elu
from named_axis.ops.elementwise.activations import celu
from named_axis.ops.elementwise.activations import selu
from named_axis.ops.elementwise.activations import log_sigmoid
from named_axis.ops.elementwise.activations import mish
from named_axis.ops.elementwise.activations import hardtanh
from named_axis.ops.elementwise.activations import hardsigmoid
from named_axis.ops.elementwise.activations import hardswish
from named_axis.ops.elementwise.activations import hardshrink
from named_axis.ops.elementwise.activations import softshrink
from named_axis.ops.elementwise.activations import threshold
from named_axis.ops.elementwise.activations import softsign
from named_axis.ops.elementwise.activations import tanhshrink
from named_axis.ops.elementwise.activations import sign_straight_through
from named_axis.ops.elementwise.activations import glu
from named_axis.ops.elementwise.arithmetic import add
from named_axis.ops.elementwise.arithmetic import sub
from named_axis.ops.elementwise.arithmetic import mul
from named_axis.ops.elementwise.arithmetic import div
from named_axis.ops.elementwise.arithmetic import pow
from named_axis.ops.elementwise.arithmetic import neg
from named_axis.ops.elementwise.arithmetic import scale
from named_axis.ops.elementwise.arithmetic import abs
from named_axis.ops.elementwise.arithmetic import sign
from named_axis.ops.elementwise.arithmetic import square
from named_axis.ops.elementwise.arithmetic import sqrt
from named_axis.ops.elementwise.arithmetic import exp
from named_axis.ops.elementwise.arithmetic import expm1
from named_axis.ops.elementwise.arithmetic import ln
from named_axis.ops.elementwise.arithmetic import log
from named_axis.ops.elementwise.arithmetic import log1p
from named_axis.ops.elementwise.arithmetic import sin
from named_axis.ops.elementwise.arithmetic import cos
from named_axis.ops.elementwise.arithmetic import tanh
from named_axis.ops.elementwise.arithmetic import erf
from named_axis.ops.elementwise.arithmetic import erf_derivative
from named_axis.ops.elementwise.arithmetic import floor
from named_axis.ops.elementwise.arithmetic import ceil
from named_axis.ops.elementwise.arithmetic import round
from named_axis.ops.elementwise.arithmetic import inverse_sqrt
from named_axis.ops.elementwise.arithmetic import clamp
from named_axis.ops.elementwise.arithmetic import maximum
from named_axis.ops.elementwise.arithmetic import minimum
from named_axis.ops.elementwise.arithmetic import step
from named_axis.ops.elementwise.complex_numbers import real
from named_axis.ops.elementwise.complex_numbers import imag
from named_axis.ops.elementwise.complex_numbers import conj
from named_axis.ops.elementwise.complex_numbers import angle
from named_axis.ops.elementwise.complex_numbers import complex
from named_axis.ops.elementwise.complex_numbers import polar
from named_axis.ops.elementwise.elementary import tan
from named_axis.ops.elementwise.elementary import asin
from named_axis.ops.elementwise.elementary import acos
from named_axis.ops.elementwise.elementary import atan
from named_axis.ops.elementwise.elementary import atan2
from named_axis.ops.elementwise.elementary import sinh
from named_axis.ops.elementwise.elementary import cosh
from named_axis.ops.elementwise.elementary import asinh
from named_axis.ops.elementwise.elementary import acosh
from named_axis.ops.elementwise.elementary import atanh
from named_axis.ops.elementwise.elementary import exp2
from named_axis.ops.elementwise.elementary import log2
from named_axis.ops.elementwise.elementary import log10
from named_axis.ops.elementwise.elementary import logaddexp
from named_axis.ops.elementwise.elementary import hypot
from named_axis.ops.elementwise.elementary import reciprocal
from named_axis.ops.elementwise.elementary import rsqrt
from named_axis.ops.elementwise.elementary import trunc
from named_axis.ops.elementwise.elementary import fmod
from named_axis.ops.elementwise.elementary import lerp
from named_axis.ops.elementwise.elementary import copysign
from named_axis.ops.elementwise.elementary import signbit
from named_axis.ops.elementwise.elementary import nextafter
from named_axis.ops.elementwise.elementary import nan_to_num
from named_axis.ops.elementwise.elementary import isinf
from named_axis.ops.elementwise.elementary import isclose
from named_axis.ops.elementwise.mapping import map
from named_axis.ops.elementwise.mapping import apply_where
from named_axis.ops.elementwise.masks import gt
from named_axis.ops.elementwise.masks import ge
from named_axis.ops.elementwise.masks import lt
from named_axis.ops.elementwise.masks import le
from named_axis.ops.elementwise.masks import eq
from named_axis.ops.elementwise.masks import ne
from named_axis.ops.elementwise.masks import logical_and
from named_axis.ops.elementwise.masks import logical_or
from named_axis.ops.elementwise.masks import logical_xor
from named_axis.ops.elementwise.masks import logical_not
from named_axis.ops.elementwise.masks import isnan
from named_axis.ops.elementwise.masks import isfinite
from named_axis.ops.elementwise.masks import any
from named_axis.ops.elementwise.masks import all
from named_axis.ops.elementwise.masks import where
from named_axis.ops.elementwise.masks import masked_fill
from named_axis.ops.elementwise.masks import one_hot
from named_axis.ops.elementwise.masks import causal_mask
from named_axis.ops.elementwise.masks import prefix_causal_mask
from named_axis.ops.indexing.lookup import select
from named_axis.ops.indexing.lookup import isel
from named_axis.ops.indexing.lookup import gather
from named_axis.ops.indexing.lookup import scatter_add
from named_axis.ops.indexing.searching import searchsorted
from named_axis.ops.indexing.searching import isin
from named_axis.ops.indexing.searching import compress
from named_axis.ops.indexing.searching import nonzero
from named_axis.ops.indexing.searching import unique
from named_axis.ops.indexing.searching import histogram
from named_axis.ops.indexing.segments import scatter_reduce
from named_axis.ops.indexing.segments import segment_softmax
from named_axis.ops.indexing.slice_scatter import slice_scatter
from named_axis.ops.products.attention import attention
from named_axis.ops.products.contraction import contract
from named_axis.ops.products.contraction import contract_with_argmax
from named_axis.ops.products.contraction import diagonal
from named_axis.ops.products.contraction import outer
from named_axis.ops.products.contraction import matmul
from named_axis.ops.products.contraction import tensordot
from named_axis.ops.products.distances import cosine_similarity
from named_axis.ops.products.distances import pairwise_distance
from named_axis.ops.products.distances import cdist
from named_axis.ops.products.einsum import einsum
from named_axis.ops.products.grouped import grouped_contract
from named_axis.ops.products.linear import linear
from named_axis.ops.products.recurrence import recurrence
from named_axis.ops.products.rotary import rope
from named_axis.ops.random.dropout import dropout
from named_axis.ops.reductions.cumulative import cumprod
from named_axis.ops.reductions.cumulative import cummax
from named_axis.ops.reductions.cumulative import cummin
from named_axis.ops.reductions.cumulative import logcumsumexp
from named_axis.ops.reductions.cumulative import diff
from named_axis.ops.reductions.cumulative import trapezoid
from named_axis.ops.reductions.normalising import layer_norm
from named_axis.ops.reductions.normalising import rms_norm
from named_axis.ops.reductions.normalising import batch_norm
from named_axis.ops.reductions.normalising import normalize
from named_axis.ops.reductions.normalising import local_response_norm
from named_axis.ops.reductions.ordering import max
from named_axis.ops.reductions.ordering import min
from named_axis.ops.reductions.ordering import amax
from named_axis.ops.reductions.ordering import amin
from named_axis.ops.reductions.ordering import argmax
from named_axis.ops.reductions.ordering import argmin
from named_axis.ops.reductions.ordering import sort
from named_axis.ops.reductions.ordering import argsort
from named_axis.ops.reductions.ordering import top_k
from named_axis.ops.reductions.softmax import softmax
from named_axis.ops.reductions.softmax import log_softmax
from named_axis.ops.reductions.softmax import softmin
from named_axis.ops.reductions.softmax import masked_softmax
from named_axis.ops.reductions.statistics import median
from named_axis.ops.reductions.statistics import quantile
from named_axis.ops.reductions.statistics import count_nonzero
from named_axis.ops.reductions.statistics import nansum
from named_axis.ops.reductions.statistics import nanmean
from named_axis.ops.reductions.sums import sum
from named_axis.ops.reductions.sums import mean
from named_axis.ops.reductions.sums import prod
from named_axis.ops.reductions.sums import mean_square
from named_axis.ops.reductions.sums import logsumexp
from named_axis.ops.reductions.sums import moments
from named_axis.ops.reductions.sums import var
from named_axis.ops.reductions.sums import std
from named_axis.ops.reductions.sums import norm
from named_axis.ops.reductions.sums import masked_mean
from named_axis.ops.reductions.sums import allclose
from named_axis.ops.reductions.sums import cumsum
from named_axis.ops.shape.matrices import tril
from named_axis.ops.shape.matrices import triu
from named_axis.ops.shape.matrices import trace
from named_axis.ops.shape.matrices import diag_embed
from named_axis.ops.shape.pieces import narrow
from named_axis.ops.shape.pieces import pad_zeros
from named_axis.ops.shape.pieces import pad
from named_axis.ops.shape.pieces import roll
from named_axis.ops.shape.pieces import flip
from named_axis.ops.shape.pieces import stack
from named_axis.ops.shape.pieces import concat
from named_axis.ops.shape.pieces import unstack
from named_axis.ops.shape.pieces import chunk
from named_axis.ops.shape.pixels import pixel_shuffle
from named_axis.ops.shape.pixels import pixel_unshuffle
from named_axis.ops.shape.repeats import tile
from named_axis.ops.shape.repeats import repeat_interleave
from named_axis.ops.shape.sequences import pad_sequence
from named_axis.ops.shape.structure import rename
from named_axis.ops.shape.structure import permute
from named_axis.ops.shape.structure import permute_like
from named_axis.ops.shape.structure import transpose
from named_axis.ops.shape.structure import with_layout
from named_axis.ops.shape.structure import split
from named_axis.ops.shape.structure import merge
from named_axis.ops.shape.structure import reshape
from named_axis.ops.shape.structure import squeeze
from named_axis.ops.shape.structure import unsqueeze
from named_axis.ops.shape.structure import expand
from named_axis.ops.shape.structure import broadcast_to
from named_axis.ops.shape.structure import broadcast_like
from named_axis.ops.shape.structure import broadcast_tensors
from named_axis.ops.windows.convolution import conv
from named_axis.ops.windows.convolution import conv2d
from named_axis.ops.windows.convolution import conv_transpose
from named_axis.ops.windows.fixed_rank_pooling import adaptive_avg_pool1d
from named_axis.ops.windows.fixed_rank_pooling import adaptive_max_pool1d
from named_axis.ops.windows.fixed_rank_pooling import max_unpool1d
from named_axis.ops.windows.fixed_rank_pooling import adaptive_avg_pool2d
from named_axis.ops.windows.fixed_rank_pooling import adaptive_max_pool2d
from named_axis.ops.windows.fixed_rank_pooling import max_unpool2d
from named_axis.ops.windows.fixed_rank_pooling import adaptive_avg_pool3d
from named_axis.ops.windows.fixed_rank_pooling import adaptive_max_pool3d
from named_axis.ops.windows.fixed_rank_pooling import max_unpool3d
from named_axis.ops.windows.grids import grid_sample
from named_axis.ops.windows.grids import affine_grid
from named_axis.ops.windows.pooling import max_pool
from named_axis.ops.windows.pooling import avg_pool
from named_axis.ops.windows.pooling import lp_pool
from named_axis.ops.windows.pooling import adaptive_avg_pool
from named_axis.ops.windows.pooling import adaptive_max_pool
from named_axis.ops.windows.pooling import max_unpool
from named_axis.ops.windows.resampling import interpolate
from named_axis.ops.windows.resampling import upsample_nearest
from named_axis.ops.windows.resampling import resample_bilinear
from named_axis.ops.windows.resampling import resample_bicubic
from named_axis.ops.windows.unfolding import unfold
from named_axis.ops.windows.unfolding import fold
from named_axis.ops.windows.unfolding import unfold2d
# isort: on

__all__ = [
    "Axis",
    "AxisError",
    "AxisWarning",
    "Dim",
    "Network",
    "Run",
    "Semiring",
    "Shape",
    "Tensor",
    "abs",
    "acos",
    "acosh",
    "adaptive_avg_pool",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "add",
    "affine_grid",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "apply_where",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "associative_scan",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "avg_pool",
    "batch_norm",
    "bernoulli",
    "bincount",
    "broadcast_like",
    "broadcast_tensors",
    "broadcast_to",
    "categorical",
    "causal_mask",
    "cdist",
    "ceil",
    "celu",
    "check_values",
    "checked",
    "chunk",
    "clamp",
    "complex",
    "compress",
    "concat",
    "cond",
    "conj",
    "contract",
    "contract_with_argmax",
    "conv",
    "conv2d",
    "conv_transpose",
    "copysign",
    "cos",
    "cosh",
    "cosine_similarity",
    "count_nonzero",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "derive",
    "diag_embed",
    "diagonal",
    "diff",
    "div",
    "dropout",
    "einsum",
    "elu",
    "eq",
    "erf",
    "erf_derivative",
    "exp",
    "exp2",
    "expand",
    "expm1",
    "exponential",
    "eye",
    "flip",
    "floor",
    "fmod",
    "fold",
    "from_dlpack",
    "from_list",
    "from_slice",
    "from_strided",
    "from_xarray",
    "full",
    "full_like",
    "gather",
    "ge",
    "gelu",
    "gelu_exact",
    "glu",
    "grad",
    "grid_sample",
    "grouped_contract",
    "gt",
    "gumbel",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hessian",
    "histogram",
    "hypot",
    "imag",
    "interpolate",
    "inverse_sqrt",
    "isclose",
    "isel",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "jacobian",
    "jvp",
    "layer_norm",
    "le",
    "leaky_relu",
    "lerp",
    "lift",
    "linear",
    "linspace",
    "ln",
    "load",
    "load_sharded",
    "local_response_norm",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_sigmoid",
    "log_softmax",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "lp_pool",
    "lt",
    "map",
    "masked_fill",
    "masked_mean",
    "masked_softmax",
    "matmul",
    "max",
    "max_pool",
    "max_unpool",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "maximum",
    "mean",
    "mean_square",
    "median",
    "merge",
    "min",
    "minimum",
    "mish",
    "moments",
    "mul",
    "nan_to_num",
    "nanmean",
    "nansum",
    "narrow",
    "ne",
    "neg",
    "nextafter",
    "nonzero",
    "norm",
    "normal",
    "normalize",
    "one_hot",
    "ones",
    "ones_like",
    "outer",
    "pad",
    "pad_sequence",
    "pad_zeros",
    "pairwise_distance",
    "permutation",
    "permute",
    "permute_like",
    "pixel_shuffle",
    "pixel_unshuffle",
    "polar",
    "portable",
    "pow",
    "prefix_causal_mask",
    "prelu",
    "prod",
    "quantile",
    "randint",
    "real",
    "reciprocal",
    "record",
    "recurrence",
    "relu",
    "relu6",
    "rename",
    "repeat_interleave",
    "resample_bicubic",
    "resample_bilinear",
    "reshape",
    "rms_norm",
    "roll",
    "rope",
    "round",
    "rsqrt",
    "save",
    "save_sharded",
    "scale",
    "scan",
    "scatter_add",
    "scatter_reduce",
    "searchsorted",
    "segment_softmax",
    "select",
    "selu",
    "semirings",
    "shard",
    "sigmoid",
    "sign",
    "sign_straight_through",
    "signbit",
    "silu",
    "sin",
    "sinh",
    "slice_scatter",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "sort",
    "split",
    "split_key",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "step",
    "sub",
    "sum",
    "symbol",
    "tan",
    "tanh",
    "tanhshrink",
    "tensordot",
    "threshold",
    "tile",
    "to_xarray",
    "top_k",
    "trace",
    "transpose",
    "trapezoid",
    "tril",
    "triu",
    "trunc",
    "truncated_normal",
    "unfold",
    "unfold2d",
    "uniform",
    "unique",
    "unsqueeze",
    "unstack",
    "upsample_nearest",
    "value_and_grad",
    "var",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "with_layout",
    "zeros",
    "zeros_like",
]

if _typing.TYPE_CHECKING:
    import named_axis.distributions as distributions
    import named_axis.fft as fft
    import named_axis.linalg as linalg
    import named_axis.losses as losses
    import named_axis.nn as nn
    import named_axis.special as special
    import named_axis.testing as testing
    import named_axis.typing as typing

    # A checker hides what is not listed. At run time, `import *` must not import Flax.
    __all__ += [
        "distributions",
        "fft",
        "linalg",
        "losses",
        "nn",
        "special",
        "testing",
        "typing",
    ]
# END GENERATED

__version__ = "0.2.0"

__path__ += _packages.checkout_folders()
if not _typing.TYPE_CHECKING:
    __getattr__ = _packages.import_on_use


def __dir__() -> list[str]:
    return [*__all__, *_packages.ON_USE]


_namespaces.publish(__name__)
_pickle_migration.install(__path__)
_flax_serialization.install()

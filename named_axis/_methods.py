"""`make generate` writes this from the op registry."""

from named_axis.core.base import TensorBase
from named_axis.ops.elementwise import activations as _activations
from named_axis.ops.elementwise import arithmetic as _arithmetic
from named_axis.ops.elementwise import complex_numbers as _complex_numbers
from named_axis.ops.elementwise import elementary as _elementary
from named_axis.ops.elementwise import mapping as _mapping
from named_axis.ops.elementwise import masks as _masks
from named_axis.ops.indexing import lookup as _lookup
from named_axis.ops.indexing import searching as _searching
from named_axis.ops.indexing import segments as _segments
from named_axis.ops.indexing import slice_scatter as _slice_scatter
from named_axis.ops.products import contraction as _contraction
from named_axis.ops.products import distances as _distances
from named_axis.ops.products import grouped as _grouped
from named_axis.ops.products import linear as _linear
from named_axis.ops.products import rotary as _rotary
from named_axis.ops.random import dropout as _dropout
from named_axis.ops.reductions import cumulative as _cumulative
from named_axis.ops.reductions import normalising as _normalising
from named_axis.ops.reductions import ordering as _ordering
from named_axis.ops.reductions import softmax as _softmax
from named_axis.ops.reductions import statistics as _statistics
from named_axis.ops.reductions import sums as _sums
from named_axis.ops.shape import matrices as _matrices
from named_axis.ops.shape import pieces as _pieces
from named_axis.ops.shape import pixels as _pixels
from named_axis.ops.shape import repeats as _repeats
from named_axis.ops.shape import structure as _structure
from named_axis.ops.windows import convolution as _convolution
from named_axis.ops.windows import fixed_rank_pooling as _fixed_rank_pooling
from named_axis.ops.windows import grids as _grids
from named_axis.ops.windows import pooling as _pooling
from named_axis.ops.windows import resampling as _resampling
from named_axis.ops.windows import unfolding as _unfolding


class Methods(TensorBase):
    """The ops as methods: ``x.relu()`` is ``na.relu(x)``."""

    __slots__ = ()

    relu = _activations.relu
    relu6 = _activations.relu6
    leaky_relu = _activations.leaky_relu
    prelu = _activations.prelu
    sigmoid = _activations.sigmoid
    silu = _activations.silu
    gelu = _activations.gelu
    gelu_exact = _activations.gelu_exact
    softplus = _activations.softplus
    elu = _activations.elu
    celu = _activations.celu
    selu = _activations.selu
    log_sigmoid = _activations.log_sigmoid
    mish = _activations.mish
    hardtanh = _activations.hardtanh
    hardsigmoid = _activations.hardsigmoid
    hardswish = _activations.hardswish
    hardshrink = _activations.hardshrink
    softshrink = _activations.softshrink
    threshold = _activations.threshold
    softsign = _activations.softsign
    tanhshrink = _activations.tanhshrink
    sign_straight_through = _activations.sign_straight_through
    glu = _activations.glu

    add = _arithmetic.add
    sub = _arithmetic.sub
    mul = _arithmetic.mul
    div = _arithmetic.div
    pow = _arithmetic.pow
    neg = _arithmetic.neg
    scale = _arithmetic.scale
    abs = _arithmetic.abs
    sign = _arithmetic.sign
    square = _arithmetic.square
    sqrt = _arithmetic.sqrt
    exp = _arithmetic.exp
    expm1 = _arithmetic.expm1
    ln = _arithmetic.ln
    log = _arithmetic.log
    log1p = _arithmetic.log1p
    sin = _arithmetic.sin
    cos = _arithmetic.cos
    tanh = _arithmetic.tanh
    erf = _arithmetic.erf
    erf_derivative = _arithmetic.erf_derivative
    floor = _arithmetic.floor
    ceil = _arithmetic.ceil
    round = _arithmetic.round
    inverse_sqrt = _arithmetic.inverse_sqrt
    clamp = _arithmetic.clamp
    maximum = _arithmetic.maximum
    minimum = _arithmetic.minimum
    step = _arithmetic.step

    conj = _complex_numbers.conj
    angle = _complex_numbers.angle

    tan = _elementary.tan
    asin = _elementary.asin
    acos = _elementary.acos
    atan = _elementary.atan
    atan2 = _elementary.atan2
    sinh = _elementary.sinh
    cosh = _elementary.cosh
    asinh = _elementary.asinh
    acosh = _elementary.acosh
    atanh = _elementary.atanh
    exp2 = _elementary.exp2
    log2 = _elementary.log2
    log10 = _elementary.log10
    logaddexp = _elementary.logaddexp
    hypot = _elementary.hypot
    reciprocal = _elementary.reciprocal
    rsqrt = _elementary.rsqrt
    trunc = _elementary.trunc
    fmod = _elementary.fmod
    lerp = _elementary.lerp
    copysign = _elementary.copysign
    signbit = _elementary.signbit
    nextafter = _elementary.nextafter
    nan_to_num = _elementary.nan_to_num
    isinf = _elementary.isinf
    isclose = _elementary.isclose

    map = _mapping.map

    gt = _masks.gt
    ge = _masks.ge
    lt = _masks.lt
    le = _masks.le
    eq = _masks.eq
    ne = _masks.ne
    logical_and = _masks.logical_and
    logical_or = _masks.logical_or
    logical_xor = _masks.logical_xor
    logical_not = _masks.logical_not
    isnan = _masks.isnan
    isfinite = _masks.isfinite
    any = _masks.any
    all = _masks.all
    masked_fill = _masks.masked_fill
    one_hot = _masks.one_hot
    causal_mask = _masks.causal_mask
    prefix_causal_mask = _masks.prefix_causal_mask

    select = _lookup.select
    isel = _lookup.isel
    gather = _lookup.gather
    scatter_add = _lookup.scatter_add

    searchsorted = _searching.searchsorted
    isin = _searching.isin
    compress = _searching.compress
    nonzero = _searching.nonzero
    unique = _searching.unique
    histogram = _searching.histogram

    scatter_reduce = _segments.scatter_reduce
    segment_softmax = _segments.segment_softmax

    slice_scatter = _slice_scatter.slice_scatter

    contract = _contraction.contract
    contract_with_argmax = _contraction.contract_with_argmax
    diagonal = _contraction.diagonal
    outer = _contraction.outer
    matmul = _contraction.matmul
    tensordot = _contraction.tensordot

    cosine_similarity = _distances.cosine_similarity
    pairwise_distance = _distances.pairwise_distance
    cdist = _distances.cdist

    grouped_contract = _grouped.grouped_contract

    linear = _linear.linear

    rope = _rotary.rope

    dropout = _dropout.dropout

    cumprod = _cumulative.cumprod
    cummax = _cumulative.cummax
    cummin = _cumulative.cummin
    logcumsumexp = _cumulative.logcumsumexp
    diff = _cumulative.diff
    trapezoid = _cumulative.trapezoid

    layer_norm = _normalising.layer_norm
    rms_norm = _normalising.rms_norm
    batch_norm = _normalising.batch_norm
    normalize = _normalising.normalize
    local_response_norm = _normalising.local_response_norm

    max = _ordering.max
    min = _ordering.min
    amax = _ordering.amax
    amin = _ordering.amin
    argmax = _ordering.argmax
    argmin = _ordering.argmin
    sort = _ordering.sort
    argsort = _ordering.argsort
    top_k = _ordering.top_k

    softmax = _softmax.softmax
    log_softmax = _softmax.log_softmax
    softmin = _softmax.softmin
    masked_softmax = _softmax.masked_softmax

    median = _statistics.median
    quantile = _statistics.quantile
    count_nonzero = _statistics.count_nonzero
    nansum = _statistics.nansum
    nanmean = _statistics.nanmean

    sum = _sums.sum
    mean = _sums.mean
    prod = _sums.prod
    mean_square = _sums.mean_square
    logsumexp = _sums.logsumexp
    moments = _sums.moments
    var = _sums.var
    std = _sums.std
    norm = _sums.norm
    masked_mean = _sums.masked_mean
    allclose = _sums.allclose
    cumsum = _sums.cumsum

    tril = _matrices.tril
    triu = _matrices.triu
    trace = _matrices.trace
    diag_embed = _matrices.diag_embed

    narrow = _pieces.narrow
    pad_zeros = _pieces.pad_zeros
    pad = _pieces.pad
    roll = _pieces.roll
    flip = _pieces.flip
    unstack = _pieces.unstack
    chunk = _pieces.chunk

    pixel_shuffle = _pixels.pixel_shuffle
    pixel_unshuffle = _pixels.pixel_unshuffle

    tile = _repeats.tile
    repeat_interleave = _repeats.repeat_interleave

    rename = _structure.rename
    permute = _structure.permute
    permute_like = _structure.permute_like
    transpose = _structure.transpose
    with_layout = _structure.with_layout
    split = _structure.split
    merge = _structure.merge
    reshape = _structure.reshape
    squeeze = _structure.squeeze
    unsqueeze = _structure.unsqueeze
    expand = _structure.expand
    broadcast_to = _structure.broadcast_to
    broadcast_like = _structure.broadcast_like

    conv = _convolution.conv
    conv2d = _convolution.conv2d
    conv_transpose = _convolution.conv_transpose

    adaptive_avg_pool1d = _fixed_rank_pooling.adaptive_avg_pool1d
    adaptive_max_pool1d = _fixed_rank_pooling.adaptive_max_pool1d
    max_unpool1d = _fixed_rank_pooling.max_unpool1d
    adaptive_avg_pool2d = _fixed_rank_pooling.adaptive_avg_pool2d
    adaptive_max_pool2d = _fixed_rank_pooling.adaptive_max_pool2d
    max_unpool2d = _fixed_rank_pooling.max_unpool2d
    adaptive_avg_pool3d = _fixed_rank_pooling.adaptive_avg_pool3d
    adaptive_max_pool3d = _fixed_rank_pooling.adaptive_max_pool3d
    max_unpool3d = _fixed_rank_pooling.max_unpool3d

    grid_sample = _grids.grid_sample

    max_pool = _pooling.max_pool
    avg_pool = _pooling.avg_pool
    lp_pool = _pooling.lp_pool
    adaptive_avg_pool = _pooling.adaptive_avg_pool
    adaptive_max_pool = _pooling.adaptive_max_pool
    max_unpool = _pooling.max_unpool

    interpolate = _resampling.interpolate
    upsample_nearest = _resampling.upsample_nearest
    resample_bilinear = _resampling.resample_bilinear
    resample_bicubic = _resampling.resample_bicubic

    unfold = _unfolding.unfold
    fold = _unfolding.fold
    unfold2d = _unfolding.unfold2d

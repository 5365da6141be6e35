"""How PyTorch and stock JAX spell each row, by its label.

A peer takes the row's inputs in their stored order, and may order the axes of a result as it likes.
``X`` has the axes batch and a, and ``CUBE`` has a, batch and b. Where no table has a row, its
``like`` reference serves PyTorch, and serves JAX too if that has the same spelling.
"""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import optax
import torch
import torch.nn.functional as F

import named_axis as na
from tests.calls import Input, Recipe, index, mask, positive
from tests.named_axis.recipes.common import CUBE, IMAGE, OPS, POSITIVE, ROW, XY, X

JAX = SimpleNamespace(**vars(jnp), special=jax.scipy.special)
"""What a reference gets in place of ``torch``."""

_INDEX = Input("a batch", index)
_WINDOW = Input("time=64", positive)
_COUNTS = Input("a", lambda rng, shape: rng.integers(0, 3, shape, np.int32))
_CODES = Input("a", lambda rng, shape: rng.integers(0, 1000, shape).astype(np.float32))
_LABELS = Input("k=8 n", lambda rng, shape: rng.integers(1, 4, shape, np.int32))
_WITH_A_NUMBER = "leaky_relu elu celu hardshrink softshrink"


def _near_one(rng, shape):
    return 1 + rng.standard_normal(shape, np.float32) / 100


def _near_identity(rng, shape):
    return np.eye(shape[-1], dtype=np.float32) + rng.standard_normal(shape, np.float32) / 100


def _buckets(name, *args):
    return Recipe(lambda x, i: OPS[name](x, "a", i, "bucket", x.shape["a"], *args), X, _INDEX)


def _doubled(name, **options):
    return Recipe(lambda x: OPS[name](x, {n: 2 * x.shape[n] - 1 for n in XY}, **options), IMAGE)


def _grouped(x, weight):
    sizes = na.Tensor([x.shape["n"] // 2] * 2, "g")
    return x.grouped_contract(weight, "a", rows="n", group="g", sizes=sizes)


REWRITTEN = {
    # PyTorch takes only a number for these options.
    **{name: Recipe(OPS[name], X, 0.5) for name in _WITH_A_NUMBER.split()},
    "softplus": Recipe(na.softplus, X),
    "hardtanh": Recipe(na.hardtanh, X),
    "threshold": Recipe(na.threshold, X, 0.5, 2.0),
    "clamp": Recipe(na.clamp, X, -1, 1),
    "dropout": Recipe(na.dropout, X, 0.1, jax.random.key(0)),
    # A long product of the tests' values would overflow or underflow.
    "prod": Recipe(na.prod, Input("a batch b", _near_one), ("b", "a")),
    "cumprod": Recipe(na.cumprod, Input("batch a", _near_one), "a"),
    "det": Recipe(na.linalg.det, Input("batch row col", _near_identity), ("row", "col")),
    # PyTorch has these for one vector at a time.
    "compress-size": Recipe(
        lambda x, keep: x.compress("a", keep, size=x.size), ROW, Input("a", mask)
    ),
    "nonzero-over-size": Recipe(lambda x: x.nonzero("hit", size=x.size), Input("a b", mask)),
    "repeat_interleave-size": Recipe(
        lambda x, n: x.repeat_interleave("a", n, size=2 * x.size), ROW, _COUNTS
    ),
    "unique-size-return_inverse-return_counts": Recipe(
        lambda x: x.unique("a", size=1000, return_inverse=True, return_counts=True)[1:], _CODES
    ),
    "histogram": Recipe(na.histogram, ROW, "a", "bin", 100),
    # An argument of the row, or an extent that it spells out, would keep the op's own axis small.
    "one_hot": Recipe(na.one_hot, Input("batch", index), "class", 100),
    "reshape": Recipe(lambda x: x.reshape({"row": 2, "col": x.size // 2}), X),
    "broadcast_to": Recipe(lambda x: x.broadcast_to({"b": 4, **x.shape}), X),
    "narrow": Recipe(lambda x: x.narrow("a", 1, x.shape["a"] // 2), X),
    "unstack": Recipe(na.unstack, Input("a batch b=4"), "b"),
    "scatter_add": _buckets("scatter_add"),
    "scatter_reduce": _buckets("scatter_reduce", "mean"),
    "scatter_reduce-2": _buckets("scatter_reduce", "amax"),
    "segment_softmax": Recipe(
        lambda x, i: x.segment_softmax("a", i, x.shape["a"]), X, Input("a", index)
    ),
    "isin": Recipe(na.isin, _CODES, Input("b=100", _CODES.kind)),
    "quantile": Recipe(na.quantile, X, 0.3, "a"),
    "diagonal": Recipe(na.diagonal, Input("row batch col"), "col", "row", "both"),
    "tensordot": Recipe(na.tensordot, CUBE, Input("a_in d"), "a", "a_in"),
    "grouped_contract-rows-group-sizes": Recipe(_grouped, Input("n a"), Input("g=2 o a")),
    "cdist": Recipe(na.cdist, Input("b a"), Input("a c"), "a"),
    "fold-step": Recipe(
        lambda x: x.fold("b", "a", 2 * x.shape["b"] + 2, step=2), Input("a=4 batch b")
    ),
    "interpolate": _doubled("interpolate"),
    "interpolate-mode": _doubled("interpolate", mode="linear"),
    "interpolate-mode-antialias": _doubled("interpolate", mode="cubic", antialias=True),
    "ifft-n": Recipe(na.fft.ifft, X, "a"),
    "irfft-n": Recipe(lambda re, im: na.fft.irfft(na.complex(re, im), "a"), X, POSITIVE),
    "fftshift": Recipe(na.fft.fftshift, X, "a"),
    "ifftshift": Recipe(na.fft.ifftshift, X, "a"),
    "stft-window": Recipe(na.fft.stft, Input("batch time"), "time", 64, 16, window=_WINDOW),
    "ctc_loss-label_axis-target_lengths-reduction": Recipe(
        lambda x, labels: na.losses.ctc_loss(
            x.log_softmax("c"), "t", "c", labels, label_axis="k", reduction="none"
        ),
        Input("t n c"),
        _LABELS,
    ),
}
"""The rows that are called otherwise than in the tests."""


def _namesakes(module, names, *args, **kwargs):
    """For each name, the module's function of that name, with more arguments after the inputs."""

    def peer(function):
        return lambda *inputs: function(*inputs, *args, **kwargs)

    return {name: peer(getattr(module, name)) for name in names.split()}


def _counts(correct):
    return correct.sum(), (correct | True).sum()


def _in_both(xp):
    """What ``torch`` and ``jax.numpy`` spell alike."""
    return {
        **_namesakes(xp, "abs sign square exp expm1 sin cos tanh floor ceil round sqrt log1p"),
        **_namesakes(xp, "add maximum minimum pow isnan isfinite isin"),
        **_namesakes(xp, "logical_and logical_or logical_not"),
        **_namesakes(xp, "any all argmin argmax argsort cumsum cumprod", 1),
        **_namesakes(xp, "sum mean", (0, 2)),
        **_namesakes(xp.fft, "fftshift ifftshift", 1),
        "det": xp.linalg.det,
        "neg": xp.negative,
        "ln": xp.log,
        "sub": xp.subtract,
        "mul": xp.multiply,
        "scale": xp.multiply,
        "div": xp.divide,
        "gt": xp.greater,
        "ge": xp.greater_equal,
        "lt": xp.less,
        "le": xp.less_equal,
        "eq": lambda x, y: x == y,
        "ne": xp.not_equal,
        "pow-exponent": lambda x: x**3,
        "clamp": lambda x: xp.clip(x, -1, 1),
        "erf_derivative": lambda x: 2 / np.pi**0.5 * xp.exp(-x * x),
        "where": lambda keep, x, y: xp.where(keep, x.T, y),
        "masked_fill": lambda x, fill: xp.where(fill, 2.0, x),
        "causal_mask": lambda x, offset: xp.where(
            xp.arange(len(x))[:, None, None] <= xp.arange(x.shape[2]) + offset[:, None], x, -np.inf
        ),
        "prod": lambda x: x.prod(2).prod(0),
        "mean_square": lambda x: (x * x).mean((0, 2)),
        "var": lambda x: xp.var(x, (0, 2), correction=1),
        "std": lambda x: xp.std(x, (0, 2), correction=1),
        "moments": lambda x: (x.mean((0, 2)), xp.var(x, (0, 2), correction=0)),
        "norm": lambda x: xp.linalg.vector_norm(x, axis=(0, 2)),
        "min": lambda x: xp.amin(x, (0, 2)),
        "max": lambda x: xp.amax(x, (0, 2)),
        "amax": lambda x: xp.amax(x, (0, 2)),
        "amin-axis": lambda x: xp.amin(x, 1),
        "masked_mean": lambda x, keep: (
            xp.where(keep[:, None, None], x, 0).sum((0, 2)) / (keep.sum() * x.shape[2])
        ),
        "count_nonzero": lambda x: xp.count_nonzero(x, (0, 2)),
        "nansum": lambda x: xp.nansum(x, (0, 2)),
        "nanmean": lambda x: xp.nanmean(x, (0, 2)),
        "quantile": lambda x: xp.quantile(x, 0.3, 1),
        "diff": lambda x: xp.diff(x, 2),
        **dict.fromkeys(["clone", "rename"], lambda x: x),
        **dict.fromkeys(["permute", "with_layout"], lambda x: x.T),
        "permute-2": lambda x: xp.moveaxis(x, 2, 0),
        "permute_like": lambda x, _: xp.moveaxis(x, 2, 0),
        "transpose": lambda x: xp.swapaxes(x, 0, 2),
        "split": lambda x: x.reshape(len(x), 2, -1),
        "merge": lambda x: xp.moveaxis(x, 2, 0).reshape(-1, x.shape[1]),
        "reshape": lambda x: x.reshape(2, -1),
        "squeeze": lambda x: x.squeeze(1),
        "unsqueeze": lambda x: x[:, None],
        "expand": lambda x: xp.broadcast_to(x, (4, *x.shape)),
        "broadcast_to": lambda x: xp.broadcast_to(x, (4, *x.shape)),
        "broadcast_like": lambda x, y: xp.broadcast_to(x.T[..., None], y.shape),
        "narrow": lambda x: x[:, 1 : 1 + x.shape[1] // 2],
        "flip": lambda x: xp.flip(x, (0, 2)),
        "tile": lambda x: xp.tile(x, (1, 1, 2)),
        "stack": lambda x, y: xp.stack([x, y.T]),
        "concat": lambda x, y: xp.concatenate([x, y.T], 1),
        "unstack": lambda x: [x[..., i] for i in range(4)],
        "select": lambda x: x[..., -1],
        "gather-output": lambda x: x[:, np.array([3, 0, 0, 1])],
        "diagonal": lambda x: xp.diagonal(x, 0, 0, 2),
        "contract": lambda x, y: xp.einsum("anb,bcna->nc", x, y),
        "outer": lambda x, y: x[..., None] * y.T[:, None],
        "matmul": lambda x, y: x @ y.T,
        "tensordot": lambda x, y: xp.einsum("anb,ad->nbd", x, y),
        "einsum-out": lambda x, y, z: xp.einsum("na,ba,cba->cn", x, y, z),
        "ifft-n": xp.fft.ifft,
        "irfft-n": lambda re, im: xp.fft.irfft(re + 1j * im),
        "rfft": lambda x: xp.fft.rfftn(x, None, (2, 0)),
        "svd": lambda a: [y * y for y in xp.linalg.svd(a, full_matrices=False)],
        "qr": lambda a: [y * y for y in xp.linalg.qr(a)],
        "matrix_norm-ord": lambda a: xp.linalg.matrix_norm(a, ord=1),
        "squared_error-weight": lambda x, y, weight: (x - y.T) ** 2 * weight,
        "absolute_error-weight": lambda x, y, weight: abs(x - y.T) * weight,
        "squared_error-weight-mask-reduction": lambda x, y, weight, keep: (
            ((x - y.T) ** 2 * weight * keep[:, None]).sum() / (weight.sum() * keep.sum())
        ),
        "categorical_accuracy": lambda x, labels: _counts(x.argmax(1) == labels),
    }


def _padded(x, size):
    return F.pad(x, (0, size - len(x)))


def _scattered(reduce):
    return lambda x, i: torch.zeros_like(x).scatter_reduce(1, i.T, x, reduce, include_self=False)


def _segment_softmax(x, i):
    peaks = torch.zeros_like(x).index_reduce(1, i, x.detach(), "amax", include_self=False)
    weights = (x - peaks.index_select(1, i)).exp()
    return weights / torch.zeros_like(x).index_add(1, i, weights).index_select(1, i)


def _attention(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k.transpose(0, 1), v.permute(2, 1, 0), **options)


def _rope(x, positions):
    angles = positions[:, None] * 1e4 ** -(torch.arange(0, x.shape[2], 2) / x.shape[2])
    cos, sin, (first, second) = angles.cos(), angles.sin(), x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _resized(x, mode, **options):
    return F.interpolate(x[None], [2 * n - 1 for n in x.shape[1:]], mode=mode, **options)[0]


def _ctc(x, labels):
    frames, batch, _ = x.shape
    return F.ctc_loss(x.log_softmax(2), labels.T, [frames] * batch, [8] * batch, reduction="none")


_EACH = dict(reduction="none")

PYTORCH = {
    **_in_both(torch),
    **_namesakes(F, "relu relu6 sigmoid silu selu mish softplus hardtanh hardsigmoid hardswish"),
    **_namesakes(F, "softsign tanhshrink"),
    **_namesakes(F, _WITH_A_NUMBER, 0.5),
    **_namesakes(F, "glu softmax log_softmax softmin", 1),
    **_namesakes(F, "adaptive_avg_pool1d adaptive_max_pool1d", 3),
    "erf": torch.erf,
    "step": lambda x, threshold: (x >= threshold).float(),
    "inverse_sqrt": lambda x, epsilon: (x + epsilon).rsqrt(),
    "gelu": partial(F.gelu, approximate="tanh"),
    "gelu_exact": F.gelu,
    "log_sigmoid": F.logsigmoid,
    "threshold": lambda x: F.threshold(x, 0.5, 2.0),
    "dropout": lambda x: F.dropout(x, 0.1),
    "one_hot": lambda labels: F.one_hot(labels, 100).float(),
    "softmax-mask": lambda x, keep: x.where(keep, -np.inf).softmax(1),
    "log_softmax-mask": lambda x, keep: x.where(keep, -np.inf).log_softmax(1).where(keep, -np.inf),
    "masked_softmax": lambda x, keep: (
        x.transpose(0, 1).where(keep.T, -np.inf).flatten(1).softmax(1).unflatten(1, keep.T.shape)
    ),
    "logsumexp": lambda x: x.logsumexp((0, 2)),
    "sort": lambda x: x.sort(1).values,
    "top_k": lambda x: x.topk(2),
    "astype": lambda x: x.half(),
    "broadcast_tensors": lambda x, y: torch.broadcast_tensors(x[..., None], y.T),
    "pad_zeros": lambda x: F.pad(x, (1, 2)),
    "pad-value": lambda x: F.pad(x, (2, -1), value=1.5),
    "pad-mode": lambda x: F.pad(x, (2, 1), "reflect"),
    "roll": lambda x, shift: x.roll(int(shift), 1),
    "unstack": lambda x: x.unbind(2),
    "gather": lambda x, i: x.gather(1, i.T),
    "scatter_add": lambda x, i: torch.zeros_like(x).scatter_add(1, i.T, x),
    "scatter_reduce": _scattered("mean"),
    "scatter_reduce-2": _scattered("amax"),
    "segment_softmax": _segment_softmax,
    "compress-size": lambda x, keep: _padded(x[keep], len(x)),
    "nonzero-over-size": lambda x: x.nonzero_static(size=x.numel()).unbind(1),
    "repeat_interleave-size": lambda x, n: _padded(x.repeat_interleave(n), 2 * len(x)),
    "unique-size-return_inverse-return_counts": lambda x: x.detach().unique(True, True, True)[1:],
    "histogram": lambda x: x.detach().histogram(100),
    "stft-window": lambda x, window: torch.stft(x, 64, 16, window=window, return_complex=True),
    "grouped_contract-rows-group-sizes": lambda x, w: (x.unflatten(0, (2, -1)) @ w.mT).flatten(
        0, 1
    ),
    "attention-feature-query_axis-key_axis-causal": partial(_attention, is_causal=True),
    "attention-feature-query_axis-key_axis-mask-bias": lambda q, k, v, keep, bias: _attention(
        q, k, v, attn_mask=bias.T.where(keep.T[:, None], -np.inf)
    ),
    "rope": _rope,
    "unfold-dilation": lambda x: x.unfold(1, 3, 1)[..., ::2],
    "fold-step": lambda x: F.fold(x.transpose(0, 1), (1, 2 * x.shape[2] + 2), (1, 4), stride=2)[
        :, 0, 0
    ],
    "conv-stride-padding": lambda x, w, bias: F.conv2d(x, w, bias, (2, 1), 1),
    "conv-groups": partial(F.conv2d, groups=2),
    "conv-channel-groups": partial(F.conv1d, groups=4),
    "conv2d-padding-dilation": partial(F.conv2d, padding="same", dilation=(1, 2)),
    "conv_transpose-stride-output_padding": lambda x, w, bias: F.conv_transpose2d(
        x, w.transpose(0, 1), bias, 2, output_padding=(0, 1)
    ),
    "conv_transpose-groups": partial(F.conv_transpose1d, groups=2),
    "max_pool-return_indices": lambda x: [y.mT for y in F.max_pool2d_with_indices(x.mT, 2)],
    "max_pool-stride-padding-return_indices": lambda x: F.max_pool2d_with_indices(
        x.mT, (3, 2), 1, 1
    ),
    "max_pool-stride": lambda x: F.max_pool1d(x, 128, 1),
    "avg_pool-padding-count_include_pad": lambda x: F.avg_pool2d(
        x, (2, 3), padding=(0, 1), count_include_pad=False
    ),
    "avg_pool-stride": lambda x: F.avg_pool1d(x, 128, 1),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
    "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, (2, 3)),
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x[None], (4, 1, 3))[0],
    "adaptive_max_pool3d": lambda x: F.adaptive_max_pool3d(x[None], (4, 1, 3))[0],
    "affine_grid": lambda theta: F.affine_grid(theta, (len(theta), 1, 4, 3), False).unbind(-1),
    "upsample_nearest": lambda x: F.interpolate(x[None], scale_factor=2)[0],
    "resample_bilinear": lambda x: F.interpolate(x[None], 7, mode="linear")[0],
    "interpolate": partial(_resized, mode="nearest"),
    "interpolate-mode": partial(_resized, mode="bilinear"),
    "interpolate-mode-antialias": partial(_resized, mode="bicubic", antialias=True),
    "layer_norm": lambda x, w, bias: F.layer_norm(
        x.transpose(0, 1), w.T.shape, w.T, bias[:, None].expand_as(w.T)
    ),
    "rms_norm": lambda x, weight: F.rms_norm(x, weight.shape, weight),
    "batch_norm": lambda x, gamma, beta, mean, var: (
        (x - mean) * (gamma * (var + 1e-5).rsqrt()) + beta
    ),
    "normalize-p": partial(F.normalize, p=3),
    "cosine_similarity": lambda x, y: F.cosine_similarity(x, y.T[:, None], 0),
    "pairwise_distance": lambda x, y: F.pairwise_distance(x.permute(1, 2, 0), y),
    "cdist-p": lambda x, y: torch.cdist(x.permute(1, 2, 0), y.permute(2, 0, 1), 1),
    "cdist": lambda x, y: torch.cdist(x, y.T),
    "huber_loss-weight": lambda x, y, weight: F.huber_loss(x, y.T, **_EACH) * weight,
    "smooth_l1_loss-mask": lambda x, y, keep: (
        F.smooth_l1_loss(x, y.expand_as(x), **_EACH) * keep[:, None]
    ),
    "poisson_nll_loss-full": lambda x, y: F.poisson_nll_loss(x, y.T, full=True, **_EACH),
    "gaussian_nll_loss": lambda x, y, var: F.gaussian_nll_loss(x, y.T, var, **_EACH),
    "categorical_cross_entropy_with_logits-label_smoothing": lambda x, labels, weight: (
        F.cross_entropy(x, labels, weight, ignore_index=1, label_smoothing=0.25, **_EACH)
    ),
    "categorical_cross_entropy_with_logits-weight-mask": lambda x, p, weight, keep: (
        F.cross_entropy(x, p.T, weight, **_EACH) * keep
    ),
    "nll_loss-mask": lambda x, labels, keep: F.nll_loss(x, labels.T, **_EACH) * keep.T,
    "kl_div_loss": lambda x, p: F.kl_div(x, p.T, **_EACH),
    "kl_div_loss-reduction-batch_axis-mask": lambda x, p, keep: (
        F.kl_div(x, p.T, **_EACH).sum(1)[keep].mean()
    ),
    "binary_cross_entropy-weight": lambda x, p, weight: F.binary_cross_entropy(
        x, p.T, weight, **_EACH
    ),
    "binary_cross_entropy_with_logits-pos_weight": lambda x, p, weight: (
        F.binary_cross_entropy_with_logits(x, p.T, pos_weight=weight, **_EACH)
    ),
    "multilabel_soft_margin_loss-weight": lambda x, p, weight: F.multilabel_soft_margin_loss(
        x, p.T, weight, **_EACH
    ),
    "soft_margin_loss": lambda x, y: F.soft_margin_loss(x, y.T, **_EACH),
    "hinge_embedding_loss": lambda x, y: F.hinge_embedding_loss(x, y.T, **_EACH),
    "margin_ranking_loss": lambda x, y, s: F.margin_ranking_loss(x, y.T, s[:, None], **_EACH),
    "cosine_embedding_loss": lambda x, y, s: F.cosine_embedding_loss(x, y.T, s, **_EACH),
    "triplet_margin_loss": lambda x, y, z: F.triplet_margin_loss(x, y.T, z[None], **_EACH),
    "triplet_margin_with_distance_loss-distance": lambda x, y, z: F.triplet_margin_loss(
        x, y.T, z[None], p=1, **_EACH
    ),
    "multi_margin_loss-p-weight": lambda x, labels, weight: F.multi_margin_loss(
        x, labels, 2, weight=weight, **_EACH
    ),
    "multi_label_margin_loss-label_axis": lambda x, labels: F.multilabel_margin_loss(
        x, F.pad(labels.T, (0, x.shape[1] - 2), value=-1), **_EACH
    ),
    "linear_cross_entropy_with_logits-label_smoothing": lambda x, w, bias, labels: F.cross_entropy(
        x @ w + bias, labels, label_smoothing=0.25, **_EACH
    ),
    "linear_cross_entropy_with_logits-mask": lambda x, w, p, keep: (
        F.cross_entropy(x @ w.T, p.T, **_EACH) * keep
    ),
    "ctc_loss-label_axis-target_lengths-reduction": _ctc,
    "masked_categorical_accuracy": lambda x, p, keep: _counts((x.argmax(1) == p.argmax(0))[keep]),
}


def _rows(x):
    return jnp.arange(len(x))[:, None]


def _symmetric(a):
    """The lower triangle, mirrored, with a symmetric gradient as in PyTorch."""
    mean = (a + a.mT) / 2
    return mean + jax.lax.stop_gradient(jnp.tril(a) + jnp.tril(a, -1).mT - mean)


STOCK = {
    **_in_both(jnp),
    **_namesakes(jax.nn, "relu relu6 sigmoid silu selu mish softplus gelu log_sigmoid"),
    **_namesakes(jax.nn, "leaky_relu elu celu", 0.5),
    **_namesakes(jax.nn, "glu softmax log_softmax", 1),
    **_namesakes(jax.scipy.special, "erf"),
    **_namesakes(jax.lax, "rsqrt lgamma"),
    **_namesakes(jnp, "angle sinc"),
    "erfinv": jax.lax.erf_inv,
    "hardtanh": jax.nn.hard_tanh,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "hardswish": jax.nn.hard_swish,
    "softsign": jax.nn.soft_sign,
    "gelu_exact": partial(jax.nn.gelu, approximate=False),
    "gammainc": partial(jax.scipy.special.gammainc, 2.5),
    "gammaincc": partial(jax.scipy.special.gammaincc, 2.5),
    "one_hot": lambda labels: jax.nn.one_hot(labels, 100),
    "softmax-mask": lambda x, keep: jax.nn.softmax(x, where=keep),
    "masked_softmax": lambda x, keep: jax.nn.softmax(x, (0, 2), where=keep.T[:, None]),
    "logsumexp": lambda x: jax.nn.logsumexp(x, (0, 2)),
    "sum-mask": lambda x, keep: x.sum((0, 2), where=keep),
    "mean-mask": lambda x, keep: x.mean((0, 2), where=keep),
    "var-mask": lambda x, keep: x.var((0, 2), ddof=1, where=keep),
    "std-mask": lambda x, keep: x.std((0, 2), ddof=1, where=keep),
    "logsumexp-mask": lambda x, keep: jax.nn.logsumexp(x, (0, 2), where=keep),
    "allclose-rtol-atol": lambda x, y: jnp.allclose(x, y.T, 0.5, 4.0),
    "logcumsumexp": partial(jax.lax.cumlogsumexp, axis=1),
    "sort": jnp.sort,
    "top_k": lambda x: jax.lax.top_k(x, 2),
    "pad_zeros": lambda x: jnp.pad(x, [(0, 0), (1, 2)]),
    "pad-mode": lambda x: jnp.pad(x, [(0, 0), (2, 1)], "reflect"),
    "roll": lambda x, shift: jnp.roll(x, shift, 1),
    "repeat_interleave": lambda x: jnp.repeat(x, 2, 1),
    "tril": lambda x: jnp.tril(x.transpose(1, 2, 0), 1),
    "triu": lambda x: jnp.triu(x.transpose(1, 2, 0)),
    "gather": lambda x, i: jnp.take_along_axis(x, i.T, 1),
    "scatter_add": lambda x, i: jnp.zeros_like(x).at[_rows(x), i.T].add(x),
    "searchsorted-right": lambda x, values: jax.vmap(partial(jnp.searchsorted, side="right"))(
        x, values.T
    ),
    "compress-size": lambda x, keep: jnp.compress(keep, x, size=len(x)),
    "nonzero-over-size": lambda x: jnp.nonzero(x, size=x.size, fill_value=-1),
    "unique-size-return_inverse-return_counts": lambda x: jnp.unique(
        x, return_inverse=True, return_counts=True, size=1000
    )[1:],
    "histogram": lambda x: jnp.histogram(jax.lax.stop_gradient(x), 100),
    "solve_triangular-upper": jax.scipy.linalg.solve_triangular,
    "eigh": lambda a: [y * y for y in jnp.linalg.eigh(_symmetric(a))],
    "cholesky": lambda a: jnp.linalg.cholesky(_symmetric(a)),
    "eigvalsh": lambda a: jnp.linalg.eigvalsh(_symmetric(a)),
    "matrix_exp": jax.scipy.linalg.expm,
    "huber_loss-weight": lambda x, y, weight: optax.huber_loss(x, y.T) * weight,
    "kl_div_loss": lambda x, p: jax.scipy.special.xlogy(p.T, p.T) - p.T * x,
}

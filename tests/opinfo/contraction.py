"""Products, attention and distances."""

import named_axis as na
from tests.opinfo.positional import aligned, axes_at, axes_of, kept, renamed, unstretched
from tests.opinfo.registry import Departure, NotExpressible, translates


@translates("matmul mm bmm mv dot")
def matmul(x, other):
    x, other = unstretched(x.rename("j", "k"), other.rename("i" if other.ndim > 1 else "j", "k"))
    return x.matmul(other, "k")


@translates("__rmatmul__")
def rmatmul(x, other):
    return matmul(other, x)


@translates("outer")
def outer(x, other):
    return x.rename("j", "i").outer(other)


@translates("linalg.vecdot")
def vecdot(x, other, dim=-1):
    return x.contract(other, axes_at(x, dim))


@translates("tensordot")
def tensordot(x, other, dims):
    left, right = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    other = renamed(other, [f"z{name}" for name in axes_of(other)])
    left, right = axes_at(x, list(left)), axes_at(other, list(right))
    for ours, theirs in zip(left, right, strict=True):
        if x.extent(ours) == 1:
            x = x.broadcast_to({**x.shape, ours: other.extent(theirs)}, stretch=True)
    return x.tensordot(other, left, right)


@translates("inner")
def inner(x, other):
    return tensordot(x, other, ([-1], [-1]) if x.ndim and other.ndim else 0)


@translates("F.linear")
def linear(x, weight, bias=None):
    y = x.contract(weight.rename("i", "z"), "j")
    return y if bias is None else y + renamed(bias, ["z"])


# Where the softmax saturates, PyTorch's fused float32 kernel leaves 1e-5 for a gradient of 0.
@translates("F.scaled_dot_product_attention", in_float64=True)
def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, enable_gqa=False):
    if dropout_p:
        raise NotExpressible("dropout, which draws from PyTorch's random stream")
    options = {"causal": True, "offset": 0} if is_causal else {}
    if attn_mask is not None:
        options["mask" if attn_mask.dtype == bool else "bias"] = attn_mask.rename("j", "key")
    if enable_gqa:
        q = q.split("h", {"h": k.extent("h"), "h0": -1})
    q, k, v = q.rename("j", "dim"), k.rename({"i": "key", "j": "dim"}), v.rename("i", "key")
    return na.attention(q, k, v, feature="dim", query_axis="i", key_axis="key", **options)


@translates("F.cosine_similarity")
def cosine_similarity(x, other, dim=1, eps=1e-8):
    x, other = na.broadcast_tensors(*unstretched(x, other))
    return x.cosine_similarity(other, axes_at(x, dim), eps)


@translates("F.pairwise_distance")
def pairwise_distance(x, other, p=2.0, eps=1e-6, keepdim=False):
    if p <= 0:
        raise Departure("a p that is not positive is outside the specified domain")
    return kept(na.pairwise_distance(*aligned(x, other), "j", p, eps), "j", keepdim)


@translates("cdist")
def cdist(x, other, p=2.0, compute_mode=None):
    x, other = unstretched(x.rename("j", "k"), other.rename({"i": "j", "j": "k"}))
    return x.cdist(other, "k", p, exact=compute_mode == "donot_use_mm_for_euclid_dist")

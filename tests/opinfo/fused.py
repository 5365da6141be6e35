"""PyTorch's fused and composite functions, each a line or two of plain ops."""

import numpy as np

import named_axis as na
from tests.opinfo.contraction import matmul, outer
from tests.opinfo.normalising import per_channel
from tests.opinfo.positional import aligned, along, axes_of, renamed, unstretched
from tests.opinfo.reductions import spread
from tests.opinfo.registry import Departure, translates


def scaled_sum(x, product, beta, alpha):
    """With a ``beta`` of 0, PyTorch does not read ``x``, which may then hold NaN."""
    x, product = aligned(x, renamed(product, "hij"[-product.ndim :]))
    return alpha * product + beta * x if beta else alpha * product


@translates("addmm addmm.decomposed addmv baddbmm")
def addmm(x, a, b, beta=1, alpha=1):
    return scaled_sum(x, matmul(a, b), beta, alpha)


@translates("addbmm")
def addbmm(x, a, b, beta=1, alpha=1):
    return scaled_sum(x, a.rename("j", "k").contract(b.rename("i", "k"), ("h", "k")), beta, alpha)


@translates("addr")
def addr(x, a, b, beta=1, alpha=1):
    return scaled_sum(x, outer(a, b), beta, alpha)


@translates("addcmul")
def addcmul(x, a, b, value=1):
    x, a, b = na.broadcast_tensors(*unstretched(x, a, b))
    return x + value * a * b


@translates("addcdiv")
def addcdiv(x, a, b, value=1):
    x, a, b = na.broadcast_tensors(*unstretched(x, a, b))
    return x + value * a / b


@translates("vdot")
def vdot(x, other):
    return x.contract(other, "j")


@translates("kron")
def kron(x, other):
    product = x.outer(other.rename({"i": "row", "j": "col"}))
    return product.merge(("i", "row"), "i").merge(("j", "col"), "j")


@translates("linalg.multi_dot")
def multi_dot(matrices):
    chain = [renamed(x, (f"k{n}", f"k{n + 1}")) for n, x in enumerate(matrices)]
    return na.einsum(*chain, out=("k0", f"k{len(chain)}"))


@translates("einsum")
def einsum(operands, equation):
    """Each letter is a name, and the axes under an ellipsis are named with digits."""
    inputs, out = equation.replace(" ", "").split("->")
    factors = []
    for x, letters in zip(operands, inputs.split(","), strict=True):
        covered = "0123456789"[10 - (x.ndim - len(letters.replace("...", ""))) :]
        names = []
        for letter in letters.replace("...", covered):
            names.append(f"{letter}_again" if letter in names else letter)
        x = renamed(x, names)
        for repeated in (name for name in names if name.endswith("_again")):
            x = x.diagonal(repeated[0], repeated, repeated[0])
        factors.append(x)
    covered = sorted({name for x in factors for name in x.names if name.isdigit()})
    out = tuple(out.replace("...", "".join(covered)))
    result = na.einsum(*unstretched(*factors), out=out)
    return result.rename({letter: f"out{n}" for n, letter in enumerate(out)})


@translates("F.bilinear")
def bilinear(x, other, weight, bias=None):
    weight = renamed(weight, ("z", "left", "right"))
    x, other = x.rename("j", "left"), other.rename("j", "right")
    y = x.contract(weight, "left").contract(other, "right")
    return y if bias is None else y + renamed(bias, ["z"])


@translates("dist")
def dist(x, other, p=2):
    return na.sub(*aligned(x, other)).norm(p=p)


@translates("F.pdist")
def pdist(x, p=2.0):
    first, second = (na.Tensor(index, "pair") for index in np.triu_indices(x.extent("i"), 1))
    return (x.gather("i", first) - x.gather("i", second)).norm("j", p)


@translates("renorm")
def renorm(x, p, dim, maxnorm):
    norm = x.norm([name for name in x.names if name != axes_of(x)[dim]], p)
    return x * na.where(norm > maxnorm, maxnorm / (norm + 1e-7), 1.0)


@translates("std_mean std_mean.unbiased")
def std_mean(x, *args, **kwargs):
    mean = spread(lambda x, axes, _: x.mean(axes))
    return spread(na.std)(x, *args, **kwargs), mean(x, *args, **kwargs)


@translates("torch.ops.aten._safe_softmax.default")
def safe_softmax(x, dim):
    return along(x, dim, lambda x, axis: x.masked_softmax(axis, x > -np.inf))


def require_non_negative(eps):
    if eps < 0:
        raise Departure("a negative eps is outside the specified domain")


def affine(x, weight, bias):
    weight, bias = per_channel(x, weight, bias)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@translates("F.group_norm", in_float64=True)  # As for layer_norm.
def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    require_non_negative(eps)
    _, channel, *spatial = axes_of(x)
    grouped = x.split(channel, {"group": groups, "member": x.extent(channel) // groups})
    normalised = grouped.layer_norm(("member", *spatial), eps=eps)
    return affine(normalised.merge(("group", "member"), channel), weight, bias)


@translates("F.instance_norm", constant=["running_mean", "running_var"])
def instance_norm(x, weight=None, bias=None, eps=1e-5, use_input_stats=True, **running):
    if use_input_stats:
        return affine(x.layer_norm(axes_of(x)[2:], eps=eps), weight, bias)
    moments = running["running_mean"], running["running_var"]
    return x.batch_norm(*per_channel(x, weight, bias, *moments), eps)


@translates("cov", constant=["fweights", "aweights"])
def cov(x, correction=1, fweights=None, aweights=None):
    x = x.squeeze("i") if x.shape.get("i") == 1 else x
    ones = na.ones({"j": x.extent("j")})
    counts, weights = (ones if w is None else w for w in (fweights, aweights))
    total = (counts * weights).sum()
    freedom = total - correction * (counts * weights.square()).sum() / total
    centred = x - x.contract(counts * weights, "j") / total
    other = centred.rename("i", "k") if x.ndim > 1 else centred
    return (centred * counts * weights).contract(other, "j") / freedom.clamp(0)


@translates("corrcoef", in_float64=True)  # Two observations give ±1, and a gradient of rounding.
def corrcoef(x):
    x = x.squeeze("i") if x.shape.get("i") == 1 else x
    unit = (x - x.mean("j")).normalize("j")
    return unit.contract(unit.rename("i", "k") if x.ndim > 1 else unit, "j")

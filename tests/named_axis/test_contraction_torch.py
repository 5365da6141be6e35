from dataclasses import replace

import torch
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF
from tests.parity import Case, bools, in_every_float, integers, normal, parity_tests


def einsum(formula, summed, extents="", data=normal):
    def spec(letters):
        return " ".join(next((w for w in extents.split() if w[0] == c), c) for c in letters)

    operands, out = formula.split("->")
    return Case(
        f"contract {formula} {extents}",
        lambda a, b: a.contract(b, tuple(summed)),
        lambda a, b: torch.einsum(formula, a, b),
        [data(spec(letters), seed=i) for i, letters in enumerate(operands.split(","))],
        " ".join(out),
    )


def attention(name, inputs, ours=lambda: {}, theirs=lambda: {}, key_axis="k", **options):
    axes = dict(feature="d", query_axis="q", key_axis=key_axis)
    return Case(
        f"attention {name}",
        lambda q, k, v, *rest: na.attention(q, k, v, **axes, **ours(*rest)),
        lambda q, k, v, *rest: F.scaled_dot_product_attention(q, k, v, **theirs(*rest)),
        inputs,
        **options,
    )


QKV = [normal("b h q d"), normal("b h k d"), normal("b h k d", 1)]
LONGER = [QKV[0], normal("b h k=5 d"), normal("b h k=5 e=2")]
CAUSAL = (lambda: dict(causal=True)), (lambda: dict(is_causal=True))
LONG = [normal(f"b=1 h=2 {axis}=1100 d", seed) for seed, axis in enumerate("qkk")]

CASES = [
    *in_every_float(einsum("ik,kj->ij", "k")),
    einsum("bik,bkj->bij", "k"),
    einsum("ibkl,lbjkm->ibjm", "lk"),
    einsum("k,k->", "k"),
    # One row by a weight that is stored as a layer's is, which has a lowering of its own.
    *in_every_float(replace(einsum("ik,jlk->ijl", "k", "i=1"), shuffle=False)),
    einsum("ik,kj->ij", "k", "k=0"),
    einsum("ik,kj->ij", "k", "i=1 k=5", lambda spec, seed: integers(spec, -5, 5, seed)),
    Case(
        "outer",
        na.outer,
        lambda a, b: a[..., None] * b[:, None],
        [normal("b i"), normal("b j")],
        "b i j",
    ),
    Case("matmul", lambda a, b: a @ b, torch.matmul, [normal("b i k"), normal("k j")], "b i j"),
    Case(
        "matmul over an axis",
        lambda a, b: a.matmul(b, "k"),
        torch.matmul,
        [normal("b i k"), normal("b k j")],
        "b i j",
    ),
    Case(
        "tensordot by name",
        lambda a, b: a.tensordot(b, ("k", "j"), ("j", "k")),
        lambda a, b: torch.tensordot(a, b, ([2, 1], [0, 1])),
        [normal("i j k"), normal("j k m")],
        "i m",
    ),
    Case(
        "tensordot by position",
        lambda a, b: a.tensordot(b, -1, [1]),
        lambda a, b: torch.tensordot(a, b, ([2], [1])),
        [normal("i j k"), normal("k m")],
        "i j k",
        shuffle=False,
    ),
    *in_every_float(attention("plain", QKV, second_order=True)),
    attention("causal", QKV, *CAUSAL),
    attention(
        "on one axis",
        [QKV[0], *(replace(x, names=QKV[0].names) for x in QKV[1:])],
        *CAUSAL,
        key_axis="q",
    ),
    attention("scaled", QKV, lambda: dict(scale=0.1), lambda: dict(scale=0.1)),
    attention("other value axes", LONGER, out="b h q e"),
    attention(
        "offset",
        LONGER,
        lambda: dict(causal=True, offset=2),
        lambda: dict(attn_mask=torch.ones(3, 5).tril(2).bool()),
        out="b h q e",
    ),
    attention(
        "batched offset",
        [*QKV, integers("h", -1, 3)],
        lambda offset: dict(causal=True, offset=offset),
        lambda n: dict(attn_mask=torch.arange(3) <= torch.arange(3)[:, None] + n[:, None, None]),
    ),
    attention(
        "mask and bias",
        [*QKV, bools("h q k"), normal("q k")],
        lambda mask, bias: dict(mask=mask, bias=bias),
        lambda mask, bias: dict(attn_mask=bias.masked_fill(~mask, -INF)),
    ),
    Case(
        "attention grouped",
        lambda q, k, v: na.attention(q, k, v, feature="d", query_axis="q", key_axis="k"),
        lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :, None], v[:, :, None]),
        [normal("b h g q d"), *QKV[1:]],
    ),
    attention("in blocks", LONG),
    attention("in causal spans", LONG, *CAUSAL),
    attention(
        "in blocks, with a mask, a bias and an offset",
        [*LONG, bools("h=2 q=1100 k=1100"), normal("k=1100")],
        lambda mask, bias: dict(mask=mask, bias=bias, causal=True, offset=-3),
        lambda mask, bias: dict(attn_mask=bias.masked_fill(~mask.tril(-3), -INF)),
    ),
    attention(
        "in causal spans, with a mask and a bias",
        [*LONG, bools("k=1100"), normal("q=1100 k=1100")],
        lambda mask, bias: dict(mask=mask, bias=bias, causal=True),
        lambda mask, bias: dict(attn_mask=bias.masked_fill(~mask.expand(1100, -1).tril(), -INF)),
    ),
    attention("shared queries", [normal("q d"), *QKV[1:]], out="b h q d"),
]

TestParity = parity_tests(CASES)

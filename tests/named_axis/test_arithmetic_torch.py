import math
import operator

import torch

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import (
    Case,
    bools,
    given,
    in_every_float,
    integers,
    normal,
    parity_tests,
    tied,
    uniform,
)

X, POSITIVE = normal("a b c"), uniform("a b c")
EDGES = given([0.0, -0.0, 1.0, -1.0, 0.5, 1.5, -2.5, 1e-8, 30.0, -30.0])
NONFINITE = given([INF, -INF, NAN])
PAIRS = [given([0.0, 0, 0, 1, -1, 2, -2, 2]), given([0.0, 2, 1, 0, 2, 2, 3, -1])]
UNARY = "neg abs sign square sqrt exp expm1 log log1p sin cos tanh erf floor ceil round"

CASES = []
for name in UNARY.split():
    ours, theirs = getattr(na, name), getattr(torch, name)
    CASES += [
        *in_every_float(Case(name, ours, theirs, [POSITIVE if name[:3] in "sqr log" else X])),
        Case(f"{name} edges", ours, theirs, [EDGES]),
        Case(f"{name} nonfinite", ours, theirs, [NONFINITE], gradient=False),
        Case(f"{name} ints", ours, theirs, [integers("a b", 1, 5)]),
    ]

for name in ["add", "sub", "mul", "div", "pow", "maximum", "minimum"]:
    ours, theirs = getattr(na, name), getattr(torch, name)
    CASES += [
        *in_every_float(Case(name, ours, theirs, [POSITIVE, uniform("b c")], second_order=True)),
        Case(f"{name} wider right", ours, theirs, [uniform("c"), POSITIVE], "a b c"),
        Case(f"{name} zeros and ties", ours, theirs, PAIRS),
        Case(f"{name} ints", ours, theirs, [integers("a b", -3, 5), integers("a b", 1, 4, 1)]),
    ]

for name in ["add", "sub", "mul", "truediv", "pow", "mod", "gt", "ge", "lt", "le", "eq", "ne"]:
    f = getattr(operator, name)
    CASES += [
        Case(f"{name} operator", f, f, [POSITIVE, uniform("b c")]),
        Case(f"{name} scalar", lambda x, f=f: f(x, 1.5), lambda x, f=f: f(x, 1.5), [POSITIVE]),
        Case(
            f"{name} reflected",
            lambda x, f=f: f(2, x),
            lambda x, f=f: f(torch.tensor(2.0), x),
            [POSITIVE],
        ),
    ]

for name in ["floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift"]:
    f = getattr(operator, name)
    CASES.append(Case(f"{name} of ints", f, f, [integers("a b", -9, 9), integers("b", 1, 4)]))


def same(name, f, inputs, **options):
    return Case(name, f, f, inputs, **options)


CASES += [
    same("floordiv of floats", operator.floordiv, PAIRS, gradient=False),
    same("invert", operator.invert, [bools("a b")]),
    *(same(f"pow {n}", lambda x, n=n: x**n, [EDGES]) for n in (0, 1, 2, 3, 0.0, 2.0, 2.5)),
    same("pow negative", lambda x: x**-2, [POSITIVE]),
    same("pow negative ints", operator.pow, [given([1, -1, -1, 2]), given([-2, -2, -3, -1])]),
    same("div by tiny", operator.truediv, [given([1e-25]), given([1e-25])]),
    same("round decimals", lambda x: x.round(decimals=1), [X]),
    Case("scale", lambda x: x.scale(-2.5), lambda x: x * -2.5, [X]),
    Case("inverse_sqrt", lambda x: x.inverse_sqrt(0.1), lambda x: (x + 0.1).rsqrt(), [POSITIVE]),
    Case("inverse_sqrt edges", na.inverse_sqrt, torch.rsqrt, [given([0.0, INF, -1.0])]),
    Case(
        "erf_derivative",
        na.erf_derivative,
        lambda x: 2 / math.sqrt(math.pi) * torch.exp(-x * x),
        [X],
        second_order=True,
    ),
    Case("step", na.step, lambda a, b: (a >= b).float(), [tied("a b"), tied("b")]),
    Case(
        "maximum ties left",
        lambda a, b: a.maximum(b, ties="left"),
        lambda a, b: torch.where(a >= b, a, b),
        PAIRS,
    ),
    Case(
        "minimum ties left",
        lambda a, b: a.minimum(b, "left"),
        lambda a, b: torch.where(a <= b, a, b),
        PAIRS,
    ),
    Case(
        "maximum stops an infinite gradient",
        lambda x: x.maximum(0).sqrt(),
        lambda x: x.maximum(torch.tensor(0.0)).sqrt(),
        [given([-1.0, 4.0])],
    ),
    same("maximum of NaN", lambda a, b: a.maximum(b), [given([NAN, 1]), given([1, NAN])]),
    *in_every_float(same("clamp", lambda x: x.clamp(-0.5, 0.5), [X])),
    same("clamp at the bounds", lambda x: x.clamp(0, 1), [EDGES], second_order=True),
    same("clamp nonfinite", lambda x: x.clamp(0, 1), [NONFINITE]),
    same("clamp below", lambda x: x.clamp(min=0), [given([-INF, 0, 1, INF, NAN])]),
    same("clamp above", lambda x: x.clamp(max=0), [given([-INF, 0, 1, INF, NAN])]),
    same("clamp ints", lambda x: x.clamp(min=0), [integers("a b", -3, 3)]),
    same("clamp ints by floats", lambda x: x.clamp(0.5, 1.5), [integers("a b", -3, 3)]),
    same(
        "clamp by tensors",
        lambda x, low, high: x.clamp(low, high),
        [tied("a=6 b=9"), tied("a=6 b=9", 1), tied("b=9", 2)],
        second_order=True,
    ),
    same("clamp by one tensor", lambda x, low: x.clamp(min=low), [tied("a b=9"), tied("b=9")]),
    same("isnan", lambda x: x.isnan(), [NONFINITE]),
    same("isfinite", lambda x: x.isfinite(), [given([1.0, INF, NAN])]),
    same("comparing NaN", lambda x: (x >= 0, x != x), [NONFINITE], out="i|i"),
    same("logical_and", lambda a, b: a.logical_and(b), [tied("a b"), bools("b")]),
    same("logical_or", lambda a, b: a.logical_or(b), [bools("a b"), bools("b")]),
    same("logical_not", lambda x: x.logical_not(), [tied("a b")]),
    Case("any", lambda x: x.any("b"), lambda x: x.any(1), [bools("a b=2 c")], "a c"),
    Case("all", lambda x: x.all("b"), lambda x: x.all(1), [bools("a b=2 c")], "a c"),
    Case("where", na.where, torch.where, [bools("b c"), X, normal("c")], "a b c"),
    same("masked_fill", lambda x, m: x.masked_fill(m, -INF), [X, bools("b c")]),
    Case(
        "one_hot",
        lambda x: x.one_hot("k", 3),
        lambda x: torch.nn.functional.one_hot(x, 3).float(),
        [integers("a b", 0, 3)],
        "a b k",
    ),
    Case(
        "causal_mask",
        lambda x: x.causal_mask("b", "c", 1),
        lambda x: x.masked_fill(torch.ones(3, 3).triu(2).bool(), -INF),
        [X],
    ),
    Case(
        "prefix_causal_mask",
        lambda x: x.prefix_causal_mask("b", "c", 2),
        lambda x: x.masked_fill(torch.tensor([[0, 0, 1], [0, 0, 1], [0, 0, 0]]).bool(), -INF),
        [X],
    ),
]

TestParity = parity_tests(CASES)

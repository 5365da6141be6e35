from functools import partial

import torch
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, integers, normal, parity_tests, tied

KINKS = [0, 0.25, 0.5, 1, 2, 3, 6, 20]
TAILS = [1e-8, 0.7, 2.9, 4.5, 9, 21, 100, 1e4]
X = given([KINKS + TAILS, [-x for x in KINKS + TAILS]], "a b")
MODERATE = given([-6, -1, -0.3, 0, 0.7, 1, 2.5, 6])
NONFINITE = given([NAN, INF, -INF])

SAME_NAME = """relu relu6 leaky_relu sigmoid silu softplus elu celu selu mish hardtanh
    hardswish hardshrink softshrink softsign tanhshrink"""
COUNTERPARTS = {name: getattr(F, name) for name in SAME_NAME.split()} | {
    "gelu": partial(F.gelu, approximate="tanh"),
    "gelu_exact": F.gelu,
    "log_sigmoid": F.logsigmoid,
    # The slope of F.hardsigmoid is float32's 1/6, even in float64.
    "hardsigmoid": lambda x: F.relu6(x + 3) / 6 if x.dtype == torch.float64 else F.hardsigmoid(x),
}
# PyTorch gives NaN at an infinity for these. Their limits are in test_cases.py.
NAN_AT_INFINITY = {"silu", "gelu", "gelu_exact", "mish", "hardswish", "softsign"}

CASES = []
for name, theirs in COUNTERPARTS.items():
    ours = getattr(na, name)
    nonfinite = given([NAN]) if name in NAN_AT_INFINITY else NONFINITE
    CASES += [
        *in_every_float(Case(name, ours, theirs, [X])),
        Case(f"{name} nonfinite", ours, theirs, [nonfinite], gradient=False),
    ]

for name in [
    "relu6",
    "hardtanh",
    "silu",
    "gelu",
    "gelu_exact",
    "softplus",
    "mish",
    "elu",
    "softsign",
]:
    pair = getattr(na, name), COUNTERPARTS[name]
    CASES.append(Case(f"{name} twice", *pair, [MODERATE], second_order=True))

for name, *arguments in [
    ("leaky_relu", 2.5),
    ("softplus", 2, 1),
    ("elu", -0.5),
    ("celu", 2.0),
    ("hardtanh", -0.25, 2),
    ("hardtanh", 1, 1),
    ("hardshrink", 0),
    ("softshrink", 0),
    ("softshrink", 2),
]:
    pair = [lambda x, f=getattr(library, name), a=arguments: f(x, *a) for library in (na, F)]
    CASES.append(Case(f"{name} with {arguments}", *pair, [X]))

threshold = (lambda x: x.threshold(0.5, -7)), (lambda x: F.threshold(x, 0.5, -7))
glu = (lambda x: x.glu("b")), (lambda x: F.glu(x, 1))
CASES += [
    *in_every_float(Case("threshold", *threshold, [X])),
    Case("threshold nonfinite", *threshold, [NONFINITE], gradient=False),
    *in_every_float(Case("glu", *glu, [normal("a b=4 c")], second_order=True)),
    Case("glu of a pair", *glu, [given([[2, INF], [2, -INF], [0, 0]], "a b")]),
    *in_every_float(Case("prelu", na.prelu, F.prelu, [tied("a b c"), normal("b")])),
    Case("prelu with one slope", na.prelu, F.prelu, [X, given(-0.5, "")]),
    Case("relu of ints", na.relu, F.relu, [integers("a b", -3, 3)]),
    Case("relu6 of ints", na.relu6, F.relu6, [integers("a b", -3, 9)]),
    Case("sigmoid of ints", na.sigmoid, torch.sigmoid, [integers("a b", -3, 3)]),
    Case(
        "hardtanh with Tensor bounds",
        na.hardtanh,
        torch.clamp,
        [normal("a b"), given([-0.5, -0.1, 0], "b"), given([0.1, 0.5, 1], "b")],
    ),
    Case(
        "sign_straight_through",
        na.sign_straight_through,
        lambda x: torch.where(x > 0, 1.0, -1.0) + (x - x.detach()),
        [X],
    ),
]

TestParity = parity_tests(CASES, eager_step=7)

import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import Case, constant, given, in_every_float, normal, parity_tests, uniform

X = normal("a b c", scale=3)
ROWS = given([[0.0, 0, 0], [1, 1, -1], [0, 2, 0], [2, 2, 2]], "a c")
NONFINITE = given([[1, INF, 2], [NAN, 5, 1], [1, 2, 4]], "a c")

CASES = [
    *in_every_float(
        Case(
            "layer_norm",
            lambda x, w, b: x.layer_norm(("b", "c"), w, b),
            lambda x, w, b: F.layer_norm(x, (3, 3), w, b),
            [X, normal("b c"), normal("b c", 1)],
            second_order=True,
        )
    ),
    *in_every_float(
        Case(
            "rms_norm",
            lambda x, w: x.rms_norm(("b", "c"), w),
            lambda x, w: F.rms_norm(x, (3, 3), w),
            [X, normal("b c")],
            second_order=True,
        )
    ),
    *in_every_float(
        Case(
            "batch_norm",
            na.batch_norm,
            lambda x, w, b, mean, var: F.batch_norm(x, mean, var, w, b),
            [X, normal("b"), normal("b", 1), constant(normal("b", 2)), constant(uniform("b"))],
        )
    ),
    Case(
        "layer_norm with one weight for a group",
        lambda x, w, b: x.layer_norm(("a", "c"), w, b),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
        [X, normal("b"), normal("b", 1)],
        second_order=True,
    ),
    Case(
        "layer_norm with a weight along one of its axes",
        lambda x, w, b: x.layer_norm(("b", "c"), w, b),
        lambda x, w, b: F.group_norm(x, 1, w, b),
        [X, normal("b"), normal("b", 1)],
        second_order=True,
    ),
    Case(
        "batch_norm by its own moments",
        lambda x: x.batch_norm(None, None, *x.moments(("a", "c")), eps=0.1),
        lambda x: F.batch_norm(x, None, None, training=True, eps=0.1),
        [X],
        second_order=True,
    ),
    *in_every_float(
        Case("normalize", lambda x: x.normalize("b"), F.normalize, [X], second_order=True)
    ),
    Case(
        "normalize over two axes",
        lambda x: x.normalize(("c", "a")),
        lambda x: F.normalize(x, dim=(0, 2)),
        [X],
    ),
]

for name in ["layer_norm", "rms_norm"]:
    pair = (
        lambda x, f=getattr(na, name): f(x, "c", eps=0.01),
        lambda x, f=getattr(F, name): f(x, x.shape[-1:], eps=0.01),
    )
    CASES += [
        Case(f"{name} edges", *pair, [ROWS]),
        Case(f"{name} of one", *pair, [normal("a c=1")]),
        Case(f"{name} nonfinite", *pair, [NONFINITE], gradient=False),
    ]

for p in [0.5, 1, 2, 3, INF]:
    pair = (lambda x, p=p: x.normalize("c", p, eps=2)), (lambda x, p=p: F.normalize(x, p, eps=2))
    CASES.append(Case(f"normalize {p} around eps", *pair, [ROWS]))

normalize = (lambda x: x.normalize("c")), F.normalize
CASES += [
    Case(
        "layer_norm with a negative eps",
        lambda x: x.layer_norm("c", eps=-0.5),
        lambda x: F.layer_norm(x, [3], eps=-0.5),
        [given([[1.0, 5, -3]], "a c")],
    ),
    Case("normalize zeros", *normalize, [given([[0.0, 0]], "a c")]),
    Case("normalize nonfinite", *normalize, [NONFINITE], gradient=False),
    Case("rms_norm zeros", lambda x: x.rms_norm("i"), lambda x: F.rms_norm(x, [1]), [given([0.0])]),
]

TestParity = parity_tests(CASES, eager_step=7)

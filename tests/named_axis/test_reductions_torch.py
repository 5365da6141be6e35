import torch

import named_axis as na
from tests.helpers import INF, NAN
from tests.parity import Case, bools, given, in_every_float, integers, normal, parity_tests, tied

X, TIED = normal("a b c"), tied("a b c")
ROWS = given([[0.0, 0, 0], [1, 1, -1], [0, 2, 0], [0.1, 0.1, 0.1], [2, 0, 3]], "a c")
NONFINITE = given([[1, INF, 2], [NAN, 5, NAN], [-INF, -INF, 0], [INF, INF, -INF]], "a c")

CASES = []
for name in ["sum", "mean", "prod", "logsumexp", "var", "std"]:
    ours, theirs = getattr(na, name), getattr(torch, name)
    last = (lambda x, f=ours: f(x, "c")), (lambda x, f=theirs: f(x, -1))
    CASES += [
        *in_every_float(Case(name, *last, [X], "a b", second_order=True)),
        Case(f"{name} of all", ours, lambda x, f=theirs: f(x.ravel(), 0), [X], ""),
        Case(f"{name} edges", *last, [ROWS], "a"),
        Case(f"{name} nonfinite", *last, [NONFINITE], "a", gradient=False),
    ]

for name in ["amin", "amax"]:
    ours, theirs = getattr(na, name), getattr(torch, name)
    last = (lambda x, f=ours: f(x, "c")), (lambda x, f=theirs: f(x, -1))
    CASES += [
        *in_every_float(Case(name, *last, [TIED], "a b", second_order=True)),
        Case(f"{name} of all", ours, theirs, [TIED], ""),
        Case(f"{name} nonfinite", *last, [NONFINITE], "a"),
        Case(f"{name} ints", *last, [integers("a c", -5, 5)], "a"),
        Case(f"{name} bools", *last, [bools("a c")], "a"),
    ]

# One pair a row. The tolerance is relative to the right operand.
LEFT = given([1, 1, 2, 0, INF, INF, 1, NAN, NAN], "a")
RIGHT = given([1.000001, 2, 1, 1e-7, INF, -INF, INF, NAN, 1], "a")
for options in [{}, {"rtol": 0.5}, {"rtol": 0, "atol": 1.0}, {"equal_nan": True}]:
    CASES.append(
        Case(
            f"allclose {options}",
            na.vmap(lambda x, rhs, o=options: x.allclose(rhs, **o), "a"),
            lambda x, rhs, o=options: torch.isclose(x, rhs, **o),
            [LEFT, RIGHT],
        )
    )

for name in ["min", "max"]:
    ours, theirs = getattr(na, name), getattr(torch, name)
    last = (lambda x, f=ours: f(x, "c", False)), (lambda x, f=theirs: f(x, -1).values)
    arg = (
        lambda x, f=getattr(na, "arg" + name): f(x, "c", False),
        lambda x, f=theirs: f(x, -1).indices,
    )
    CASES += [
        *in_every_float(Case(name, *last, [TIED], "a b", second_order=True)),
        Case(f"{name} nonfinite", *last, [NONFINITE], "a"),
        Case(f"{name} ints", *last, [integers("a c", -5, 5)], "a"),
        Case(f"{name} of all splits ties", ours, theirs, [TIED], ""),
        Case(
            f"{name} ties follow the order of axes",
            lambda x, f=ours: f(x, ("c", "a")),
            lambda x, f=theirs: f(x.permute(1, 2, 0).flatten(1), 1).values,
            [TIED],
            "b",
        ),
        Case(f"arg{name}", *arg, [TIED], "a b"),
        Case(f"arg{name} nonfinite", *arg, [NONFINITE], "a"),
    ]

for p in [0, 0.5, 1, 2, 3, -1.5, INF, -INF]:
    norm = (lambda x, p=p: x.norm("c", p)), (lambda x, p=p: torch.linalg.vector_norm(x, p, -1))
    CASES.append(Case(f"norm {p}", *norm, [X], "a b", second_order=p in (2, 3)))
    CASES.append(Case(f"norm {p} edges", *norm, [ROWS], "a", gradient=p != -1.5))

for down in [False, True]:
    for label, x in [("ties", tied("a c=9")), ("nonfinite", NONFINITE)]:
        CASES += [
            Case(
                f"sort {label} {down}",
                lambda x, down=down: (x.sort("c", down), x.argsort("c", down)),
                lambda x, down=down: x.sort(dim=-1, descending=down, stable=True),
                [x],
                "a c|a c",
            ),
            Case(
                f"top_k {label} {down}",
                lambda x, down=down: x.top_k("c", 2, down),
                lambda x, down=down: [y[:, :2] for y in x.sort(descending=down, stable=True)],
                [x],
                "a c|a c",
            ),
        ]

for name in ["softmax", "log_softmax", "softmin"]:
    pair = (
        lambda x, f=getattr(na, name): f(x, "c"),
        lambda x, f=getattr(torch.nn.functional, name): f(x, -1),
    )
    CASES += [
        *in_every_float(Case(name, *pair, [X], second_order=True)),
        Case(f"{name} large", *pair, [given([[1e8, 1e8, 1e8], [1e3, 0, -1e3]], "a c")]),
        Case(f"{name} nonfinite", *pair, [NONFINITE]),
    ]

CASES += [
    Case("sum of two", lambda x: x.sum(("c", "a")), lambda x: x.sum((0, 2)), [X], "b"),
    Case("sum of bools", na.sum, torch.sum, [bools("a b")], ""),
    Case("sum of nothing", lambda x: x.sum("b"), lambda x: x.sum(1), [normal("a b=0")], "a"),
    Case(
        "logsumexp of nothing",
        lambda x: x.logsumexp("i"),
        lambda x: x.logsumexp(0),
        [normal("i=0")],
        "",
    ),
    Case("mean_square", lambda x: x.mean_square("b"), lambda x: (x * x).mean(1), [X], "a c"),
    Case("var population", lambda x: x.var("b", 0), lambda x: x.var(1, correction=0), [X], "a c"),
    Case(
        "moments",
        lambda x: x.moments(("a", "c")),
        lambda x: torch.var_mean(x, (0, 2), correction=0)[::-1],
        [X],
        "b|b",
    ),
    *in_every_float(Case("norm", lambda x: x.norm("c"), lambda x: x.norm(dim=-1), [X], "a b")),
    *in_every_float(Case("cumsum", lambda x: x.cumsum("b"), lambda x: x.cumsum(1), [X])),
    Case("cumsum of bools", lambda x: x.cumsum("b"), lambda x: x.cumsum(1), [bools("a b")]),
    Case(
        "top_k ints",
        lambda x: x.top_k("i", 2, False),
        lambda x: x.topk(2, 0, False),
        [given([4, -7, 1])],
        "i|i",
    ),
    Case("masked_mean", na.masked_mean, lambda x, m: x[m].mean(), [X, bools("a b c")], ""),
    Case(
        "masked_softmax",
        lambda x, m: x.masked_softmax("c", m),
        lambda x, m: x.masked_fill(~m, -INF).softmax(-1),
        [X, given([True, False, True], "c")],
        second_order=True,
    ),
]

TestParity = parity_tests(CASES)

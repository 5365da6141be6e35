import torch
import torch.nn.functional as F

from tests.helpers import INF, NAN
from tests.parity import Case, given, in_every_float, normal, parity_tests, tied

PAIR = [normal("a k"), normal("a k", 1)]
EDGES = [
    given([[0.0, 0, 0], [1, 2, 3], [1, 1, -1], [0, 2, 0]], "a k"),
    given([[1.0, 0, 2], [1, 2, 3], [0, 0, 0], [0, -2, 0]], "a k"),
]
NONFINITE = given([[1, INF, 2], [NAN, 5, 1], [1, 2, 4]], "a k")


def cosine(name, inputs, eps=1e-8, **fields):
    return Case(
        f"cosine_similarity {name}",
        lambda x, y: x.cosine_similarity(y, "k", eps),
        lambda x, y: F.cosine_similarity(x, y, -1, eps),
        inputs,
        "a",
        **fields,
    )


def pairwise(name, inputs, p=2, eps=1e-6, **fields):
    return Case(
        f"pairwise_distance {p} {name}",
        lambda x, y: x.pairwise_distance(y, "k", p, eps),
        lambda x, y: F.pairwise_distance(x, y, p, eps),
        inputs,
        "a",
        **fields,
    )


def cdist(name, inputs, p=2, exact=False, **fields):
    mode = "donot_use_mm_for_euclid_dist" if exact else "use_mm_for_euclid_dist_if_necessary"
    return Case(
        f"cdist {p} {name}",
        lambda x, y: x.cdist(y, "k", p, exact=exact),
        lambda x, y: torch.cdist(x, y, p, mode),
        inputs,
        " ".join((*inputs[0].names[:-1], "n")),
        **fields,
    )


FEW, MANY = [normal("b m k"), normal("b n k")], [normal("b=2 m=26 k"), normal("b=2 n k")]
IN_BLOCKS = [normal("m=70 k=64"), normal("n=65 k=64")]

CASES = [
    *in_every_float(cosine("random", PAIR, second_order=True)),
    cosine("edges", EDGES),
    cosine("below eps", PAIR, eps=1.5),
    cosine("against one vector", [PAIR[0], normal("k")]),
    cosine("of one feature", [normal("a k=1"), normal("a k=1", 1)]),
    cosine("nonfinite", [NONFINITE, PAIR[0]], gradient=False),
    *in_every_float(pairwise("random", PAIR, second_order=True)),
    pairwise("of equal vectors", [PAIR[0], PAIR[0]]),
    pairwise("nonfinite", [NONFINITE, PAIR[0]], gradient=False),
    *(pairwise("edges", EDGES, p, eps=0) for p in [0.5, 1, 2, 3, INF]),
    *in_every_float(cdist("by differences", FEW)),
    *in_every_float(cdist("by a product", MANY)),
    cdist("by a product at zero", [tied("m=26 k=2"), tied("n k=2")]),
    cdist("in blocks", IN_BLOCKS, exact=True),
    cdist("in blocks", IN_BLOCKS, INF),
    cdist("against shared points", [FEW[0], normal("n k")], 1),
    cdist("of ones", [normal("m=1 k=1"), normal("n=1 k=1")]),
    cdist("of no features", [normal("m k=0"), normal("n k=0")]),
    cdist("from no points", [normal("m=0 k"), normal("n k")]),
    cdist("to no points", [normal("m k"), normal("n=0 k")], INF),
]

for p in [0, 0.5, 1, 2, 3, INF]:
    CASES += [
        cdist("ties", [tied("m=6 k"), tied("n=6 k")], p),
        cdist("nonfinite", [NONFINITE, normal("n k")], p, gradient=False),
    ]

TestParity = parity_tests(CASES, eager_step=7)

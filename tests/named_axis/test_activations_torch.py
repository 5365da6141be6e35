import torch.nn.functional as F

import named_axis as na
from tests.parity import Case, in_every_float, normal, parity_tests

X = normal("a b c", scale=3)

CASES = [
    *in_every_float(
        Case("gelu", na.gelu, lambda x: F.gelu(x, approximate="tanh"), [X], second_order=True)
    ),
    *in_every_float(
        Case(
            "layer_norm",
            lambda x, w, b: x.layer_norm(("b", "c"), w, b),
            lambda x, w, b: F.layer_norm(x, (3, 3), w, b),
            [X, normal("b c"), normal("b c", 1)],
        )
    ),
]

TestParity = parity_tests(CASES)

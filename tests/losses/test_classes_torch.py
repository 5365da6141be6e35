from itertools import product

import torch.nn.functional as F

from named_axis import losses
from tests.parity import (
    Case,
    Input,
    constant,
    given,
    in_every_float,
    normal,
    parity_tests,
    uniform,
)

X, WEIGHT = normal("n c t"), constant(uniform("c"))
LABELS = given([[0, 2, -100], [1, 1, 0], [-100, 2, 2]], "n t")
_SOFT = uniform("n c t").values
SOFT = Input(X.names, _SOFT / _SOFT.sum(1, keepdims=True), constant=True)


def cross_entropy(name, inputs, **options):
    return Case(
        f"cross_entropy {name} {options}",
        lambda x, y, *weight: losses.cross_entropy(x, y, "c", *weight, **options),
        lambda x, y, *weight: F.cross_entropy(x, y, *weight, **options),
        inputs,
        "n t" if options["reduction"] == "none" else "",
        second_order=name == "labels",
    )


CASES = in_every_float(cross_entropy("labels", [X, LABELS], reduction="none"))
for reduction, smoothing in product(["none", "mean", "sum"], [0.0, 0.2]):
    options = dict(reduction=reduction, label_smoothing=smoothing)
    CASES += [
        cross_entropy("plain labels", [X, LABELS], **options),
        cross_entropy("weighted labels", [X, LABELS, WEIGHT], **options),
        cross_entropy("weighted probabilities", [X, SOFT, WEIGHT], **options),
    ]

TestParity = parity_tests(CASES)

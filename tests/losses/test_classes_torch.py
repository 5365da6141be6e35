import torch.nn.functional as F

from named_axis import losses
from tests.parity import (
    Case,
    Input,
    constant,
    given,
    in_every_float,
    integers,
    normal,
    parity_tests,
    uniform,
)

X, WEIGHT = normal("n c t"), constant(uniform("c"))
LABELS = given([[0, 2, -100], [1, 1, 0], [-100, 2, 2]], "n t")
_SOFT = uniform("n c t").values
SOFT = Input(X.names, _SOFT / _SOFT.sum(1, keepdims=True), constant=True)


def case(loss, name, inputs, **options):
    return Case(
        f"{loss} {name} {options}",
        lambda x, y, *weight: getattr(losses, loss)(x, y, "c", *weight, **options),
        lambda x, y, *weight: getattr(F, loss)(x, y, *weight, **options),
        inputs,
        "n t" if options["reduction"] == "none" else "",
        second_order=name == "labels",
    )


CASES = [
    *in_every_float(case("cross_entropy", "labels", [X, LABELS], reduction="none")),
    case(
        "cross_entropy",
        "all ignored",
        [X, given([[1] * 3] * 3, "n t")],
        reduction="sum",
        ignore_index=1,
    ),
]
for reduction in ["none", "mean", "sum"]:
    CASES.append(case("nll_loss", "weighted", [X, LABELS, WEIGHT], reduction=reduction))
    for smoothing in [0.0, 0.2]:
        options = dict(reduction=reduction, label_smoothing=smoothing)
        CASES += [
            case("cross_entropy", "plain labels", [X, LABELS], **options),
            case("cross_entropy", "weighted labels", [X, LABELS, WEIGHT], **options),
            case("cross_entropy", "weighted probabilities", [X, SOFT, WEIGHT], **options),
        ]
CASES.append(
    Case(
        "nll_loss one-hot",
        lambda x, y, w: losses.nll_loss(x, y.one_hot("c", 3), "c", w, 1, reduction="mean"),
        lambda x, y, w: F.nll_loss(x, y, w, ignore_index=1),
        [X, integers("n t", 0, 3), WEIGHT],
        "",
    )
)

TestParity = parity_tests(CASES)

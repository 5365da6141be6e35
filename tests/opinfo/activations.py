"""Activations and softmaxes."""

import named_axis as na
from tests.opinfo.positional import along, axes_of, renamed
from tests.opinfo.registry import Departure, translates

SAME_NAME = """relu relu6 leaky_relu silu softplus elu celu selu mish hardtanh hardsigmoid hardswish
    softshrink softsign tanhshrink threshold"""

for name in SAME_NAME.split():
    translates(f"F.{name}")(getattr(na, name))
translates("sigmoid")(na.sigmoid)
translates("F.logsigmoid")(na.log_sigmoid)


@translates("F.gelu")
def gelu(x, approximate="none"):
    return x.gelu() if approximate == "tanh" else x.gelu_exact()


@translates("F.hardshrink")
def hardshrink(x, lambd=0.5):
    if lambd < 0:
        raise Departure("a negative lambd is outside the specified domain")
    return x.hardshrink(lambd)


@translates("F.prelu")
def prelu(x, weight):
    if weight.size == 1:
        return x.prelu(weight.squeeze(weight.names))
    return x.prelu(renamed(weight, [axes_of(x)[1]]))


def along_dim(f):
    return lambda x, dim=-1: along(x, dim, f)


translates("F.glu")(along_dim(na.glu))
translates("softmax")(along_dim(na.softmax))
translates("log_softmax")(along_dim(na.log_softmax))
translates("F.softmin")(along_dim(na.softmin))

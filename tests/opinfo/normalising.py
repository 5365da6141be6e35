"""Normalisation."""

from tests.opinfo.positional import axes_at, axes_of, renamed
from tests.opinfo.registry import translates


def per_channel(x, *parameters):
    return [None if p is None else renamed(p, [axes_of(x)[1]]) for p in parameters]


# Over a single value the weight's gradient is exactly 0, but PyTorch's float32 kernel leaves 3e-5.
@translates("F.layer_norm", in_float64=True)
def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    return x.layer_norm(axes_of(x)[-len(shape) :], weight, bias, eps=eps)


@translates("F.rms_norm")
def rms_norm(x, shape, weight=None, eps=None):
    return x.rms_norm(axes_of(x)[-len(shape) :], weight, eps=eps)


@translates("F.batch_norm", constant=[1, 2])
def batch_norm(x, mean, var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    if x.ndim == 1:
        return batch_norm(x.unsqueeze("a"), mean, var, weight, bias, training, eps=eps).squeeze("a")
    batch, _, *spatial = axes_of(x)
    moments = x.moments((batch, *spatial)) if training else per_channel(x, mean, var)
    return x.batch_norm(*per_channel(x, weight, bias), *moments, eps)


@translates("F.normalize")
def normalize(x, p=2.0, dim=1, eps=1e-12):
    return x.normalize(axes_at(x, dim), p, eps=eps)

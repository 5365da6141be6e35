"""PyTorch's positional conventions, spelt with names.

A Tensor stands for the array that has its axes in alphabetical order, however it stores them.
Inputs take their names from the end of ``a`` to ``j``, so names align as broadcasting does.
"""

import torch

import named_axis as na
from tests.opinfo.registry import NotExpressible

_LETTERS = tuple("abcdefghij")


def names_for(rank):
    return _LETTERS[len(_LETTERS) - rank :]


def shape_for(extents):
    return dict(zip(names_for(len(extents)), extents, strict=True))


def axes_of(x):
    return tuple(sorted(x.names))


def extents_of(x):
    return tuple(x.extent(name) for name in axes_of(x))


def renamed(x, names):
    return x.rename(dict(zip(axes_of(x), names, strict=True)))


def as_sequence(value):
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def axes_at(x, dims):
    """The names at one or several positions. As in PyTorch, 0 and -1 are allowed for a scalar."""
    return tuple(axes_of(x)[dim] for dim in as_sequence(dims)) if x.ndim else ()


def with_gap(x, dim):
    """``x``, renamed to leave room for a new axis at ``dim``, and the name of that axis."""
    names = list(names_for(x.ndim + 1))
    new = names.pop(dim)
    return renamed(x, names), new


def at_least_1d(x):
    return x if x.ndim else x.unsqueeze(_LETTERS[-1])


def along(x, dim, f):
    """``f(x, axis)``, where a scalar counts as a vector of one."""
    if x.ndim:
        return f(x, axes_of(x)[dim])
    return [y.squeeze(y.names) for y in as_sequence(f(at_least_1d(x), _LETTERS[-1]))]


def kept(x, axes, keepdim):
    """The result of reducing ``axes``, with them put back if ``keepdim``."""
    for axis in axes if keepdim else ():
        x = x.unsqueeze(axis)
    return x


def unstretched(*xs):
    """The Tensors without those axes of extent 1 that broadcasting would stretch."""
    stretched = {name for x in xs for name, extent in x.shape.items() if extent != 1}
    return [x.squeeze([n for n in x.names if n in stretched and x.extent(n) == 1]) for x in xs]


def aligned(*operands):
    """Operands that combine by name as they would by broadcasting. Scalars and None pass."""
    tensors = unstretched(*(x for x in operands if isinstance(x, na.Tensor)))
    if len({name for x in tensors for name in x.names}) > max(x.ndim for x in tensors):
        tensors = na.broadcast_tensors(*tensors)
    remaining = iter(tensors)
    return [next(remaining) if isinstance(x, na.Tensor) else x for x in operands]


def require_float32(dtype):
    if dtype not in (None, torch.float32):
        raise NotExpressible("a result of another dtype than the float32 being compared")

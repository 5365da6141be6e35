"""Reshaping, broadcasting, cutting, padding and joining."""

import named_axis as na
from tests.opinfo.positional import (
    at_least_1d,
    axes_at,
    axes_of,
    extents_of,
    names_for,
    renamed,
    shape_for,
    unstretched,
    with_gap,
)
from tests.opinfo.registry import Departure, translates

translates("clone")(lambda x, **_: x.clone())


@translates("broadcast_to expand")
def expand(x, extents):
    shape = {name: x.extent(name) if n == -1 else n for name, n in shape_for(extents).items()}
    return x.broadcast_to(shape, stretch=True)


@translates("expand_as")
def expand_as(x, other):
    return x.broadcast_like(other, stretch=True)


@translates("broadcast_tensors")
def broadcast_tensors(*xs):
    return na.broadcast_tensors(*unstretched(*xs))


def in_stored_order(x):
    return x.rename(dict(zip(x.names, names_for(x.ndim), strict=True)))


@translates("permute")
def permute(x, dims):
    return in_stored_order(x.permute(axes_at(x, dims)))


@translates("transpose")
def transpose(x, first, second):
    return in_stored_order(x.permute(axes_of(x)).transpose(*axes_at(x, (first, second))))


@translates("t T")
def reverse_axes(x):
    return in_stored_order(x.permute(axes_of(x)).transpose())


@translates("reshape view")
def reshape(x, extents):
    return x.permute(axes_of(x)).reshape(shape_for(extents))


@translates("reshape_as view_as")
def reshape_as(x, other):
    return reshape(x, extents_of(other))


@translates("flatten ravel")
def flatten(x, start_dim=0, end_dim=-1):
    x = at_least_1d(x)
    first, last = axes_at(x, (start_dim, end_dim))
    return x.merge([name for name in axes_of(x) if first <= name <= last], first)


@translates("unflatten")
def unflatten(x, dim, sizes):
    axis = axes_of(x)[dim]
    return x.split(axis, {f"{axis}{i}": size for i, size in enumerate(sizes)})


@translates("squeeze squeeze.multiple")
def squeeze(x, dim=None):
    axes = axes_of(x) if dim is None else axes_at(x, dim)
    return x.squeeze([name for name in axes if x.extent(name) == 1])


@translates("unsqueeze")
def unsqueeze(x, dim):
    return na.unsqueeze(*with_gap(x, dim))


@translates("narrow narrow_copy", on_host=[2])
def narrow(x, dim, start, length):
    if length == 0:
        raise Departure("a length of 0 is outside the specified domain")
    return x.narrow(axes_of(x)[dim], int(start), length)


@translates("constant_pad_nd")
def constant_pad(x, widths, value=0):
    return pad(x, widths, "constant", value)


@translates("F.pad.constant F.pad.reflect F.pad.replicate F.pad.replicate_negative F.pad.circular")
def pad(x, widths, mode="constant", value=0):
    axes = axes_of(x)[::-1][: len(widths) // 2]
    return x.pad(axes, widths[::2], widths[1::2], mode=mode, value=value)


@translates("roll")
def roll(x, shifts, dims=None):
    if dims is None:
        return reshape_as(roll(flatten(x), shifts, 0), x)
    return x.roll(axes_at(x, dims), shifts)


@translates("flip")
def flip(x, dims):
    return x.flip(axes_at(x, dims))


@translates("cat")
def cat(xs, dim=0):
    # PyTorch leaves out an empty vector, whatever the rank of the others.
    rank = max(x.ndim for x in xs)
    return na.concat([x for x in xs if x.ndim == rank], names_for(rank)[dim])


@translates("stack")
def stack(xs, dim=0):
    first, axis = with_gap(xs[0], dim)
    return na.stack([renamed(x, axes_of(first)) for x in xs], axis)


@translates("unbind")
def unbind(x, dim=0):
    return x.unstack(axes_of(x)[dim])

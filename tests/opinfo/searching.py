"""Cutting into pieces, repeating, searching and segments."""

import jax
import numpy as np

import named_axis as na
from tests.opinfo.creation import in_float32
from tests.opinfo.lookup import corner
from tests.opinfo.positional import (
    along,
    at_least_1d,
    axes_of,
    names_for,
    renamed,
    unstretched,
)
from tests.opinfo.registry import translates
from tests.opinfo.structure import flatten, reshape_as

translates("full_like")(in_float32(na.full_like))


def eagerly(port):
    """A port whose input, which it takes on the host, decides the extent of its result."""

    def on_values(values, *args, **kwargs):
        with jax.ensure_compile_time_eval():
            return port(from_host(values), *args, **kwargs)

    return on_values


def from_host(values):
    return na.Tensor(values, names_for(values.ndim))


@translates("chunk unsafe_chunk split.list_args split_with_sizes split_with_sizes_copy")
def chunk(x, count_or_sizes, dim=0):
    return x.chunk(axes_of(x)[dim], count_or_sizes)


@translates("split unsafe_split")
def split(x, size, dim=0):
    extent = x.extent(axes_of(x)[dim])
    return chunk(x, [min(size, extent - start) for start in range(0, extent, size)], dim)


@translates("_chunk_cat")
def chunk_cat(xs, dim, count):
    def in_rows(x):
        axis = axes_of(x)[dim]
        x = x.pad(axis, 0, -x.extent(axis) % count)
        x = x.merge([name for name in axes_of(x) if name >= axis], "flat")
        leading = [name for name in axes_of(x) if name != "flat"]
        x = x.rename({name: f"lead{i}" for i, name in enumerate(leading)})
        return x.split("flat", {"row": count, "within": -1})

    return na.concat(map(in_rows, xs), "within")


@translates("repeat tile")
def tile(x, copies):
    axes = names_for(len(copies))
    return x.expand({name: 1 for name in axes if name not in x.names}).tile(axes, copies)


@translates("repeat_interleave", on_host=["repeats"])
def repeat_interleave(x, repeats, dim=None, output_size=None):
    x = flatten(x) if dim is None else x
    return x.repeat_interleave(axes_of(x)[dim or 0], repeats, size=output_size)


translates("isin")(na.isin)


@translates("searchsorted")
def searchsorted(x, values, out_int32=False, right=False, side="left", sorter=None):
    if sorter is not None and x.size:
        x = x.gather("j", sorter)
    return x.searchsorted(values, "j", right=right or side == "right")


@translates("bucketize")
def bucketize(x, boundaries, out_int32=False, right=False):
    return boundaries.searchsorted(x, "j", right=right)


@translates("histogram")
def histogram(x, bins, weight=None, density=False):
    return x.histogram(None, "j", bins, weight=weight, density=density)


@translates("histc")
def histc(x, bins=100, min=0, max=0):
    return x.histogram(None, "j", bins, range=None if min == max else (min, max))[0]


def coordinates(x, size=None):
    """A row for each element that is not zero. That of a scalar is empty."""
    found = at_least_1d(x).nonzero("hit", size=size, over=axes_of(at_least_1d(x)))
    return na.stack(found.values(), "index").isel(index=slice(x.ndim))


@translates("nonzero_static")
def nonzero_static(x, size):
    """PyTorch's cuts a list that is too long."""
    return coordinates(x, max(size, x.size)).isel(hit=slice(size))


@translates("nonzero argwhere", on_host=[0])
@eagerly
def nonzero(x, as_tuple=False):
    return tuple(at_least_1d(x).nonzero("hit").values()) if as_tuple else coordinates(x)


def flat_pair(x, mask):
    """``x`` broadcast against a mask on the host, and both of them flat."""
    x, _ = na.broadcast_tensors(*unstretched(x, from_host(mask)))
    extents = [x.extent(name) for name in axes_of(x)]
    return x, renamed(flatten(x), ["flat"]), np.broadcast_to(mask, extents).ravel()


@translates("masked_select", on_host=[1])
def masked_select(x, mask):
    _, flat, keep = flat_pair(x, mask)
    return flat.compress("flat", keep)


@translates("masked_scatter", on_host=[1])
def masked_scatter(x, mask, source):
    x, flat, keep = flat_pair(x, mask)
    values = renamed(flatten(source), ["flat"]).isel(flat=slice(keep.sum()))
    return reshape_as(flat.at[{"flat": keep}].set(values), x)


@translates("unique", on_host=[0])
@eagerly
def unique(x, sorted, dim, **returns):
    if dim is None:
        return x.unique(axes_of(x), "value", **returns)
    axis = axes_of(x)[dim]
    return x.unique(axis, within=[name for name in axes_of(x) if name != axis], **returns)


@translates("unique_consecutive", on_host=[0])
@eagerly
def unique_consecutive(x, dim, return_inverse, return_counts):
    rows = flatten(x) if dim is None else x
    axis = axes_of(rows)[dim or 0]
    differs = (rows != rows.roll(axis, 1)).any([name for name in rows.names if name != axis])
    starts = differs | (na.arange(axis, rows.extent(axis)) == 0)
    run = starts.astype(int).cumsum(axis) - 1
    values = rows.compress(axis, starts)
    inverse = [reshape_as(run, x) if dim is None else run] if return_inverse else []
    counts = [na.bincount(run, axis, values.extent(axis))] if return_counts else []
    return [values, *inverse, *counts]


def averaged(x, axis, index, source, include_self):
    """``x``, with the mean of each bucket that the index names."""
    count = x.extent(axis)
    if include_self:
        own = na.arange(axis, count).expand(index.shape.without(axis))
        index, source = na.concat([index, own], axis), na.concat([source, x], axis)
    is_named = na.ones_like(source).scatter_add(axis, index, axis, count) > 0
    return na.where(is_named, source.scatter_reduce(axis, index, axis, count, "mean"), x)


@translates("index_reduce.mean")
def index_mean(x, dim, index, source, reduce, include_self=True):
    def write(x, axis):
        return averaged(x, axis, renamed(index, [axis]), at_least_1d(source), include_self)

    return along(x, dim, write)


@translates("scatter_reduce.mean")
def scatter_mean(x, dim, index, source, reduce, include_self=True):
    def write(x, axis):
        others = {name: cut for name, cut in corner(index).items() if name != axis}
        values = at_least_1d(source[corner(index)])
        return x.at[others].set(averaged(x[others], axis, at_least_1d(index), values, include_self))

    return along(x, dim, write)


@translates("_segment_reduce.lengths _segment_reduce.offsets")
def segment_reduce(x, reduce, axis, unsafe, initial, lengths=None, offsets=None):
    leading = axes_of(x)[: axis + 1]
    name = leading[-1]
    if lengths is None:
        ends = renamed(offsets, leading)[{name: slice(1, None)}]
    else:
        ends = renamed(lengths, leading).cumsum(name)
    count = ends.extent(name)
    index = ends.searchsorted(na.arange(name, x.extent(name)), name, right=True)
    # The initial value is one more member of each segment, though a mean does not count it.
    members = na.concat([x, na.full({**x.shape, name: count}, float(initial))], name)
    own = na.arange(name, count).expand(index.shape.without(name))
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    y = members.scatter_reduce(name, na.concat([index, own], name), name, count, how)
    if reduce != "mean":
        return y
    return y / na.ones_like(x).scatter_add(name, index, name, count).clamp(min=1)

"""Reading and writing by index."""

import math

import numpy as np

import named_axis as na
from tests.opinfo.positional import along, at_least_1d, axes_of, names_for, renamed, unstretched
from tests.opinfo.registry import NotExpressible, translates
from tests.opinfo.structure import flatten

# For each of PyTorch's reductions: the method of ``x.at[...]``, and the value that it leaves alone.
UPDATES = {
    "sum": ("add", 0),
    "prod": ("multiply", 1),
    "amin": ("min", math.inf),
    "amax": ("max", -math.inf),
}


def beside(x, axis):
    """``x``, with a name for ``axis`` that differs from it but sorts into the same place."""
    return at_least_1d(x).rename(axis, f"{axis}0") if isinstance(x, na.Tensor) else x


def corner(x):
    """The slices that cut a larger Tensor down to the extents of ``x``."""
    return {name: slice(extent) for name, extent in x.shape.items()}


def from_the_start(index, extent):
    """An entry of an index Tensor cannot count from the end, as some of PyTorch's can."""
    return na.where(index < 0, index + extent, index)


@translates("select")
def select(x, dim, index):
    return x.select(axes_of(x)[dim], index)


@translates("slice")
def sliced(x, dim=0, start=None, end=None, step=1):
    return x[{axes_of(x)[dim]: slice(start, end, step)}]


@translates("gather")
def gather(x, dim, index):
    x = at_least_1d(x)
    axis = axes_of(x)[dim]
    if index.size == 0 and index.ndim != x.ndim:
        raise NotExpressible("an empty index whose axes are not those of the input")
    others = {name: cut for name, cut in corner(index).items() if name != axis}
    return x[others].gather(axis, index.rename(axis, f"{axis}0") if index.ndim else index)


@translates("take_along_dim")
def take_along_dim(x, index, dim=None):
    if dim is None:
        return take(x, flatten(index))
    axis = axes_of(x)[dim]
    x, index = unstretched(x, beside(index, axis))
    return x.gather(axis, from_the_start(index, x.extent(axis)))


@translates("take")
def take(x, index):
    return renamed(flatten(x), ["flat"]).gather("flat", from_the_start(index, x.size))


@translates("index_select")
def index_select(x, dim, index):
    return along(x, dim, lambda x, axis: x.gather(axis, renamed(index, [f"{axis}0"])))


@translates("F.embedding")
def embedding(weight, index, **options):
    if options:
        raise NotExpressible("gather has none of the embedding layer's options")
    return renamed(weight, ["row", "z"]).gather("row", index)


@translates("__getitem__", on_host=[1])
def getitem(x, index):
    entries = list(index) if isinstance(index, tuple) else [index]
    for place in [place for place, entry in enumerate(entries) if entry is ...]:
        entries[place : place + 1] = [slice(None)] * (x.ndim - len(entries) + 1)
    chosen = dict(zip(axes_of(x), entries, strict=False))
    arrays = {name: np.asarray(entry) for name, entry in chosen.items() if np.ndim(entry)}
    if any(array.dtype == bool for array in arrays.values()):
        raise NotExpressible("a mask as an index, which makes an extent depend on values")
    # The axes of index arrays replace the indexed axes if those are adjacent, and else come first.
    together = "".join(arrays) in "".join(axes_of(x))
    prefix = min(arrays, default="") if together else "0"
    indices = [na.Tensor(a, [prefix + n for n in names_for(a.ndim)]) for a in arrays.values()]
    return x[chosen | dict(zip(arrays, unstretched(*indices), strict=True))]


def updated(x, where, values, reduce=None, include_self=True):
    if reduce is None:
        return x.at[where].set(values)
    method, neutral = UPDATES[reduce]
    return getattr((x if include_self else x.at[where].set(neutral)).at[where], method)(values)


@translates("scatter_reduce.sum scatter_reduce.prod scatter_reduce.amin scatter_reduce.amax")
def scatter_reduce(x, dim, index, source, reduce, include_self=True):
    def write(x, axis):
        values = source[corner(index)] if isinstance(source, na.Tensor) else source
        where = corner(index) | {axis: beside(index, axis)}
        return updated(x, where, beside(values, axis), reduce, include_self)

    return along(x, dim, write)


@translates("scatter", has_gradient=lambda *args, reduce=None: reduce is None)
def scatter(x, dim, index, source, reduce=None):
    return scatter_reduce(x, dim, index, source, {"add": "sum", "multiply": "prod"}.get(reduce))


@translates("scatter_add")
def scatter_add(x, dim, index, source):
    def add(x, axis):
        values = at_least_1d(source[corner(index)])
        sums = values.scatter_add(axis, at_least_1d(index), axis, x.extent(axis))
        return x.at[corner(sums)].add(sums)

    return along(x, dim, add)


@translates("index_copy index_reduce.prod index_reduce.amin index_reduce.amax")
def index_reduce(x, dim, index, source, reduce=None, include_self=True):
    def write(x, axis):
        where = {axis: renamed(index, [f"{axis}0"])}
        return updated(x, where, beside(source, axis), reduce, include_self)

    return along(x, dim, write)


@translates("index_add")
def index_add(x, dim, index, source, alpha=1):
    return index_reduce(x, dim, index, source * alpha, "sum")


@translates("index_fill")
def index_fill(x, dim, index, value):
    return along(x, dim, lambda x, axis: x.at[{axis: renamed(index, ["filled"])}].set(value))


@translates("select_scatter")
def select_scatter(x, source, dim, index):
    axis = axes_of(x)[dim]
    return x.at[{axis: index}].set(renamed(source, [name for name in axes_of(x) if name != axis]))


@translates("slice_scatter")
def slice_scatter(x, source, dim, start, end, step):
    return x.at[{axes_of(x)[dim]: slice(start, end, step)}].set(source)


@translates("bincount", on_host=[0])
def bincount(labels, weights=None, minlength=0):
    count = max(labels.max(initial=-1) + 1, minlength)
    if weights is None:
        return na.bincount(labels, "bin", count)
    return weights.astype(float).scatter_add("j", labels, "bin", count)

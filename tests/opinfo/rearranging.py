"""The many names that PyTorch has for copying, turning, stacking and cutting."""

import itertools
import math

import numpy as np

import named_axis as na
from tests.opinfo import structure, windows
from tests.opinfo.lookup import from_the_start
from tests.opinfo.positional import (
    along,
    as_sequence,
    at_least_1d,
    axes_at,
    axes_of,
    kept,
    names_for,
    renamed,
    shape_for,
)
from tests.opinfo.registry import NotExpressible, translates
from tests.opinfo.structure import cat, flatten, reshape, reshape_as, transpose

# A Tensor is immutable, so a view and a copy are the same.
for name, port in {
    "expand": structure.expand,
    "permute": structure.permute,
    "squeeze": structure.squeeze,
    "t": structure.reverse_axes,
    "transpose": transpose,
    "unbind": structure.unbind,
    "unfold": windows.unfold,
    "unsqueeze": structure.unsqueeze,
    "view": reshape,
}.items():
    translates(f"{name}_copy")(port)
translates("alias_copy contiguous resolve_conj resolve_neg")(na.Tensor.clone)
translates("resize_")(reshape)
translates("resize_as_")(reshape_as)
translates("mT")(lambda x: transpose(x, -2, -1))
translates("fliplr")(lambda x: x.flip(axes_of(x)[1]))
translates("flipud")(lambda x: x.flip(axes_of(x)[0]))
translates("msort")(lambda x: x.sort(axes_of(x)[0]))


@translates("movedim")
def movedim(x, source, destination):
    return x.rename(dict(zip(axes_at(x, source), axes_at(x, destination), strict=True)))


@translates("rot90")
def rot90(x, k=1, dims=(0, 1)):
    first, second = axes_at(x, dims)
    for _ in range(k % 4):
        x = x.flip(second).rename({first: second, second: first})
    return x


@translates("F.channel_shuffle")
def channel_shuffle(x, groups):
    channel = axes_of(x)[1]
    return x.split(channel, {"group": groups, "member": -1}).merge(("member", "group"), channel)


def at_least_2d(x):
    return x if x.ndim > 1 else at_least_1d(x).unsqueeze("i")


def at_least_3d(x):
    return x if x.ndim > 2 else renamed(at_least_2d(x), "hi").unsqueeze("j")


def each(f):
    return lambda xs: [f(x) for x in as_sequence(xs)]


translates("atleast_1d")(each(at_least_1d))
translates("atleast_2d")(each(at_least_2d))
translates("atleast_3d")(each(at_least_3d))
translates("hstack")(lambda xs: cat(xs, 1 if xs[0].ndim > 1 else 0))
translates("vstack")(lambda xs: cat([at_least_2d(x) for x in xs], 0))
translates("dstack")(lambda xs: cat([at_least_3d(x) for x in xs], 2))


@translates("column_stack")
def column_stack(xs):
    return cat([x if x.ndim > 1 else renamed(at_least_1d(x), "i").unsqueeze("j") for x in xs], 1)


@translates("block_diag")
def block_diag(*blocks):
    blocks = [at_least_2d(x) for x in blocks]
    edges = np.cumsum([0, *(x.extent("j") for x in blocks)]).tolist()
    spans = zip(blocks, itertools.pairwise(edges), strict=True)
    return na.concat([x.pad("j", start, edges[-1] - stop) for x, (start, stop) in spans], "i")


@translates("tensor_split", on_host=[1])
def tensor_split(x, cuts, dim=0):
    axis = axes_of(x)[dim]
    if np.ndim(cuts) == 0:
        pieces = np.array_split(range(x.extent(axis)), int(cuts))
        cuts = np.cumsum([len(piece) for piece in pieces[:-1]])
    edges = [None, *map(int, cuts), None]
    return [x[{axis: slice(start, stop)}] for start, stop in itertools.pairwise(edges)]


translates("hsplit")(lambda x, cuts: tensor_split(x, cuts, 1 if x.ndim > 1 else 0))
translates("vsplit")(tensor_split)
translates("dsplit")(lambda x, cuts: tensor_split(x, cuts, 2))


@translates("meshgrid.variadic_tensors")
def meshgrid(*xs, indexing):
    names = list(names_for(len(xs)))
    if indexing == "xy":
        names[:2] = reversed(names[:2])
    lines = [renamed(at_least_1d(x), [name]) for x, name in zip(xs, names, strict=True)]
    return na.broadcast_tensors(*lines)


translates("meshgrid.list_of_tensors")(lambda xs, indexing: meshgrid(*xs, indexing=indexing))


@translates("cartesian_prod")
def cartesian_prod(*xs):
    if len(xs) == 1:
        return xs[0]
    return na.stack(meshgrid(*xs, indexing="ij"), "z").merge(names_for(len(xs)), "row")


@translates("combinations")
def combinations(x, r, with_replacement):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    index = np.array(list(choose(range(x.size), r)), int).reshape(-1, r)
    return x.gather("j", na.Tensor(index, ("row", "z")))


@translates("sum_to_size")
def sum_to_size(x, *extents):
    shape = shape_for([n for part in extents for n in as_sequence(part)])
    summed = [name for name in x.names if shape.get(name) != x.extent(name)]
    return x.sum(summed).broadcast_to(shape)


@translates("kthvalue")
def kthvalue(x, k, dim=-1, keepdim=False):
    def kth(x, axis):
        lowest = x.top_k(axis, k, largest=False)
        return [kept(y.select(axis, k - 1), [axis], keepdim) for y in lowest]

    return along(x, dim, kth)


def diagonal_slices(x, offset, dim1, dim2):
    """The square of ``x`` whose own diagonal is the one at ``offset``."""
    row, col = axes_at(x, (dim1, dim2))
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(x.extent(row) - top, x.extent(col) - left), 0)
    return {row: slice(top, top + length), col: slice(left, left + length)}


@translates("diagonal diagonal_copy linalg.diagonal")
def diagonal(x, offset=0, dim1=0, dim2=1):
    square = diagonal_slices(x, offset, dim1, dim2)
    return x[square].diagonal(*square, "z")


@translates("diagonal_scatter")
def diagonal_scatter(x, source, offset=0, dim1=0, dim2=1):
    square = diagonal_slices(x, offset, dim1, dim2)
    where = {axis: na.arange("z", cut.stop - cut.start) + cut.start for axis, cut in square.items()}
    return x.at[where].set(renamed(source, [*(n for n in axes_of(x) if n not in square), "z"]))


@translates("put", has_gradient=lambda x, index, source, accumulate: index.shape == source.shape)
def put(x, index, source, accumulate=False):
    index, source = (renamed(flatten(y), ["entry"]) for y in (index, source))
    place = renamed(flatten(x), ["flat"]).at[{"flat": from_the_start(index, x.size)}]
    return reshape_as(place.add(source) if accumulate else place.set(source), x)


@translates("index_put", on_host=[1])
def index_put(x, indices, values, accumulate=False):
    (index,) = indices
    rows = na.Tensor(np.flatnonzero(index) if index.dtype == bool else index, "row")
    place, values = x.at[{"i": rows}], values.rename("i", "row") if values.ndim > 1 else values
    return place.add(values) if accumulate else place.set(values)


@translates("unravel_index")
def unravel_index(index, extents):
    extents = as_sequence(extents)
    if not extents:
        raise NotExpressible("a shape of no axes, which leaves no result to compare")
    return [index // math.prod(extents[n + 1 :]) % extent for n, extent in enumerate(extents)]

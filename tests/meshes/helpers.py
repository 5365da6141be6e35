"""Meshes of four simulated devices, and ways to see what lies and moves on them."""

import re
from collections import Counter

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import named_axis as na


def explicit(**sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes))


def auto(**sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), (AxisType.Auto,) * len(sizes))


def spec(x, mapping):
    return PartitionSpec(*map(mapping.get, x.names))


def put(x, mesh, **mapping):
    """``x`` with some axes split over a mesh of any kind, without ``na.shard``."""
    return na.Tensor(jax.device_put(x.array, NamedSharding(mesh, spec(x, mapping))), x.names)


def split(x):
    """The mesh axes of each sharded axis, as the type of ``x`` shows them."""
    pairs = zip(x.names, jax.typeof(x.array).sharding.spec, strict=True)
    return {name: mesh_axes for name, mesh_axes in pairs if mesh_axes}


def parts(x):
    """The shape of the piece on one device."""
    return dict(zip(x.names, x.array.addressable_shards[0].data.shape, strict=True))


def collectives(text):
    """How many of each kind there are in the text of a compiled program."""
    kinds = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute"
    return Counter(re.findall(rf" ({kinds})(?:-start)?\(", text))


def gathers(compiled):
    """The kinds of collective in a program that move an array's pieces, and do not add them."""
    return set(collectives(compiled.as_text())) - {"all-reduce", "reduce-scatter"}

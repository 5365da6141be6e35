"""Seeded damage to the metadata of checkpoints and networks.

Each damaged file must load with the right arrays, or get a ``ValueError`` that names it. For a
longer run: ``python -m tests.named_axis.test_damaged_files 5000``.
"""

import copy
import json
import random
import sys
import tempfile
import tracemalloc
from collections import Counter
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.recording import network_format, version1
from tests.helpers import ROOT, rand

MEMORY_LIMIT = 2**25
NESTED = "<a very deep list>"
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 1.0, 1e300, 30_000_000, 2**63, 10**400),
    *([], {}, [[]], [None], [30_000_000], [[30_000_000]], [0, 2**62], [1] * 65, ["a", "a"]),
    *({"repr": 1}, {"repr": "x"}, ["x"] * 5000, NESTED),
    *("", "x", "\ud800", "9" * 5000, "free9", "free0^999999999", "free0, 2", "max(", "1/0"),
    *("jax", "weak", "key", "numpy", "python", "float", "complex", "list", "tuple", "dict"),
    *("object", "V999999999", "(99999,99999)f8", "f4,f4", "datetime64", "float", "float0"),
    *("float64", "float128", "float6_e2m3fn", "bool", "uint32", "F64", "F4", "U8"),
    *("rbg", "threefry2x32", "key<rbg>", "key:rbg", "key:dice"),
]


# Damage.


def places(node):
    """Each container within some JSON, with each of its keys."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def damaged_json(rng, text):
    root = [json.loads(text)]
    everywhere = list(places(root))
    parent, key = rng.choice(everywhere)
    other_parent, other_key = rng.choice(everywhere)
    position = rng.randrange(len(text))
    match rng.choice(["replace"] * 4 + ["borrow", "borrow", "remove", "repeat", "wrap", "text"]):
        case "replace":
            parent[key] = rng.choice(VALUES)
        case "borrow":
            parent[key] = copy.deepcopy(other_parent[other_key])
        case "remove" if parent is not root:
            del parent[key]
        case "repeat" if isinstance(parent, list):
            parent.insert(key, parent[key])
        case "wrap":
            parent[key] = [parent[key]]
        case _:
            return text[:position] + rng.choice('[]{}",:-09e') + text[position + 1 :]
    return json.dumps(root[0]).replace(json.dumps(NESTED), "[" * 20_000 + "]" * 20_000)


def damage_header(rng, whole, path):
    """Change the index of a checkpoint, or less often the safetensors header around it."""
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    if rng.random() < 0.8:
        metadata = header["__metadata__"]
        metadata["named_axis.index"] = damaged_json(rng, metadata["named_axis.index"])
        metadata.pop("named_axis.index_sha256", None)  # To reach the checks that lie behind it.
        text = json.dumps(header).encode()
    else:
        text = damaged_json(rng, json.dumps(header)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + whole[end:])


def damage_flatbuffer(rng, program):
    """Change a byte of a version-1 container that lies outside of its bytecode."""
    data = bytearray(program.tobytes())
    outside = np.ones(len(data), bool)
    stored = version1.read_program(bytes(data))
    for module in (stored.forward, stored.gradient):
        start = data.index(module.bytecode)
        outside[start : start + len(module.bytecode)] = False
    data[rng.choice(np.flatnonzero(outside))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return np.frombuffer(data, np.uint8)


def damage_network(rng, source, path):
    """Most damage comes with the checksum that fits it, to reach the checks that lie behind."""
    if rng.random() < 0.2:
        damage_header(rng, source.read_bytes(), path)
        return
    contents = dict(contents_of(source))
    key = rng.choice(["interface", "signature"])
    if key in contents:
        contents[key] = damaged_json(rng, contents[key])
    else:
        contents["program"] = damage_flatbuffer(rng, contents["program"])
    if rng.random() < 0.9:
        contents["sha256"] = network_format.checksum(contents)
    na.save(path, contents)


contents_of = cache(na.load)


# What must happen.


def load_or_refuse(load, path):
    """What was loaded, or None if the file was refused by name. Either takes little memory."""
    tracemalloc.start()
    try:
        return load(path)
    except ValueError as error:
        if path.name not in str(error):
            raise
        return None
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MEMORY_LIMIT


def data_of(tree):
    """The bytes of each array. Without its checksum, an index may have other keys or values."""
    if isinstance(tree, dict | list):  # JAX cannot flatten a dict with both int and string keys.
        children = tree.values() if isinstance(tree, dict) else tree
        return [data for child in children for data in data_of(child)]
    arrays = [x for x in jax.tree.leaves(tree) if isinstance(x, jax.Array | np.ndarray)]
    is_key = [jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in arrays]
    plain = [jax.random.key_data(x) if key else x for x, key in zip(arrays, is_key, strict=True)]
    return [np.asarray(x).tobytes() for x in plain]


def checkpoint_outcomes(folder, seeds):
    tied = nn.Param(rand(1, a=2, b=3))
    tree = {
        "model": nnx.Dict(first=tied, second=tied),
        "list": [rand(2, i=4), (), np.arange(5), {3: jnp.zeros((0, 2))}],
        "odd": (jax.random.key(0), jnp.asarray(0.5), jnp.ones(7, jnp.float8_e4m3fn)),
        "python": [None, 7, 0.1, 1j, "text"],
    }
    path = folder / "damaged"
    na.save(path, tree)
    whole = path.read_bytes()
    for seed in seeds:
        damage_header(random.Random(seed), whole, path)
        plain = load_or_refuse(na.load, path)
        fitted = load_or_refuse(lambda path: na.load(path, tree), path)
        assert plain is None or set(data_of(plain)) == set(data_of(tree)), seed
        assert fitted is None or data_of((fitted,)) == data_of((tree,)), seed
        yield "refused" if plain is None else "loaded"


def network_outcomes(folder, seeds, version):
    source = ROOT / "tests" / "data" / f"network-version{version}-noisy-jax0.10.safetensors"
    original = na.Network.load(source)
    expected = sorted(data_of(original.run()))
    path = folder / "damaged"
    for seed in seeds:
        damage_network(random.Random(seed), source, path)
        network = load_or_refuse(na.Network.load, path)
        if network is None:
            yield "refused"
            continue
        if network._program == original._program:
            network._call = original._call  # It is compiled already.
        try:
            run = network.run()
        except ValueError as error:
            if not str(error).startswith("Network.run is on"):
                raise
            yield "loaded, for other devices"
        else:
            assert sorted(data_of(run)) == expected, seed
            yield "loaded"


@pytest.mark.parametrize(
    ("old", "new"), [(b":12345", b":12346"), (b"row", b"col"), (b"e4m3fnuz", b"e5m2fnuz")]
)
def test_damage_that_leaves_a_valid_index_fails_its_checksum(tmp_path, old, new):
    path = tmp_path / "damaged"
    na.save(path, [12345, rand(row=2), np.ones(2, jnp.float8_e4m3fnuz)])
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(ValueError, match="damaged': its index is damaged"):
        na.load(path)


def test_checkpoints(tmp_path):
    outcomes = Counter(checkpoint_outcomes(tmp_path, range(300)))
    assert outcomes["refused"] > outcomes["loaded"] > 0


@pytest.mark.parametrize("version", [1, 2])
def test_networks(tmp_path, version):
    outcomes = Counter(network_outcomes(tmp_path, range(60), version))
    assert outcomes["refused"] > outcomes["loaded"]


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    with tempfile.TemporaryDirectory() as name:
        print("checkpoints", Counter(checkpoint_outcomes(Path(name), seeds)))
        for version in (1, 2):
            print("networks", version, Counter(network_outcomes(Path(name), seeds, version)))

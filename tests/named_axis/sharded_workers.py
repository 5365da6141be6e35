"""The programs that test_sharded_checkpoint.py runs in processes of their own."""

import functools
import itertools
import os
import resource
import shutil
import signal
import sys
import traceback
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import named_axis as na
from named_axis.storage import sharded_arrays
from named_axis.trees.leaves import flatten_named
from tests.helpers import rand
from tests.named_axis.training import start

ADAFACTOR = optax.adafactor(1e-2, min_dim_size_to_factor=2)


# Meshes.


def state(order=("a", "b", "c")):
    """Leaves of every kind. The extents are equal, so only names can tell the axes apart."""
    cube = na.Tensor(np.arange(64).reshape(4, 4, 4), ("a", "b", "c"), jnp.bfloat16)
    keys = na.Tensor(jax.random.split(jax.random.key(1), (4, 4)), ("a", "b"))
    return {
        "cube": cube.permute(*order),
        "keys": keys.permute(*[name for name in order if name != "c"]),
        "narrow": na.Tensor(jnp.asarray(np.arange(4).astype(jnp.uint4)), "a"),
        "empty": na.zeros({"a": 4, "none": 0}),
        "adam": start(),
        "adafactor": start(tx=ADAFACTOR),
        "weak": jnp.asarray(0.5),
        "none": None,
    }


def placed_like(tree, mesh, mapping):
    """Shapes on a mesh of any type, with each name split as the mapping says."""

    def place(leaf):
        if leaf.value is None:
            return None
        is_split = leaf.names and not leaf.factored and leaf.value.shape != (1,)
        spec = [mapping.get(name) for name in leaf.names] if is_split else []
        return leaf.value.update(sharding=NamedSharding(mesh, PartitionSpec(*spec)))

    leaves, rebuild = flatten_named(jax.eval_shape(lambda: tree))
    return rebuild([place(leaf) for leaf in leaves])


def assert_loaded(loaded, like, expected):
    """Each shard in this process is where ``like`` says, and holds its part of ``expected``."""
    assert jax.tree.structure(loaded) == jax.tree.structure(like)
    for x, place, whole in zip(*map(jax.tree.leaves, (loaded, like, expected)), strict=True):
        assert (x.shape, x.dtype, x.sharding) == (place.shape, place.dtype, place.sharding)
        if jnp.issubdtype(x.dtype, jax.dtypes.prng_key):
            x, whole = jax.random.key_data(x), jax.random.key_data(whole)
        for shard in x.addressable_shards:
            assert np.asarray(shard.data).tobytes() == np.asarray(whole)[shard.index].tobytes()


def one_of_two(root, address, rank):
    from jaxlib import _jax  # noqa: PLC0415

    # Gloo would listen on the host name's address, and JAX has no public option for that.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    rank = int(rank)
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    line = jax.make_mesh((4,), ("all",), (AxisType.Auto,))
    tree = na.shard(state(), line, {"a": "all", "embed": "all"})
    assert not tree["cube"].array.is_fully_addressable

    def unsharded(n):
        everywhere = NamedSharding(line, PartitionSpec())
        return {
            "python": n,
            "numpy": np.array([n]),
            "jax": jnp.array([n]),
            "key": jax.random.key(n),
            "replicated": jax.make_array_from_callback((), everywhere, lambda _: np.int32(n)),
        }

    same = unsharded(7)
    na.save_sharded(root / "run", same)
    for key, leaf in [*unsharded(rank).items(), ("names", na.ones({"ab"[rank]: 1}))]:
        with pytest.raises(ValueError, match=f"different leaves at {key} in processes 0 and 1"):
            na.save_sharded(root / "run", same | {key: leaf})
    with pytest.raises(ValueError, match=r"same tree in every process.*\[1, 2\] leaves"):
        na.save_sharded(root / "run", [0] * (rank + 1))
    assert na.load_sharded(root / "run", unsharded(0)) == same
    with jax.set_mesh(line):
        na.save_sharded(root / "run", tree)

    expected = state(("b", "c", "a"))
    square = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    like = na.shard(jax.eval_shape(lambda: expected), square, {"b": "x", "c": "y", "hidden": "x"})
    assert_loaded(na.load_sharded(root / "run", like), like, expected)

    # Orbax reads just the shards of this process, in the stored order of the axes.
    with mock.patch.object(sharded_arrays, "_aligned", wraps=sharded_arrays._aligned) as aligned:
        na.load_sharded(root / "run", {"cube": like["cube"]}, strict=False)
    shards = aligned.call_args.args[0].addressable_shards
    assert [shard.data.shape for shard in shards] == [(4, 2, 2)] * 2

    # Each of these would leave one process waiting for ever, or lose its shards.
    with pytest.raises(OSError, match="not every process sees it"):
        na.save_sharded(root / f"private{rank}", tree)
    with pytest.raises(OSError, match="process 0 failed" if rank else "File exists"):
        na.save_sharded(root / "file", tree)


def on_four_devices(root):
    expected = state(("c", "b", "a"))
    mapping = {"a": "y", "c": "x", "hidden": ("x", "y")}
    auto = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    explicit = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Explicit,) * 2)
    half = jax.make_mesh((1, 2), ("x", "y"), (AxisType.Auto,) * 2, devices=jax.devices()[:1:-1])
    for mesh, active in [(auto, None), (half, auto), (explicit, None), (explicit, explicit)]:
        like = placed_like(expected, mesh, mapping)
        with jax.set_mesh(active):
            loaded = na.load_sharded(root / "run", like)
        assert_loaded(loaded, like, expected)

    # eval_shape under an Explicit mesh gives shardings that name no devices.
    with jax.set_mesh(explicit):
        na.save_sharded(root / "again", loaded)
        loaded = na.load_sharded(root / "again", jax.eval_shape(lambda tree: tree, loaded))
    assert all(len(x.sharding.device_set) == 4 for x in jax.tree.leaves(loaded))
    assert loaded["cube"].array.addressable_shards[0].data.shape == (2, 4, 2)
    np.testing.assert_array_equal(loaded["cube"].array, expected["cube"].array)


# Saves that do not finish.


def generation(number):
    return {"weight": rand(number, row=256, column=256), "number": number}


def in_a_fork(action):
    """The exit code of ``action``, run in a child that need not import everything again."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        action()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def save_until_change(folder, count):
    """Die by SIGKILL just before Python's ``count``-th change to the files."""
    changes = itertools.count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changes_files = writes or event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir")
        if changes_files and next(changes) == count:
            os.kill(os.getpid(), signal.SIGKILL)

    tree = generation(2)
    sys.addaudithook(watch)
    na.save_sharded(folder, tree)


def save_on_a_small_disk(folder, on_overflow):
    """A file may hold only a part of the weight. Writing more fails, or ends the process."""
    tree = generation(2)
    signal.signal(signal.SIGXFSZ, on_overflow)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    with pytest.raises(OSError, match=f"(?s)could not write '{folder}'.*File too large"):
        na.save_sharded(folder, tree)


def interrupted(root):
    """Leave a copy of ``first`` for each way and each moment at which a second save can end."""
    assert not {"orbax", "tensorstore"} & set(sys.modules), "importing named_axis imports Orbax"
    import orbax.checkpoint  # noqa: F401, PLC0415 (Once, for all of the forks.)

    def copy(name):
        return shutil.copytree(root / "first", root / name)

    assert in_a_fork(lambda: save_on_a_small_disk(copy("full"), signal.SIG_IGN)) == 0
    assert in_a_fork(lambda: save_on_a_small_disk(copy("torn"), signal.SIG_DFL)) == -signal.SIGXFSZ
    for count in itertools.count():
        code = in_a_fork(functools.partial(save_until_change, copy(f"killed{count:03}"), count))
        if code == 0:
            break
        assert code == -signal.SIGKILL


if __name__ == "__main__":
    program, root, *arguments = sys.argv[1:]
    globals()[program](Path(root), *arguments)

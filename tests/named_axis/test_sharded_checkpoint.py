import json
import math
import shutil
import socket
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.storage import sharded_arrays
from tests.helpers import ROOT, python, rand, t
from tests.named_axis.sharded_workers import ADAFACTOR, generation, state
from tests.named_axis.training import batch, bits, start, train

FIRST = "named_axis-save-1"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def reloaded(folder, tree, like, **options):
    na.save_sharded(folder, tree)
    return na.load_sharded(folder, like, **options)


def on_a_mesh(tree):
    return na.shard(tree, jax.make_mesh((1,), ("all",), (jax.sharding.AxisType.Auto,)), {})


def contents(folder):
    return sorted(path.name for path in folder.iterdir())


class Pair(nnx.Module):
    def __init__(self, first, second=None):
        self.first = nn.Param(first)
        self.second = self.first if second is None else nn.Param(second)


# Round trips.


def test_dtypes_and_empty_arrays(folder):
    dtypes = "bool uint2 int4 uint4 int32 float8_e4m3 float8_e4m3fn bfloat16 float32 complex64"
    host = [
        np.arange(math.prod(shape)).reshape(shape).astype(dtype)
        for dtype in dtypes.split()
        for shape in [(2, 3), (), (0, 3)]
    ]
    keys = [jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg"), 3)]
    tree = [*jax.device_put(host), *keys, keys[1][:0]]
    assert bits(reloaded(folder, tree, tree)) == bits(tree)
    assert bits(na.load_sharded(folder, on_a_mesh(tree))) == bits(tree)


def test_numpy_arrays_stay_on_the_host_with_their_64_bits(folder):
    grid = np.arange(12.0).reshape(3, 4) / 7
    tree = [grid.T, grid[::-1, ::2], np.broadcast_to(grid[0], (2, 4)), np.int64(2**40), grid[:0]]
    loaded = reloaded(folder, tree, tree)
    assert bits(loaded) == bits(tree)
    assert list(map(type, loaded)) == list(map(type, tree))
    np.testing.assert_array_equal(reloaded(folder, grid.astype(">f8"), grid), grid)


def test_python_values_are_exact(folder):
    tree = [None, True, 2**100, 0.1, -0.0, math.inf, math.nan, 1 - 2j, "naïve"]
    assert repr(reloaded(folder, tree, [None] * len(tree))) == repr(tree)
    assert reloaded(folder, {}, {}) == {}


def test_a_number_and_a_scalar_array_stand_for_each_other(folder):
    tree = {"step": 3, "rate": jnp.asarray(0.5)}
    loaded = reloaded(folder, tree, {"step": jnp.zeros((), int), "rate": 0.0})
    assert (type(loaded["step"]), loaded["step"], loaded["rate"]) == (int, 3, 0.5)
    assert na.load_sharded(folder, on_a_mesh(tree))["rate"].weak_type


def test_odd_keys_do_not_collide(folder):
    keys = ["a/b", "a.b", 0, "0", "", "..", "é\n", (1, 2), None]
    tree = OrderedDict((key, np.array(i)) for i, key in enumerate(keys))
    tree["a"] = {"b": np.array(-1)}
    assert reloaded(folder, tree, jax.tree.map(np.zeros_like, tree)) == tree


@pytest.mark.parametrize("tx", [optax.adam(1e-2), ADAFACTOR], ids=["adam", "adafactor"])
def test_a_resumed_run_is_bit_identical(folder, tx):
    halfway, _ = train(start(tx=tx, dropout=0.5), batch())
    resumed = reloaded(folder, halfway, jax.eval_shape(lambda: start(1, tx, dropout=0.5)))
    assert bits(train(resumed, batch())[0]) == bits(train(halfway, batch())[0])


def sample():
    return {
        "weight": t([[1, 2, 3], [4, 5, 6]], "out in", jnp.bfloat16),
        "narrow": jax.device_put(np.array([3, 15]).astype(jnp.uint4)),
        "empty": t([]),
        "host": np.array([2**40]),
        "key": jax.random.key(7),
        "weak": jnp.asarray(0.5),
        "tied": Pair(t([1.0, 2.0])),
    }


def test_version_1_always_loads():
    values = {3: [None, True, 7, 0.1, 1j, "text"]}
    like = jax.eval_shape(sample) | {"host": np.array([0]), "a/b": {3: [None] * 6}}
    tree = na.load_sharded(ROOT / "tests/data/sharded-version1", like)
    assert tree.pop("a/b") == values
    assert bits(tree) == bits(sample())


def test_orbax_itself_takes_a_bare_tensor(folder):
    tree = {"x": rand(a=2, b=3), "params": nnx.state(Pair(rand(a=2), rand(b=3)))}
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, tree)
        checkpointer.wait_until_finished()
        loaded = checkpointer.restore(folder, tree)
    assert loaded["x"].names == ("a", "b")
    assert bits(loaded) == bits(tree)


# Aligning with like.


@pytest.mark.parametrize("place", [lambda tree: tree, on_a_mesh], ids=["unplaced", "mesh"])
def test_equal_extents_are_aligned_by_name(folder, place):
    cube = np.arange(8.0, dtype=np.float32).reshape(2, 2, 2)
    loaded = reloaded(folder, t(cube, "a b c"), place(na.zeros({"b": 2, "c": 2, "a": 2})))
    assert loaded.names == ("b", "c", "a")
    np.testing.assert_array_equal(loaded.array, cube.transpose(1, 2, 0))


def test_tied_variables(folder):
    tied = Pair(t([[1, 2], [3, 4]], "a b"))
    loaded = reloaded(folder, tied, Pair(na.zeros({"a": 2, "b": 2}, dtype=int)))
    assert loaded.first is loaded.second
    untied = Pair(tied.first.tensor * 0, tied.first.tensor.permute("b", "a") * 0)
    loaded = na.load_sharded(folder, on_a_mesh(untied))
    assert loaded.first.tensor.to_list() == [[1, 2], [3, 4]]
    assert loaded.second.tensor.to_list() == [[1, 3], [2, 4]]
    with pytest.raises(ValueError, match="first: tied to second in like, but not in the folder"):
        reloaded(folder, untied, tied)


def test_one_error_lists_every_mismatch(folder):
    tree = {"name": rand(embed=2), "size": rand(i=2), "type": t([1]), "extra": 1}
    like = {"name": rand(embd=2), "size": rand(i=3), "type": t([1.0]), "absent": 1}
    with pytest.raises(na.AxisError) as raised:
        reloaded(folder, tree, like)
    heading, *lines = str(raised.value).splitlines()
    assert heading == f"load_sharded cannot fit '{folder}' to like:"
    assert [line.split(":")[0].strip() for line in lines] == [*sorted(like), "extra"]
    assert "the folder has float32 (i=2) and like has float32 (i=3)" in lines[2]


def test_a_part_can_be_loaded(folder):
    tree = {"a": t([1]), "b": t([2])}
    loaded = reloaded(folder, tree, {"b": t([0]), "c": t([3])}, strict=False)
    assert {key: x.to_list() for key, x in loaded.items()} == {"b": [2], "c": [3]}


def test_what_cannot_be_saved_is_refused_before_anything_is_written(folder):
    deleted = jnp.ones(2)
    deleted.delete()
    for leaf, message in [
        (object(), "got object at x"),
        (jax.ShapeDtypeStruct((), int), "got a shape without values at x"),
        (deleted, "got a deleted array at x"),
    ]:
        with pytest.raises((TypeError, ValueError), match=f"save_sharded {message}"):
            na.save_sharded(folder, {"x": leaf})
    with pytest.raises(TypeError, match="outside of jit"):
        jax.jit(lambda x: na.save_sharded(folder, x))(1.0)
    assert not folder.exists()


# Folders.


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    na.save_sharded("~/runs/é 1", t([1]))
    assert na.load_sharded("home/runs/é 1", t([0])).to_list() == [1]
    na.save_sharded("home/runs/é 1", t([2]))
    assert na.load_sharded("~/runs/é 1", t([0])).to_list() == [2]
    (tmp_path / "home/runs").rename(tmp_path / "home/[runs]")
    assert na.load_sharded("~/[runs]/é 1", t([0])).to_list() == [2]
    with pytest.raises(ValueError, match="Orbax loses arrays in a path that has"):
        na.save_sharded("~/[runs]/é 1", t([3]))
    for name in ("runs\\1", "logs:/run", "run.__lock", "\udcff"):
        for call in (na.save_sharded, na.load_sharded):
            with pytest.raises(ValueError, match="Orbax does not find arrays in a path that has"):
                call(name, t([3]))
    for name in ("", "scheme://run"):
        with pytest.raises(ValueError, match="needs a folder on a mounted file system"):
            na.save_sharded(name, 1)
    with pytest.raises(TypeError, match="needs a path as its first argument, but got dict"):
        na.save_sharded({}, "run")
    assert contents(tmp_path) == ["home"]


def test_a_save_that_cannot_be_read_back_leaves_the_previous_one(folder, monkeypatch):
    na.save_sharded(folder, t([1]))
    monkeypatch.setattr(sharded_arrays, "write", lambda *args: None)
    with pytest.raises(OSError, match="cannot be read back"):
        na.save_sharded(folder, t([2]))
    assert na.load_sharded(folder, t([0])).to_list() == [1]


def test_a_save_replaces_the_last_and_nothing_else(folder, tmp_path):
    na.save_sharded(tmp_path / "best", t([0]))
    na.save_sharded(folder, t([1]))
    others = ["notes.txt", "0/orbax/data", f"{FIRST}/notes.txt", f"{FIRST}.old/named_axis.json"]
    for name in others:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "named_axis-save-2").symlink_to(tmp_path / "best" / FIRST)
    assert reloaded(folder, t([2]), t([0])).to_list() == [2]
    assert [(folder / name).read_text() for name in others] == others
    assert contents(folder / FIRST) == ["notes.txt"]
    assert na.load_sharded(tmp_path / "best", t([9])).to_list() == [0]


def test_a_foreign_folder_is_named(folder, tmp_path):
    na.save_sharded(folder, t([1]))
    na.save(tmp_path / "file", 1)
    (tmp_path / "cut" / FIRST).mkdir(parents=True)
    for path, cause in [
        (tmp_path / "absent", "there is no such folder"),
        (tmp_path / "file", "it is a file"),
        (tmp_path / "cut", "no save in it has a named_axis.json"),
        (folder / FIRST, "it is a part of a checkpoint"),
        (folder / FIRST / "orbax", "it holds nothing that na.save_sharded wrote"),
    ]:
        with pytest.raises(OSError, match=f"load_sharded cannot read '{path}': {cause}"):
            na.load_sharded(path, t([0]))
    with pytest.raises(FileExistsError, match=f"could not write '{tmp_path / 'file'}'"):
        na.save_sharded(tmp_path / "file", 2)
    assert na.load(tmp_path / "file") == 1


def test_a_damaged_or_newer_index_is_named(folder):
    na.save_sharded(folder, t([1, 2]))
    index = folder / FIRST / "named_axis.json"
    text = index.read_text()
    for changed, cause in [
        (text[:-9], "its index is damaged"),
        ("[]", "its index is damaged"),
        (text.replace('"kind"', '"sort"'), "its index is damaged"),
        (text.replace('["i"]', '["j"]'), "its index is damaged .*checksum"),
        (json.dumps({"version": 0}), "its index is damaged"),
        (json.dumps({"version": 2}), "its format, version 2, is newer"),
    ]:
        index.write_text(changed)
        with pytest.raises(ValueError, match=f"cannot read '{folder}': {cause}"):
            na.load_sharded(folder, t([0, 0]))
    index.write_text(text.replace("int32", "float32").replace("sha256", "other"))
    with pytest.raises(ValueError, match="is not what the index describes"):
        na.load_sharded(folder, t([0.0, 0.0]))


def flipped(data):
    changed = bytearray(data)
    changed[len(data) // 2] ^= 1
    return changed


def test_a_flipped_bit_names_its_array(folder):
    noise = np.random.default_rng(0).integers(256, size=100_000, dtype=np.uint8)
    na.save_sharded(folder, {"noise": noise, "small": t([1])})
    file = max(folder.rglob("d/*"), key=lambda path: path.stat().st_size)
    file.write_bytes(flipped(file.read_bytes()))
    with pytest.raises(ValueError, match="run': the array noise is damaged.*its checksum"):
        na.load_sharded(folder, {"noise": noise, "small": t([0])})
    assert na.load_sharded(folder, {"small": t([0])}, strict=False)["small"].to_list() == [1]


@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_damage_to_any_file_is_named_or_harmless(folder, tmp_path, damage):
    tree = on_a_mesh(generation(1)["weight"])
    na.save_sharded(folder, tree)
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    refused = {}
    for i, file in enumerate(files):
        copy = shutil.copytree(folder, tmp_path / str(i))
        data = (copy / file).read_bytes()
        (copy / file).unlink()
        if damage == "truncated":
            (copy / file).write_bytes(data[: len(data) // 2])
        if damage == "flipped":
            (copy / file).write_bytes(flipped(data))
        try:
            assert bits(na.load_sharded(copy, tree)) == bits(tree)
        except (ValueError, OSError) as error:
            refused[file] = str(error).startswith(f"load_sharded cannot read '{copy}'")
    assert all(refused.values())
    assert max(files, key=lambda file: (folder / file).stat().st_size) in refused


# In other processes.


def work(program, *arguments, devices=1):
    environment = dict(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices))
    module = "tests.named_axis.sharded_workers"
    python("-B", "-m", module, program, *arguments, timeout=300, **environment)


@pytest.mark.slow
def test_two_processes_save_and_any_mesh_loads(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "file").touch()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: work("one_of_two", tmp_path, address, rank, devices=2), (0, 1)))
    assert contents(tmp_path / "run") == ["named_axis-save-2"]
    assert bits(na.load_sharded(tmp_path / "run", jax.eval_shape(state))) == bits(state())
    work("on_four_devices", tmp_path, devices=4)


@pytest.mark.slow
def test_a_save_that_ends_at_any_moment_leaves_a_whole_checkpoint(tmp_path):
    na.save_sharded(tmp_path / "first", generation(1))
    work("interrupted", tmp_path)
    assert contents(tmp_path / "full") == [FIRST]
    numbers = []
    for folder in [tmp_path / "full", tmp_path / "torn", *sorted(tmp_path.glob("killed*"))]:
        loaded = na.load_sharded(folder, generation(0))
        numbers.append(loaded["number"])
        assert bits(loaded["weight"]) == bits(generation(loaded["number"])["weight"])
        assert reloaded(folder, t([3]), t([0])).to_list() == [3]
        assert len(contents(folder)) == 1
    assert numbers == sorted(numbers)
    assert min(numbers.count(1), numbers.count(2)) > 5


def test_byte_order_is_kept_and_a_masked_array_is_refused(tmp_path):
    swapped = {"x": np.array([1 + 2j, 3], ">c16")}
    na.save_sharded(tmp_path / "state", swapped)
    with pytest.raises(ValueError, match="filled"):
        na.save_sharded(tmp_path / "state", {"x": np.ma.masked_equal([1.0, -9999.0], -9999.0)})
    np.testing.assert_array_equal(na.load_sharded(tmp_path / "state", swapped)["x"], [1 + 2j, 3])

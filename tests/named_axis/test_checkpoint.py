import errno
import json
import math
import signal
from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.storage import checkpoint_index
from tests.helpers import ROOT, python, rand, t
from tests.named_axis.training import batch, bits, start, train

ADAFACTOR = optax.adafactor(1e-2, min_dim_size_to_factor=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def reloaded(path, tree, like=None, **options):
    na.save(path, tree)
    return na.load(path, like, **options)


class Pair(nnx.Module):
    def __init__(self, first, second=None):
        self.first = nn.Param(first)
        self.second = self.first if second is None else nn.Param(second)


# Round trips.


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "uint8",
        "int32",
        "int4",
        "float8_e4m3fn",
        "bfloat16",
        "float16",
        "float32",
        "complex64",
    ],
)
def test_dtypes(path, dtype):
    shapes = [(2, 3), (), (0, 3)]
    tree = [jax.device_put(np.arange(math.prod(s)).reshape(s).astype(dtype)) for s in shapes]
    assert bits(reloaded(path, tree)) == bits(na.load(path, tree)) == bits(tree)


def test_numpy_arrays_keep_their_values_whatever_their_strides(path):
    grid = np.arange(12.0).reshape(3, 4) / 7
    tree = [grid.T, grid[::-1, ::2], np.broadcast_to(grid[0], (2, 4)), (grid * 1j).T, np.int64(3)]
    assert bits(reloaded(path, tree)) == bits(na.load(path, tree)) == bits(tree)
    assert list(map(type, na.load(path, tree))) == list(map(type, tree))
    np.testing.assert_array_equal(reloaded(path, grid.astype(">f8")), grid)


def test_the_byte_order_changes_no_value(path):
    names = [
        "i2",
        "u4",
        "i8",
        "f2",
        "f4",
        "f8",
        "c8",
        "c16",
        "longdouble",
        "clongdouble",
        "bfloat16",
    ]
    values = np.array([[1, 2, 3], [100, 0, 7]])
    tree = [values.astype(name).byteswap().view(np.dtype(name).newbyteorder()).T for name in names]
    for loaded in (reloaded(path, tree), na.load(path, tree)):
        assert [array.dtype for array in loaded] == list(map(np.dtype, names))
        assert [array.tolist() for array in loaded] == [values.T.tolist()] * len(names)


def test_a_mask_is_never_dropped(path):
    masked = np.ma.masked_equal([1.0, -9999.0, 3.0], -9999.0)
    assert reloaded(path, masked[::2]).tolist() == [1, 3]
    for value in (masked, masked[1], nnx.Variable(masked)):
        with pytest.raises(ValueError, match=r"masked array at x.*\.filled"):
            na.save(path, {"x": value})
    assert na.load(path).tolist() == [1, 3]


def test_python_values_are_exact(path):
    tree = [None, True, 2**100, 0.1, -0.0, math.inf, math.nan, 1 - 2j, "naïve"]
    assert repr(reloaded(path, tree)) == repr(na.load(path, [None] * len(tree))) == repr(tree)


@pytest.mark.parametrize(
    ("saved", "like"), [("0.1", 0.0), (None, 0.0), (0.1, "lr"), (None, "lr"), ("no", False)]
)
def test_a_python_value_of_another_kind_is_refused(path, saved, like):
    with pytest.raises(ValueError, match=f"lr: the file has .* a Python {type(like).__name__}"):
        reloaded(path, {"lr": saved}, {"lr": like}, strict=False)


def test_a_python_value_of_the_same_kind_is_loaded(path):
    assert reloaded(path, [0.5, 3, "adam"], [0, 0.0, ""]) == [0.5, 3, "adam"]


def test_a_number_and_a_scalar_array_stand_for_each_other(path):
    tree = {"step": 3, "rate": jnp.asarray(0.5)}
    loaded = reloaded(path, tree, {"step": jnp.zeros((), int), "rate": 0.0})
    assert (type(loaded["step"]), loaded["step"], loaded["rate"]) == (int, 3, 0.5)
    assert na.load(path, tree)["rate"].weak_type


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_random_keys(path, impl):
    keys = jax.random.split(jax.random.key(1, impl=impl), (2, 3))
    tree = [keys[0, 0], na.Tensor(keys, ("a", "b")), jax.random.PRNGKey(1)]
    assert bits(reloaded(path, tree)) == bits(tree)
    tree[1] = na.Tensor(keys.T, ("b", "a"))
    assert bits(na.load(path, jax.eval_shape(lambda: tree))) == bits(tree)


def test_odd_keys_do_not_collide(path):
    keys = ["a/b", "a.b", 0, "0", '"0"', -1, "", ".", "__metadata__", "é\n", (1, 2), 1.5, None]
    tree = OrderedDict((key, np.array(i)) for i, key in enumerate(keys))
    tree["a"] = {"b": np.array(-1)}
    assert reloaded(path, tree, jax.tree.map(np.zeros_like, tree)) == tree
    assert list(na.load(path)) == [*keys[:-3], "<(1, 2)>", "<1.5>", "<None>", "a"]
    with pytest.raises(ValueError, match="2 leaves at <nan>"):
        na.save(path, OrderedDict([(float("nan"), 1), (float("nan"), 2)]))


def test_without_like_containers_are_dicts_and_lists(path):
    assert reloaded(path, {"a": (1, (), {2: "b"})}) == {"a": [1, None, {2: "b"}]}
    assert reloaded(path, {}) == {}
    model, optimizer = reloaded(path, start(tx=ADAFACTOR))
    assert model["up"].names == ("hidden", "embed")
    assert isinstance(optimizer["opt_state"][0]["v_row"]["up"], jax.Array)


def test_what_is_loaded_serves_as_like(path):
    stacked = Pair(rand(layer=2, a=4, b=4).untag("layer"))
    odd = OrderedDict([((1, 2), t([1])), (0, t([2])), ("0", t([3])), (None, t([4]))])
    tree = {
        "training": start(tx=ADAFACTOR, dropout=0.5),
        "stacked": (stacked, nnx.Optimizer(stacked, ADAFACTOR, wrt=nnx.Param)),
        "odd": odd,
        "host": [np.arange(3), (), np.float64(0.1), None],
    }
    plain = reloaded(path, tree)
    again = na.load(path, like=plain)
    assert jax.tree.structure(again) == jax.tree.structure(plain)
    assert bits(again) == bits(plain)
    assert bits(again["odd"]) == bits(odd)


def test_64_bits_are_never_narrowed(path):
    with jax.enable_x64():
        tree = {"x": t([0.1], dtype=np.float64)}
        assert bits(reloaded(path, tree)) == bits(tree)
    with pytest.raises(ValueError, match="x: it is float64, which needs jax_enable_x64"):
        na.load(path)


def test_version_1_always_loads():
    tree = na.load(ROOT / "tests/data/version1.safetensors")
    expected = {
        "weight": t([[1, 2, 3], [4, 5, 6]], "out in", jnp.bfloat16),
        "bytes": jax.device_put(np.array([0.5, -2]).astype(jnp.float8_e4m3fn)),
        "host": np.array([2**40]),
        "key": jax.random.key(7),
        "weak": jnp.asarray(0.5),
        "tied": {"first": t([1.0, 2.0]), "second": t([1.0, 2.0])},
    }
    assert tree.pop("a/b") == {3: [None, True, 7, 0.1, 1j, "text"]}
    assert jax.tree.structure(tree) == jax.tree.structure(expected)
    assert bits(tree) == bits(expected)


# Aligning with like.


def test_a_square_matrix_is_transposed_by_name(path):
    saved = rand(**{"in": 3, "out": 3})
    loaded = reloaded(path, saved, na.zeros({"out": 3, "in": 3}))
    assert loaded.names == ("out", "in")
    np.testing.assert_array_equal(loaded.array, saved.array.T)
    assert not loaded.array.committed


def test_stacked_layers_keep_their_leading_axes(path):
    saved = rand(layer=2, a=2, b=2)
    like = Pair(saved.permute("layer", "b", "a").untag("layer"))
    loaded = reloaded(path, Pair(saved.untag("layer")), jax.tree.map(jnp.zeros_like, like))
    assert bits(loaded) == bits(like)
    assert na.load(path)["first"].tag("layer").to_list() == saved.to_list()


@pytest.mark.parametrize("stack", [{}, {"layer": 2}])
def test_factored_moments_refuse_another_axis_order(path, stack):
    def optimizer(**shape):
        model = Pair(rand(**stack, **shape).untag(*stack))
        return nnx.Optimizer(model, ADAFACTOR, wrt=nnx.Param)

    with pytest.raises(na.AxisError, match="v_row/first: .*cannot change its axis order"):
        reloaded(path, optimizer(a=4, b=4), optimizer(b=4, a=4))


def test_ties(path):
    tied, untied = Pair(t([1.0])), Pair(t([2.0]), t([3.0]))
    loaded = reloaded(path, tied, nnx.eval_shape(lambda: Pair(t([0.0]))))
    assert loaded.first is loaded.second
    assert list(safetensors.numpy.load_file(path)) == ["first"]
    loaded = na.load(path, untied)
    assert loaded.first is not loaded.second
    assert bits(loaded) == bits(tied)
    assert untied.first.tensor.item() == 2
    with pytest.raises(ValueError, match="first: tied to second in like, but not in the file"):
        reloaded(path, untied, tied)


def test_stock_flax_modules_and_states(path):
    def make(seed):
        layers = nnx.Sequential(nnx.Linear(2, 3, use_bias=False, rngs=nnx.Rngs(seed)))
        layers.extra = nnx.Variable({"a": t([seed]), "b": None})
        return layers

    assert bits(reloaded(path, make(0), make(1))) == bits(make(0))
    assert bits(reloaded(path, nnx.state(make(0)), make(1))) == bits(make(0))


def test_one_error_lists_every_mismatch(path):
    x = rand(embed=2)
    saved = dict(name=x, extent=x, dtype=x, bare=x, none=x, extra=x, fine=x)
    like = dict(name=rand(embd=2), extent=rand(embed=3), dtype=x.astype(int), bare=x.array)
    with pytest.raises(na.AxisError) as error:
        reloaded(path, saved, dict(like, none=None, new=x, fine=x))
    has = "the file has float32 (embed=2) and like has"
    assert str(error.value).split("\n  ") == [
        f"load cannot fit {str(path)!r} to like:",
        f"bare: {has} float32 (2,) without names.",
        f"dtype: {has} int32 (embed=2). Load it in the saved dtype, then convert it.",
        f"extent: {has} float32 (embed=3).",
        f"name: {has} float32 (embd=2). Did you mean 'embed' for 'embd'?",
        "new: missing from the file.",
        f"none: {has} None.",
        "extra: in the file, but not in like.",
    ]


def test_strict_false_forgives_only_absence(path):
    like = {"kept": t([1]), "shared": t([2])}
    loaded = reloaded(path, {"shared": t([3]), "extra": 0}, like, strict=False)
    assert bits(loaded) == bits({"kept": t([1]), "shared": t([3])})
    with pytest.raises(ValueError, match="kept: missing from the file, and like has no value"):
        na.load(path, jax.eval_shape(lambda: like), strict=False)
    with pytest.raises(na.AxisError, match="shared: the file has"):
        na.load(path, {"shared": t([1, 2])}, strict=False)
    with pytest.raises(ValueError, match="no leaf in common"):
        na.load(path, {"model": like}, strict=False)


@pytest.mark.parametrize("tx", [optax.adamw(1e-2), ADAFACTOR], ids=["adamw", "adafactor"])
def test_a_resumed_run_is_bit_identical(path, tx):
    x = batch()
    halfway, _ = train(start(0, tx, dropout=0.5), x)
    na.save(path, halfway)
    end, losses = train(halfway, x)
    resumed, resumed_losses = train(na.load(path, nnx.eval_shape(lambda: start(1, tx, 0.5))), x)
    assert resumed_losses == losses
    assert bits(resumed) == bits(end)
    assert resumed[0].rngs.default.count[...] == 6


# Bad input and bad luck.


def test_what_cannot_be_saved(path):
    deleted = jnp.ones(2)
    deleted.delete()
    for value, error, message in [
        (object(), TypeError, "object at x"),
        (np.array(["a"]), TypeError, "ndarray of <U1 at x"),
        (jax.ShapeDtypeStruct((), int), TypeError, "without values at x"),
        (deleted, ValueError, "deleted array at x"),
    ]:
        with pytest.raises(error, match=message):
            na.save(path, {"x": value})
    with pytest.raises(TypeError, match="outside of jit"):
        jax.jit(lambda x: na.save(path, x))(1.0)
    with pytest.raises(TypeError, match="path as its first argument"):
        na.save({"x": 1}, path)
    assert not list(path.parent.iterdir())


def test_what_could_not_be_loaded_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(checkpoint_index, "MAX_DEPTH", 3)
    monkeypatch.setattr(checkpoint_index, "MAX_GAPS", 2)
    assert reloaded(path, [(), (), [[1]]]) == [None, None, [[1]]]
    for tree, cause in [
        ([[[[1]]]], "3 deep"),
        ([(), (), [(), 1]], "2 positions without a leaf"),
        (OrderedDict([(None, 1), ("<None>", [2])]), "overlaps"),
    ]:
        with pytest.raises(ValueError, match=f"load could not read back.*{cause}"):
            na.save(path, tree)
    assert na.load(path) == [None, None, [[1]]]


def test_a_dtype_that_no_device_holds_is_named(path):
    variable = nn.Param(t([1.0]))
    na.save(path, jax.tree.map(lambda array: np.asarray(array, np.longdouble), variable))
    with pytest.raises(ValueError, match="(?s)state.safetensors.*it is float"):
        na.load(path)


def entry(**fields):
    return json.dumps([dict(paths=[["x"]], kind="jax", dtype="float32", shape=[2]) | fields])


@pytest.mark.parametrize(
    ("version", "index", "cause"),
    [
        (None, None, "na.save did not write.*load_torch_state_dict"),
        ("2", "?", "version 2, is newer.*Upgrade"),
        ("one", entry(), "damaged"),
        ("1", "[{", "damaged"),
        ("1", entry(kind="other"), "damaged"),
        ("1", entry(paths=[["y"]]), "damaged.*y is absent"),
        ("1", entry(shape=[3]), "damaged.*has the shape"),
        ("9" * 5000, entry(), "damaged"),
        ("1", "[" * 100_000, "damaged"),
        ("1", "[]", "damaged.*leaves out the array x"),
        ("1", entry(dtype="int32"), "damaged.*has the dtype float32"),
        ("1", entry(dtype="(9999999999,)f4"), "damaged.*has the dtype"),
        ("1", entry(names=["a", "b"]), "damaged.*more names than axes"),
        ("1", entry(kind="key", dtype="key<fry>", value="dice"), "generator 'dice'"),
        ("1", entry(paths=[["x"], ["y", [30_000_000]]]), "damaged.*1,000,000 positions"),
        ("1", entry(paths=[["x"], ["y", [-1]]]), "damaged.*no valid path"),
        ("1", entry(paths=[["x"], ["y"] * 1001]), "damaged.*1000 deep"),
        ("1", entry(paths=[["x"], ["x"]]), "damaged.*x overlaps"),
        ("1", entry(paths=[["x"], ["x", "y"]]), "damaged.*x/y overlaps"),
        ("1", entry(paths=[["x"], []]), "damaged.*overlaps"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_foreign_newer_and_damaged_files(path, version, index, cause):
    metadata = version and {"named_axis.version": version, "named_axis.index": index}
    safetensors.numpy.save_file({"x": np.zeros(2, np.float32)}, path, metadata)
    with pytest.raises(ValueError, match=f"load cannot read '.*state.safetensors': .*{cause}"):
        na.load(path)


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 64
    path.write_bytes(data)


@pytest.mark.parametrize(
    "leaf",
    [
        lambda: na.ones({"i": 4}),
        lambda: jax.random.key(1),
        lambda: jnp.ones(3, jnp.float8_e4m3fn),
        lambda: np.float64(1),
        lambda: np.ones(2**19 + 1, np.float32),
    ],
)
def test_a_flipped_bit_names_its_array(path, leaf):
    tree = {"w": leaf(), "step": 7, "empty": np.zeros(0)}
    assert bits(reloaded(path, tree)["w"]) == bits(tree["w"])
    first = 8 + int.from_bytes(path.read_bytes()[:8], "little")
    for offset in (first, (first + path.stat().st_size) // 2, -1):
        flip(path, offset)
        for like in (None, tree):
            with pytest.raises(ValueError, match="state.safetensors': the array w is damaged"):
                na.load(path, like)
        assert na.load(path, {"step": 0}, strict=False) == {"step": 7}
        flip(path, offset)


def test_the_checksums_are_those_of_the_format(path):
    na.save(path, {"b": np.frombuffer(b"123456789", np.uint8), "a": np.zeros(2**20 + 1, np.uint8)})
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["named_axis.crc32"] == "a738ea1c,d202ef8d cbf43926"


def test_a_truncated_file(path):
    na.save(path, rand(i=8))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="state.safetensors': it is truncated"):
        na.load(path)


# Past its size limit, a write kills the process with SIGXFSZ, or fails if that is ignored.
LIMITED_SAVE = """
import resource, signal, sys
import numpy as np
import named_axis as na

signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
try:
    na.save(sys.argv[1], np.ones(2**20))
except OSError as error:
    print(error.errno, error)
"""


def test_a_kill_while_writing_leaves_the_previous_file(path):
    na.save(path, "previous")
    result = python("-B", "-c", LIMITED_SAVE, path, "SIG_DFL", check=False)
    assert result.returncode == -signal.SIGXFSZ
    assert list(path.parent.glob(".state.safetensors.*.tmp/*"))
    assert na.load(path) == "previous"
    assert reloaded(path, "next") == "next"


def test_a_full_disk_leaves_the_previous_file_and_nothing_else(path):
    na.save(path, "previous")
    printed = python("-B", "-c", LIMITED_SAVE, path, "SIG_IGN").stdout
    assert printed.startswith(f"{errno.EFBIG} ")
    assert f"save could not write {str(path)!r}" in printed
    assert na.load(path) == "previous"
    assert list(path.parent.iterdir()) == [path]

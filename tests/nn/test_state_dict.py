"""Loading PyTorch's weights: the sources, the options, and what goes wrong."""

import json
import pickle
import sys
import tracemalloc
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file

import named_axis as na
from named_axis import nn
from named_axis.storage.host_arrays import aligned_empty
from named_axis.testing import assert_close
from tests.helpers import close, python, rand


class Model(nnx.Module):
    def __init__(self, seed):
        self.fc = nn.Linear({"c": 3}, {"head": 2, "dim": 2}, rngs=nnx.Rngs(seed))
        self.norm = nn.BatchNorm({"c": 3})


@pytest.fixture
def state():
    return nn.torch_state_dict(Model(1))


def loaded(source, **options):
    model = Model(0)
    nn.load_torch_state_dict(model, source, **options)
    return nn.torch_state_dict(model)


def write_shards(folder, state):
    where = {key: f"part-{i % 2}.safetensors" for i, key in enumerate(state)}
    for name in set(where.values()):
        save_file({key: state[key] for key in state if where[key] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))


def test_a_flat_dimension_splits_in_the_declared_order(state):
    model, weight = Model(0), np.arange(12.0).reshape(4, 3)
    nn.load_torch_state_dict(model, state | {"fc.weight": weight})
    close(model.fc.weight.tensor, weight.reshape(2, 2, 3), "head dim c")


def test_shards_load_without_importing_torch(tmp_path, state):
    write_shards(tmp_path, state)
    assert_close(loaded(tmp_path), state)
    python(
        "-c",
        "import sys; from tests.nn.test_state_dict import loaded\n"
        f"loaded({str(tmp_path)!r}); assert 'torch' not in sys.modules",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_from_another_editor_loads(tmp_path, state, encoding):
    write_shards(tmp_path, state)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2), encoding, newline="\r\n")
    assert_close(loaded(index), state)


def test_of_two_sets_of_weights_it_takes_those_that_transformers_does(tmp_path, state):
    stale = nn.torch_state_dict(Model(2))
    write_shards(tmp_path, stale)
    save_file(state, tmp_path / "model.safetensors")
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"transformers_weights": "model.safetensors.index.json"}))
    assert_close(loaded(tmp_path), stale)
    config.write_text(json.dumps({"model_type": "gpt2"}))
    assert_close(loaded(tmp_path), state)
    (tmp_path / "part-0.safetensors").unlink()
    assert_close(loaded(tmp_path), state)


@pytest.mark.parametrize("text", ["[" * 100_000, "[]", '{"weight_map": {"a": 1}}'], ids=len)
def test_a_damaged_index_is_named(tmp_path, text):
    (tmp_path / "model.safetensors.index.json").write_text(text)
    with pytest.raises(ValueError, match="index.json': it is not JSON with"):
        loaded(tmp_path)


def test_a_missing_shard_is_named(tmp_path, state):
    write_shards(tmp_path, state)
    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="part-1"):
        loaded(tmp_path)


def test_rename_transpose_and_ignore(state):
    source = {f"module.{key.replace('fc', 'c_fc')}": value for key, value in state.items()}
    source |= {"module.c_fc.weight": state["fc.weight"].T, "module.mask": np.ones(2)}
    options = dict(rename={"module.": "", "c_fc": "fc"}, transpose="*fc.weight", ignore=["*mask"])
    assert_close(loaded(source, **options), state)


def test_one_error_lists_everything_and_the_model_is_untouched(state):
    model = Model(0)
    source = state | {"fc.weight": state["fc.weight"].T, "extra": np.ones(1)}
    del source["norm.bias"]
    with pytest.raises(ValueError, match=r"(?s)fc.weight.*\(3, 4\).*norm.bias: missing.*extra"):
        nn.load_torch_state_dict(model, source)
    assert_close(nn.torch_state_dict(model), nn.torch_state_dict(Model(0)))


@pytest.mark.parametrize("strict", [True, False])
def test_a_prefix_is_suggested(state, strict):
    with pytest.raises(ValueError, match="rename={'net.': ''}"):
        loaded({f"net.{key}": value for key, value in state.items()}, strict=strict)


def test_a_lenient_load_reports_what_it_passed_over(state):
    model, source = Model(0), {"fc.bias": state["fc.bias"], "extra": np.ones(1)}
    missing, unexpected = nn.load_torch_state_dict(model, source, strict=False)
    assert "fc.weight" in missing
    assert unexpected == ["extra"]
    close(model.fc.bias.tensor, state["fc.bias"].reshape(2, 2))


def test_a_weight_tied_in_the_model_needs_one_key_and_no_conflict():
    first, second = nn.PReLU(), nn.PReLU()
    second.weight = first.weight
    model = nnx.Sequential(first, second)
    nn.load_torch_state_dict(model, {"1.weight": np.float32([2])})
    assert first.weight.tensor.item() == 2
    with pytest.raises(ValueError, match="tied"):
        nn.load_torch_state_dict(model, {"0.weight": np.float32([1]), "1.weight": np.float32([2])})


def test_a_file_from_torch_save_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "model.pt").write_bytes(pickle.dumps({}, 2))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="model.pt.*pip install 'torch>=2.10'"):
        loaded(tmp_path)
    for version in ("2.5.1", "2.9.1+cpu", "2.10.0a0+git1", "2.10.0.dev20251101"):
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=version))
        with pytest.raises(ImportError, match="can run code.*pip install 'torch>=2.10'"):
            loaded(tmp_path)


def test_a_safetensors_file_needs_no_torch_under_any_name(tmp_path, monkeypatch, state):
    save_file(state, tmp_path / "pytorch_model.bin")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_close(loaded(tmp_path), state)


def test_a_model_from_eval_shape_is_ready_to_train():
    def make():
        return nnx.Sequential(nn.BatchNorm({"c": 3}), nn.Dropout(rngs=nnx.Rngs(0)))

    model, state = nnx.eval_shape(make), nn.torch_state_dict(make())
    del state["0.num_batches_tracked"]
    nn.load_torch_state_dict(model, state)
    assert (nnx.jit(lambda model: model(rand(n=9, c=3)))(model) == 0).any()
    assert model.layers[0].num_batches_tracked.tensor.item() == 1


def stack(make=lambda rngs: nn.Linear({"c": 2}, {"c": 2}, bias=False, rngs=rngs)):
    return nnx.vmap(lambda key: make(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 2))


class Holder(nnx.Module):
    def __init__(self, **children):
        for name, child in children.items():
            setattr(self, name, child)


def test_a_module_that_holds_stacks_is_not_one():
    blocks = stack(lambda _: Holder(a=nn.PReLU(), b=nn.PReLU()))
    head = nn.Named(nnx.Linear(2, 2, use_bias=False, rngs=nnx.Rngs(0)), "c", "c")
    model = Holder(inner=Holder(first=stack(), drop=nn.Dropout()), blocks=blocks, head=head)
    assert set(nn.torch_state_dict(model)) == {
        "head.module.kernel",
        *(f"inner.first.{i}.weight" for i in "01"),
        *(f"blocks.{i}.{name}.weight" for i in "01" for name in "ab"),
    }


def test_a_sequence_of_stacks_has_to_be_declared():
    model = nnx.Sequential(stack(), stack())
    source = {f"{i}.{j}.weight": np.full((2, 2), 10.0 * i + j) for i in (0, 1) for j in (0, 1)}
    with pytest.raises(ValueError, match="stacks='' for the first, or '\\*'"):
        nn.load_torch_state_dict(model, source)
    nn.load_torch_state_dict(model, source, stacks="*")
    assert model.layers[1].weight[:, 0, 0].tolist() == [10, 11]


def test_a_load_that_would_leave_no_values_or_infinities_is_refused():
    model = nnx.eval_shape(lambda: Holder(table=na.ones({"c": 2}), act=nn.PReLU()))
    with pytest.raises(ValueError, match="table: it has no values"):
        nn.load_torch_state_dict(model, {"act.weight": np.ones(1)})
    with pytest.raises(ValueError, match="too large for the model's float16"):
        nn.load_torch_state_dict(nn.PReLU(param_dtype="float16"), {"weight": np.float32([1e6])})


@pytest.mark.parametrize(
    ("source", "target", "fits", "too_large"),
    [
        ("int64", "int32", [-(2**31), 2**31 - 1], [2**32 + 1, -(2**31) - 1]),
        ("uint64", "int32", [0, 2**31 - 1], [2**63, 2**31]),
        ("uint32", "int32", [0, 2**31 - 1], [2**31]),
        ("int32", "uint32", [0, 2**31 - 1], [-1]),
        (">i4", "uint8", [0, 255], [256, -1]),
        ("int8", "int4", [-8, 7], [8]),
        ("uint8", "bool", [0, 1], [2]),
        ("int64", "int64", [-1, 1], [2**40]),  # A NumPy array, which a device holds in 32 bits.
        ("int32", "float16", [-2048, 65504], [70_000]),
        ("float32", "float8_e4m3fn", [-448, 448], [1000]),
        ("float64", "float32", [-np.inf, 0.5], [1e300]),
        (">c16", "complex64", [1j, 2], [1e300j]),
    ],
)
def test_a_value_that_does_not_fit_is_refused(source, target, fits, too_large):
    model = Holder(a=nnx.Variable(np.zeros(2, target)), b=nnx.Variable(np.zeros(2, target)))
    good = np.array(fits, source)
    for value in too_large:
        with pytest.raises(ValueError, match=r"b: the source has .*(do not fit|too large)"):
            nn.load_torch_state_dict(model, {"a": good, "b": np.array([0, value], source)})
        assert model.a.get_value().tolist() == [0, 0]
    nn.load_torch_state_dict(model, {"a": good, "b": good})
    assert model.b.get_value().tolist() == fits


@pytest.mark.parametrize(("count", "expected"), [(7.0, 7), ([7.0], 7), (7.5, 7), (np.inf, 0)])
def test_a_counter_may_be_a_float(state, count, expected):
    key = "norm.num_batches_tracked"
    assert loaded(state | {key: np.float16(count)})[key] == expected


def test_other_integers_may_be_floats_that_are_whole():
    model = Holder(a=nn.Buffer(na.arange("i", 2)))
    nn.load_torch_state_dict(model, {"a": np.array([4, 5], jnp.bfloat16)})
    for value in (0.5, np.nan, np.inf, 2.0**31):
        with pytest.raises(ValueError, match="a: the source has"):
            nn.load_torch_state_dict(model, {"a": np.float32([0, value])})
    assert model.a.tensor.to_list() == [4, 5]


def test_the_byte_order_changes_no_value(state):
    swapped = {key: x.astype(x.dtype.newbyteorder()) for key, x in state.items()}
    assert_close(loaded(swapped), state)
    model = Holder(a=nnx.Variable(np.array([1, 2], ">f4")))
    assert nn.torch_state_dict(model)["a"].tobytes() == np.float32([1, 2]).tobytes()
    nn.load_torch_state_dict(model, {"a": [3, 4]})
    assert model.a.get_value().tolist() == [3, 4]


def test_a_mask_is_never_dropped(state):
    masked = np.ma.masked_greater(state["fc.weight"], 0)
    for value in (masked, list(masked)):
        with pytest.raises(ValueError, match=r"masked array at 'fc.weight'.*\.filled"):
            loaded(state | {"fc.weight": value})
    with pytest.raises(ValueError, match="masked array at a"):
        nn.torch_state_dict(Holder(a=nnx.Variable(masked)))


def test_the_model_shares_no_memory_with_a_mapping():
    weight = aligned_empty((4096,), np.dtype("float32"))
    weight[:] = 1
    model = Holder(a=nnx.Variable(jnp.zeros(4096)))
    nn.load_torch_state_dict(model, {"a": weight})
    weight[:] = 2
    assert model.a.get_value()[0] == 1


def peak_bytes(f):
    """The most that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_what_is_left_out_is_never_read(tmp_path):
    small = np.array([0.5]).astype(jnp.float8_e4m3fn)
    save_file({"weight": small, "big": np.zeros(2**21), "packed": np.uint8([0])}, tmp_path / "m")
    whole = (tmp_path / "m").read_bytes()
    (tmp_path / "m").write_bytes(whole.replace(b'"U8","shape":[1]', b'"F4","shape":[2]'))
    layer = nn.PReLU()
    for options in (dict(ignore=["big", "packed"]), dict(strict=False)):
        load = partial(nn.load_torch_state_dict, layer, tmp_path / "m", **options)
        assert peak_bytes(load) < 2**21
        assert layer.weight.tensor.item() == 0.5
    with pytest.raises(ValueError, match="m': 'packed' is F4"):
        nn.load_torch_state_dict(Holder(packed=nnx.Variable(jnp.ones(2))), tmp_path / "m")


PEAK = """
import resource, sys
import jax.numpy as jnp
from flax import nnx
import named_axis as na
from named_axis import nn

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

model = nnx.eval_shape(lambda: nnx.Dict(a=nnx.Variable(jnp.zeros(2**25))))
jnp.ones(1).block_until_ready()
before = peak()
nn.load_torch_state_dict(model, "theirs")
model["a"].get_value().block_until_ready()
between = peak()
ours = na.load("ours", model)
ours["a"].get_value().block_until_ready()
print((between - before) / 2**27, (peak() - between) / 2**27)
"""


def test_a_load_holds_one_copy_of_the_file(tmp_path):
    array = np.ones(2**25, np.float32)
    save_file({"a": array}, tmp_path / "theirs")
    na.save(tmp_path / "ours", {"a": array})
    # A child's peak starts at its parent's, so a small process goes between.
    relay = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
    printed = python("-c", relay, "-c", PEAK, cwd=tmp_path, JAX_PLATFORMS="cpu").stdout
    assert [float(ratio) for ratio in printed.split()] == pytest.approx([1, 1], abs=0.2)


def test_a_checkpoint_of_ours_is_sent_to_load(tmp_path):
    na.save(tmp_path / "m.safetensors", nn.PReLU())
    with pytest.raises(ValueError, match="Use na.load"):
        nn.load_torch_state_dict(nn.PReLU(), tmp_path)

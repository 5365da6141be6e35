"""Files that ``torch.save`` wrote, and gradients under PyTorch's keys."""

import argparse
import collections
import json
import os
import pickle
import warnings
import zipfile

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from safetensors.numpy import load_file

import named_axis as na
from named_axis import nn

FORMATS = pytest.mark.parametrize("zipped", [True, False])


def reference(seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3)
    layers[2].weight = layers[0].weight
    layers[0].weight.data = torch.randn(3, 6)[:, 1::2].T
    layers[1].running_mean.normal_()
    return torch.nn.Sequential(*layers)


@pytest.fixture
def model():
    first, last = (nn.Linear({"c": 3}, {"c": 3}, rngs=nnx.Rngs(0)) for _ in range(2))
    last.weight = first.weight
    return nnx.Sequential(first, nn.BatchNorm({"c": 3}), last)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pt"


def save(contents, path, zipped=True, **options):
    torch.save(contents, path, _use_new_zipfile_serialization=zipped, **options)


def assert_loads(model, source, theirs, **options):
    assert nn.load_torch_state_dict(model, source, **options) == ([], [])
    loaded = nn.torch_state_dict(model)
    for key, value in theirs.state_dict().items():
        np.testing.assert_array_equal(loaded[key], value.float())


def assert_refused(model, source, cause, error=ValueError, **options):
    before = nn.torch_state_dict(model)
    with pytest.raises(error, match=cause) as raised:
        nn.load_torch_state_dict(model, source, **options)
    assert "weights_only" not in str(raised.value)
    np.testing.assert_equal(nn.torch_state_dict(model), before)


@FORMATS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tied_and_strided_weights_from_a_gpu(model, path, monkeypatch, zipped, dtype):
    theirs = reference().to(dtype)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        save(theirs.state_dict(keep_vars=True), path, zipped)
    assert b"cuda:3" in path.read_bytes()
    assert_loads(model, path, theirs)
    path.write_bytes(b"")  # The model has let go of the file's memory.
    np.testing.assert_array_equal(model.layers[0].bias[...], theirs[0].bias.detach().float())


@pytest.mark.parametrize("name", ["a.pth", "a.bin", "a.ckpt", "a.pth.tar"])
def test_a_folder_with_one_file_or_several(model, tmp_path, name):
    save(reference().state_dict(), tmp_path / name)
    assert_loads(model, tmp_path, reference())
    save(reference(1).state_dict(), tmp_path / "b.pt")
    assert_refused(model, tmp_path, f"'{name}', 'b.pt'.*Name one file")
    assert_loads(model, (tmp_path / "b.pt").rename(tmp_path / "epoch-3"), reference(1))


def test_shards_beside_a_trainers_files(model, tmp_path):
    state = reference().state_dict()
    where = {key: f"pytorch_model-{i % 2}.bin" for i, key in enumerate(state)}
    for name in set(where.values()):
        save({key: state[key] for key in state if where[key] == name}, tmp_path / name)
    save({}, tmp_path / "optimizer.pt")
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": where}), "utf-8-sig")
    assert_loads(model, tmp_path, reference())
    (tmp_path / "pytorch_model-1.bin").unlink()
    assert_refused(model, index, "pytorch_model-1.bin", FileNotFoundError)


@FORMATS
@pytest.mark.parametrize("name", ["state_dict", "model", "net"])
def test_a_training_checkpoint(model, path, zipped, name):
    theirs = reference()
    moments = {"0.weight": {"exp_avg": torch.ones(3, 3)}}
    checkpoint = {
        name: {f"_orig_mod.module.{key}": value for key, value in theirs.state_dict().items()},
        "optimizer": {"state": moments, "param_groups": [{"lr": 0.1}]},
        "epoch": 3,
        "loss": torch.tensor(0.5),
        "best": np.float64(0.9),
        "rng": {"torch": torch.get_rng_state(), "numpy": np.random.RandomState(0).get_state()},
        "args": argparse.Namespace(lr=0.1, out=path),
        "history": collections.defaultdict(list, loss=[1.0]),
        "callbacks": {"best_k_models": {"epoch=3.ckpt": torch.tensor(0.5)}},
        "normalisation": {"mean": torch.ones(3)},
    }
    save(checkpoint, path, zipped)
    allowed = set(torch.serialization.get_safe_globals())
    assert_loads(model, path, theirs)
    assert set(torch.serialization.get_safe_globals()) == allowed
    assert_loads(model, checkpoint, theirs)


def test_several_state_dicts(model, path):
    save({"model": reference().state_dict(), "ema": {"net": reference(1).state_dict()}}, path)
    assert_refused(model, path, r"\['model', 'ema.net'\].*entry='model'")
    assert_refused(model, path, r"no entry 'best'.*\['model', 'ema.net'\]", entry="best")
    assert_loads(model, path, reference(1), entry="ema.net")
    assert nn.torch_state_dict(model, like=path, entry="model").keys() == {
        *reference().state_dict()
    }
    twins = {"model": {"w": torch.ones(2)}, "ema": {"module.w": torch.ones(2)}}
    assert_refused(model, twins, r"\['model', 'ema'\]")
    save((reference().state_dict(), 3), path)
    assert_loads(model, path, reference())


def test_an_archive_without_checksums_or_packed_again(model, path, tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        save(reference().state_dict(), path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_loads(model, path, reference())
    save(reference(1).state_dict(), tmp_path / "plain")
    with zipfile.ZipFile(tmp_path / "plain") as plain, zipfile.ZipFile(path, "w") as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED)
    assert_loads(model, path, reference(1))


@FORMATS
def test_code_is_refused_and_never_run(model, path, tmp_path, monkeypatch, zipped):
    class Creates:
        def __reduce__(self):
            return open, (os.fspath(tmp_path / "created"), "w")

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    save({"model": reference().state_dict(), "extra": Creates()}, path, zipped)
    assert_refused(model, path, "last.pt.*open, which is code")
    for protocol, cause in {0: "neither", 2: "which is code", 5: "pickle_protocol"}.items():
        path.write_bytes(pickle.dumps(Creates(), protocol))
        assert_refused(model, path, cause)
    assert not (tmp_path / "created").exists()
    save(reference(), path, zipped)
    assert_refused(model, path, r"Sequential, which is code.*state_dict\(\)")


def test_other_contents_are_named(model, path):
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(path)
    assert_refused(model, path, "TorchScript program")
    save(torch.ones(2), path)
    assert_refused(model, path, "holds a Tensor, not a state dict")
    save(reference().to("meta").state_dict(), path)
    assert_refused(model, path, "no values at '0.weight'")
    assert_refused(model, {"0.weight": torch.eye(3).to_sparse()}, "to_dense", TypeError)
    save(reference().state_dict(), path)
    assert_refused(model, path.rename(path.with_suffix(".safetensors")), "never unpickled")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")
    assert_refused(model, path, "zip archive that torch.save did not write")
    for contents, cause in {
        b"": "empty",
        b"version https://git-lfs.github.com/spec/v1": "git lfs pull",
        b"<!DOCTYPE html>": "starts with b'<!DOCTYPE",
        pickle.dumps({}, 2): "pickle that torch.save did not write",
    }.items():
        path.write_bytes(contents)
        assert_refused(model, path, cause)


@FORMATS
def test_a_truncated_file(model, path, zipped):
    save(reference().state_dict(), path, zipped)
    whole = path.read_bytes()
    for size in [*range(1, len(whole), 47), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert_refused(model, path, "last.pt.*truncated")


def test_a_changed_value_is_noticed(model, path):
    state = reference().state_dict()
    save(state, path)
    path.write_bytes(path.read_bytes().replace(state["0.bias"].numpy().tobytes(), bytes(12)))
    assert_refused(model, path, "damaged.*CRC")


# Gradients.


class Blocks(nnx.Module):
    def __init__(self, rngs):
        def make(rngs):
            return nn.Linear({"c": 3}, {"c": 3}, rngs=rngs)

        self.blocks = nn.Stack(make, {"layer": 2}, rngs=rngs)
        self.head = nn.Linear({"c": 3}, {"part": 2, "out": 3}, bias=False, rngs=rngs)
        self.head.weight = nn.Param(na.zeros({"c": 3, "out": 3, "part": 2}))

    def __call__(self, x):
        return self.head(self.blocks(x))


def gradients_of(model, x):
    return nnx.grad(lambda model: model(na.Tensor(x.numpy(), ("n", "c"))).sin().sum().scalar())(
        model
    )


def assert_gradients(found, theirs):
    expected = dict(theirs.named_parameters(remove_duplicate=False))
    assert found.keys() == expected.keys()
    for key, weight in expected.items():
        np.testing.assert_allclose(found[key], weight.grad, atol=1e-5)


def test_gradients_are_renamed_and_cut_up(tmp_path):
    torch.manual_seed(0)
    theirs = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3, bias=False) for name in "kv"})
    theirs["h"] = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    x = torch.randn(4, 3)
    sum(theirs[name](theirs["h"](x)).sin().sum() for name in "kv").backward()
    options = dict(rename={"h.*": "blocks.*"}, fuse={"head.weight": ("k.weight", "v.weight")})
    model = Blocks(nnx.Rngs(0))
    nn.load_torch_state_dict(model, theirs.state_dict(), **options)
    grads = gradients_of(model, x)
    for each in (model, nnx.clone(model)):
        assert_gradients(nn.torch_state_dict(each, grads, **options), theirs)
    nn.save_torch_state_dict(tmp_path / "grads", model, grads, **options)
    assert_gradients(load_file(tmp_path / "grads"), theirs)
    np.testing.assert_equal(
        nn.torch_state_dict(model, **options), jax.tree.map(np.asarray, {**theirs.state_dict()})
    )
    with pytest.raises(ValueError, match="from a State alone. Pass the model"):
        nn.torch_state_dict(grads)


def test_gradients_of_tied_weights_leave_out_statistics(model):
    theirs, x = reference(), torch.randn(4, 3)
    nn.load_torch_state_dict(model, theirs.state_dict())
    theirs(x).sin().sum().backward()
    grads = gradients_of(model, x)
    assert_gradients(nn.torch_state_dict(model, grads), theirs)
    with pytest.raises(ValueError, match="layers.0.bias from a State alone"):
        nn.torch_state_dict(grads)
    with pytest.raises(ValueError, match="layers.0.bias, which is no variable of the model"):
        nn.torch_state_dict(nn.PReLU(), grads)


def test_a_state_alone():
    torch.manual_seed(0)
    theirs, x = torch.nn.ModuleDict({"fc": torch.nn.Linear(3, 4)}), torch.randn(4, 3)
    theirs["fc"](x).sin().sum().backward()
    layer = nn.Linear({"c": 3}, {"head": 2, "dim": 2}, rngs=nnx.Rngs(0))
    nn.load_torch_state_dict(layer, theirs["fc"].state_dict())
    grads = gradients_of(layer, x)
    assert_gradients(nn.torch_state_dict(grads, rename={"fc.": ""}), theirs)
    assert_gradients(nn.torch_state_dict(nnx.State({"fc": grads})), theirs)
    with pytest.raises(ValueError, match="weight_g from a State alone"):
        nn.torch_state_dict(nnx.state(nn.WeightNorm(layer)))

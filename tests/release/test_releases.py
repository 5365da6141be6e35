"""What a release stored opens for good. Mend the code, not the folder."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import named_axis as na
from tests.release.stored import arrays, digest, public, script, weights

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("*/model.py"))
DIGESTS = {
    "a2ff0a1": "06f1c961e8737d01b63547e2c9e2f52f1684a118e5677144fa3f5017f8576c82",
    "b1b4e49": "180c78f80c8fee4e7e7979081ed9427d799e8ada59dd746a76c492ef7036d920",
}


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def source(folder):
    return script(folder, "model")


@pytest.fixture(scope="module")
def checkpoint(folder, source):
    model, optimizer = source.build(seed=1)
    return na.load(folder / "checkpoint.safetensors", like={"model": model, "optimizer": optimizer})


@pytest.fixture(params=[pytest.param("checkpoint", marks=pytest.mark.slow), "pickle"])
def model(request, folder):
    if request.param == "pickle":
        return unpickle(folder, "model")
    return nnx.clone(request.getfixturevalue("checkpoint")["model"])


def unpickle(folder, name):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


def assert_as_released(folder, title, tree):
    with np.load(folder / "results.npz") as results:
        expected = {key: results[key] for key in results if key.startswith(f"{title}: ")}
    actual = arrays(title, tree)
    assert expected
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(actual[key], array, 1e-5, 1e-5, err_msg=key, strict=True)


def test_the_frozen_files_are_untouched():
    assert {folder.name: digest(folder) for folder in FOLDERS} == DIGESTS


def test_completion_offers_only_what_is_public():
    assert {*na.__all__, "losses", "nn", "testing"} <= set(dir(na))
    for name in set(dir(na)) - {*na.__all__, "__version__"}:
        namespace = getattr(na, name)
        assert inspect.ismodule(namespace), name
        assert hasattr(namespace, "__all__"), name
        assert not name.startswith("_")


@pytest.mark.slow
def test_a_seed_gives_the_same_weights(folder, source):
    model, _ = source.build(seed=0)
    assert_as_released(folder, "initial", weights(model))


def test_a_stored_model_has_its_weights(folder, model):
    assert_as_released(folder, "saved", weights(model))


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
def test_a_stored_model_gives_its_outputs(folder, source, model, training, jit):
    outputs = source.jitted_outputs if jit else source.outputs
    assert_as_released(folder, f"outputs, {training=}", outputs(model, training))
    assert_as_released(folder, f"weights, {training=}", weights(model))


@pytest.mark.slow
def test_training_resumes(folder, source, model, checkpoint):
    source.step(model, nnx.clone(checkpoint["optimizer"]))
    assert_as_released(folder, "resumed", weights(model))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(HERE.glob("*/sharded")), ids=lambda path: path.parent.name)
def test_a_sharded_checkpoint_resumes_training(path):
    source = script(path.parent, "model")
    model, optimizer = source.build(seed=1)
    state = na.load_sharded(path, like={"model": model, "optimizer": optimizer})
    assert_as_released(path.parent, "saved", weights(state["model"]))
    source.step(state["model"], state["optimizer"])
    assert_as_released(path.parent, "resumed", weights(state["model"]))


def test_a_stored_network_runs(folder, source):
    source.check_network(na.Network.load(folder / "network.safetensors"))


def test_pickled_values_open(folder, source):
    source.check_values(unpickle(folder, "values"))


def test_pickled_functions_and_classes_are_the_public_ones(folder):
    current = public()
    for path, value in unpickle(folder, "references").items():
        assert value is current[path], path

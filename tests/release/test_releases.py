"""What was written against a release, or by it, keeps working. Mend the code, not the folder."""

import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import named_axis as na
from tests.release import signatures
from tests.release.stored import arrays, digests, script, weights

HERE = Path(__file__).parent
FOLDERS = sorted(path.parent for path in HERE.glob("*/signatures.json"))
DIGESTS = {
    "b1b4e49": {
        "checkpoint.safetensors": (
            "2f5f2046ece90534b96f8e9d118d9414d9b27bb8667609716ec203940dc733c8"
        ),
        "model.pickle": "193b79e4f28cc84291d255b9c7cd50c79f8ae6d5e4bdafaa64b3ebe480a41893",
        "model.py": "59ae8b9667aaf524123571f8690f34dc83a49755cc6c16448ab64a68ad6b70fa",
        "network.safetensors": "e830787cf5466bce8f0cc866c080f2ae8659933f5055f095fd9a8f0e243e1d29",
        "programs.py": "c3f733996490a496ff4e854986cdc394aa852b4cf62573dd214fad3c36abda9a",
        "references.pickle": "45ef4f136a7e360aab8c041277b6d79c10f56d7349ae781c0ebed2f16cb5635a",
        "results.npz": "9275485bf80f059d2609f157269a28d436a07391e19e900e6e8eb3b4ac13df00",
        "signatures.json": "a090c0dff5d1b89dfbaa19f8ada910349b02d20b55231bc1621942eef8d6fc9e",
        "values.pickle": "6c7c90a7d9b8353a7a08186764992517989f08f4d6d6e29fa0159407a7f992c8",
    }
}
PROGRAMS = {
    f"{folder.name}-{program.__name__}": program
    for folder in FOLDERS
    for program in script(folder, "programs").PROGRAMS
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


@pytest.fixture(params=["checkpoint", "pickle"])
def model(request, folder, checkpoint):
    if request.param == "pickle":
        return unpickle(folder, "model")
    return nnx.clone(checkpoint["model"])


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
    assert {folder.name: digests(folder) for folder in FOLDERS} == DIGESTS


def test_released_calls_are_accepted(folder):
    frozen = json.loads((folder / "signatures.json").read_text(encoding="utf-8"))
    assert signatures.breaks(frozen, signatures.roots()) == []


def test_released_names_are_exported(folder):
    frozen = json.loads((folder / "signatures.json").read_text(encoding="utf-8"))
    names = {path for path in frozen if path.rsplit(".", 1)[0] in signatures.MODULES}
    assert names <= set(signatures.public_paths())


def test_completion_offers_only_what_is_public():
    assert {*na.__all__, "losses", "nn", "testing"} <= set(dir(na))
    for name in set(dir(na)) - {*na.__all__, "__version__"}:
        namespace = getattr(na, name)
        assert inspect.ismodule(namespace), name
        assert hasattr(namespace, "__all__"), name
        assert not name.startswith("_")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_released_program_runs(name):
    PROGRAMS[name]()


def test_a_seed_gives_the_same_weights(folder, source):
    model, _ = source.build(seed=0)
    assert_as_released(folder, "initial", weights(model))


def test_a_stored_model_has_its_weights(folder, model):
    assert_as_released(folder, "saved", weights(model))


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
def test_a_stored_model_gives_its_outputs(folder, source, model, training, jit):
    outputs = source.jitted_outputs if jit else source.outputs
    assert_as_released(folder, f"outputs, {training=}", outputs(model, training))
    assert_as_released(folder, f"weights, {training=}", weights(model))


def test_training_resumes(folder, source, model, checkpoint):
    source.step(model, nnx.clone(checkpoint["optimizer"]))
    assert_as_released(folder, "resumed", weights(model))


def test_a_stored_network_runs(folder, source):
    source.check_network(na.Network.load(folder / "network.safetensors"))


def test_pickled_values_open(folder, source):
    source.check_values(unpickle(folder, "values"))


def test_pickled_functions_and_classes_are_the_public_ones(folder):
    start = signatures.roots()
    for path, value in unpickle(folder, "references").items():
        assert value is signatures.lookup(path, start), path

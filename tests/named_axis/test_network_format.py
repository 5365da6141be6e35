"""Saved networks: old files, other versions of JAX, copies, and gradients that cannot be kept."""

import copy
import json
import pickle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax import export

import named_axis as na
from named_axis import nn
from named_axis.recording import bytecode, interface, network_format
from tests.helpers import ROOT, close, python, rand, t
from tests.named_axis.networks import check_doubling, check_noisy, record_doubling, record_noisy

DATA = ROOT / "tests" / "data"


@pytest.fixture(autouse=True)
def _without_the_container_of_jax(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("JAX reads its own container for six months only.")

    monkeypatch.setattr(export, "deserialize", refuse)
    monkeypatch.setattr(export.Exported, "serialize", refuse)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "network"


def reloaded(network, path, **options):
    network.save(path, **options)
    return na.Network.load(path)


def rewrite(path, **changes):
    """Change a saved network, and give it the checksum that goes with the change."""
    contents = na.load(path) | changes
    na.save(path, contents | {"sha256": network_format.checksum(contents)})


# Old files.


@pytest.mark.parametrize("writer", ["jax0.10", "jax0.12"])
@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("version1-noisy", check_noisy),
        ("version1-doubling", check_doubling),
        ("version2-noisy", check_noisy),
    ],
)
def test_a_file_of_any_version_and_any_jax_runs_and_is_saved_again(path, writer, name, check):
    file = DATA / f"network-{name}-{writer}.safetensors"
    if (name, writer) == ("version1-noisy", "jax0.12") and jax.__version_info__ < (0, 11):
        # Version 1 holds StableHLO as new as its writer's.
        with pytest.raises(ValueError, match="saved by JAX 0.12.*JAX 0.10.* cannot read"):
            na.Network.load(file)
        return
    network = na.Network.load(file)
    check(network)
    again = reloaded(network, path)
    assert na.load(path)["named_axis.network"] == 2
    assert again._program == network._program
    assert again.describe() == network.describe()


def test_the_network_of_the_release_opens():
    network = na.Network.load(ROOT / "tests/release/b1b4e49/network.safetensors")
    assert network._program.gradient is not None


def test_what_is_saved_is_bytecode_that_every_supported_jax_reads(path):
    check_noisy(reloaded(record_noisy(), path, platforms=("cuda", "cpu")))
    contents = na.load(path)
    for key in ("program", "gradient"):
        assert b"StableHLO_v1.17.0" in contents[key].tobytes()[:32]
    assert b".py" not in path.read_bytes()


def test_an_op_that_the_target_version_lacks_is_saved_at_a_newer_one(path, monkeypatch):
    monkeypatch.setattr(bytecode, "TARGET_VERSION", "0.9.0")
    network = reloaded(na.record(lambda x: x.astype(jnp.float8_e3m4), 1.5), path, gradient=False)
    assert network.run().output.item() == 1.5
    assert b"StableHLO_v0.9.0" not in path.read_bytes()


def test_a_program_from_a_newer_jax_says_so(path):
    na.record(na.relu, t([1.0])).save(path)
    contents = na.load(path)
    signature = json.loads(contents["signature"]) | {"jax_version": "9.0.0"}
    newer = contents["program"].tobytes().replace(b"tensor_v1", b"tensor_v9")
    newer = newer.replace(b"func_v1", b"func_v9")
    convention = signature | {"program": signature["program"] | {"calling_convention": 99}}
    for program, described in [(newer, signature), (contents["program"].tobytes(), convention)]:
        rewrite(path, program=np.frombuffer(program, np.uint8), signature=json.dumps(described))
        with pytest.raises(ValueError, match="network': it was saved by JAX 9.0.0, and JAX"):
            na.Network.load(path)


def test_an_interface_that_disagrees_with_the_bytecode_is_refused(path):
    na.record(na.relu, t([1.0, 2.0, 3.0])).save(path)
    other = na.load(path)
    na.record(na.relu, t([1.0, 2.0])).save(path)
    rewrite(path, gradient=other["gradient"])
    with pytest.raises(ValueError, match="network': it is damaged .*tensor<3xf32>"):
        na.Network.load(path)


def test_what_could_not_be_loaded_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(interface, "MAX_DEPTH", 2)
    assert reloaded(na.record(lambda x: [[x]], 1), path).run().output == [[1]]
    with pytest.raises(ValueError, match="could not be read back.*2 deep"):
        na.record(lambda x: [[[x]]], 2).save(path)
    assert na.Network.load(path).run().output == [[1]]


def test_a_weakly_typed_output_stays_so(path):
    outputs = reloaded(na.record(lambda n: (n + 1, n * jnp.int32(1)), 1), path).run().output
    assert [output.weak_type for output in outputs] == [True, False]


def test_a_network_without_inputs_or_outputs(path):
    assert reloaded(na.record(lambda: t([2.0])), path).run().output.to_list() == [2]
    assert reloaded(na.record(lambda x: None, 1.0), path).run().output is None


# Copies.


class Pair(NamedTuple):
    low: na.Tensor
    none: None
    high: jax.Array


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_a_copy_behaves_as_the_original(duplicate):
    check_noisy(duplicate(na.Network.load(DATA / "network-version1-noisy-jax0.10.safetensors")))
    layer = nn.Dropout(rngs=nnx.Rngs(0))
    layer.eval()
    recorded = na.record(lambda layer, x: Pair(layer(x), None, x.array**2), layer, t([1.0, 2.0]))
    network = duplicate(duplicate(recorded))
    output = network.run(layer, t([3.0, 4.0])).output
    assert type(output) is Pair
    assert (output.low.to_list(), output.none, output.high.tolist()) == ([3, 4], None, [9, 16])
    close(jax.grad(lambda x: network.run(x=x).output.high.sum())(t([3.0, 4.0])), [6, 8])
    layer.train()
    with pytest.raises(TypeError, match="record it again"):
        network.run(layer)


def test_a_deep_copy_has_inputs_of_its_own():
    network = na.record(na.neg, t([1.0]))
    twin = copy.deepcopy(network)
    network.payload("x").array.delete()
    assert twin.run().output.to_list() == [-1]


# Gradients.


def gradient(network, x):
    return jax.grad(lambda x: network.run(x=x).output.sum().array)(x)


def test_a_second_derivative_is_refused_and_not_zero(path):
    network = reloaded(na.record(lambda x: x**3, t([1.0])), path)
    close(gradient(network, t([2.0])), [12])
    with pytest.raises(ValueError, match="first derivatives only"):
        jax.grad(lambda x: gradient(network, x).sum().array)(t([2.0]))


def test_a_network_saved_without_a_gradient_refuses_to_give_one(path):
    recorded = record_doubling()
    with pytest.raises(ValueError, match="while_loop"):
        gradient(recorded, t([1.0]))
    left_out = reloaded(recorded, path, gradient=False)
    for network in (reloaded(recorded, path), pickled(recorded), left_out):
        check_doubling(network)
        with pytest.raises(ValueError, match="has no gradient"):
            gradient(network, t([1.0]))


def steps_to_nine(x):
    return jax.lax.while_loop(lambda n: n < 9, lambda n: n * 2, jax.lax.stop_gradient(x.array[0]))


def test_a_while_loop_that_no_gradient_enters_costs_nothing(path):
    network = reloaded(na.record(lambda x: x * steps_to_nine(x), t([1.0])), path)
    close(gradient(network, t([3.0])), [12])


@pytest.mark.parametrize("beside_a_loop", [False, True])
@pytest.mark.parametrize("rule", ["forward", "backward"])
def test_nothing_else_excuses_it(path, rule, beside_a_loop):
    def broken(*args):
        raise ValueError("Reverse-mode differentiation does not work for lax.while_loop")

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(broken if rule == "forward" else lambda x: (x, None), broken)
    network = na.record(
        lambda x: identity(x.array) + (steps_to_nine(x) if beside_a_loop else 16), t([1.0])
    )
    with pytest.raises(ValueError, match="(?s)cannot export the gradient.*gradient=False"):
        network.save(path)
    assert not path.exists()
    assert reloaded(network, path, gradient=False).run().output.tolist() == [17]


def test_the_gradient_is_lowered_with_the_settings_of_the_recording(path):
    with jax.enable_x64():
        x = t([1 + 2.0**-40], dtype=np.float64)
        network = na.record(lambda x: x * x, x)
    network.save(path, platforms=("cpu", "cuda"))
    with jax.enable_x64():
        assert gradient(na.Network.load(path), x).item() == 2 + 2.0**-39


def test_meshes(tmp_path):
    flags = "--xla_force_host_platform_device_count=4 --xla_backend_optimization_level=0"
    module = "tests.named_axis.networks_on_a_mesh"
    python("-m", module, tmp_path, XLA_FLAGS=flags, JAX_PLATFORMS="cpu")
    x = rand(batch=4, embed=2)
    close(gradient(na.Network.load(tmp_path / "unsharded"), x), 2 * x.to_numpy())
    with pytest.raises(ValueError, match="on 1 device.*under a mesh of 4"):
        jax.jit(na.Network.load(tmp_path / "sharded").run)(x)

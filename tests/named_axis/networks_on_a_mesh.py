"""Records networks under ``jax.set_mesh``. It needs four devices, and so a process of its own."""

import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import named_axis as na

DATA = np.arange(8, dtype=np.float32).reshape(4, 2)
WHOLE = na.Tensor(DATA, ("batch", "embed"))
BY_BATCH = PartitionSpec("all")


def check(network, x):
    total = jax.value_and_grad(lambda x: network.run(x).output.sum().array)
    for value, gradient in (total(x), jax.jit(total)(x)):
        assert value == (DATA**2).sum()
        np.testing.assert_array_equal(gradient.to_numpy(), 2 * DATA)


def on_mesh(axis_type):
    mesh = jax.make_mesh((4,), ("all",), axis_types=(axis_type,))
    return mesh, na.Tensor(jax.device_put(DATA, NamedSharding(mesh, BY_BATCH)), WHOLE.names)


def a_program_that_never_refers_to_its_mesh_runs_anywhere(path):
    mesh, x = on_mesh(AxisType.Auto)
    with jax.set_mesh(mesh):
        recorded = na.record(lambda x: x * x, x)
        recorded.save(path)
        loaded = na.Network.load(path)
        check(loaded, x)
    for network in (recorded, loaded):
        check(network, WHOLE)


def a_sharded_program_needs_a_mesh(path, axis_type):
    mesh, x = on_mesh(axis_type)
    constrain = jax.reshard if axis_type == AxisType.Explicit else jax.lax.with_sharding_constraint
    with jax.set_mesh(mesh):
        recorded = na.record(lambda x: na.Tensor(constrain(x.array, BY_BATCH) ** 2, x.names), x)
    recorded.save(path)
    for network in (recorded, na.Network.load(path)):
        with pytest.raises(ValueError, match="on 1 device.*under a mesh of 4"):
            network.run(WHOLE)
    with jax.set_mesh(mesh):
        check(recorded, x)
        check(na.Network.load(path), x)


def a_program_from_one_device_runs_on_a_mesh(path, axis_type):
    recorded = na.record(lambda x: x * x, WHOLE)
    mesh, x = on_mesh(axis_type)
    with jax.set_mesh(mesh):
        check(recorded, x)
        recorded.save(path, platforms=("cpu", "cuda"))
        loaded = na.Network.load(path)
        check(loaded, x)
    check(loaded, WHOLE)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    a_program_that_never_refers_to_its_mesh_runs_anywhere(folder / "unsharded")
    a_sharded_program_needs_a_mesh(folder / "sharded", AxisType.Auto)
    a_sharded_program_needs_a_mesh(folder / "explicit", AxisType.Explicit)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        a_program_from_one_device_runs_on_a_mesh(folder / "plain", axis_type)

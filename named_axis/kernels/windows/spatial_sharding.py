"""Keep a convolution's spatial axes unsharded, where XLA would partition them wrongly.

Before JAX 0.12.1, XLA adds the partial sums of all the devices, even of those that hold copies. On
a 2x2 mesh with one axis to spare, that doubles the weight's gradient.
"""

from collections.abc import Callable, Collection

import jax
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from named_axis.kernels.shards import known_whole, may_be_sharded, unseen_devices

_IS_FIXED = jax.__version_info__ >= (0, 12, 1)


def _meshes(*operands: Array) -> list[AbstractMesh]:
    return [*(jax.typeof(x).sharding.mesh for x in operands), jax.sharding.get_abstract_mesh()]


def may_be_affected_unseen(*operands: Array) -> bool:
    """Whether ``in_shardings`` could put the operands on such a mesh, which no trace can see."""
    has_spare_axis = unseen_devices() >= 4 and not known_whole.value
    return not _IS_FIXED and has_spare_axis and all(mesh.empty for mesh in _meshes(*operands))


def _affected_mesh(*operands: Array) -> AbstractMesh | None:
    if _IS_FIXED or not may_be_sharded(operands):
        return None
    for mesh in _meshes(*operands):
        if sum(mesh.shape[axis] > 1 for axis in mesh.auto_axes) > 1:
            return mesh
    return None


def _unsharded_along(x: Array, axes: Collection[int], mesh: AbstractMesh) -> Array:
    """The constraint holds for the gradient too."""
    spec = [None if axis in axes else PartitionSpec.UNCONSTRAINED for axis in range(x.ndim)]
    result: Array = lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(*spec)))
    return result


def with_unsharded_axes(
    convolve: Callable[..., Array], spatial: Collection[int], *operands: Array
) -> Callable[..., Array]:
    """``convolve(x, weight, bias)``, with constraints if the mesh of ``operands`` needs them."""
    if (mesh := _affected_mesh(*operands)) is None:
        return convolve

    @jax.jit  # An eager gradient would otherwise constrain a cotangent that is on no mesh.
    def constrained(x: Array, weight: Array, bias: Array | None) -> Array:
        x = _unsharded_along(x, spatial, mesh)
        weight = _unsharded_along(weight, range(weight.ndim - 2), mesh)
        return _unsharded_along(convolve(x, weight, bias), spatial, mesh)

    return constrained

"""Keeping a convolution's spatial axes whole, where XLA would split them wrongly.

Before JAX 0.12.1, XLA adds the partial sums of all the devices, even of those that hold copies. On
a 2x2 mesh with one axis to spare, that doubles the weight's gradient.
"""

from collections.abc import Callable, Collection

import jax
from jax import Array, lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from named_axis.kernels.shards import may_be_sharded


def _miscounting_mesh(*operands: Array) -> AbstractMesh | None:
    if jax.__version_info__ >= (0, 12, 1) or not may_be_sharded(operands):
        return None
    meshes: list[AbstractMesh] = [jax.typeof(x).sharding.mesh for x in operands]
    for mesh in (*meshes, jax.sharding.get_abstract_mesh()):
        if sum(mesh.shape[axis] > 1 for axis in mesh.auto_axes) > 1:
            return mesh
    return None


def _whole_along(x: Array, axes: Collection[int], mesh: AbstractMesh) -> Array:
    """The constraint holds for the gradient too."""
    spec = [None if axis in axes else PartitionSpec.UNCONSTRAINED for axis in range(x.ndim)]
    result: Array = lax.with_sharding_constraint(x, NamedSharding(mesh, PartitionSpec(*spec)))
    return result


def guarded(
    convolve: Callable[[Array, Array], Array], x: Array, weight: Array, spatial: Collection[int]
) -> Array:
    """``convolve(x, weight)``, for these axes of ``x`` and a weight of ``(*spatial, in, out)``."""
    if (mesh := _miscounting_mesh(x, weight)) is None:
        return convolve(x, weight)

    @jax.jit  # An eager gradient would otherwise constrain a cotangent that lies on no mesh.
    def constrained(x: Array, weight: Array) -> Array:
        x = _whole_along(x, spatial, mesh)
        weight = _whole_along(weight, range(len(spatial)), mesh)
        return _whole_along(convolve(x, weight), spatial, mesh)

    result: Array = constrained(x, weight)
    return result

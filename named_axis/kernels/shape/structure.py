"""Broadcasting, padding, shifting and joining."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint

from named_axis.kernels.integers import as_fill, modulo
from named_axis.kernels.precision import DType, cast_all, numeric, result_dtype, widen
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import exporting, is_portable

PAD_MODES = ("constant", "reflect", "replicate", "circular")


def identity(x: Array) -> Array:
    return x


def astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    """jax2onnx replaces ``jnp.reshape`` by a function that has no ``shape=``."""
    return x.reshape(shape)


def broadcast(x: Array, *_like: Array, shape: tuple[int, ...]) -> Array:
    """``_like`` are not read. They are operands so that the result is sharded as they are."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return jnp.broadcast_to(x, shape)
    dtype, (x,) = widen(x)  # The gradient is a sum.
    return jnp.broadcast_to(x, shape).astype(dtype)


def repeat(x: Array, *, axes: tuple[int, ...], copies: tuple[int, ...], interleave: bool) -> Array:
    """Copies of each whole axis, or with ``interleave`` of each of its positions."""
    for axis, count in zip(axes, copies, strict=True):
        new = axis + 1 if interleave else axis
        copied = broadcast(jnp.expand_dims(x, new), shape=(*x.shape[:new], count, *x.shape[new:]))
        x = copied.reshape(*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])
    return x


def with_layout(x: Array, *, major_to_minor: tuple[int, ...]) -> Array:
    """Ask XLA to store ``x`` in this order. A recorded network leaves the request out."""
    if exporting.value or is_portable.value:
        return x
    if may_be_sharded(x) and not jax.typeof(x).sharding.mesh.empty:  # XLA would gather it.
        return x
    # A layout that reaches a program's output is misread by later ops. The barrier after the
    # constraint holds it back from the result, and the one before it from the gradient.
    constrained = with_layout_constraint(lax.optimization_barrier(x), Layout(major_to_minor))
    result: Array = lax.optimization_barrier(constrained)
    return result


def flip(x: Array, *, axes: tuple[int, ...]) -> Array:
    return lax.rev(x, axes)


def roll(x: Array, shift: Array, *, axes: tuple[int, ...]) -> Array:
    extent = x.shape[axes[0]]
    return jnp.roll(x, modulo(shift, extent), axes[0]) if extent != 0 else x


def pad_constant(x: Array, value: Array, *, axes: tuple[int], before: int, after: int) -> Array:
    """Pad with ``value``, which may be differentiated; a negative width crops."""
    widths = [(before, after, 0) if axis in axes else (0, 0, 0) for axis in range(x.ndim)]
    # lax.pad cannot differentiate by its value alone.
    inside = jnp.ones([n if axis in axes else 1 for axis, n in enumerate(x.shape)], bool)
    padded = lax.pad(x, jnp.zeros((), x.dtype), widths)
    return jnp.where(
        lax.pad(inside, False, widths), padded, as_fill(value, x.dtype).astype(x.dtype)
    )


@numeric
def pad_from_inside(x: Array, *, axes: tuple[int], before: int, after: int, mode: str) -> Array:
    """Pad with the array's own values; a negative width crops."""
    (axis,) = axes

    def cropped(x: Array) -> Array:
        return lax.slice_in_dim(x, max(-before, 0), x.shape[axis] - max(-after, 0), axis=axis)

    def padded(x: Array) -> Array:
        start, end = max(before, 0), max(after, 0)
        if mode == "circular" and not is_static(extent := x.shape[axis]):  # jnp.pad refuses it.
            head = lax.slice_in_dim(x, 0, end, axis=axis)
            tail = lax.slice_in_dim(x, extent - start, extent, axis=axis)
            return jnp.concatenate([tail, x, head], axis)
        if mode != "replicate":
            widths = [(start, end) if i == axis else (0, 0) for i in range(x.ndim)]
            return jnp.pad(x, widths, "reflect" if mode == "reflect" else "wrap")

        # One axis after another, the gradient of jnp.pad's "edge" can be twenty times slower.
        def copies(position: int, count: int) -> list[Array]:
            if count == 0:
                return []
            edge = lax.slice_in_dim(x, position, position + 1, axis=axis)
            return [jnp.repeat(edge, count, axis) if count > 1 else edge]

        return jnp.concatenate([*copies(0, start), x, *copies(x.shape[axis] - 1, end)], axis)

    # PyTorch crops before it wraps, but after it reflects or replicates.
    return padded(cropped(x)) if mode == "circular" else cropped(padded(x))


def stack(*arrays: Array, axis: int) -> Array:
    return jnp.stack(cast_all(result_dtype(*arrays), *arrays), axis)


def concat(*arrays: Array, axis: int) -> Array:
    return jnp.concatenate(cast_all(result_dtype(*arrays), *arrays), axis)

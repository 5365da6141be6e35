"""Rows that are sorted by group, each times the weight of its group.

The product and its two gradients are one relation among three arrays: ``left`` is ``(row, k)``,
``right`` is ``(row, n)``, and the weight is ``(group, k, n)``. A primitive makes any of them from
the other two, so its derivatives of every order are the same primitive. That gives ``vmap`` to
``lax.ragged_dot``, which has it only if every operand is mapped, and a gradient to a loop of
unknown length.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.derivatives import perturbed
from named_axis.kernels.cpu import grouped_tiles
from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.integers import as_index, in_range
from named_axis.kernels.precision import cast_all, is_inexact, result_dtype
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import is_static, known_above

_LEFT, _RIGHT, _WEIGHT = range(3)

# The operands are the two arrays that it does not make, in the order above, and then the sizes.
# Unless it is ``tiled``, all may have the same leading axes.
_grouped_p = Primitive("grouped_product")


def _ragged(a: Array, b: Array, sizes: Array, makes: int, precision: str | None) -> Array:
    batch = tuple(range(sizes.ndim - 1))
    row = len(batch)
    if makes == _WEIGHT:
        numbers = lax.RaggedDotDimensionNumbers((((row,), (row,)), (batch, batch)), [row], [])
        return jnp.moveaxis(lax.ragged_dot_general(a, b, sizes, numbers, precision), 0, row)
    if makes == _LEFT:
        b = b.mT
    summed = (row + 1,), (row + 1,)
    numbers = lax.RaggedDotDimensionNumbers((summed, (batch, batch)), [row], [row])
    product = lax.ragged_dot_general(a, b, sizes, numbers, precision)
    # XLA does not define the rows past the last group.
    in_a_group = coordinates(product.shape, row) < sizes.sum(-1)[..., None, None]
    return jnp.where(in_a_group, product, 0)


def _evaluate(
    a: Array, b: Array, sizes: Array, *, makes: int, tiled: bool, precision: str | None
) -> Array:
    if not tiled:
        return _ragged(a, b, sizes, makes, precision)
    if makes == _WEIGHT:
        return grouped_tiles.outer(a, b, sizes)
    return grouped_tiles.product(a, b, sizes, inner=1 if makes == _LEFT else 0)


def _result_type(a: Any, b: Any, sizes: Any, *, makes: int, **_: Any) -> Any:
    if makes == _WEIGHT:
        shape = (*sizes.shape, a.shape[-1], b.shape[-1])
    else:
        shape = (*a.shape[:-1], b.shape[-2 if makes == _LEFT else -1])
    return a.update(shape=shape, sharding=a.sharding.update(spec=PartitionSpec()), weak_type=False)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Array]:
    terms = [
        _grouped_p.bind(*primals[:i], tangents[i], *primals[i + 1 :], **params)
        for i in perturbed(tangents)
    ]
    return _grouped_p.bind(*primals, **params), reduce(jnp.add, terms)


def _transpose(
    cotangent: Any, a: Any, b: Any, sizes: Array, *, makes: int, **params: Any
) -> list[Array | None]:
    arrays = [a, b]
    arrays.insert(makes, ad.instantiate_zeros(cotangent))
    (wanted,) = (i for i, each in enumerate(arrays) if ad.is_undefined_primal(each))
    del arrays[wanted]
    grad = _grouped_p.bind(*arrays, sizes, makes=wanted, **params)
    return [grad if ad.is_undefined_primal(each) else None for each in (a, b, sizes)]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], **params: Any
) -> tuple[Array, int]:
    bind = partial(_grouped_p.bind, **params)
    pairs = enumerate(zip(operands, axes, strict=True))
    mapped = {i: jnp.moveaxis(x, axis, 0) for i, (x, axis) in pairs if axis is not None}
    count = next(iter(mapped.values())).shape[0]
    _, b, sizes = operands
    has_leading_axes = sizes.ndim > (1 if axes[-1] is None else 2)

    if has_leading_axes or may_be_sharded(operands):
        # A loop or a fold would gather the mapped axis.
        every = [mapped.get(i, lax.broadcast(x, (count,))) for i, x in enumerate(operands)]
        return bind(*every, tiled=False), 0
    if set(mapped) == {0} and params["makes"] != _WEIGHT and known_above(count, 0):
        rows = lax.collapse(mapped[0].swapaxes(0, 1), 0, 2)
        product = bind(rows, b, sizes * count)
        return product.reshape(mapped[0].shape[1], count, product.shape[1]), 1

    def one(slices: dict[int, Array]) -> Any:
        return bind(*(slices.get(i, x) for i, x in enumerate(operands)))

    return lax.map(one, mapped), 0


_grouped_p.def_impl(_evaluate)
_grouped_p.def_abstract_eval(_result_type)
ad.primitive_jvps[_grouped_p] = _jvp
ad.primitive_transposes[_grouped_p] = _transpose
batching.primitive_batchers[_grouped_p] = _batch
mlir.register_lowering(_grouped_p, mlir.lower_fun(_evaluate, multiple_results=False))


def _product(x: Array, weight: Array, sizes: Array, *, inner_last: bool) -> Array:
    """The product of ``(row, inner)`` with a stack of matrices, or invalid if the sizes are."""
    rows = x.shape[0]
    sizes = as_index(sizes)
    valid = (in_range(sizes, rows + 1) & in_range(jnp.cumsum(sizes), rows + 1)).all()
    # With every row in the first group, a NaN in each reaches the result and both gradients.
    x = invalid_unless(x, valid)
    sizes = jnp.where(valid, sizes, jnp.where(coordinates(sizes.shape, 0) == 0, rows, 0))
    bind = partial(
        _grouped_p.bind,
        makes=_LEFT if inner_last else _RIGHT,
        precision=jax.default_matmul_precision.value,
    )
    product: Array = lowering.choose(
        lowering.GROUPED_TILES.offer(
            partial(bind, tiled=True), valid=is_static(rows, *sizes.shape)
        ),
        reference=partial(bind, tiled=False),
        operands=(x, weight, sizes.astype(jnp.int32)),
        saves_operands=True,
    )
    return product if is_inexact(product.dtype) else invalid_unless(product, valid)


def _of_one_example(
    x: Array, weight: Array, sizes: Array, *, inner: int, inner_last: bool
) -> Array:
    rows = x.shape[0]
    groups, *matrix = weight.shape
    columns = matrix[: len(matrix) - inner] if inner_last else matrix[inner:]
    depth = math.prod(x.shape[1:])
    width = math.prod(columns)
    if 0 in (rows, groups, depth, width):
        return jnp.zeros((rows, *columns), x.dtype)
    weight = weight.reshape((groups, width, depth) if inner_last else (groups, depth, width))
    product = _product(x.reshape(rows, depth), weight, sizes, inner_last=inner_last)
    return product.reshape(rows, *columns)


def contract(
    x: Array,
    weight: Array,
    sizes: Array,
    *,
    batch_axes: tuple[tuple[int | None, int | None], ...],
    inner: int,
    inner_last: bool,
    order: tuple[int, ...],
) -> Array:
    """``x`` is ``(*batch, row, *inner)``, and ``order`` permutes ``(*batch, row, *columns)``.

    For each batch axis, ``batch_axes`` has 0 or None: whether the weight and the sizes have it.
    After those, the weight is ``(group, *inner, *columns)``, or has ``inner`` last.
    """
    x, weight = cast_all(result_dtype(x, weight), x, weight)
    function: Any = partial(_of_one_example, inner=inner, inner_last=inner_last)
    for in_axes in reversed(batch_axes):
        function = jax.vmap(function, (0, *in_axes))
    product: Array = function(x, weight, sizes)
    return product.transpose(order)

"""The primitive through which the tuned forms of the grouped product are transformed.

The product and its two gradients are one relation among three arrays: ``left`` is ``(row, k)``,
``right`` is ``(row, n)``, and the weight is ``(group, k, n)``. The primitive makes any of them from
the other two, so its derivatives of every order are the same primitive. That gives ``vmap`` to
``lax.ragged_dot``, which has it only if every operand is mapped, and a gradient to a loop of
unknown length.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from named_axis.kernels.autodiff.derivatives import perturbed
from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above

LEFT, RIGHT, WEIGHT = range(3)

# The operands are the two arrays that it does not make, in the order above, and then the sizes.
# The parameter ``run`` computes it. With ``ragged_dot``, all may have the same leading axes.
_grouped_p = Primitive("grouped_product")


def ragged_dot(a: Array, b: Array, sizes: Array, makes: int, precision: str | None) -> Array:
    batch = tuple(range(sizes.ndim - 1))
    row = len(batch)
    if makes == WEIGHT:
        numbers = lax.RaggedDotDimensionNumbers((((row,), (row,)), (batch, batch)), [row], [])
        return jnp.moveaxis(lax.ragged_dot_general(a, b, sizes, numbers, precision), 0, row)
    if makes == LEFT:
        b = b.mT
    summed = (row + 1,), (row + 1,)
    numbers = lax.RaggedDotDimensionNumbers((summed, (batch, batch)), [row], [row])
    product = lax.ragged_dot_general(a, b, sizes, numbers, precision)
    # XLA does not define the rows past the last group.
    in_a_group = coordinates(product.shape, row) < sizes.sum(-1)[..., None, None]
    return jnp.where(in_a_group, product, 0)


def _evaluate(
    *operands: Array, run: Callable[..., Array], makes: int, precision: str | None
) -> Array:
    return run(*operands, makes, precision)


def _result_type(a: Any, b: Any, sizes: Any, *, makes: int, **_: Any) -> Any:
    if makes == WEIGHT:
        shape = (*sizes.shape, a.shape[-1], b.shape[-1])
    else:
        shape = (*a.shape[:-1], b.shape[-2 if makes == LEFT else -1])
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
        return bind(*every, run=ragged_dot), 0
    if set(mapped) == {0} and params["makes"] != WEIGHT and known_above(count, 0):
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


def transformable(
    run: Callable[..., Array], x: Array, weight: Array, sizes: Array, inner_last: bool
) -> Array:
    """The grouped product and its derivatives by ``run``, which is called as ``ragged_dot`` is."""
    makes = LEFT if inner_last else RIGHT
    precision = jax.default_matmul_precision.value
    product: Array = _grouped_p.bind(x, weight, sizes, run=run, makes=makes, precision=precision)
    return product

"""cuDNN's fused attention, under any transform and on any mesh.

JAX's wrapper of it has no forward mode, fails under ``vmap`` unless every operand is mapped, and
raises at compile time unless XLA happens to shard the queries, keys and values alike, and only over
batch and heads. So it is only ever called on one device's shard of plain arrays.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.autodiff.derivatives import differentiated_as
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import exporting, in_this_context

_MOST_EXAMPLES_OR_HEADS = 2**16 - 1
"""With more, cuDNN fails to launch its kernel."""

_WIDEST = 128
"""Only on Hopper does cuDNN's backward pass take every wider head that JAX lets through."""


class Operands(NamedTuple):
    q: Array
    """As ``(*batch, *group, query, feature)``."""
    k: Array
    """As ``(*batch, key, feature)``, and so is ``v``."""
    v: Array
    keep: Array | None
    """It has the rank of the scores, ``(*batch, *group, query, key)``, and broadcasts to them."""


class Options(NamedTuple):
    causal: bool
    """With it, there is no ``keep``, and there are as many queries as keys."""
    window: int | None
    """With ``causal``: how many keys a query sees, its own included."""
    scale: float


def _compute_capability() -> int:
    """The major version of the default device, or 0 if that is not NVIDIA's."""
    major, _, _ = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")
    return int(major) if major.isdecimal() else 0


def _has_a_capable_gpu() -> bool:
    """From Ampere on."""
    return _compute_capability() >= 8


def _first_head_axis(k: Array) -> int:
    """The last batch axis and the group are cuDNN's heads, and the other batch axes its batch."""
    return max(k.ndim - 3, 0)


def _has_supported_extents(q: Array, v: Array) -> bool:
    """JAX checks none of these."""
    split = _first_head_axis(v)
    counts = math.prod(q.shape[:split]), math.prod(q.shape[split:-2])
    return max(counts) <= _MOST_EXAMPLES_OR_HEADS and v.shape[-2] > 1


def accepts(q: Array, k: Array, v: Array) -> bool:
    """Whether cuDNN can run here, on operands laid out as in ``products.attention``."""
    is_half = q.dtype == k.dtype == v.dtype and q.dtype in (jnp.bfloat16, jnp.float16)
    if exporting.value or not is_half or not _has_a_capable_gpu():
        return False
    mesh = jax.sharding.get_abstract_mesh()
    if 0 < len(mesh.manual_axes) < len(mesh.axis_names):
        return False  # There JAX gives a custom partitioner no mesh, and its own one fails too.
    if not all(known_above(extent, 0) for extent in (*q.shape, *v.shape)):
        return False
    width = q.shape[-1]
    if v.shape[k.ndim - 1 :] != (width,) or not _has_supported_extents(q, v):
        return False
    if width > _WIDEST and _compute_capability() != 9:
        return False
    sample = jax.ShapeDtypeStruct((2, 1, width), q.dtype)
    try:  # The widths that it takes depend on the GPU and on cuDNN's version, and JAX knows them.
        jax.eval_shape(
            lambda x: jax.nn.dot_product_attention(x, x, x, implementation="cudnn"), sample
        )
    except (NotImplementedError, RuntimeError, ValueError):
        return False
    return True


# One device's shard.


def _call(operands: Operands, options: Options, used_keys: int | None = None) -> Array:
    q, k, v, keep = operands
    *outer, queries, width = q.shape
    keys = k.shape[-2]
    first_head_axis = _first_head_axis(k)
    examples = outer[:first_head_axis]
    heads = outer[first_head_axis:]

    def laid_out(x: Array) -> Array:
        return x.reshape(math.prod(examples), -1, *x.shape[-2:]).swapaxes(1, 2)

    if keep is not None:  # cuDNN broadcasts a mask over all of its batch or heads, or over none.
        if math.prod(keep.shape[:first_head_axis]) == 1:
            mask_examples = [1] * len(examples)
        else:
            mask_examples = examples
        mask_heads = [1] * len(heads) if math.prod(keep.shape[first_head_axis:-2]) == 1 else heads
        keep = jnp.broadcast_to(keep, (*mask_examples, *mask_heads, queries, keys))
        keep = keep.reshape(math.prod(mask_examples), math.prod(mask_heads), queries, keys)
    lengths = None if used_keys is None else jnp.full(math.prod(examples), used_keys, jnp.int32)
    y = jax.nn.dot_product_attention(
        laid_out(q),
        laid_out(k),
        laid_out(v),
        mask=keep,
        scale=options.scale,
        is_causal=options.causal,
        local_window_size=None if options.window is None else (options.window - 1, 0),
        key_value_seq_lengths=lengths,
        implementation="cudnn",
    )
    return y.swapaxes(1, 2).reshape(*outer, queries, width)


def _call_with_even_lengths(operands: Operands, options: Options) -> Array:
    """JAX has no backward pass for an odd length, so such an axis gets one more position."""
    q, k, v, keep = operands
    queries = q.shape[-2]
    keys = k.shape[-2]

    def even(x: Array, axis: int = -2) -> Array:
        widths = [(0, 0)] * x.ndim
        widths[axis] = 0, x.shape[axis] % 2
        return jnp.pad(x, widths) if x.shape[axis] % 2 else x

    if keep is not None:
        keep = even(even(jnp.broadcast_to(keep, (*keep.shape[:-2], queries, keys))), -1)
    # A mask hides the extra key, and so does causality from all but the extra query.
    used_keys = keys if keys % 2 and keep is None and not options.causal else None
    padded = Operands(even(q), even(k), even(v), keep)
    return _call(padded, options, used_keys=used_keys)[..., :queries, :]


def _pullback(attend: Callable[[Operands], Array], operands: Operands) -> tuple[Array, Any]:
    q, k, v, keep = operands
    result: tuple[Array, Any] = jax.vjp(lambda q, k, v: attend(Operands(q, k, v, keep)), q, k, v)
    return result


def _gradients(attend: Callable[[Operands], Array], operands: Operands, cotangent: Array) -> Any:
    """Those of ``q``, ``k`` and ``v``."""
    _, pullback = _pullback(attend, operands)
    return pullback(cotangent)


# Export. jax.export refuses cuDNN's calls, and only a lowering rule can tell that it is at work.

_unless_exported_p = Primitive("unless_exported")
_unless_exported_p.multiple_results = True


def _unless_exported(
    fused: Callable[..., Any], composed: Callable[..., Any], *arguments: Any
) -> Any:
    """``fused(*arguments)``, or in an exported program ``composed``, which is traced only then."""
    leaves, structure = jax.tree.flatten(arguments)
    jaxpr, shapes = jax.make_jaxpr(fused, return_shape=True)(*arguments)

    def exported(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(composed(*jax.tree.unflatten(structure, leaves)))

    results = _unless_exported_p.bind(*leaves, jaxpr=jaxpr, exported=exported)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _lower(context: Any, *values: Any, jaxpr: ClosedJaxpr, exported: Callable[..., Any]) -> Any:
    is_exported = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(exported if is_exported else jaxpr_as_fun(jaxpr))(context, *values)


_unless_exported_p.def_impl(lambda *leaves, jaxpr, **_: jaxpr_as_fun(jaxpr)(*leaves))
_unless_exported_p.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals)
mlir.register_lowering(_unless_exported_p, _lower)


# Meshes and vmap. A function here takes the operands, and then the cotangent if it is a backward
# pass. It returns an array like q, or the three gradients.


def _sharding_rule(operands: Operands, backward: bool) -> str:
    """Which axes of the operands and results are the same, in Shardy's notation."""
    outer = [f"outer{axis}" for axis in range(operands.q.ndim - 2)]
    like_q = " ".join([*outer, "query", "feature"])
    like_k = " ".join([*outer[: operands.k.ndim - 2], "key", "feature"])
    inputs = [like_q, like_k, like_k]
    if operands.keep is not None:
        axes = zip([*outer, "query", "key"], operands.keep.shape, strict=True)
        inputs.append(" ".join(f"one_{name}" if extent == 1 else name for name, extent in axes))
    if backward:
        return f"{', '.join([*inputs, like_q])} -> {like_q}, {like_k}, {like_k}"
    return f"{', '.join(inputs)} -> {like_q}"


def _partition(
    function: Callable[..., Any], causal: bool, mesh: Mesh, arguments: Any, _: Any
) -> tuple[Mesh, Callable[..., Any], Any, Any]:
    """Everything follows the sharding of ``q``. Each device needs whole keys and features."""
    (q, k, _, keep), *cotangent = arguments
    *outer, over_queries, _ = (*q.sharding.spec, *[None] * q.ndim)[: q.ndim]
    rows = [*outer, None if causal else over_queries]  # cuDNN counts its queries from 0.
    batch = k.ndim - 2
    like_q = NamedSharding(mesh, PartitionSpec(*rows))
    like_k = NamedSharding(mesh, PartitionSpec(*rows[:batch]))
    like_keep = None
    if keep is not None:
        spec = [None if n == 1 else axes for axes, n in zip(rows, keep.shape[:-1], strict=True)]
        like_keep = NamedSharding(mesh, PartitionSpec(*spec))
    shardings = (Operands(like_q, like_k, like_k, like_keep), *[like_q] * len(cotangent))  # type: ignore[arg-type]

    def on_shard(*arguments: Any) -> Any:
        # This is traced while XLA compiles. The caller's mesh would add annotations too late.
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            if not cotangent:
                return function(*arguments)
            q_grad, *shared = function(*arguments)
            return (q_grad, *lax.psum(shared, tuple(jax.tree.leaves(rows[batch:]))))

    return mesh, on_shard, (like_q, like_k, like_k) if cotangent else like_q, shardings


def _on_each_device(
    function: Callable[..., Any], composed: Callable[..., Any], causal: bool
) -> Callable[..., Any]:
    """``function`` of each device's shard. An axis that ``vmap`` maps is one more batch axis.

    ``composed`` takes its place where cuDNN turns out not to serve.
    """

    @custom_vmap
    def run(operands: Operands, *cotangent: Array) -> Any:
        if not _has_supported_extents(operands.q, operands.v):
            return composed(operands, *cotangent)
        partition = partial(_partition, function, causal)
        partitioned: Any = custom_partitioning(lambda *arguments: function(*arguments))
        partitioned.def_partition(
            partition,
            infer_sharding_from_operands=lambda *arguments: partition(*arguments)[2],
            sharding_rule=_sharding_rule(operands, backward=bool(cotangent)),
        )
        return _unless_exported(partitioned, composed, operands, *cotangent)

    @run.def_vmap
    def run_mapped(size: int, mapped: Any, *arguments: Any) -> tuple[Any, Any]:
        def with_axis(is_mapped: bool, x: Array) -> Array:
            return x if is_mapped else lax.broadcast(x, (1 if x.dtype == bool else size,))

        results = run(*jax.tree.map(with_axis, tuple(mapped), arguments))
        return results, jax.tree.map(lambda _: True, results)

    return run


# Derivatives.


def _differentiable(operands: Operands, composed: Callable[..., Array], options: Options) -> Array:
    """cuDNN has the value and the gradient. Every other derivative is that of ``composed``."""
    fused = partial(_call, options=options)
    plain = in_this_context(partial(composed, options=options))
    plain_gradients = partial(_gradients, plain)

    def attend(shard: Operands) -> Array:
        if shard.q.shape[-2] % 2 or shard.k.shape[-2] % 2:
            return fused(shard)
        # The backward pass makes this very call for its statistics, so XLA can merge the two.
        y, _ = _pullback(fused, shard)
        return y

    forward = _on_each_device(attend, plain, options.causal)
    padded = partial(_call_with_even_lengths, options=options)
    backward = _on_each_device(partial(_gradients, padded), plain_gradients, options.causal)
    forward = differentiated_as(plain, forward)
    backward = differentiated_as(plain_gradients, backward)
    y: Array = with_backward(
        lambda operands: (forward(operands), None),
        lambda operands, _, cotangent: Operands._make([*backward(operands, cotangent), None]),
        operands,
    )
    return y


def _sees_any_causally(marked: Array, window: int | None) -> Array:
    """Whether each query sees a marked key. Both lie along the axis before the last."""
    axis = marked.ndim - 2
    keys = marked.shape[axis]
    position = lax.broadcasted_iota(int, marked.shape, axis)
    if window is None:
        return position >= jnp.where(marked, position, keys).min(axis, keepdims=True)
    return position - lax.cummax(jnp.where(marked, position, -window), axis) < window


def attention(operands: Operands, composed: Callable[..., Array], options: Options) -> Array:
    """Attend, and mask as ``composed(operands, options)`` does."""
    q, k, v, keep = operands
    if keep is None and not options.causal:
        return _differentiable(operands, composed, options)

    # cuDNN hides a score by adding to it, which does not hide NaN. So it gets zeros for a key that
    # is not finite, and the queries that see such a key get their NaN afterwards.
    is_finite = jnp.isfinite(k).all(-1, keepdims=True)
    k = jnp.where(is_finite, k, 0)
    is_bad = jnp.expand_dims(~is_finite, tuple(range(k.ndim - 2, q.ndim - 2)))
    if keep is None:
        sees_bad = _sees_any_causally(is_bad, options.window)
        y = _differentiable(Operands(q, k, v, None), composed, options)
    else:
        sees_bad = (keep & is_bad.mT).any(-1, keepdims=True)
        # cuDNN would average the values for a query that sees no key. Ours gives 0.
        sees_any = keep.any(-1, keepdims=True)
        y = _differentiable(Operands(q, k, v, keep | ~sees_any), composed, options)
        y = jnp.where(sees_any, y, 0)
    return y * jnp.where(sees_bad, jnp.nan, 1).astype(y.dtype)

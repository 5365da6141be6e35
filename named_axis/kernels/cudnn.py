"""cuDNN's fused attention, for operands laid out as in ``kernels.attention``."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels.lowering import known_above, portable


def _has_a_capable_gpu() -> bool:
    """Whether the default device is NVIDIA's, from Ampere on."""
    major, _, _ = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")
    return major.isdecimal() and int(major) >= 8


def accepts(fused: Callable[..., Array], q: Array, k: Array, v: Array, batch: int) -> bool:
    """Whether ``fused(q, k, v)`` can run here, forward and backward."""
    is_half = q.dtype == k.dtype == v.dtype and q.dtype in (jnp.bfloat16, jnp.float16)
    if portable.value or not is_half or not _has_a_capable_gpu():
        return False
    if not all(known_above(extent, 0) for extent in (*q.shape, *v.shape)):
        return False
    *_, queries, width = q.shape
    keys = k.shape[-1]
    if v.shape[batch + 1 :] != (width,) or width % 8 or queries % 2 or keys % 2:
        return False
    try:  # The other limits depend on the GPU and on cuDNN's version, and JAX knows them.
        jax.eval_shape(jax.grad(lambda *xs: fused(*xs).sum(), (0, 1, 2)), q, k, v)
    except (NotImplementedError, RuntimeError, ValueError):
        return False
    return True


def attention(
    q: Array, k: Array, v: Array, keep: Array | None, scale: Array | None, batch: int, causal: bool
) -> Array:
    """The batch axes become cuDNN's batch, and the axes that share keys become its heads."""
    *outer, queries, width = q.shape
    examples = math.prod(outer[:batch])
    heads = math.prod(outer[batch:])
    keys = k.shape[-1]
    if scale is not None:  # cuDNN needs its scale before tracing.
        q = (q.astype(jnp.float32) * scale).astype(q.dtype)
    mask = None
    if keep is not None:
        # cuDNN would average the values for a query that sees no key. Ours gives 0.
        sees_any = keep.any(-1, keepdims=True)
        mask = keep | ~sees_any
        if all(extent == 1 for extent in keep.shape[:-2]):
            mask = jnp.broadcast_to(mask.reshape(mask.shape[-2:]), (1, 1, queries, keys))
        else:
            mask = jnp.broadcast_to(mask, (*outer, queries, keys))
            mask = mask.reshape(examples, heads, queries, keys)
    y = jax.nn.dot_product_attention(
        q.reshape(examples, heads, queries, width).swapaxes(1, 2),
        k.mT.reshape(examples, keys, 1, width),
        v.reshape(examples, keys, 1, width),
        mask=mask,
        scale=None if scale is None else 1.0,
        is_causal=causal,
        implementation="cudnn",
    )
    y = y.swapaxes(1, 2).reshape(q.shape)
    return y if keep is None else jnp.where(sees_any, y, 0)

"""Without a GPU, a CPU lowering of the two primitives that would call cuDNN.

All that JAX wraps around them stays: its checks, derivative rule, batching rule and partitioner.
"""

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as fused
from jax.interpreters import mlir

from named_axis.kernels.gpu import cudnn

_ON_A_GPU = cudnn._has_a_capable_gpu()


def _attend(q, k, v, bias, *, key_lengths, scale, variadic_args, mask_type, layout, **options):
    """The result and the log of the softmax's sum. As in cuDNN, a mask is added to the scores."""
    assert layout == fused.AttentionLayout.BTNH.value
    assert mask_type in (fused.MaskType.NO_MASK, fused.MaskType.CAUSAL, fused.MaskType.PADDING)
    assert q.shape[0] == k.shape[0] == v.shape[0]
    dtype = q.dtype
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], 2).astype(float) for x in (k, v))
    scores = scale * jnp.einsum("btnh,bsnh->bnts", q.astype(float), k)
    has_bias, _ = variadic_args
    if has_bias:
        scores += bias.astype(float)
    if mask_type == fused.MaskType.CAUSAL:
        scores += jnp.where(jnp.tri(*scores.shape[2:], dtype=bool), 0, -jnp.inf)[None, None]
    if window := options["sliding_window_length"]:
        assert mask_type == fused.MaskType.CAUSAL
        scores += jnp.where(jnp.tri(*scores.shape[2:], -window, bool), -jnp.inf, 0)[None, None]
    if mask_type == fused.MaskType.PADDING:
        is_used = jnp.arange(k.shape[1])[None] < key_lengths[:, None]
        scores = jnp.where(is_used[:, None, None], scores, -jnp.inf)
    weights = jax.nn.softmax(scores).astype(dtype).astype(float)
    return jnp.einsum("bnts,bsnh->btnh", weights, v).astype(dtype), jax.nn.logsumexp(scores, -1)


def _forward(q, k, v, bias, _, key_lengths, *others, is_training, **options):
    results = _attend(q, k, v, bias, key_lengths=key_lengths, **options)
    return results if is_training else results[:1]


def _backward(q, k, v, bias, _, key_lengths, *others, **options):
    options["key_lengths"] = key_lengths
    _, pullback = jax.vjp(lambda *xs: _attend(*xs, **options)[0], q, k, v, bias)
    _, has_bias_gradient = options["variadic_args"]
    return pullback(others[-1])[: 3 + has_bias_gradient]


for _primitive, _function in [
    (fused._dot_product_attention_fwd_p, _forward),
    (fused._dot_product_attention_bwd_p, _backward),
]:
    mlir.register_lowering(_primitive, mlir.lower_fun(_function), platform="cpu")


def install(monkeypatch):
    """Make it seem that there is a GPU with cuDNN, unless there is one."""
    if _ON_A_GPU:
        return
    monkeypatch.setattr(fused, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "_has_a_capable_gpu", lambda: True)
    jax.clear_caches()  # What has been traced so far found no GPU.

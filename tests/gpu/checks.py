"""Values and gradients on the default device, against the CPU's.

In a small run the CPU plays both parts: it stands in for the GPU with the reference lowerings.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import named_axis as na
from named_axis.kernels import tuning
from named_axis.testing import assert_close
from tests.calls import floats, of_floats
from tests.gpu.table import Row, summary
from tests.helpers import NAN, rand
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers

_SMALL_ONE_IN = 12
_ROLES = dict(feature="d", query_axis="q", key_axis="k")


def _with_gradients(f, *xs):
    """The results of ``f``, which are floats, and the gradients of a weighted sum of them."""
    ys, pullback = jax.vjp(f, *xs)
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda y: jnp.asarray(rng.uniform(0.5, 1.5, y.shape), y.dtype), ys)
    return ys, pullback(weights)


def _on_the_cpu(f, operands):
    cpu = jax.devices("cpu")[0]
    with jax.default_device(cpu):
        return jax.jit(f)(*jax.device_put(operands, cpu))


def _as_on_a_gpu(small):
    return tuning.force() if small else nullcontext()


def _check_recipe(recipe, small):
    def run(*operands):
        return recipe(*operands), _with_gradients(of_floats(recipe, operands), *floats(operands))

    operands = recipe.example()
    with jax.default_matmul_precision("highest"):  # Or the GPU would round to TF32.
        with _as_on_a_gpu(small):
            found = jax.jit(run)(*operands)
        assert_close(found, _on_the_cpu(run, operands), rtol=1e-4, atol=1e-4)


def _error_in(recipe, small):
    try:
        _check_recipe(recipe, small)
    except Exception as error:
        return f"{recipe}: {summary(error)}"
    return None


def recipe_rows(small):
    """Nearly all of the time goes on compiling, which threads do side by side."""
    rows = []
    for kind, table in {"Ops": ops, "Losses": losses, "Layers": layers}.items():
        print(f"Checking: {kind}", file=sys.stderr, flush=True)
        recipes = table.RECIPES[::_SMALL_ONE_IN] if small else table.RECIPES
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            errors = tuple(filter(None, pool.map(partial(_error_in, small=small), recipes)))
        result = f"{len(recipes) - len(errors)} of {len(recipes)} calls agree"
        rows.append(Row(f"{kind}, against the CPU", result, errors=errors))
    return rows


def _attention_cases(length):
    """For each case: the options or a function, the queries, and the keys and values."""

    def queries(count, **axes):
        return rand(0, batch=2, head=2, **axes, q=count, d=64)

    def keys(count, **axes):
        return [rand(seed, **(axes or {"batch": 2, "head": 2}), k=count, d=64) for seed in (1, 2)]

    def attend(**options):
        return partial(na.attention, **_ROLES, **options)

    def mapped(q, k, v):
        return na.vmap(lambda *xs, keep: attend(mask=keep)(*xs), "batch")(q, k, v, keep=padding)

    def with_nan(q, k, v):
        return attend(mask=padding)(q, na.where(padding, k, NAN), v)

    lengths = na.Tensor([length, length // 2], "batch")
    padding = na.arange("k", length).expand({"batch": 2}) < lengths
    q, kv = queries(length), keys(length)
    return {
        "plain": (attend(), q, *kv),
        "causal": (attend(causal=True), q, *kv),
        "a window": (attend(causal=True, window=length // 4), q, *kv),
        "grouped queries": (attend(causal=True), queries(length, group=4), *kv),
        "a padding mask": (attend(mask=padding), q, *kv),
        "NaN in a masked key": (with_nan, q, *kv),
        "an odd length": (attend(), queries(length + 1), *keys(length + 1)),
        "decoding": (attend(causal=True, offset=length // 2), queries(1), *kv),
        "vmap, with a mask": (mapped, q, *kv),
        "vmap, with shared keys": (na.vmap(attend(), "batch"), q, *keys(length, head=2)),
    }


def _check_attention(f, operands, small):
    """Whether cuDNN ran, after checking bfloat16 here against float32 on the CPU."""
    half = [x.astype(jnp.bfloat16) for x in operands]
    run = partial(_with_gradients, f)
    with _as_on_a_gpu(small):
        lowered = jax.jit(run).lower(*half)
    expected = _on_the_cpu(run, [x.astype(float) for x in half])
    for found, wanted in zip(
        *map(jax.tree.leaves, (lowered.compile()(*half), expected)), strict=True
    ):
        # A few roundings to 8 bits, of terms that are as large as the largest result.
        atol = 0.03 * np.nanmax(np.abs(wanted))
        defined = np.isfinite(np.asarray(wanted))  # The gradient beside a NaN is not.
        found = np.asarray(found, np.float32)[defined]
        np.testing.assert_allclose(found, np.asarray(wanted)[defined], rtol=0, atol=atol)
    return "cudnn" in lowered.as_text()


def attention_rows(small):
    print("Checking: Attention", file=sys.stderr, flush=True)
    rows = []
    for name, (f, *operands) in _attention_cases(8 if small else 196).items():
        title = f"Attention in bfloat16: {name}"
        try:
            fused = _check_attention(f, operands, small)
            rows.append(Row(title, "agrees, by cuDNN" if fused else "agrees, without cuDNN"))
        except Exception as error:
            rows.append(Row.of_failure(title, error))
    return rows

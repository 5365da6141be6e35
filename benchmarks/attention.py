"""Attention over long sequences, forward and backward, beside the form that holds all scores."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import named_axis as na
from benchmarks._peers import haliax_side, takes_part
from benchmarks._training import matmul_rate
from benchmarks.harness import (
    MIB,
    compare,
    compile_seconds,
    normal,
    report,
    temporary_bytes,
    torch_with_gradients,
    with_gradients,
)

FLOPS = 2 * 6 * 2 * 8192**2 * 64  # Two heads, and six products.


def dense(q, k, v, causal):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    return (
        jax.nn.softmax(
            jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf) if causal else scores
        )
        @ v
    )


def calls(length, causal, **options):
    qkv = [normal(seed, batch=1, head=2, time=length, dim=64) for seed in range(3)]
    axes = dict(feature="dim", query_axis="time", key_axis="time")
    return with_gradients(partial(na.attention, **axes, causal=causal, **options), *qkv), qkv


def beside_peers():
    for causal in (False, True):
        ours, qkv = calls(8192, causal)
        arrays = [x.array for x in qkv]
        fused = partial(F.scaled_dot_product_attention, is_causal=causal)
        peers = {
            "dense JAX": with_gradients(partial(dense, causal=causal), *arrays),
            "PyTorch": torch_with_gradients(fused, *qkv),
        }
        if takes_part("torch.compile"):
            peers["torch.compile"] = torch_with_gradients(torch.compile(fused), *qkv)
        if haliax := haliax_side():
            peers["Haliax"] = with_gradients(partial(haliax.attention, causal=causal), *arrays)
        title = f"{'Causal' if causal else 'Full'} attention, 2 heads of 64 over 8192 positions"
        seconds, _ = compare(title, ours, peers, {"dense JAX": 1.2}, rounds=5)
        share = FLOPS / (1 + causal) / seconds / matmul_rate()
        print(f"    compiles in {compile_seconds(ours):.1f} s, {share:.0%} of the matmul rate")
        sizes = [f"{temporary_bytes(calls(n, causal)[0]) / MIB:.0f}" for n in (8192, 16384, 32768)]
        print(f"    scratch at 1, 2 and 4 times the length: {', '.join(sizes)} MiB")
        print(f"    dense scratch: {temporary_bytes(peers['dense JAX']) / MIB:.0f} MiB")


def with_options():
    """What a window saves and a soft cap costs. Each changes the result, so none is compared."""
    plain, _ = calls(4096, True)
    for option, value, target in (("window", 128, 0.3), ("softcap", 50.0, 1.3)):
        ours, _ = calls(4096, True, **{option: value})
        title = f"Causal attention over 4096 positions with {option}={value}"
        compare(title, ours, {"without it": plain}, {"without it": target}, rounds=7, check=None)
        scratch = temporary_bytes(ours)
        report("its scratch", scratch / temporary_bytes(plain), detail=f"({scratch / MIB:.1f} MiB)")


PARTS = {"peers": beside_peers, "options": with_options}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default, all")
    chosen = parser.parse_args().part
    for name, part in PARTS.items():
        if chosen in (None, name):
            part()

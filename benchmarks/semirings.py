"""Contraction over other semirings."""

from functools import partial

import jax
import numpy as np
import tropical_gemm

import named_axis as na
from benchmarks.harness import MIB, agree, compare, normal, report, temporary_bytes, with_gradients
from named_axis.semirings import LOG, MAX_PLUS


def product(semiring):
    return lambda a, b: a.contract(b, "k", semiring)


def large():
    a, b = normal(m=1024, k=1024), normal(1, k=1024, n=1024)
    hosts = a.to_numpy(), b.to_numpy()
    with_winners = jax.jit(lambda a, b: a.contract_with_argmax(b, "k", MAX_PLUS))

    def flat(ours, theirs):
        agree([x.ravel() for x in jax.tree.leaves(ours)], theirs, tolerance=1e-6)

    for title, ours, native, target in [
        ("Max-plus, 1024 cubed", jax.jit(product(MAX_PLUS)), tropical_gemm.maxplus_matmul, 0.6),
        ("The same with winners", with_winners, tropical_gemm.maxplus_matmul_with_argmax, 1.0),
    ]:
        peers = {"tropical-gemm": partial(native, *hosts)}
        compare(title, partial(ours, a, b), peers, {"tropical-gemm": target}, check=flat)

    compare(
        "LOG, 1024 cubed",
        partial(jax.jit(product(LOG)), a, b),
        {"a matmul": partial(jax.jit(jax.numpy.matmul), a.array, b.array)},
        {"a matmul": 3},
        check=lambda ours, _: agree(ours, np.log(np.exp(hosts[0]) @ np.exp(hosts[1])), 1e-5),
    )


def small():
    for title, a, b, obvious in [
        (
            "Max-plus, 256 products of 32x32",
            normal(batch=256, m=32, k=32),
            normal(1, batch=256, k=32, n=32),
            lambda a, b: (a[..., None] + b[:, None]).max(2),
        ),
        (
            "Max-plus, 4096x4096 by a vector",
            normal(m=4096, k=4096),
            normal(1, k=4096),
            lambda a, b: (a + b).max(1),
        ),
    ]:
        peers = {"broadcast and reduce": partial(jax.jit(obvious), a.array, b.array)}
        compare(title, partial(jax.jit(product(MAX_PLUS)), a, b), peers, dict.fromkeys(peers, 1.0))


def memory():
    a, b = normal(m=2048, k=2048), normal(1, k=2048, n=2048)
    own = na.Semiring(jax.numpy.hypot, jax.numpy.multiply, 0, 1, name="a user's semiring")
    print("Temporary memory at 2048 cubed, forward and backward")
    for semiring in (MAX_PLUS, LOG, own):
        used = temporary_bytes(with_gradients(product(semiring), a, b))
        report(
            f"operands and result, {semiring}",
            used / (3 * a.array.nbytes),
            10,
            f"({used / MIB:.0f} MiB)",
        )


if __name__ == "__main__":
    large()
    small()
    memory()

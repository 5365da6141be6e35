"""Names cost nothing once compiled, and compile nothing."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import named_axis as na
from tests.helpers import close, rand, temporary_bytes


def operations(f, *args):
    return sorted(
        re.findall(r"\b(?:stablehlo\.\w+|call|func\.func)", jax.jit(f).lower(*args).as_text())
    )


def test_the_stablehlo_is_that_of_the_positional_function():
    def named(x, y, bias):
        return ((x * y + bias).tanh() * 2.0 - x.exp()).sum("b")

    def positional(x, y, bias):
        return (jnp.tanh(x * y.T + bias[None]) * 2.0 - jnp.exp(x)).sum(1)

    args = rand(a=4, b=5), rand(b=5, a=4), rand(b=5)
    assert operations(named, *args) == operations(positional, *(x.array for x in args))


def test_new_scalars_compile_nothing(compilations):
    x = rand(a=5, b=7)
    ops = [
        lambda n: x + n,
        lambda n: n * x,
        lambda n: x / n,
        lambda n: x**n,
        lambda n: x > n,
        lambda n: x.clamp(-n, n),
        lambda n: x.layer_norm("b", eps=n),
        lambda n: x.roll("b", int(n)),
        lambda n: x.narrow("b", int(n) % 5, 2),
        lambda n: x.at[{"b": int(n) % 7}].set(n),
    ]
    for op in ops:
        op(0.5)
    assert compilations
    compilations.clear()
    for i in range(10_000):
        ops[i % len(ops)](i + 1.25)
    assert not compilations


def test_new_names_compile_nothing(compilations):
    x = rand(a=5, b=11)

    def work(a, b):
        y = x.rename({"a": a, "b": b})
        return (y + y.transpose()).softmax(b).contract(y, a).gather(b, [0]).sum(b)

    work("c", "d")
    compilations.clear()
    work("e", "f")
    assert not compilations


def test_extents_may_be_symbolic():
    def f(x, w):
        y = x.contract(w, "embed").layer_norm("out").split("out", {"head": 2, "d": -1})
        y = na.attention(y, y, y, feature="d", query_axis="n", key_axis="n", causal=True)
        y = y + na.arange("n", y.extent("n")) + y.max("n") + y[{"n": -1}]
        return y.merge(("n", "head"), "m").mean("m")

    w = rand(embed=3, out=4)
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("n, 3"), np.float32)
    exported = export.export(jax.jit(f))(jax.tree.map(lambda _: spec, rand(n=1, embed=3)), w)
    for n in (2, 5):
        close(exported.call(rand(n=n, embed=3), w), f(rand(n=n, embed=3), w).array, atol=1e-5)


@pytest.mark.parametrize(
    "f",
    [
        lambda table, ids: table.gather("vocab", ids).sum(),
        lambda table, ids: table.contract(
            table.rename("vocab", "v2")[{"v2": slice(64)}], "d"
        ).sum(),
    ],
)
def test_memory_grows_as_the_job_does(f):
    table, ids = na.zeros({"vocab": 4096, "d": 64}), na.zeros({"n": 4096}, dtype=int)
    assert temporary_bytes(na.grad(f), table, ids) < 8 * table.array.nbytes


YX = ("y", "x")


def convolved(x, size, groups):
    weight = na.ones({"o": 4, "i": 4 // groups, "y": size, "x": size})
    return x.conv(weight * x.mean(), YX, "i", "o", channel="c", groups=groups)


WINDOWED = {
    "tiled max_pool": lambda x, size: x.max_pool(YX, size),
    "overlapping max_pool": lambda x, size: x.max_pool(YX, size, 2, padding=1),
    "avg_pool": lambda x, size: x.avg_pool(YX, size, 2),
    "unfold2d": lambda x, size: x.unfold2d("c", YX, "patch", size),
    "dense conv": lambda x, size: convolved(x, size, 1),
    "depthwise conv": lambda x, size: convolved(x, size, 4),
    "adaptive_avg_pool": lambda x, size: x.adaptive_avg_pool(YX, x.extent("x") // size + 1),
    "adaptive_max_pool": lambda x, size: x.adaptive_max_pool(YX, x.extent("x") // size + 1),
    "shrinking": lambda x, size: x.interpolate(
        dict.fromkeys(YX, x.extent("x") // size), "linear", antialias=True
    ),
    "growing": lambda x, size: x.interpolate(dict.fromkeys(YX, x.extent("x") * size), "cubic"),
}


# A long axis is resampled in tiles, which takes a few more operations, however many tiles it has.
IN_TILES = ("adaptive_avg_pool", "shrinking", "growing")


@pytest.mark.parametrize("name", WINDOWED)
def test_a_program_grows_with_neither_the_image_nor_a_large_window(name):
    def length(side, size):
        image = jax.eval_shape(lambda: na.zeros({"n": 2, "c": 4, "y": side, "x": side}))
        return len(operations(na.value_and_grad(lambda x: WINDOWED[name](x, size).sum()), image))

    side = 480 if name in IN_TILES else 48
    assert length(10 * side, 3) <= length(side, 3)
    assert length(480, 40) <= length(480, 20) < 400


@pytest.mark.parametrize(("size", "groups"), [(1, 1), (3, 2), (3, 16), (7, 64), (11, 64)])
def test_the_gradient_of_a_grouped_or_1x1_convolution_holds_few_images(size, groups):
    def loss(pair):
        y = na.conv(*pair, YX, "i", "o", channel="c", padding=size // 2, groups=groups)
        return y.square().sum()

    x = na.zeros({"n": 2, "c": 64, "y": 28, "x": 28})
    weight = na.zeros({"o": 64, "i": 64 // groups, "y": size, "x": size})
    assert temporary_bytes(na.grad(loss), (x, weight)) <= 8 * x.array.nbytes


@pytest.mark.parametrize(("p", "exact"), [(2, False), (2, True), (1, False), (np.inf, False)])
def test_cdist_never_holds_every_difference(p, exact):
    x, y = na.zeros({"m": 512, "k": 256}), na.zeros({"n": 512, "k": 256})
    gradient = na.grad(lambda pair: na.cdist(*pair, "k", p, exact=exact).sum())
    assert temporary_bytes(gradient, (x, y)) < 512 * y.array.nbytes / 16

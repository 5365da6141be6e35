"""What every user does first: train eagerly, save, and record."""

import tempfile
from functools import partial
from pathlib import Path

import jax

import named_axis as na
from named_axis.testing import assert_close
from tests.gpu.attention import attend
from tests.gpu.comparing import TOLERANCES, assert_agree, on_the_cpu
from tests.helpers import rand

TF32 = TOLERANCES["float16"]


def loss(x, kernel, weight):
    features = x.conv(kernel, "t", "c", "e", padding=1).tanh()
    return features.contract(weight, "e").log_softmax("v").mean()


def operands():
    return [rand(batch=2, c=4, t=8), rand(1, e=8, c=4, t=3) / 4, rand(2, e=8, v=4)]


def step(*xs):
    return na.value_and_grad(loss, (0, 1, 2))(*xs)


def eager_backward():
    leaves = [x.with_grad() for x in operands()]
    value = loss(*leaves)
    value.backward()
    assert_agree((value.item(), [x.grad for x in leaves]), on_the_cpu(step, *operands()), TF32)
    return "agrees"


def eager_attention():
    def gradient(*xs):
        return na.value_and_grad(lambda *xs: attend(causal=True)(*xs).square().sum())(*xs)

    qkv = [rand(i, head=2, **{name: 16}, d=64).astype("bfloat16") for i, name in enumerate("qkk")]
    expected = on_the_cpu(gradient, *(x.astype(float) for x in qkv))
    assert_agree(gradient(*qkv), expected, TOLERANCES["bfloat16"])
    return "agrees"


def cpu_arrays():
    found = loss(*(x.to("cpu") for x in operands()))
    assert found.array.devices() == {jax.devices("cpu")[0]}
    assert_agree(found, on_the_cpu(loss, *operands()), TOLERANCES["float32"])
    return "agrees, and stays on the CPU"


def checkpoint():
    tree = {dtype: rand(i=3, j=5).astype(dtype) for dtype in TOLERANCES}
    with tempfile.TemporaryDirectory() as folder:
        na.save(Path(folder, "tree"), tree)
        loaded = na.load(Path(folder, "tree"), like=tree)
    assert_close(loaded, tree, rtol=0, atol=0)
    assert all(x.array.devices() == {jax.devices()[0]} for x in loaded.values())
    return "comes back the same, on the device"


def network(device):
    with tempfile.TemporaryDirectory() as folder:
        na.record(loss, *operands()).save(Path(folder, "network"), platforms=("cpu", "cuda"))
        loaded = na.Network.load(Path(folder, "network"))
    run = na.value_and_grad(lambda *xs: loaded.run(*xs).output, (0, 1, 2))
    with jax.default_device(device):
        found = run(*jax.device_put(operands(), device))
    assert_agree(found, on_the_cpu(step, *operands()), TF32)
    return "agrees, with its gradient"


def checks(small):
    yield "Eager ops and backward()", eager_backward
    yield "Eager attention and its gradient", eager_attention
    yield "Eager ops on CPU arrays", cpu_arrays
    yield "A checkpoint", checkpoint
    yield "A saved network", partial(network, jax.devices()[0])
    if not small:
        yield "A saved network, on the CPU", partial(network, jax.devices("cpu")[0])

"""The benchmarks of ``make gpu``. Each gives our seconds, and our ratio to each peer.

They run on JAX's default device. ``small`` shrinks them until a CPU takes a few seconds.
"""

import statistics
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
import torch.nn.functional as F
from flax import nnx

import named_axis as na
from benchmarks import _transformers, resnet
from benchmarks._training import JaxStep, TorchStep, token_batch
from benchmarks.harness import agree, cotangent_of, normal, timed, with_gradients
from examples import resnet as example
from named_axis import losses, nn
from named_axis.semirings import MAX_PLUS
from tests.models import torch_resnet

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
HALF_TOLERANCE = 0.05


def _to_torch(x):
    if x.dtype == jnp.bfloat16:
        return torch.tensor(np.asarray(x, np.float32), device=DEVICE).bfloat16()
    tensor = torch.tensor(np.asarray(x), device=DEVICE)
    return tensor if tensor.is_floating_point() else tensor.long()


def _torch_with_gradients(f, *args):
    args = [_to_torch(x).requires_grad_() for x in args]
    example = f(*args)
    cotangent = torch.tensor(cotangent_of(example.shape)).to(example)

    def both():
        output = f(*args)
        gradients = torch.autograd.grad(output, args, cotangent)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return output, gradients

    return both


def _on_the_host(result):
    return jax.tree.map(lambda x: x.float().cpu() if torch.is_tensor(x) else x, result)


def _compared(ours, stock, make_pytorch, small, tolerance=HALF_TOLERANCE, stock_name="JAX"):
    """Check that the first results agree, then time. A PyTorch without CUDA is left out."""
    peers = {stock_name: stock}
    if DEVICE == "cpu" or torch.cuda.is_available():
        peers["PyTorch"] = make_pytorch()
    expected = ours()
    for peer in peers.values():
        agree(expected, _on_the_host(peer()), tolerance)
    times = timed({"ours": ours, **peers}, rounds=1 if small else 7)
    ratios = {name: statistics.median(np.divide(times["ours"], times[name])) for name in peers}
    return statistics.median(times["ours"]), ratios


def transformer(small):
    """A transformer's training step, bfloat16."""
    sizes = (1, 32, 2, 64, 64, 16) if small else (6, 768, 12, 3072, 32768, 1024)
    config = _transformers.Config(*sizes, jnp.bfloat16)
    model, batch = (
        _transformers.Ours(config, nnx.Rngs(0)),
        token_batch(8, config.time, config.vocab),
    )
    stock = _transformers.Flax(config, model, nnx.Rngs(0))

    def pytorch():
        module, tensors = _transformers.Torch(config).to(DEVICE), [*map(_to_torch, batch)]
        autocast = partial(torch.autocast, DEVICE, torch.bfloat16)
        return TorchStep(module, model, tensors, "adamw", autocast=autocast)

    return _compared(
        JaxStep(model, _transformers.Ours.loss, batch, "adamw"),
        JaxStep(stock, _transformers.Flax.loss, [x.array for x in batch], "adamw"),
        pytorch,
        small,
        stock_name="Flax",
    )


class _OneBlock(example.ResNet18):
    """The stem, one block and the head, for a small run."""

    def __init__(self, classes, rngs):
        self.conv1, self.bn1 = example.conv(3, 64, 7, 2, rngs), example.norm(64)
        self.layer1 = example.Block(64, 64, rngs)
        self.layer2, self.layer3, self.layer4 = (nnx.Sequential() for _ in range(3))
        self.fc = nn.Linear({"channel": 64}, {"class": classes}, rngs=rngs)


def resnet18(small):
    """ResNet-18's training step, float32."""
    batch, side = (2, 16) if small else (64, 224)
    model = (_OneBlock if small else example.ResNet18)(10, nnx.Rngs(0))
    images = normal(batch=batch, channel=3, y=side, x=side)
    labels = na.Tensor([i % 10 for i in range(batch)], "batch")
    channels_last = images.to_array("batch", "y", "x", "channel"), labels.array

    def pytorch():
        module = torch_resnet.ResNet18(10)
        if small:
            module.layer1, module.fc = module.layer1[0], torch.nn.Linear(64, 10)
            module.layer2 = module.layer3 = module.layer4 = torch.nn.Identity()
        return TorchStep(module.to(DEVICE), model, (_to_torch(images), _to_torch(labels)), "sgd")

    return _compared(
        JaxStep(model, resnet.loss, (images, labels), "sgd"),
        JaxStep(resnet.flax_resnet(model), resnet.flax_loss, channels_last, "sgd"),
        pytorch,
        small,
        tolerance=0.01,  # Both libraries convolve in TF32.
        stock_name="Flax",
    )


def attention(small):
    """Causal attention, bfloat16, with gradients."""
    shape = dict(batch=4, time=32 if small else 2048, head=16, dim=64)
    qkv = [normal(seed, **shape).astype(jnp.bfloat16) for seed in range(3)]
    roles = dict(feature="dim", query_axis="time", key_axis="time")
    implementation = "cudnn" if DEVICE == "cuda" else "xla"
    stock = partial(jax.nn.dot_product_attention, is_causal=True, implementation=implementation)

    def fused(*qkv):
        by_head = [x.transpose(1, 2) for x in qkv]
        return F.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    return _compared(
        with_gradients(partial(na.attention, **roles, causal=True), *qkv),
        with_gradients(stock, *(x.array for x in qkv)),
        partial(_torch_with_gradients, fused, *qkv),
        small,
    )


def linear_cross_entropy(small):
    """Linear cross-entropy, bfloat16, with gradients."""
    tokens, width, vocab = (32, 16, 300) if small else (4096, 1024, 128256)
    x = normal(token=tokens, embed=width).astype(jnp.bfloat16)
    weight = normal(1, 0.02, vocab=vocab, embed=width).astype(jnp.bfloat16)
    labels = na.randint(jax.random.key(2), {"token": tokens}, 0, vocab)

    def ours(x, weight):
        return losses.linear_cross_entropy_with_logits(x, weight, None, "embed", labels, "vocab")

    def stock(x, weight):
        logits = (x @ weight.T).astype(float)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels.array)

    def pytorch():
        targets = _to_torch(labels)
        return _torch_with_gradients(
            lambda x, w: F.cross_entropy((x @ w.T).float(), targets, reduction="none"), x, weight
        )

    return _compared(
        with_gradients(ours, x, weight),
        with_gradients(stock, x.array, weight.array),
        pytorch,
        small,
    )


def max_plus(small):
    """Max-plus product, float32."""
    size = 32 if small else 2048
    a, b = normal(m=size, k=size), normal(1, k=size, n=size)

    def pytorch():
        left, right = _to_torch(a), _to_torch(b)

        def product():  # Some rows at a time, because eager PyTorch holds every term.
            result = torch.cat([(rows[..., None] + right).amax(1) for rows in left.split(64)])
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            return result

        return product

    return _compared(
        partial(jax.jit(lambda a, b: a.contract(b, "k", MAX_PLUS)), a, b),
        partial(jax.jit(lambda a, b: (a[..., None] + b[None]).max(1)), a.array, b.array),
        pytorch,
        small,
        tolerance=1e-6,
    )


MODELS = transformer, resnet18
OPS = attention, linear_cross_entropy, max_plus

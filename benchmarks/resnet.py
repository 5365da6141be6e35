"""A training step of ResNet-18 on 32 images of 32x32, with SGD and momentum."""

import jax
import jax.numpy as jnp
import optax
import torch
from flax import nnx
from torch.utils.flop_counter import FlopCounterMode

import named_axis as na
from benchmarks._training import JaxStep, compare_training, torch_steps
from benchmarks.harness import normal, to_torch
from examples import resnet
from named_axis import losses, nn
from tests.models import torch_resnet


def loss(model, images, labels):
    return losses.cross_entropy(model(images), labels, "class", reduction="mean")


def stock(layer):
    """A stock Flax layer with the weights of ours. Its images are channels-last."""
    rngs = nnx.Rngs(0)
    if isinstance(layer, nn.BatchNorm):
        return nnx.BatchNorm(layer.shape["channel"], momentum=0.9, rngs=rngs)
    if isinstance(layer, nnx.Sequential):
        return nnx.Sequential(*map(stock, layer.layers))
    if isinstance(layer, resnet.Block):
        return FlaxBlock(layer)
    weight = layer.weight[...]
    if isinstance(layer, nn.Linear):
        copy = nnx.Linear(*weight.T.shape, rngs=rngs)
        copy.kernel[...], copy.bias[...] = weight.T, layer.bias[...]
        return copy
    outputs, inputs, *kernel = weight.shape
    copy = nnx.Conv(
        inputs, outputs, kernel, layer.stride, padding=layer.padding, use_bias=False, rngs=rngs
    )
    copy.kernel[...] = jnp.transpose(weight, (2, 3, 1, 0))
    return copy


class FlaxBlock(nnx.Module):
    def __init__(self, ours):
        first, second = map(stock, (ours.conv1, ours.bn1)), map(stock, (ours.conv2, ours.bn2))
        self.main, self.shortcut = nnx.Sequential(*first, nnx.relu, *second), stock(ours.downsample)

    def __call__(self, x):
        return nnx.relu(self.main(x) + self.shortcut(x))


def flax_resnet(ours):
    return nnx.Sequential(
        *map(stock, (ours.conv1, ours.bn1)),
        lambda x: nnx.max_pool(nnx.relu(x), (3, 3), (2, 2), ((1, 1), (1, 1))),
        *map(stock, (ours.layer1, ours.layer2, ours.layer3, ours.layer4)),
        lambda x: x.mean((1, 2)),
        stock(ours.fc),
    )


def flax_loss(model, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()


def setting(batch=32, side=32):
    labels = na.randint(jax.random.key(1), {"batch": batch}, 0, 10)
    return resnet.ResNet18(10, nnx.Rngs(0)), (
        normal(batch=batch, channel=3, y=side, x=side),
        labels,
    )


def flops(images):
    with FlopCounterMode(display=False) as counter:
        torch_resnet.ResNet18(10)(to_torch(images)).sum().backward()
    return counter.get_total_flops()


def run(side, targets, rounds):
    model, (images, labels) = setting(side=side)
    channels_last = images.to_array("batch", "y", "x", "channel"), labels.array
    batch = to_torch(images), to_torch(labels)
    peers = {
        **torch_steps(lambda: torch_resnet.ResNet18(10), model, batch, "sgd"),
        "stock Flax": JaxStep(flax_resnet(model), flax_loss, channels_last, "sgd"),
    }
    ours = JaxStep(model, loss, (images, labels), "sgd")
    compare_training(
        f"ResNet-18, 32 images of {side}x{side}", ours, peers, targets, flops(images), rounds
    )
    torch.compiler.reset()


if __name__ == "__main__":
    run(32, {"PyTorch": 1.5, "stock Flax": 0.8}, 7)
    run(96, {"PyTorch": 1.2}, 3)

"""ResNet-18 with named axes, on the weights from the Hugging Face hub.

python examples/resnet.py photo.jpg
"""

import argparse

import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import named_axis as na
from named_axis import nn

REPOSITORY = "timm/resnet18.a1_in1k"
YX = ("y", "x")


def conv(inputs, outputs, size, stride, rngs):
    shapes = {"channel": inputs}, {"channel": outputs}, {"y": size, "x": size}
    return nn.Conv(*shapes, stride=stride, padding=size // 2, bias=False, rngs=rngs)


def norm(width):
    return nn.BatchNorm({"channel": width})


class Block(nnx.Module):
    def __init__(self, inputs, outputs, rngs):
        stride = outputs // inputs
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride, rngs), norm(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1, rngs), norm(outputs)
        shortcut = [conv(inputs, outputs, 1, stride, rngs), norm(outputs)] if stride > 1 else []
        self.downsample = nnx.Sequential(*shortcut)

    def __call__(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nnx.Module):
    def __init__(self, classes, rngs):
        def stage(inputs, outputs):
            return nnx.Sequential(Block(inputs, outputs, rngs), Block(outputs, outputs, rngs))

        self.conv1, self.bn1 = conv(3, 64, 7, 2, rngs), norm(64)
        self.layer1, self.layer2 = stage(64, 64), stage(64, 128)
        self.layer3, self.layer4 = stage(128, 256), stage(256, 512)
        self.fc = nn.Linear({"channel": 512}, {"class": classes}, rngs=rngs)

    def __call__(self, images):
        x = self.bn1(self.conv1(images)).relu().max_pool(YX, 3, 2, padding=1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(YX))


def pretrained():
    model = nnx.eval_shape(lambda: ResNet18(1000, nnx.Rngs(0)))  # Draws no weights.
    nn.load_torch_state_dict(model, hf_hub_download(REPOSITORY, "model.safetensors"))
    model.eval()
    return model


def prepared(photo):
    """The middle of a PIL image at 224x224, scaled as the weights expect."""
    square = ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (224, 224), bleed=0.025)
    pixels = na.Tensor(np.asarray(square), (*YX, "channel"), float) / 255
    mean, std = (
        na.Tensor([0.485, 0.456, 0.406], "channel"),
        na.Tensor([0.229, 0.224, 0.225], "channel"),
    )
    return (pixels - mean) / std


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Give a photo's five likeliest ImageNet classes.")
    parser.add_argument("photo")
    try:
        image = prepared(Image.open(parser.parse_args().photo))
    except OSError as error:
        parser.exit(1, f"{error}\n")
    chances, classes = (
        nnx.jit(ResNet18.__call__)(pretrained(), image).softmax("class").top_k("class", 5)
    )
    for chance, index in zip(chances.to_list(), classes.to_list(), strict=True):
        print(f"class {index}: {chance:.1%}")

"""A vision transformer with named axes, on the weights of ViT-Base from the Hugging Face hub.

python examples/vit.py photo.jpg
python examples/vit.py photo.jpg --compare    # with transformers, module by module
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import named_axis as na
from named_axis import Tensor, nn
from named_axis.typing import Float

REPOSITORY = "google/vit-base-patch16-224"
RENAME = {
    "vit.embeddings": "embeddings",
    "vit.layernorm": "norm",
    "patch_embeddings.projection": "patches",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    # The checkpoint's names for these,
    "vit.encoder.layer": "layers",
    **{f"attention.attention.{name}": f"attention.{name[0]}" for name in ("query", "key", "value")},
    "attention.output.dense": "attention.o",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    # and those that transformers gives them as it loads it.
    "vit.layers": "layers",
    **{f"{name}_proj": name for name in "qkvo"},
}

Images = Float[Tensor, "*batch channel y x"]
Features = Float[Tensor, "*batch token embed"]


class Embeddings(nnx.Module):
    def __init__(self, sizes, patch, rngs):
        embed, kernel = sizes.pick("embed"), {"y": patch, "x": patch}
        self.patches = nn.Conv(sizes.pick("channel"), embed, kernel, stride=patch, rngs=rngs)
        self.cls_token = nn.Param(na.zeros({"token": 1, **embed}))
        self.position_embeddings = nn.Param(na.zeros(sizes.pick("token", "embed")))

    @na.checked
    def __call__(self, images: Images) -> Features:
        patches = self.patches(images).merge(("y", "x"), "token")
        first = self.cls_token.tensor.broadcast_to({**patches.shape, "token": 1})
        return na.concat([first, patches], "token") + self.position_embeddings.tensor


class Attention(nnx.Module):
    def __init__(self, sizes, rngs):
        embed, heads = sizes.pick("embed"), sizes.pick("head", "dim")
        self.q, self.k, self.v = (nn.Linear(embed, heads, rngs=rngs) for _ in range(3))
        self.o = nn.Linear(heads, embed, rngs=rngs)

    @na.checked
    def __call__(self, x: Features) -> Features:
        axes = dict(feature="dim", query_axis="token", key_axis="token")
        return self.o(na.attention(self.q(x), self.k(x), self.v(x), **axes))


class Perceptron(nnx.Module):
    def __init__(self, sizes, rngs):
        self.fc1 = nn.Linear(sizes.pick("embed"), sizes.pick("hidden"), rngs=rngs)
        self.fc2 = nn.Linear(sizes.pick("hidden"), sizes.pick("embed"), rngs=rngs)
        self.activation = na.gelu_exact

    @na.checked
    def __call__(self, x: Features) -> Features:
        return self.fc2(self.activation(self.fc1(x)))


class Block(nnx.Module):
    def __init__(self, sizes, eps, rngs):
        self.norm1 = nn.LayerNorm(sizes.pick("embed"), eps=eps)
        self.attention = Attention(sizes, rngs)
        self.norm2 = nn.LayerNorm(sizes.pick("embed"), eps=eps)
        self.mlp = Perceptron(sizes, rngs)

    @na.checked
    def __call__(self, x: Features) -> Features:
        x += self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class ViT(nnx.Module):
    def __init__(self, config, rngs):
        patch, eps = config["patch_size"], config["layer_norm_eps"]
        sizes = na.Shape(
            channel=config["num_channels"],
            token=1 + (config["image_size"] // patch) ** 2,
            layer=config["num_hidden_layers"],
            embed=config["hidden_size"],
            hidden=config["intermediate_size"],
            head=config["num_attention_heads"],
            dim=config["hidden_size"] // config["num_attention_heads"],
        )
        classes = {"class": len(config["id2label"])}
        self.embeddings = Embeddings(sizes, patch, rngs)
        self.layers = nn.Stack(partial(Block, sizes, eps), sizes.pick("layer"), rngs=rngs)
        self.norm = nn.LayerNorm(sizes.pick("embed"), eps=eps)
        self.classifier = nn.Linear(sizes.pick("embed"), classes, rngs=rngs)

    @na.checked
    def __call__(self, images: Images) -> Float[Tensor, "*batch class"]:
        features = self.norm(self.layers(self.embeddings(images)))
        return self.classifier(features[{"token": 0}])


def read_config():
    return json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())


def pretrained():
    model = nnx.eval_shape(lambda: ViT(read_config(), nnx.Rngs(0)))  # Draws no weights.
    nn.load_torch_state_dict(model, hf_hub_download(REPOSITORY, "model.safetensors"), rename=RENAME)
    return model


def prepared(photo):
    """A PIL image at 224x224, with values from -1 to 1 as the weights expect."""
    square = ImageOps.exif_transpose(photo).convert("RGB").resize((224, 224), Image.BILINEAR)
    return Tensor(np.asarray(square), ("y", "x", "channel"), float) / 127.5 - 1


def compared(model, image):
    """Only this needs PyTorch."""
    import torch  # noqa: PLC0415
    from transformers import ViTForImageClassification  # noqa: PLC0415

    theirs = ViTForImageClassification.from_pretrained(REPOSITORY)
    pixels = torch.tensor(image.to_numpy("channel", "y", "x"))[None]
    return nn.compare(model, theirs, (image,), (pixels,), rename=RENAME)


def main():
    parser = argparse.ArgumentParser(description="Give a photo's five likeliest ImageNet classes.")
    parser.add_argument("photo")
    parser.add_argument("--compare", action="store_true", help="needs torch and transformers")
    options = parser.parse_args()
    try:
        image = prepared(Image.open(options.photo))
    except OSError as error:
        parser.exit(1, f"{error}\n")
    model, labels = pretrained(), read_config()["id2label"]
    chances, classes = nnx.jit(ViT.__call__)(model, image).softmax("class").top_k("class", 5)
    for chance, index in zip(chances.to_list(), classes.to_list(), strict=True):
        print(f"{chance:6.1%}  {labels[str(index)]}")
    if options.compare:
        print(compared(model, image))


if __name__ == "__main__":
    main()

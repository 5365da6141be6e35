"""The models in PyTorch's layers."""

import torch
from torch import nn

from benchmarks._classifiers import sizes


def mlp():
    first, second = sizes.MLP_WIDTHS
    return nn.Sequential(
        nn.Linear(sizes.PIXELS, first),
        nn.ReLU(),
        nn.Linear(first, second),
        nn.ReLU(),
        nn.Linear(second, sizes.CLASSES),
    )


def cnn():
    layers, inputs = [], 3
    for width in sizes.CHANNELS:
        for _ in range(2):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    head = nn.Linear(inputs, sizes.CLASSES)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        options = sizes.WIDTH, sizes.HEADS, sizes.HIDDEN, sizes.DROPOUT
        self.tokens = nn.Embedding(sizes.VOCAB, sizes.WIDTH)
        self.positions = nn.Embedding(sizes.TIME, sizes.WIDTH)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(*options, batch_first=True) for _ in range(sizes.LAYERS))
        )
        self.head = nn.Linear(sizes.WIDTH, sizes.CLASSES)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(sizes.TIME))
        return self.head(self.layers(x).mean(1))


class GRU(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(sizes.VOCAB, sizes.GRU_EMBED)
        self.gru = nn.GRU(sizes.GRU_EMBED, sizes.GRU_WIDTH, 2, batch_first=True)
        self.head = nn.Linear(sizes.GRU_WIDTH, sizes.CLASSES)

    def forward(self, tokens):
        outputs, _ = self.gru(self.tokens(tokens))
        return self.head(outputs[:, -1])


MODELS = {"mlp": mlp, "cnn": cnn, "encoder": Encoder, "gru": GRU}


def build(model):
    torch.manual_seed(0)
    return MODELS[model]()


def convert(inputs, names, labels):
    return torch.tensor(inputs), torch.tensor(labels).long()

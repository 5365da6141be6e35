"""Flax NNX layers with named axes, and PyTorch's defaults, initialisation and parameter names."""

import typing as _typing

from named_axis import habits as _habits

from ._attention import MultiheadAttention
from ._bags import EmbeddingBag
from ._cache import KeyValueCache
from ._cells import GRUCell, LSTMCell, RNNCell
from ._compare import compare
from ._convolution import Conv, ConvTranspose
from ._dense import Bilinear, Embedding, Linear, PReLU
from ._dropout import Dropout
from ._encoder_decoder import Transformer, TransformerDecoder, TransformerEncoder
from ._heads import AdaptiveLogSoftmaxWithLoss
from ._layer import Layer
from ._lora import LoRA
from ._named import Named
from ._norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from ._recurrent import GRU, LSTM, RNN
from ._roles import decay_mask, muon_dimensions
from ._stack import Stack
from ._state import BatchStat, Buffer, Param
from ._summary import summary
from ._torch import load_torch_state_dict, torch_state_dict
from ._torch_save import save_torch_state_dict
from ._transformer import TransformerDecoderLayer, TransformerEncoderLayer
from ._weight_norm import WeightNorm

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveLogSoftmaxWithLoss",
    "BatchNorm",
    "BatchStat",
    "Bilinear",
    "Buffer",
    "Conv",
    "ConvTranspose",
    "Dropout",
    "Embedding",
    "EmbeddingBag",
    "GRUCell",
    "GroupNorm",
    "InstanceNorm",
    "KeyValueCache",
    "LSTMCell",
    "Layer",
    "LayerNorm",
    "Linear",
    "LoRA",
    "MultiheadAttention",
    "Named",
    "PReLU",
    "Param",
    "RMSNorm",
    "RNNCell",
    "Stack",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "WeightNorm",
    "compare",
    "decay_mask",
    "load_torch_state_dict",
    "muon_dimensions",
    "save_torch_state_dict",
    "summary",
    "torch_state_dict",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _habits.module_getattr(__name__, _habits.LAYERS)

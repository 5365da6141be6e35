"""Flax NNX layers with named axes, and PyTorch's defaults, initialisation and parameter names."""

import typing as _typing

from named_axis.core import hints as _hints
from named_axis.core import namespaces as _namespaces

from .generation.loop import generate
from .inspection.roles import decay_mask, muon_dimensions
from .inspection.summary import summary
from .layers.attention import MultiheadAttention
from .layers.bags import EmbeddingBag
from .layers.cells import GRUCell, LSTMCell, RNNCell
from .layers.convolution import Conv, ConvTranspose
from .layers.dense import Bilinear, Embedding, Linear, PReLU
from .layers.dropout import Dropout
from .layers.encoder_decoder import Transformer, TransformerDecoder, TransformerEncoder
from .layers.heads import AdaptiveLogSoftmaxWithLoss
from .layers.lora import LoRA
from .layers.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from .layers.recurrent import GRU, LSTM, RNN
from .layers.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from .layers.weight_norm import WeightNorm
from .pytorch.compare import compare
from .pytorch.load import load_torch_state_dict
from .pytorch.save import save_torch_state_dict, torch_state_dict
from .variables.cache import KeyValueCache
from .variables.layer import Layer
from .variables.named import Named
from .variables.stack import Stack
from .variables.state import BatchStat, Buffer, Param

# isort: split
# Private, but held by public objects. Pickles have these names, so they must not change.
from .inspection.summary import Row as _SummaryRow  # noqa: F401
from .inspection.summary import Summary as _Summary  # noqa: F401
from .layers.lora import Adapter as _Adapter  # noqa: F401
from .layers.lora import LoRAParam as _LoRAParam  # noqa: F401
from .layers.projections import Parts as _Parts  # noqa: F401
from .pytorch.compare import Comparison as _Comparison  # noqa: F401
from .pytorch.compare import Row as _ComparisonRow  # noqa: F401
from .pytorch.load import IncompatibleKeys as _IncompatibleKeys  # noqa: F401
from .variables.cache import Cached as _Cached  # noqa: F401
from .variables.cache import Length as _Length  # noqa: F401
from .variables.shapes import Projection as _Projection  # noqa: F401
from .variables.stack import Unstacked as _Unstacked  # noqa: F401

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
    "generate",
    "load_torch_state_dict",
    "muon_dimensions",
    "save_torch_state_dict",
    "summary",
    "torch_state_dict",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.module_getattr(__name__, _hints.LAYERS)

_namespaces.publish(__name__)

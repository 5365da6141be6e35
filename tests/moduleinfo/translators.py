"""The port of each class of ``torch.nn`` that has weights, as a user would write it.

``make(module, axes, **shared)`` builds our layer from PyTorch's, for a first input with those axes.
``forward(layer, *args, **kwargs)`` takes the arguments of PyTorch's call. Tensors have the names of
``tests.opinfo.positional``, whose alphabetical order is PyTorch's order.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch.nn import functional

import named_axis as na
from named_axis import nn
from tests.opinfo.positional import axes_of, names_for, renamed

(LAST,) = names_for(1)
LAYER = "a"
"""It sorts before the axes of any input."""
KEYS = "key"
"""It sorts after them."""


@dataclass(frozen=True)
class Translator:
    layer: type
    port: Callable
    forward: Callable
    dtype: str
    """Attention is compared in float64, as it is on OpInfo's samples."""
    eager: bool
    """Whether to leave out ``jit``, so that many samples share the programs of the same few ops."""

    def make(self, module, axes, **shared):
        return self.port(partial(self.layer, **shared), module, axes)


TRANSLATORS: dict[str, Translator] = {}


def _call(layer, *args, **kwargs):
    return layer(*args, *kwargs.values())


def translates(entries, layer, forward=_call, dtype="float32", eager=False):
    """Register a port for some classes. ``Nd`` in a name stands for ``1d``, ``2d`` and ``3d``."""

    def register(port):
        for entry in entries.split():
            for rank in "123":
                name = entry.replace("Nd", f"{rank}d")
                TRANSLATORS[name] = Translator(layer, port, forward, dtype, eager)
        return port

    return register


def _has_bias(module):
    return module.bias is not None


# Dense layers.


@translates("Linear", nn.Linear)
def _linear(new, module, axes):
    return new({LAST: module.in_features}, {LAST: module.out_features}, bias=_has_bias(module))


@translates("Bilinear", nn.Bilinear)
def _bilinear(new, module, axes):
    sizes = module.in1_features, module.in2_features, module.out_features
    return new(*({LAST: size} for size in sizes), bias=_has_bias(module))


@translates("Embedding", nn.Embedding)
def _embedding(new, module, axes):
    return new({"row": module.num_embeddings}, {"vector": module.embedding_dim})


@translates("PReLU", nn.PReLU)
def _prelu(new, module, axes):
    return new({axes[1]: module.num_parameters} if module.num_parameters > 1 else {})


# Convolutions.


@translates("ConvNd LazyConvNd", nn.Conv)
@translates("ConvTransposeNd LazyConvTransposeNd", nn.ConvTranspose)
def _convolution(new, module, axes):
    channel, *spatial = axes[-len(module.kernel_size) - 1 :]
    options = ("stride", "padding", "dilation", "groups")
    options += ("output_padding",) if module.transposed else ("padding_mode",)
    return new(
        {channel: module.in_channels},
        {channel: module.out_channels},
        dict(zip(spatial, module.kernel_size, strict=True)),
        bias=_has_bias(module),
        **_options(module, *options),
    )


def _options(module, *names):
    return {name: getattr(module, name) for name in names}


# Norms.

RUNNING = "eps", "momentum", "affine", "track_running_stats"


@translates("BatchNormNd", nn.BatchNorm)
def _batch_norm(new, module, axes):
    return new({axes[1]: module.num_features}, bias=_has_bias(module), **_options(module, *RUNNING))


@translates("InstanceNormNd", nn.InstanceNorm)
def _instance_norm(new, module, axes):
    channel, *spatial = axes[-module._get_no_batch_dim() :]
    options = _options(module, *RUNNING)
    return new({channel: module.num_features}, over=spatial, bias=_has_bias(module), **options)


@translates("GroupNorm", nn.GroupNorm)
def _group_norm(new, module, axes):
    options = _options(module, "eps", "affine")
    shape = {axes[1]: module.num_channels}
    return new(shape, module.num_groups, over=axes[2:], bias=_has_bias(module), **options)


@translates("RMSNorm", nn.RMSNorm)
def _rms_norm(new, module, axes):
    extents = module.normalized_shape
    shape = dict(zip(axes[-len(extents) :], extents, strict=True))
    return new(shape, **_options(module, "eps", "elementwise_affine"))


@translates("LayerNorm", nn.LayerNorm)
def _layer_norm(new, module, axes):
    return _rms_norm(partial(new, bias=_has_bias(module)), module, axes)


# Recurrent layers.


def _time(module, axes):
    return axes[-2] if module.batch_first else axes[0]


@translates("RNNCell", nn.RNNCell)
@translates("GRUCell", nn.GRUCell)
@translates("LSTMCell", nn.LSTMCell)
def _cell(new, module, axes):
    options = _options(module, "nonlinearity") if hasattr(module, "nonlinearity") else {}
    return new({LAST: module.input_size}, {LAST: module.hidden_size}, bias=module.bias, **options)


def _recur(layer, x, state=None):
    names = LAYER, *(name for name in axes_of(x) if name != layer.axis)
    if isinstance(state, tuple):
        return layer(x, tuple(renamed(part, names) for part in state))
    return layer(x, None if state is None else renamed(state, names))


@translates("RNN", nn.RNN, _recur, eager=True)
@translates("GRU", nn.GRU, _recur, eager=True)
@translates("LSTM", nn.LSTM, _recur, eager=True)
def _recurrent(new, module, axes):
    options = _options(module, "num_layers", "bidirectional", "dropout", "bias")
    options |= _options(module, "proj_size") if module.proj_size else {}
    options |= {"axis": _time(module, axes), "layer_axis": LAYER}
    options |= _options(module, "nonlinearity") if hasattr(module, "nonlinearity") else {}
    return new({LAST: module.input_size}, {LAST: module.hidden_size}, **options)


# Attention.


def _keep(x, axis, ignored, padding):
    """PyTorch's two masks, in which true means "ignore", as one of ours."""
    batch = [name for name in axes_of(x) if name not in (axis, LAST)]
    masks = []
    if ignored is not None:
        masks.append(renamed(ignored, ("head", axis, KEYS)[-ignored.ndim :]))
    if padding is not None:
        masks.append(renamed(padding, (*batch, KEYS)))
    if not masks:
        return None
    masks = na.broadcast_tensors(*masks)
    return (masks[0] | masks[-1]).logical_not()


class AttentionWithExtraKeys(nn.MultiheadAttention):
    """``add_bias_kv`` and ``add_zero_attn`` each put one more key after the projected ones."""

    def __init__(self, *args, add_bias_kv, add_zero_attn, **options):
        super().__init__(*args, **options)
        self.add_bias_kv, self.add_zero_attn = add_bias_kv, add_zero_attn
        if add_bias_kv:
            shape = {self.axis: 1, "head": self.heads, "head_dim": self.head_dim}
            zeros = na.zeros(shape, dtype=self.param_dtype)
            self.bias_k = nn.Param(zeros, torch_shape=(1, 1, zeros.size))
            self.bias_v = nn.Param(zeros, torch_shape=(1, 1, zeros.size))

    def attend(self, q, k, v, mask):
        memory = k, v
        if self.add_bias_kv or self.add_zero_attn:
            extra = (self.bias_k, self.bias_v) if self.add_bias_kv else (None, None)
            memory = (tuple(map(self._extended, self.project_memory(k, v), extra)),)
        if mask is not None:
            count = self.add_bias_kv + self.add_zero_attn
            mask = na.concat([mask, na.ones({**mask.shape, KEYS: count}, dtype=bool)], KEYS)
        return self(q, *memory, key_axis=KEYS, mask=mask, need_weights=True)

    def _extended(self, x, learned):
        one = {**x.shape, self.axis: 1}
        parts = [x] if learned is None else [x, learned.tensor.broadcast_to(one)]
        if self.add_zero_attn:
            parts.append(na.zeros(one, dtype=x.dtype))
        return na.concat(parts, self.axis)


def _attend(layer, q, k, v, key_padding_mask, attn_mask):
    y, weights = layer.attend(q, k, v, _keep(q, layer.axis, attn_mask, key_padding_mask))
    return y, weights.mean("head")


@translates("MultiheadAttention", AttentionWithExtraKeys, _attend, "float64", eager=True)
def _attention(new, module, axes):
    return new(
        {LAST: module.embed_dim},
        module.num_heads,
        axis=_time(module, axes),
        bias=module.in_proj_bias is not None,
        add_bias_kv=module.bias_k is not None,
        **_options(module, "dropout", "add_zero_attn"),
    )


# Transformers.


def _axis_of(layer):
    return (layer.layers[0] if hasattr(layer, "layers") else layer).self_attn.axis


def _encode(layer, x, mask=None, src_mask=None, src_key_padding_mask=None):
    keep = _keep(x, _axis_of(layer), src_mask if mask is None else mask, src_key_padding_mask)
    return layer(x, key_axis=KEYS, mask=keep)


def _decode(
    layer,
    x,
    memory,
    tgt_mask=None,
    memory_mask=None,
    tgt_key_padding_mask=None,
    memory_key_padding_mask=None,
):
    keep = _keep(x, _axis_of(layer), tgt_mask, tgt_key_padding_mask)
    kept = _keep(x, _axis_of(layer), memory_mask, memory_key_padding_mask)
    return layer(x, memory, key_axis=KEYS, mask=keep, memory_axis=KEYS, memory_mask=kept)


def _transform(model, source, target, src_mask, tgt_mask, **padding):
    axis = _axis_of(model.encoder)
    return model(
        source,
        target,
        key_axis=KEYS,
        source_mask=_keep(source, axis, src_mask, padding["src_key_padding_mask"]),
        target_mask=_keep(target, axis, tgt_mask, padding["tgt_key_padding_mask"]),
    )


@translates("TransformerEncoderLayer", nn.TransformerEncoderLayer, _encode, "float64", eager=True)
@translates("TransformerDecoderLayer", nn.TransformerDecoderLayer, _decode, "float64", eager=True)
def _transformer_layer(new, module, axes):
    return new(
        {LAST: module.self_attn.embed_dim},
        module.self_attn.num_heads,
        module.linear1.out_features,
        axis=_time(module.self_attn, axes),
        dropout=module.dropout.p,
        activation={functional.relu: "relu", functional.gelu: "gelu"}[module.activation],
        layer_norm_eps=module.norm1.eps,
        norm_first=module.norm_first,
        bias=_has_bias(module.linear1),
    )


@translates("TransformerEncoder", nn.TransformerEncoder, _encode, "float64", eager=True)
def _encoder(new, module, axes):
    new_layer = partial(nn.TransformerEncoderLayer, **new.keywords)
    layer = _transformer_layer(new_layer, module.layers[0], axes)
    return nn.TransformerEncoder(layer, module.num_layers)


@translates("Transformer", nn.Transformer, _transform, "float64", eager=True)
def _transformer(new, module, axes):
    depths = {
        "num_encoder_layers": module.encoder.num_layers,
        "num_decoder_layers": module.decoder.num_layers,
    }
    return _transformer_layer(partial(new, **depths), module.encoder.layers[0], axes)

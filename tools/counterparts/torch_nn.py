"""The functions of ``torch.nn.functional``, and the classes of ``torch.nn``."""

from tools.counterparts.rows import Absent, Alike, Same

SAME_NAME = {
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky_relu": "LeakyReLU",
    "elu": "ELU",
    "celu": "CELU",
    "selu": "SELU",
    "silu": "SiLU",
    "mish": "Mish",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "softshrink": "Softshrink",
    "tanhshrink": "Tanhshrink",
    "hardshrink": "Hardshrink",
    "hardsigmoid": "Hardsigmoid",
    "hardswish": "Hardswish",
    "hardtanh": "Hardtanh",
}
ALONG_AN_AXIS = {
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "softmin": "Softmin",
    "glu": "GLU",
}
PADDING = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}

ACTIVATIONS = [
    *(Same(f"F.{f}(x); nn.{layer}()(x)", f"x.{f}()") for f, layer in SAME_NAME.items()),
    *(Same(f"F.{f}(x, 1); nn.{layer}(1)(x)", f'x.{f}("c")') for f, layer in ALONG_AN_AXIS.items()),
    Same("nn.Softmax2d()(grid)", 'grid.softmax("c")'),
    Same("F.gelu(x); nn.GELU()(x)", "x.gelu_exact()"),
    Same('F.gelu(x, approximate="tanh")', "x.gelu()"),
    Same("F.logsigmoid(x); nn.LogSigmoid()(x)", "x.log_sigmoid()"),
    Same("F.threshold(x, 0.5, 2); nn.Threshold(0.5, 2)(x)", "x.threshold(0.5, 2)"),
    Same("F.prelu(x, v)", "x.prelu(v)"),
    Same("nn.PReLU(4)(x)", 'na.nn.PReLU({"c": 4})(x)'),
    Alike(
        "F.rrelu(x, training=True); nn.RReLU()(x)",
        "x.prelu(na.uniform(x.shape, key, 1 / 8, 1 / 3))",
    ),
    Alike("F.gumbel_softmax(x)", 'na.gumbel_softmax(key, x, "c")'),
    Absent(
        "F.relu_ F.leaky_relu_ F.elu_ F.celu_ F.selu_ F.hardtanh_ F.threshold_ F.rrelu_",
        "A Tensor is immutable. Leave out the underscore, and XLA reuses the memory.",
    ),
]

DENSE = [
    Same("F.linear(x, weight)", 'x.linear(weight, "c")'),
    Alike("nn.Linear(4, 5)(x)", 'na.nn.Linear({"c": 4}, {"out": 5}, rngs=rngs)(x)'),
    Same(
        "F.bilinear(x, y, a[None])[:, 0]",
        'na.einsum(x.rename("c", "row"), a, y.rename("c", "col"), out="batch")',
    ),
    Alike(
        "nn.Bilinear(4, 4, 5)(x, y)",
        'na.nn.Bilinear({"c": 4}, {"c": 4}, {"out": 5}, rngs=rngs)(x, y)',
    ),
    Same("F.embedding(labels, a)", 'a.gather("row", labels)'),
    Alike("nn.Embedding(4, 5)(i)", 'na.nn.Embedding({"vocab": 4}, {"out": 5}, rngs=rngs)(i)'),
    Same("F.embedding_bag(i, a)", 'a.gather("row", i).mean("c")'),
    Alike(
        "nn.EmbeddingBag(4, 5)(i)",
        'na.nn.EmbeddingBag({"vocab": 4}, {"out": 5}, axis="c", rngs=rngs)(i)',
    ),
    Same("F.one_hot(labels, 4)", 'labels.one_hot("c", 4, dtype=int)'),
    Same(
        "F.grouped_mm(x, torch.stack([a, s]), offs=torch.tensor([1, 3]).int())",
        'x.rename("c", "row").grouped_contract(na.stack([a, s], "expert"), "row", rows="batch", '
        'group="expert", sizes=na.Tensor([1, 2], "expert"))',
    ),
    Absent("F.scaled_mm F.scaled_grouped_mm", "They take blocks of 8 or 4 bits, with scales."),
    Same("F.cosine_similarity(x, y); nn.CosineSimilarity()(x, y)", 'x.cosine_similarity(y, "c")'),
    Same("F.pairwise_distance(x, y); nn.PairwiseDistance()(x, y)", 'x.pairwise_distance(y, "c")'),
    Same(
        "F.pdist(x)",
        'x.cdist(x.rename("batch", "other"), "c").to_array("batch", "other")'
        "[np.triu_indices(3, 1)]",
    ),
]

CONVOLUTION = [
    Same("F.conv{1,2,3}d(grid, kernel)", 'grid.conv(kernel, spatial, "c", "out")'),
    Same(
        "F.conv_transpose{1,2,3}d(grid, kernel.transpose(0, 1))",
        'grid.conv_transpose(kernel, spatial, "c", "out")',
    ),
    Same(
        "F.conv_tbc(seq, weight.T[None], torch.zeros(5))",
        'seq.conv(weight.unsqueeze("time"), "time", "c", "out")',
    ),
    *(
        Alike(
            f"nn.{layer}{{1,2,3}}d(4, 5, 3)(grid)",
            f'na.nn.{layer}({{"c": 4}}, {{"out": 5}}, dict.fromkeys(spatial, 3), rngs=rngs)(grid)',
        )
        for layer in ["Conv", "ConvTranspose"]
    ),
    Same(
        "F.unfold(grid, 3); nn.Unfold(3)(grid)",
        'grid.unfold2d("c", spatial, "patch", 3).merge(spatial, "block")',
    ),
    Same(
        "F.fold(x.T, (1, 6), (1, 4))[0, 0]; nn.Fold((1, 6), (1, 4))(x.T)[0, 0]",
        'x.fold("batch", "c", 6)',
    ),
]

POOLING = [
    Same("F.avg_pool{1,2,3}d(grid, 2); nn.AvgPool{1,2,3}d(2)(grid)", "grid.avg_pool(spatial, 2)"),
    Same("F.max_pool{1,2,3}d(grid, 2); nn.MaxPool{1,2,3}d(2)(grid)", "grid.max_pool(spatial, 2)"),
    Same(
        "F.max_pool{1,2,3}d_with_indices(grid, 2)",
        "grid.max_pool(spatial, 2, return_indices=True)",
    ),
    Same(
        "F.max_unpool{1,2,3}d(*pooled, 2); nn.MaxUnpool{1,2,3}d(2)(*pooled)",
        "pooled[0].max_unpool(spatial, pooled[1], [grid.extent(name) for name in spatial])",
    ),
    Same(
        "F.lp_pool{1,2,3}d(grid, 2, 3); nn.LPPool{1,2,3}d(2, 3)(grid)",
        "grid.lp_pool(spatial, 2, 3)",
    ),
    Same(
        "F.adaptive_avg_pool{1,2,3}d(grid, 3); nn.AdaptiveAvgPool{1,2,3}d(3)(grid)",
        "grid.adaptive_avg_pool(spatial, 3)",
    ),
    Same(
        "F.adaptive_max_pool{1,2,3}d(grid, 3); nn.AdaptiveMaxPool{1,2,3}d(3)(grid)",
        "grid.adaptive_max_pool(spatial, 3, skip_nonfinite=False)",
    ),
    Same(
        "F.adaptive_max_pool{1,2,3}d_with_indices(grid, 3)",
        "grid.adaptive_max_pool(spatial, 3, skip_nonfinite=False, return_indices=True)",
    ),
    Absent(
        "F.fractional_max_pool{2,3}d F.fractional_max_pool{2,3}d_with_indices "
        "nn.FractionalMaxPool{2,3}d",
        "No op draws its windows. `adaptive_max_pool` gives the same extents from fixed ones.",
    ),
]

IMAGES = [
    Same("F.pad(x, (1, 2))", 'x.pad("c", 1, 2)'),
    Same("nn.ZeroPad{1,2,3}d(1)(grid)", "grid.pad(spatial, 1, 1)"),
    Same("nn.ConstantPad{1,2,3}d(1, 2.0)(grid)", "grid.pad(spatial, 1, 1, value=2.0)"),
    *(
        Same(f"nn.{layer}Pad{{1,2,3}}d(1)(grid)", f'grid.pad(spatial, 1, 1, mode="{mode}")')
        for mode, layer in PADDING.items()
    ),
    Same(
        "F.interpolate(grid, (9, 9)); F.upsample(grid, (9, 9)); nn.Upsample((9, 9))(grid)",
        'grid.interpolate({"h": 9, "w": 9})',
    ),
    Same(
        "F.upsample_nearest(grid, None, 2); nn.UpsamplingNearest2d(None, 2)(grid)",
        "grid.upsample_nearest(spatial, 2)",
    ),
    Same(
        "F.upsample_bilinear(grid, 9); nn.UpsamplingBilinear2d(9)(grid)",
        'grid.interpolate({"h": 9, "w": 9}, "linear", align_corners=True)',
    ),
    Same(
        "F.grid_sample(grid, torch.stack([p, q], -1)[:, None])[:, :, 0]",
        'grid.grid_sample({"w": p.rename("c", "point"), "h": q.rename("c", "point")})',
    ),
    Same(
        "F.affine_grid(a[None, :2, :3], (1, 1, 6, 8))[0].unbind(-1)[::-1]",
        'na.affine_grid(a.isel(row=slice(2), col=slice(3)), rc, {"h": 6, "w": 8})',
    ),
    Same(
        "F.pixel_shuffle(grid, 2); nn.PixelShuffle(2)(grid)",
        'grid.pixel_shuffle("c", spatial, 2)',
    ),
    Same(
        "F.pixel_unshuffle(grid, 2); nn.PixelUnshuffle(2)(grid)",
        'grid.pixel_unshuffle("c", spatial, 2)',
    ),
    Same(
        "F.channel_shuffle(grid, 2); F.native_channel_shuffle(grid, 2); nn.ChannelShuffle(2)(grid)",
        'grid.split("c", {"group": 2, "k": -1}).merge(("k", "group"), "c")',
    ),
    Same("nn.Flatten()(grid)", 'grid.merge(("c", *spatial), "feature")'),
    Same("nn.Unflatten(1, (2, 2))(x)", 'x.split("c", {"head": 2, "dim": 2})'),
]

NORMALISATION = [
    Same("F.normalize(x)", 'x.normalize("c")'),
    Same("F.layer_norm(x, (4,), u, v)", 'x.layer_norm("c", u, v)'),
    Same("nn.LayerNorm(4)(x)", 'na.nn.LayerNorm({"c": 4})(x)'),
    Same("F.rms_norm(x, (4,), u)", 'x.rms_norm("c", u)'),
    Same("nn.RMSNorm(4)(x)", 'na.nn.RMSNorm({"c": 4})(x)'),
    Same("F.batch_norm(x, -u, u, v, -v)", "x.batch_norm(v, -v, -u, u)"),
    Same(
        "nn.BatchNorm{1,2,3}d(4)(grid); nn.SyncBatchNorm(4)(grid)",
        'na.nn.BatchNorm({"c": 4})(grid)',
    ),
    Same("F.instance_norm(grid)", "grid.layer_norm(spatial)"),
    Same("nn.InstanceNorm{1,2,3}d(4)(grid)", 'na.nn.InstanceNorm({"c": 4}, over=spatial)(grid)'),
    Same(
        "F.group_norm(grid, 2); nn.GroupNorm(2, 4)(grid)",
        'na.nn.GroupNorm({"c": 4}, 2, over=spatial)(grid)',
    ),
    Same(
        "F.local_response_norm(grid, 3); nn.LocalResponseNorm(3)(grid)",
        'grid.local_response_norm("c", 3)',
    ),
    Absent("nn.CrossMapLRN2d", "It is the same, but that the first channel stays in every window."),
]

# 1.7581 is SELU's lower limit, negated.
DROPOUT = [
    Alike("F.dropout(x, 0.1)", "x.dropout(0.1, key)"),
    Alike("nn.Dropout(0.1)(x)", "na.nn.Dropout(0.1, rngs=rngs)(x)"),
    Alike(
        "F.dropout{1,2,3}d(grid, 0.1); nn.Dropout{1,2,3}d(0.1)(grid)",
        "na.nn.Dropout(0.1, shared=spatial, rngs=rngs)(grid)",
    ),
    Alike(
        "F.alpha_dropout(x, 0.1, True); nn.AlphaDropout(0.1)(x)",
        "((x + 1.7581).dropout(0.1, key) - 1.7581) * (0.9 / (1 + 0.1 * 1.7581**2)) ** 0.5",
    ),
    Alike(
        "F.feature_alpha_dropout(grid, 0.1, True); nn.FeatureAlphaDropout(0.1)(grid)",
        "(na.nn.Dropout(0.1, shared=spatial, rngs=rngs)(grid + 1.7581) - 1.7581)"
        " * (0.9 / (1 + 0.1 * 1.7581**2)) ** 0.5",
    ),
]

ENCODER = 'na.nn.TransformerEncoderLayer({"c": 4}, 2, 8, axis="time", rngs=rngs)'
DECODER = 'na.nn.TransformerDecoderLayer({"c": 4}, 2, 8, axis="time", rngs=rngs)'

SEQUENCES = [
    Same(
        "F.scaled_dot_product_attention(x, y, z)",
        'na.attention(x, y, z, feature="c", query_axis="batch", key_axis="batch")',
    ),
    Alike(
        "nn.MultiheadAttention(4, 2)(seq, seq, seq)[0]",
        'na.nn.MultiheadAttention({"c": 4}, 2, axis="time", rngs=rngs)(seq)',
    ),
    Absent(
        "F.multi_head_attention_forward",
        "It is that layer's body: use the layer, or `linear` and `attention`.",
    ),
    Alike("nn.TransformerEncoderLayer(4, 2, 8)(seq)", f"{ENCODER}(seq)"),
    Alike("nn.TransformerDecoderLayer(4, 2, 8)(seq, seq)", f"{DECODER}(seq, seq)"),
    Alike(
        "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1)(seq)",
        f"na.nn.TransformerEncoder({ENCODER}, 1)(seq)",
    ),
    Alike(
        "nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 8), 1)(seq, seq)",
        f"na.nn.TransformerDecoder({DECODER}, 1)(seq, seq)",
    ),
    Alike(
        "nn.Transformer(4, 2, 1, 1, 8)(seq, seq)",
        'na.nn.Transformer({"c": 4}, 2, 8, num_encoder_layers=1, num_decoder_layers=1, '
        'axis="time", rngs=rngs)(seq, seq)',
    ),
    *(
        Alike(
            f"nn.{layer}(4, 5)(seq)",
            f'na.nn.{layer}({{"c": 4}}, {{"out": 5}}, axis="time", rngs=rngs)(seq)',
        )
        for layer in ["RNN", "GRU", "LSTM"]
    ),
    *(
        Alike(f"nn.{layer}(4, 5)(x)", f'na.nn.{layer}({{"c": 4}}, {{"out": 5}}, rngs=rngs)(x)')
        for layer in ["RNNCell", "GRUCell", "LSTMCell"]
    ),
]


def loss(function, layer, arguments, ours):
    """PyTorch takes the mean by default."""
    theirs = f"F.{function}({arguments}); nn.{layer}()({arguments})"
    return Same(theirs, f'na.losses.{ours.removesuffix(")")}, reduction="mean")')


LOSSES = [
    loss("mse_loss", "MSELoss", "x, y", "squared_error(x, y)"),
    loss("l1_loss", "L1Loss", "x, y", "absolute_error(x, y)"),
    loss("huber_loss", "HuberLoss", "x, y", "huber_loss(x, y)"),
    loss("smooth_l1_loss", "SmoothL1Loss", "x, y", "smooth_l1_loss(x, y)"),
    loss("poisson_nll_loss", "PoissonNLLLoss", "x, p", "poisson_nll_loss(x, p)"),
    loss("gaussian_nll_loss", "GaussianNLLLoss", "x, y, p", "gaussian_nll_loss(x, y, p)"),
    loss("binary_cross_entropy", "BCELoss", "p, q", "binary_cross_entropy(p, q)"),
    loss(
        "binary_cross_entropy_with_logits",
        "BCEWithLogitsLoss",
        "x, p",
        "binary_cross_entropy_with_logits(x, p)",
    ),
    loss("cross_entropy", "CrossEntropyLoss", "x, labels", 'cross_entropy(x, labels, "c")'),
    loss("nll_loss", "NLLLoss", "x, labels", 'nll_loss(x, labels, "c")'),
    Same("nn.NLLLoss2d()(x, labels)", 'na.losses.nll_loss(x, labels, "c", reduction="mean")'),
    loss("kl_div", "KLDivLoss", "x, p", "kl_div_loss(x, p)"),
    Same(
        "F.linear_cross_entropy(x, weight, labels)",
        'na.losses.linear_cross_entropy_with_logits(x, weight, None, "c", labels, "out", '
        'reduction="mean")',
    ),
    Alike(
        "nn.LinearCrossEntropyLoss(4, 5)(x, labels)",
        'na.losses.linear_cross_entropy_with_logits(x, weight, None, "c", labels, "out", '
        'reduction="mean")',
    ),
    Alike(
        "nn.AdaptiveLogSoftmaxWithLoss(4, 5, [2])(x, labels)",
        'na.nn.AdaptiveLogSoftmaxWithLoss({"c": 4}, {"out": 5}, [2], rngs=rngs)(x, labels)',
    ),
    loss(
        "ctc_loss",
        "CTCLoss",
        "seq, i[:, :2] % 3 + 1, [7] * 3, [2] * 3",
        'ctc_loss(seq, "time", "c", i.isel(c=slice(2)).rename("c", "label") % 3 + 1)',
    ),
    loss("soft_margin_loss", "SoftMarginLoss", "x, y.sign()", "soft_margin_loss(x, y.sign())"),
    loss(
        "hinge_embedding_loss",
        "HingeEmbeddingLoss",
        "x, y.sign()",
        "hinge_embedding_loss(x, y.sign())",
    ),
    loss(
        "margin_ranking_loss",
        "MarginRankingLoss",
        "x, y, z.sign()",
        "margin_ranking_loss(x, y, z.sign())",
    ),
    loss(
        "cosine_embedding_loss",
        "CosineEmbeddingLoss",
        "x, y, signs",
        'cosine_embedding_loss(x, y, signs, "c")',
    ),
    loss("multi_margin_loss", "MultiMarginLoss", "x, labels", 'multi_margin_loss(x, labels, "c")'),
    loss(
        "multilabel_margin_loss",
        "MultiLabelMarginLoss",
        "x, i - 1",
        'multi_label_margin_loss(x, i.rename("c", "label") - 1, "c", label_axis="label")',
    ),
    loss(
        "multilabel_soft_margin_loss",
        "MultiLabelSoftMarginLoss",
        "x, p",
        'multilabel_soft_margin_loss(x, p, "c")',
    ),
    loss(
        "triplet_margin_loss",
        "TripletMarginLoss",
        "x, y, z",
        'triplet_margin_loss(x, y, z, "c")',
    ),
    loss(
        "triplet_margin_with_distance_loss",
        "TripletMarginWithDistanceLoss",
        "x, y, z",
        'triplet_margin_with_distance_loss(x, y, z, axis="c")',
    ),
]

MODULES = [
    Same("nn.Identity()(x)", "x"),
    Same("nn.Sequential(nn.ReLU(), nn.Tanh())(x)", "nnx.Sequential(na.relu, na.tanh)(x)"),
    Same("nn.ModuleList([nn.PReLU()])[0](x)", "nnx.List([na.nn.PReLU()])[0](x)"),
    Same('nn.ModuleDict({"f": nn.PReLU()})["f"](x)', 'nnx.Dict({"f": na.nn.PReLU()})["f"](x)'),
    Same("nn.Parameter(v)", "na.nn.Param(v).tensor"),
    Same("nn.Buffer(v)", "na.nn.Buffer(v).tensor"),
    Same("nn.ParameterList([v])[0]", "nnx.List([na.nn.Param(v)])[0].tensor"),
    Same('nn.ParameterDict({"v": v})["v"]', 'nnx.Dict({"v": na.nn.Param(v)})["v"].tensor'),
    Absent(
        "nn.Module nn.Container nn.RNNBase nn.RNNCellBase",
        "They are base classes. Derive from `nnx.Module` or [`na.nn.Layer`](flax.md).",
    ),
    Absent("nn.DataParallel", "[Shard](sharding.md) the batch's axis."),
    Absent("nn.LinearCrossEntropyOptions", "The loss chooses its own chunks."),
    Absent(
        "nn.LazyLinear nn.LazyConv{1,2,3}d nn.LazyConvTranspose{1,2,3}d nn.LazyBatchNorm{1,2,3}d "
        "nn.LazyInstanceNorm{1,2,3}d nn.UninitializedParameter nn.UninitializedBuffer",
        "As in Flax NNX, a layer is given its shapes when it is made.",
    ),
]

SECTIONS = {
    "`torch.nn`: activations": ACTIVATIONS,
    "`torch.nn`: products, lookups and distances": DENSE,
    "`torch.nn`: convolution": CONVOLUTION,
    "`torch.nn`: pooling": POOLING,
    "`torch.nn`: padding, resampling and reshaping": IMAGES,
    "`torch.nn`: normalisation": NORMALISATION,
    "`torch.nn`: dropout": DROPOUT,
    "`torch.nn`: attention and recurrence": SEQUENCES,
    "`torch.nn`: losses": LOSSES,
    "`torch.nn`: containers and state": MODULES,
}

"""The functions in PyTorch's OpInfo database whose samples ``make parity`` does not compare."""

from tools.counterparts.rows import Absent, Alike, Same

DRAWS = [
    Alike("torch.randn(3, 4); torch.randn_like(x)", "na.normal(x.shape, key)"),
    Alike("torch.normal(x, p)", "na.normal(x.shape, key, x, p)"),
    Alike("torch.rand_like(x); torch.Tensor.uniform_(x)", "na.uniform(x.shape, key)"),
    Alike("torch.randint(9, (3, 4)); torch.randint_like(i, 9)", "na.randint(key, x.shape, 0, 9)"),
    Alike("torch.bernoulli(p)", "na.bernoulli(key, p).astype(float)"),
    Alike("torch.multinomial(p, 1)[:, 0]", 'na.categorical(key, p.log(), "c")'),
    Alike("torch.Tensor.exponential_(x)", "na.exponential(key, x.shape)"),
    Alike("torch.Tensor.log_normal_(x, 1, 2)", "na.normal(x.shape, key, 1, 2).exp()"),
    Alike("torch.Tensor.cauchy_(x)", "na.uniform(x.shape, key, -np.pi / 2, np.pi / 2).tan()"),
    Alike(
        "torch.Tensor.geometric_(x, 0.3)",
        "na.exponential(key, x.shape, rate=-np.log1p(-0.3)).floor() + 1",
    ),
    Alike(
        "torch.empty(3, 4); torch.empty_like(x); torch.Tensor.new_empty(x, (3, 4))",
        "na.zeros(x.shape)",
    ),
    Alike("torch.empty_permuted((3, 4), (1, 0))", 'na.zeros({"c": 4, "batch": 3})'),
]

OTHERS = [
    Same("torch.Tensor.item(x.sum())", "x.sum().item()"),
    Same("torch.equal(x, y)", "x.shape == y.shape and (x == y).all().item()"),
    Same("torch.allclose(x, y)", "x.allclose(y)"),
    Same(
        "torch.tril_indices(4, 4).unbind()",
        'na.ones_like(a, dtype=bool).tril(rc).nonzero("entry")',
    ),
    Same(
        "torch.triu_indices(4, 4).unbind()",
        'na.ones_like(a, dtype=bool).triu(rc).nonzero("entry")',
    ),
    Same("torch.mode(i).values", 'i.one_hot("value", 4).sum("c").argmax("value")'),
    Same(
        "torch.nanquantile(b.log(), 0.3)",
        'b.log().compress("row", ~b.log().isnan()).quantile(0.3, "row")',
    ),
    Same("torch.gradient(v)", 'na.lift(jnp.gradient, ["c"], "c")(v)'),
    Same(
        "torch.histogramdd(torch.stack([u, v], 1), [3, 3], range=[0, 1, 0, 1]).hist",
        '(3 * u).astype(int).one_hot("u", 3).contract((3 * v).astype(int).one_hot("v", 3), "c")',
    ),
    Same("torch.Tensor.half(x)", 'x.astype("float16")'),
    Same("torch.Tensor.bfloat16(x).float()", 'x.astype("bfloat16").astype("float32")'),
    Same('torch.Tensor.to(x, "cpu", torch.float16)', 'x.to("cpu").astype("float16")'),
    Same(
        "torch.as_strided(v, (3, 2), (1, 1)); torch.as_strided_copy(v, (3, 2), (1, 1))",
        'na.from_strided(v.array, {"time": 3, "tap": 2}, (1, 1))',
    ),
    Absent(
        "torch.empty_strided torch.Tensor.new_empty_strided torch.as_strided_scatter",
        "A Tensor has no strides.",
    ),
    Absent("torch.broadcast_shapes", "Shapes are mappings, so it is `{**x.shape, **v.shape}`."),
    Absent("torch.Tensor.chalf", "JAX has no complex type of half precision."),
    Absent(
        "torch.Tensor.to_sparse torch.sparse.mm torch.sparse.sampled_addmm",
        "Tensors are dense. `gather` and `scatter_reduce` work on a list of edges.",
    ),
    Absent(
        "torch.geqrf torch.ormqr torch.linalg.householder_product torch.linalg.ldl_factor "
        "torch.linalg.ldl_factor_ex torch.linalg.ldl_solve",
        "They make or read LAPACK's packed factors. Use `qr`, `cholesky` or `solve`.",
    ),
    Absent("torch.svd_lowrank torch.pca_lowrank", "Take the leading values of `svd`."),
    Absent(
        "torch.special.airy_ai torch.special.bessel_j0 torch.special.bessel_j1 "
        "torch.special.bessel_y0 torch.special.bessel_y1 torch.special.modified_bessel_k0 "
        "torch.special.modified_bessel_k1 torch.special.scaled_modified_bessel_k0 "
        "torch.special.scaled_modified_bessel_k1",
        "`na.special` has no numerics of its own, and JAX lacks these.",
    ),
    Absent(
        " ".join(
            f"torch.special.{shifted}chebyshev_polynomial_{kind}"
            for shifted in ["", "shifted_"]
            for kind in "tuvw"
        )
        + " torch.special.hermite_polynomial_h torch.special.hermite_polynomial_he"
        " torch.special.laguerre_polynomial_l torch.special.legendre_polynomial_p",
        "JAX lacks them too. Each is a recurrence of three terms, which `na.scan` runs.",
    ),
    Absent("torch.hash_tensor", "It hashes PyTorch's own representation."),
]

INTERNAL = Absent(
    """_batch_norm_with_update _native_batch_norm_legit _softmax_backward_data _unsafe_masked_index
    _unsafe_masked_index_put_accumulate jiterator_2inputs_2outputs jiterator_4inputs_with_extra_args
    jiterator_binary jiterator_binary_return_by_ref jiterator_unary max_pool2d_with_indices_backward
    native_batch_norm native_dropout_backward native_group_norm native_layer_norm torch._scaled_mm
    torch._scaled_mm_v2 torch.ops.aten._efficient_attention_forward
    torch.ops.aten._flash_attention_forward""",
    "They are kernels behind PyTorch's public functions, or tests of its CUDA compiler.",
)
"""These are not on the page, because no program that is being ported calls them."""

SECTIONS = {"`torch`: random draws": DRAWS, "`torch`: other functions": OTHERS}

"""The Python Array API standard, version 2025.12, with its ``linalg`` and ``fft`` extensions."""

from tools.counterparts.rows import Absent, Alike, Same

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan
    log log10 log1p log2 reciprocal round sign signbit sin sinh sqrt square tan tanh trunc"""
BINARY = "atan2 copysign hypot logaddexp maximum minimum nextafter"
OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "equal": "==",
    "not_equal": "!=",
    "greater": ">",
    "greater_equal": ">=",
    "less": "<",
    "less_equal": "<=",
}
BITWISE = {"and": "&", "or": "|", "xor": "^", "left_shift": "<<", "right_shift": ">>"}

CREATION = [
    Same("xp.asarray([1.0, 2.0])", 'na.Tensor([1.0, 2.0], "c")'),
    Same("xp.from_dlpack(np.ones(4))", 'na.from_dlpack(np.ones(4), "c")'),
    Same("xp.arange(4)", 'na.arange("c", 4)'),
    Same("xp.linspace(0, 1, 5)", 'na.linspace("c", 0, 1, 5)'),
    Same("xp.eye(3)", 'na.eye({"row": 3, "col": 3})'),
    Same("xp.zeros(4)", 'na.zeros({"c": 4})'),
    Same("xp.ones(4)", 'na.ones({"c": 4})'),
    Same("xp.full(4, 2.0)", 'na.full({"c": 4}, 2.0)'),
    Alike("xp.empty(4)", 'na.zeros({"c": 4})'),
    Same("xp.zeros_like(x)", "na.zeros_like(x)"),
    Same("xp.ones_like(x)", "na.ones_like(x)"),
    Same("xp.full_like(x, 2.0)", "na.full_like(x, 2.0)"),
    Alike("xp.empty_like(x)", "na.zeros_like(x)"),
    Same('xp.meshgrid(b, v, indexing="ij")', "na.broadcast_tensors(b, v)"),
    Same("xp.tril(a)", "a.tril(rc)"),
    Same("xp.triu(a)", "a.triu(rc)"),
    Same("xp.astype(x, xp.int32)", 'x.astype("int32")'),
    Absent(
        "xp.can_cast xp.finfo xp.iinfo xp.isdtype xp.result_type xp.__array_namespace_info__",
        "They take no axes: use `jax.numpy`'s, as in `jnp.finfo(x.dtype)`.",
    ),
]

ELEMENTWISE = [
    *(Same(f"xp.{name}(x)", f"x.{name}()") for name in UNARY.split()),
    *(Same(f"xp.{name}(x, y)", f"x.{name}(y)") for name in BINARY.split()),
    *(Same(f"xp.{name}(i, j)", f"i {sign} j") for name, sign in OPERATORS.items()),
    *(Same(f"xp.bitwise_{name}(i, j)", f"i {sign} j") for name, sign in BITWISE.items()),
    Same("xp.bitwise_invert(i)", "~i"),
    Same("xp.negative(x)", "-x"),
    Same("xp.positive(x)", "+x"),
    Same("xp.divide(x, y)", "x / y"),
    Same("xp.floor_divide(x, y)", "x // y"),
    Same("xp.remainder(x, y)", "x % y"),
    Same("xp.pow(p, x)", "p ** x"),
    Same("xp.logical_and(m, n)", "m & n"),
    Same("xp.logical_or(m, n)", "m | n"),
    Same("xp.logical_xor(m, n)", "m ^ n"),
    Same("xp.logical_not(m)", "~m"),
    Same("xp.clip(x, 0.0, 1.0)", "x.clamp(0, 1)"),
    Same("xp.where(m, x, y)", "na.where(m, x, y)"),
    Same("xp.real(zs)", "zs.real"),
    Same("xp.imag(zs)", "zs.imag"),
    Same("xp.conj(zs)", "zs.conj()"),
]

STRUCTURE = [
    Same("xp.broadcast_arrays(x, v)", "na.broadcast_tensors(x, v)"),
    Same("xp.broadcast_to(v, (3, 4))", 'v.broadcast_to({"batch": 3, "c": 4})'),
    Absent("xp.broadcast_shapes", "Shapes are mappings, so it is `{**x.shape, **v.shape}`."),
    Same("xp.concat([x, y], axis=1)", 'na.concat([x, y], "c")'),
    Same("xp.stack([x, y])", 'na.stack([x, y], "pair")'),
    Same("xp.unstack(x)", 'x.unstack("batch")'),
    Same("xp.expand_dims(x, axis=0)", 'x.unsqueeze("time")'),
    Same("xp.squeeze(x[:1, :], axis=0)", 'x.isel(batch=slice(1)).squeeze("batch")'),
    Same("xp.reshape(x, (3, 2, 2))", 'x.split("c", {"head": 2, "dim": 2})'),
    Same(
        "xp.permute_dims(seq, (1, 2, 0)); xp.moveaxis(seq, 0, 2)",
        'seq.permute("batch", "c", "time").array',
    ),
    Same("xp.matrix_transpose(a); xp.linalg.matrix_transpose(a)", 'a.to_array("col", "row")'),
    Same("xp.flip(x, axis=1)", 'x.flip("c")'),
    Same("xp.roll(x, 1, axis=1)", 'x.roll("c", 1)'),
    Same("xp.repeat(x, 2, axis=1)", 'x.repeat_interleave("c", 2)'),
    Same("xp.tile(x, (1, 2))", 'x.tile("c", 2)'),
    Same("xp.take(v, labels)", 'v.gather("c", labels)'),
    Same("xp.take_along_axis(x, i, axis=1)", 'x.gather("c", i.rename("c", "pick"))'),
]

REDUCTIONS = [
    *(Same(f"xp.{name}(x, axis=1)", f'x.{name}("c")') for name in ["sum", "prod", "mean"]),
    *(Same(f"xp.{name}(x, axis=1)", f'x.a{name}("c")') for name in ["max", "min"]),
    *(Same(f"xp.{name}(x, axis=1)", f'x.{name}("c", correction=0)') for name in ["var", "std"]),
    *(Same(f"xp.{name}(m, axis=1)", f'm.{name}("c")') for name in ["all", "any", "count_nonzero"]),
    *(
        Same(f"xp.{name}(x, axis=1)", f'x.{name}("c", skip_nonfinite=False)')
        for name in ["argmax", "argmin"]
    ),
    *(Same(f"xp.{name}(x, axis=1)", f'x.{name}("c")') for name in ["sort", "argsort", "diff"]),
    Same("xp.cumulative_sum(x, axis=1)", 'x.cumsum("c")'),
    Same("xp.cumulative_prod(x, axis=1)", 'x.cumprod("c")'),
    Same("xp.nonzero(m)", 'm.nonzero("hit")'),
    Same("xp.searchsorted(xp.sort(v), p)", 'v.sort("c").searchsorted(p.rename("c", "k"), "c")'),
    Same("xp.isin(i, labels)", "i.isin(labels)"),
    Same("np.sort(xp.unique_values(i))", 'i.unique(None, "value")'),
    Same("xp.unique_counts(i)", 'i.unique(None, "value", return_counts=True)'),
    Same("xp.unique_inverse(i)", 'i.unique(None, "value", return_inverse=True)'),
    Same(
        "xp.unique_all(i)",
        'i.unique(None, "value", return_index=True, return_inverse=True, return_counts=True)',
    ),
]

LINEAR_ALGEBRA = [
    Same("xp.matmul(x, weight.T); xp.linalg.matmul(x, weight.T)", 'x.contract(weight, "c")'),
    Same("xp.vecdot(x, y); xp.linalg.vecdot(x, y)", 'x.conj().contract(y, "c")'),
    Same("xp.tensordot(x, y); xp.linalg.tensordot(x, y)", 'x.contract(y, ("batch", "c"))'),
    Same("xp.linalg.outer(b, v)", "b.outer(v)"),
    Same("xp.linalg.diagonal(a)", 'a.diagonal("row", "col", "k")'),
    Same("xp.linalg.trace(a)", "a.trace(rc)"),
    Same("xp.linalg.vector_norm(x, axis=1)", 'x.norm("c")'),
    Same("xp.linalg.cross(x, y, axis=-2)", 'na.linalg.cross(x, y, "batch")'),
    *(
        Same(f"xp.linalg.{name}(a)", f"na.linalg.{name}(a, rc)")
        for name in ["det", "slogdet", "matrix_norm", "matrix_rank"]
    ),
    *(
        Same(f"xp.linalg.{name}(a)", f'na.linalg.{name}(a, rc).to_array("col", "row")')
        for name in ["inv", "pinv"]
    ),
    Same("xp.linalg.matrix_power(a, 3)", "na.linalg.matrix_power(a, rc, 3)"),
    Same("xp.linalg.solve(a, b)", "na.linalg.solve(a, b, rc)"),
    Same("xp.linalg.cholesky(s)", "na.linalg.cholesky(s, rc)"),
    Same("xp.linalg.eigvalsh(s)", 'na.linalg.eigvalsh(s, rc, "k")'),
    Same("xp.linalg.svdvals(a)", 'na.linalg.svdvals(a, rc, "k")'),
    Alike("xp.linalg.eigh(s)", 'na.linalg.eigh(s, rc, "k")'),
    Alike("xp.linalg.eig(a)", 'na.linalg.eig(a, rc, "k")'),
    Alike("xp.linalg.eigvals(a)", 'na.linalg.eig(a, rc, "k")[0]'),
    Alike("xp.linalg.qr(a)", 'na.linalg.qr(a, rc, "k")'),
    Alike("xp.linalg.svd(a, full_matrices=False)", 'na.linalg.svd(a, rc, "k")'),
]

FOURIER = [
    *(
        Same(f"xp.fft.{name}({x})", f'na.fft.{name}({x}, "c")')
        for name, x in dict(fft="zs", ifft="zs", rfft="x", irfft="zs", hfft="zs", ihfft="x").items()
    ),
    *(
        Same(f"xp.fft.{name}n({x})", f'na.fft.{name}({x}, ("batch", "c"))')
        for name, x in dict(fft="zs", ifft="zs", rfft="x", irfft="zs").items()
    ),
    Same("xp.fft.fftshift(x, axes=0)", 'na.fft.fftshift(x, "batch")'),
    Same("xp.fft.ifftshift(x, axes=0)", 'na.fft.ifftshift(x, "batch")'),
    Same("xp.fft.fftfreq(8)", 'na.fft.fftfreq("freq", 8)'),
    Same("xp.fft.rfftfreq(8)", 'na.fft.rfftfreq("freq", 8)'),
]

SECTIONS = {
    "Array API: creation and dtypes": CREATION,
    "Array API: elementwise": ELEMENTWISE,
    "Array API: shapes and lookup": STRUCTURE,
    "Array API: reductions, sorting and searching": REDUCTIONS,
    "Array API: linear algebra": LINEAR_ALGEBRA,
    "Array API: Fourier transforms": FOURIER,
}

"""The parity harness: live PyTorch against ours, from a table of cases.

Each case is compared in value, dtype and gradient, eagerly and under jit, with every input stored
in a shuffled order. To add one, append a ``Case`` to the table in a ``*_torch.py`` file.

Complex values have parts of the case's dtype. JAX's cotangents and gradients are the conjugates of
PyTorch's, so both sides differentiate ``(result * cotangent).real``, and PyTorch's is conjugated.
"""

import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import torch
from absl.testing import parameterized
from torch.nn.attention import SDPBackend, sdpa_kernel

import named_axis as na
from tests.calls import drawn_like

torch.set_num_threads(1)

# (rtol, atol). Half precision is allowed about one unit in the last place.
TOLERANCES = {
    "float64": (1e-9, 1e-10),
    "float32": (2e-5, 1e-5),
    "float16": (1.1e-3, 1e-4),
    "bfloat16": (8e-3, 1e-4),
}


@dataclass(frozen=True)
class Input:
    names: tuple[str, ...]
    values: np.ndarray
    constant: bool = False

    @property
    def differentiable(self):
        return self.values.dtype.kind in "fc" and not self.constant


def _rng(*seeds):
    return np.random.default_rng(zlib.crc32(repr(seeds).encode()))


def _extents(spec):
    """``"a b=5"``: extents are 3 unless given, so that a mix-up of axes cannot fail to run."""
    dims = [word.partition("=") for word in spec.split()]
    return tuple(name for name, _, _ in dims), tuple(int(n or 3) for _, _, n in dims)


def given(values, names="i", constant=False):
    return Input(tuple(names.split()), _rounded(np.asarray(values), "float32"), constant)


def normal(spec, seed=0, scale=1.0):
    names, extents = _extents(spec)
    return Input(names, np.asarray(scale * _rng(spec, seed).normal(size=extents), np.float32))


def complex_normal(spec, seed=0):
    re, im = normal(spec, seed), normal(spec, (seed, "imaginary"))
    return given(re.values + 1j * im.values, " ".join(re.names))


def uniform(spec, low=0.1, high=2.0, seed=0):
    names, extents = _extents(spec)
    return Input(names, np.asarray(_rng(spec, seed).uniform(low, high, extents), np.float32))


def integers(spec, low, high, seed=0, dtype=np.int64):
    names, extents = _extents(spec)
    return Input(names, np.asarray(_rng(spec, seed).integers(low, high, extents)).astype(dtype))


def tied(spec, seed=0):
    """Floats from a few values, so that there are ties and zeros."""
    return integers(spec, -1, 2, seed, np.float32)


def bools(spec, seed=0):
    return integers(spec, 0, 2, seed, bool)


def constant(x):
    return replace(x, constant=True)


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable
    theirs: Callable
    inputs: list[Input]
    out: str | None = None
    """The names of PyTorch's result, with ``|`` between results; by default the first input's."""
    dtype: str = "float32"
    gradient: bool = True
    second_order: bool = False
    """Also compare ``jax.hessian``, and ``jax.jvp`` applied twice."""
    shuffle: bool = True

    def out_names(self):
        if self.out is None:
            return [self.inputs[0].names]
        return [tuple(part.split()) for part in self.out.split("|")]


def in_every_float(case):
    """The case in each float dtype. For half precision, PyTorch runs in float32 on equal inputs."""
    return [replace(case, name=f"{case.name} {dtype}", dtype=dtype) for dtype in TOLERANCES]


def _as_tuple(result):
    """The results in a row, however they are nested."""
    if isinstance(result, dict):
        result = list(result.values())
    if not isinstance(result, tuple | list):
        return (result,)
    return tuple(leaf for part in result for leaf in _as_tuple(part))


def _dtype_for(values, dtype):
    """The dtype that real or complex values have in a case of this float dtype."""
    if values.dtype.kind == "c":
        return jnp.dtype("complex128" if dtype == "float64" else "complex64")
    return jnp.dtype(dtype)


def _rounded(values, dtype):
    return values.astype(_dtype_for(values, dtype)) if values.dtype.kind in "fc" else values


def _to_torch(values, dtype):
    if values.dtype.kind != "f":
        return torch.tensor(_rounded(values, dtype))
    return torch.tensor(_rounded(values, dtype).astype(dtype if dtype == "float64" else "float32"))


def _our_inputs(case):
    rng, tensors = _rng(case.name), []
    for x in case.inputs:
        order = list(range(len(x.names)))
        while case.shuffle and len(order) > 1 and order == sorted(order):
            rng.shuffle(order)
        values = _rounded(x.values, case.dtype).transpose(order)
        tensors.append(na.Tensor(values, [x.names[i] for i in order]))
    return tensors


def _widened(values):
    return values.astype(_dtype_for(values, "float64"))


def _compare(what, ours, theirs, dtype):
    theirs = theirs.numpy(force=True)
    assert ours.shape == theirs.shape, f"{what}: shape {ours.shape}, not {theirs.shape}"
    if theirs.dtype.kind not in "fc":
        assert ours.dtype.kind == theirs.dtype.kind, f"{what}: {ours.dtype}, not {theirs.dtype}"
        np.testing.assert_array_equal(ours, theirs, err_msg=what)
        return
    wanted = _dtype_for(theirs, dtype)
    assert ours.dtype == wanted, f"{what}: {ours.dtype}, not {wanted}"
    rtol, atol = TOLERANCES[dtype]
    # Rounding errors scale with the terms of a sum, which may be far larger than the sum.
    finite = np.abs(theirs[np.isfinite(theirs)])
    atol *= max(1.0, float(np.median(finite))) if finite.size else 1.0
    np.testing.assert_allclose(_widened(ours), theirs, rtol, atol, err_msg=what)


def _is_inexact(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def _with(values, positions, new):
    values = list(values)
    for i, value in zip(positions, new, strict=True):
        values[i] = value
    return values


def _transposed(array, names, wanted):
    return array.transpose([names.index(name) for name in wanted])


def _on_host(x, names):
    """The values in the order of ``names``. NumPy transposes them, which compiles nothing."""
    return _transposed(np.asarray(x), x.names, names)


def check(case, variant=lambda f: f):
    """Compare one case. ``variant`` wraps our side, as ``jax.jit`` would."""
    names = case.out_names()
    live = [i for i, x in enumerate(case.inputs) if x.differentiable and case.gradient]
    theirs_in = [_to_torch(x.values, case.dtype) for x in case.inputs]
    for i in live:
        theirs_in[i].requires_grad_()
    expected = _as_tuple(case.theirs(*theirs_in))
    floats = [j for j, y in enumerate(expected) if live and _is_inexact(y)]
    cotangents = [
        drawn_like(expected[j].numpy(force=True), partial(_rng(j).uniform, 0.5, 1.5))
        for j in floats
    ]

    def ours(tensors, cotangents):
        def f(*varied):
            results = _as_tuple(case.ours(*_with(tensors, live, varied)))
            for y, wanted in zip(results, names, strict=True):
                assert sorted(y.names) == sorted(wanted), (
                    f"The result has the axes {y.names}, but PyTorch's is said to have {wanted}. "
                    'Name its axes, as in .like(fn, "batch") or Case(..., out="batch").'
                )
            return [results[j].array for j in floats], results

        varied = [tensors[i] for i in live]
        if not floats:
            return f(*varied)[1], [], []
        _, pullback, while_differentiating = jax.vjp(f, *varied, has_aux=True)
        stored = [
            _transposed(cotangent, names[j], while_differentiating[j].names)
            for j, cotangent in zip(floats, cotangents, strict=True)
        ]
        return f(*varied)[1], while_differentiating, pullback(stored)

    with jax.enable_x64() if case.dtype == "float64" else nullcontext():
        ours_in = _our_inputs(case), [_rounded(c, case.dtype) for c in cotangents]
        values, again, gradients = variant(ours)(*ours_in)
        pairs = zip(live if floats else [], gradients, strict=True)
        gradients = [_on_host(gradient, case.inputs[i].names) for i, gradient in pairs]
    for results in (values, again) if floats else (values,):
        for j, (y, wanted) in enumerate(zip(results, expected, strict=True)):
            _compare(f"result {j}", _on_host(y, names[j]), wanted, case.dtype)
    if floats:
        pairs = zip(floats, cotangents, strict=True)
        total = sum((expected[j] * _to_torch(c, case.dtype)).real.sum() for j, c in pairs)
        if total.requires_grad:
            total.backward()
        for i, gradient in zip(live, gradients, strict=True):
            wanted = theirs_in[i].grad
            wanted = torch.zeros_like(theirs_in[i]) if wanted is None else wanted
            _compare(f"gradient {i}", gradient, wanted.conj(), case.dtype)


@jax.enable_x64()
@sdpa_kernel(SDPBackend.MATH)  # PyTorch's fused attention has no second derivative.
def check_second_order(case):
    """Compare the Hessian of the squared norm by the first input, a real one, in two ways."""
    case = replace(case, dtype="float64")
    x, *rest = _our_inputs(replace(case, shuffle=False))
    first, *others = (_to_torch(each.values, case.dtype) for each in case.inputs)

    def ours(array):
        y = _as_tuple(case.ours(na.Tensor(array, x.names), *rest))[0]
        return (y * y.conj()).real.sum().scalar()

    def theirs(array):
        y = _as_tuple(case.theirs(array, *others))[0]
        return (y * y.conj()).real.sum()

    def slope(array):
        return jax.jvp(ours, (array,), (direction,))[1]

    hessian = torch.autograd.functional.hessian(theirs, first)
    direction = _rng(case.name).uniform(0.5, 1.5, first.shape)
    flat = torch.tensor(direction).ravel()
    curvature = flat @ hessian.reshape(len(flat), len(flat)) @ flat
    _compare("jax.hessian", np.asarray(jax.jit(jax.hessian(ours))(x.array)), hessian, case.dtype)
    twice = jax.jit(lambda array: jax.jvp(slope, (array,), (direction,))[1])(x.array)
    _compare("jax.jvp twice", np.asarray(twice), curvature, case.dtype)


def parity_tests(cases, eager_step=1):
    """A test class for a table of cases: all under jit, and one in ``eager_step`` eagerly too."""
    higher = [case for case in cases if case.second_order and case.dtype == "float32"]

    class Parity(chex.TestCase):
        @chex.variants(with_jit=True)
        @parameterized.named_parameters((f"_{case.name}", case) for case in cases)
        def test(self, case):
            check(case, self.variant)

        @chex.variants(without_jit=True)
        @parameterized.named_parameters((case.name, case) for case in cases[::eager_step])
        def test_eager(self, case):
            check(case, self.variant)

        if higher:

            @parameterized.named_parameters((case.name, case) for case in higher)
            def test_second_order(self, case):
                check_second_order(case)

    return Parity

"""The tables of ``docs/from-pytorch.md`` leave out no name, and both sides of each row agree."""

import functools
import inspect
import itertools
import re
import warnings

import array_api_strict as xp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from flax import nnx

import named_axis as na
from tools.counterparts import ROWS
from tools.counterparts.operands import KERNEL_EXTENT, OPERANDS, SPATIAL
from tools.counterparts.rows import Absent, Alike, Same, Spelt


def public(module, accepts):
    return {name for name, value in vars(module).items() if name[0] != "_" and accepts(value)}


def standard_functions():
    names = {name for name in xp.__all__ if inspect.isfunction(getattr(xp, name))}
    names = {name for name in names if "array_api_strict" not in name}
    names |= {f"linalg.{name}" for name in [*xp.linalg.__all__, "eig", "eigvals"]}  # Unlisted.
    return names | {f"fft.{name}" for name in xp.fft.__all__}


def functional_functions():
    plumbing = {name for name in vars(F) if "torch_function" in name}
    return public(F, inspect.isroutine) - plumbing - {"assert_int_or_pair", "boolean_dispatch"}


LIVE = {
    "xp.": standard_functions,
    "F.": functional_functions,
    "nn.": lambda: public(torch.nn, inspect.isclass),
}


def listed(prefix, kind):
    names = (name for row in ROWS if isinstance(row, kind) for name in row.names)
    return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}


@pytest.mark.parametrize("prefix", LIVE)
def test_every_name_has_a_spelling_or_a_reason(prefix):
    spelt, absent = listed(prefix, Spelt), listed(prefix, Absent)
    assert not spelt & absent
    assert spelt | absent == LIVE[prefix]()


@pytest.mark.parametrize(("prefix", "count"), [("xp.", 168), ("F.", 117), ("nn.", 143)])
def test_no_spelling_is_lost(prefix, count):
    assert len(listed(prefix, Spelt)) >= count


def draw(kind, extents, rng):
    normal = rng.normal(size=extents).astype(np.float32)
    match kind:
        case "floats":
            return 1.5 * normal
        case "weights":
            return 0.1 * normal
        case "probabilities":
            return rng.uniform(0.1, 0.9, extents).astype(np.float32)
        case "ints":
            return rng.integers(0, 4, extents)
        case "bools":
            return normal > 0
        case "signs":
            return np.sign(normal)
        case "complex numbers":
            return normal + 1j * draw("floats", extents, rng)
        case "a positive definite matrix":
            return normal @ normal.T + np.eye(len(normal), dtype=np.float32)
    raise ValueError(f"There is no way to draw {kind}.")


def spatial_axes(rank):
    return tuple(SPATIAL)[-rank:]


@functools.cache
def arrays(rank):
    """The values and the axes of each variable."""
    found = {}
    for variables, axes, kind in OPERANDS:
        shape = {name: int(n) for name, _, n in (word.partition("=") for word in axes.split()) if n}
        for name in spatial_axes(rank) if "spatial" in axes else ():
            shape[name] = KERNEL_EXTENT if kind == "weights" else SPATIAL[name]
        for variable in variables.split():
            rng = np.random.default_rng(list(variable.encode()))
            found[variable] = draw(kind, tuple(shape.values()), rng), tuple(shape)
    return found


def used_by(call, rank):
    words = re.findall(r"\w+", call.replace("pooled", "grid"))
    return {variable: named for variable, named in arrays(rank).items() if variable in words}


def their_results(call, rank):
    convert = xp.asarray if "xp." in call else torch.tensor
    scope = {variable: convert(values) for variable, (values, _) in used_by(call, rank).items()}
    if "pooled" in call:
        scope["pooled"] = getattr(F, f"max_pool{rank}d")(scope["grid"], 2, return_indices=True)
    scope |= dict(torch=torch, F=F, nn=torch.nn, xp=xp, np=np)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        results = eval(call, scope)
    leaves = jax.tree.leaves(tuple(results) if isinstance(results, tuple) else results)
    return [np.asarray(y.detach() if torch.is_tensor(y) else y) for y in leaves]


def our_results(call, rank):
    scope = {variable: na.Tensor(*named) for variable, named in used_by(call, rank).items()}
    scope |= dict(na=na, nnx=nnx, jnp=jnp, np=np, rc=("row", "col"), spatial=spatial_axes(rank))
    if "pooled" in call:
        scope["pooled"] = scope["grid"].max_pool(scope["spatial"], 2, return_indices=True)
    if "key" in call or "rngs" in call:
        scope |= dict(key=jax.random.key(0), rngs=nnx.Rngs(0))
    results = eval(call, scope)
    if isinstance(results, dict):  # In the order of its entries, which a pytree would sort.
        results = list(results.values())
    return jax.tree.leaves(results, is_leaf=lambda y: isinstance(y, na.Tensor))


def orders(ours, theirs):
    """The ways to lay out a result with the extents of theirs. Only a Tensor may be transposed."""
    if not isinstance(ours, na.Tensor):
        return [tuple(range(theirs.ndim))] if np.shape(ours) == theirs.shape else []
    extents = tuple(ours.shape.values())
    every = itertools.permutations(range(ours.ndim))
    return [order for order in every if tuple(extents[i] for i in order) == theirs.shape]


def has_the_values(ours, theirs):
    values = np.asarray(ours.array if isinstance(ours, na.Tensor) else ours)
    return values.dtype.kind == theirs.dtype.kind and any(
        np.allclose(values.transpose(order), theirs, rtol=2e-5, atol=1e-5, equal_nan=True)
        for order in orders(ours, theirs)
    )


def check(row):
    for rank in {rank for rank, _ in row.calls}:
        run = functools.partial(our_results, row.ours, rank)
        ours, agree = (
            (run(), has_the_values) if type(row) is Same else (jax.eval_shape(run), orders)
        )
        for call in (call for call_rank, call in row.calls if call_rank == rank):
            for result, expected in zip(ours, their_results(call, rank), strict=True):
                assert agree(result, expected), f"{call} gives {expected}, not {result}"


@pytest.mark.parametrize(
    "row", [row for row in ROWS if isinstance(row, Spelt)], ids=lambda row: row.names[0]
)
def test_both_sides_agree(row):
    check(row)


@pytest.mark.parametrize(
    "row",
    [
        Same("F.gelu(x)", "x.gelu()"),
        Same("xp.matrix_transpose(a)", "a.array"),
        Same("F.one_hot(labels, 4)", 'labels.one_hot("c", 4)'),
        Alike("F.dropout(x)", "v.dropout(0.5, key)"),
    ],
    ids=["values", "order", "dtype", "extents"],
)
def test_a_wrong_spelling_fails(row):
    with pytest.raises(AssertionError, match="gives"):
        check(row)

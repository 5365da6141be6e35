"""Shorthands for tests that need no PyTorch."""

import math
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import named_axis as na

ROOT = Path(__file__).parent.parent
INF, NAN = math.inf, math.nan


def t(data, names="i", dtype=None):
    return na.Tensor(data, names.split(), dtype)


def rand(seed=0, **shape):
    return na.Tensor(np.random.default_rng(seed).normal(size=tuple(shape.values())), shape, float)


def close(x, expected, names=None, rtol=1e-5, atol=1e-6):
    """Compare a Tensor with plain values, laid out in the order of ``names`` if given."""
    actual = x.to_numpy(*(names or "").split()).astype(np.float64)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def value_and_gradient(f):
    """``f(x)``, and the gradient of its sum."""
    return lambda x: (f(x), na.grad(lambda x: f(x).sum())(x))


def temporary_bytes(f, *args):
    return jax.jit(f).lower(*args).compile().memory_analysis().temp_size_in_bytes


def python(*arguments, cwd=ROOT, check=True, timeout=600, **environment):
    """Run a fresh interpreter that imports the checkout."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result

"""The integer-seeded stream, xorshift64, on the host.

A step is linear over GF(2), so any number of steps is one 64x64 bit matrix. Those matrices start
about ``sqrt(n)`` lanes at even distances along the stream, and NumPy advances them all at once.
"""

import math

import numpy as np
from numpy.typing import NDArray

_States = NDArray[np.uint64]
_Draws = NDArray[np.float32]

# A state of 0 would stay 0. This one is an unlikely seed, whose first draw is 0, as for small ones.
_STATE_FOR_0 = 0xAC3DD98A59F3A17D


def _step(states: _States) -> _States:
    states = states ^ (states << np.uint64(13))
    states ^= states >> np.uint64(7)
    states ^= states << np.uint64(17)
    return states


def _jump(matrix: _States, states: _States) -> _States:
    """Multiply by a bit matrix, given as the images of the 64 single bits."""
    bits = (states[:, None] >> np.arange(64, dtype=np.uint64)) & np.uint64(1)
    jumped: _States = np.bitwise_xor.reduce(bits * matrix, axis=1)
    return jumped


def uniform(seed: int, count: int) -> _Draws:
    """The first ``count`` draws in ``[0, 1)``."""
    steps = max(math.isqrt(count), 1)
    lanes = -(-count // steps)
    matrix = np.uint64(1) << np.arange(64, dtype=np.uint64)
    for _ in range(steps):
        matrix = _step(matrix)
    states = np.array([seed or _STATE_FOR_0], np.uint64)
    while len(states) < lanes:
        states = np.concatenate([states, _jump(matrix, states)])
        matrix = _jump(matrix, matrix)
    states = states[:lanes]
    draws = np.empty((steps, lanes), np.float32)
    for row in draws:
        states = _step(states)
        row[:] = states >> np.uint64(40)
    return draws.T.ravel()[:count] * np.float32(2**-24)


def normal(seed: int, count: int) -> _Draws:
    """The first ``count`` standard normal draws: Box-Muller on consecutive pairs."""
    first, second = uniform(seed, count + count % 2).reshape(-1, 2).T
    radius = np.sqrt(-2 * np.log(1 - first))
    angle = np.float32(2 * math.pi) * second
    draws: _Draws = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1)
    return draws.ravel()[:count]


def complex_normal(seed: int, count: int) -> NDArray[np.complex64]:
    """The first ``count`` complex draws of variance 1, each from two consecutive normal ones."""
    return (normal(seed, 2 * count) * np.float32(math.sqrt(0.5))).view(np.complex64)

"""Parity on inputs that we did not write: PyTorch's own OpInfo samples.

Importing a family registers its translators. ``registry`` says how to write one.
"""

from tests.opinfo import (  # noqa: F401
    activations,
    arithmetic,
    casts,
    contraction,
    creation,
    elementary,
    fourier,
    fused,
    linalg,
    lookup,
    losses,
    masked,
    normalising,
    rearranging,
    reductions,
    searching,
    statistics,
    structure,
    vision,
    windows,
)

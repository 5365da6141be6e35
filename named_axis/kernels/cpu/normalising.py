"""Normalisation that keeps one array for its backward pass."""

from jax import Array

from named_axis.kernels.holding import held
from named_axis.kernels.reductions.normalising import residual
from named_axis.kernels.sizes import known_above


@residual.form("cpu", when=lambda y: known_above(y.size, 2**14))
def held_residual(y: Array) -> Array:
    """XLA would store it for the sums, and keep the input too, to compute it again for the rest."""
    return held(y)

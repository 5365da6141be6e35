"""Making complex numbers, and taking them apart."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.elementwise.elementary import polar_angle
from named_axis.kernels.precision import floating


@floating
def from_parts(re: Array, im: Array) -> Array:
    return lax.complex(*jnp.broadcast_arrays(re, im))


@floating
def from_polar(magnitude: Array, phase: Array) -> Array:
    return lax.complex(magnitude * jnp.cos(phase), magnitude * jnp.sin(phase))


def _angle_rule(t: Array, y: Array, z: Array) -> Array:
    if not jnp.iscomplexobj(z):
        return jnp.zeros_like(y)
    return gate(z != 0, t, 1 / jnp.where(z == 0, 1, z)).imag


@floating
@derivative(_angle_rule)
def angle(z: Array) -> Array:
    if jnp.iscomplexobj(z):
        return polar_angle(z.imag, z.real)
    # jnp.angle would take -0.0 for a negative number.
    return jnp.where(z < 0, math.pi, jnp.where(jnp.isnan(z), z, 0))

"""Elementary, special and complex functions, and what ``map`` or one line makes of them."""

import math

import jax.numpy as jnp
from jax.scipy.special import multigammaln

import named_axis as na
from tests.opinfo.positional import aligned, axes_of, with_gap
from tests.opinfo.registry import translates


def elementwise(f):
    return lambda *operands, **options: f(*aligned(*operands), **options)


def mapped(f):
    return lambda x, *others: x.map(f, *others)


SAME_NAME = """tan asin acos atan atan2 sinh cosh asinh acosh atanh exp2 log2 log10 logaddexp hypot
    reciprocal rsqrt trunc copysign signbit nextafter fmod lerp nan_to_num isinf isclose logical_xor
    complex polar"""
SPECIAL = """lgamma erfc erfinv xlogy sinc i0 special.i0e special.i1 special.i1e
    special.erfcx special.xlog1py special.entr special.ndtr special.ndtri special.log_ndtr
    special.zeta"""
COUNTERPARTS = {
    **{name: getattr(na, name) for name in SAME_NAME.split()},
    **{name: getattr(na.special, name.removeprefix("special.")) for name in SPECIAL.split()},
    **{name: mapped(getattr(jnp, name)) for name in ("deg2rad", "rad2deg", "fmax", "fmin")},
    **{name: mapped(getattr(jnp, name)) for name in ("heaviside", "gcd", "lcm", "logaddexp2")},
    "logit": lambda x, eps=None: na.special.logit(x, eps=eps),
    "igamma": na.special.gammainc,
    "igammac": na.special.gammaincc,
    "special.modified_bessel_i0": na.special.i0,
    "special.modified_bessel_i1": na.special.i1,
    "special.spherical_bessel_j0": lambda x: na.special.sinc(x / math.pi),
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "frac": lambda x: x - x.trunc(),
    "frexp": lambda x: (x.map(lambda a: jnp.frexp(a)[0]), x.map(lambda a: jnp.frexp(a)[1])),
    "ldexp": lambda x, exponent: x * exponent.exp2(),
    "div.trunc_rounding": lambda x, other, rounding_mode: (x / other).trunc(),
    "cfloat": lambda x, memory_format=None: x.astype(jnp.complex64),
}
OF_COMPLEX = {
    "real": na.real,
    "imag": na.imag,
    "angle": na.angle,
    "conj conj_physical": na.conj,
    "sgn": na.sign,
    "isreal": lambda z: z.imag == 0,
    "F.silu.complex": lambda z: z * z.sigmoid(),
}

for entries, f in COUNTERPARTS.items():
    translates(entries)(elementwise(f))
for entries, f in OF_COMPLEX.items():
    translates(entries, in_complex=True)(f)
translates("float_power", in_float64=True)(elementwise(na.pow))
translates("cdouble", in_float64=True)(lambda x, memory_format=None: x.astype(jnp.complex128))


# In float32, PyTorch's first derivative of digamma loses digits near the poles.
translates("digamma", in_float64=True)(na.special.digamma)


@translates(" ".join(f"polygamma.polygamma_n_{n}" for n in range(5)), in_float64=True)
@translates("special.polygamma.special_polygamma_n_0", in_float64=True)
def polygamma(x, n):
    return na.special.polygamma(n, x)


@translates("mvlgamma.mvlgamma_p_1 mvlgamma.mvlgamma_p_3 mvlgamma.mvlgamma_p_5")
def mvlgamma(x, p):
    return x.map(lambda a: multigammaln(a, p))


@translates("view_as_real", in_complex=True)
def view_as_real(z):
    z, part = with_gap(z, -1)
    return na.stack([z.real, z.imag], part)


@translates("view_as_complex")
def view_as_complex(x):
    return na.complex(*x.unstack(axes_of(x)[-1]))


@translates("H mH", in_complex=True)
def adjoint(z):
    last_two = axes_of(z)[-2:]
    return z.conj().rename(dict(zip(last_two, reversed(last_two), strict=True)))

"""What a kernel may know when it chooses a lowering."""

import jax
from jax import export

portable = jax.make_user_context(False)
"""True while a network is recorded: ``jax.export`` refuses calls that XLA may change or remove."""


def known_above(size: int, limit: int) -> bool:
    """Whether ``size > limit``. A size that ``jax.export`` leaves free counts as small."""
    return not export.is_symbolic_dim(size) and size > limit


def on_one_device() -> bool:
    """Whether axes may be folded together or looped over.

    Doing either to a sharded axis costs an all-gather, and a tracer does not show its sharding.
    """
    return jax.device_count() == 1

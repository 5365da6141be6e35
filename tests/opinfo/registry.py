"""The translators, by the name of their OpInfo entry.

A translator is the port that a user would write. It takes the arguments of PyTorch's function,
with each tensor as a Tensor under the names of ``positional``, and returns the results. Where the
arguments alone show that there is nothing to compare, it raises ``Departure`` or
``NotExpressible`` with the reason.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass


class Departure(Exception):
    """The sample falls under one of the documented departures from PyTorch."""


class NotExpressible(Exception):
    """The sample asks for something that has no spelling with names."""


@dataclass(frozen=True)
class Translator:
    """An argument is identified by its keyword, or by its position, where the input's is 0."""

    port: Callable
    constant: Collection[int | str] = ()
    """The arguments that get no gradient."""
    on_host: Collection[int | str] = ()
    """The arguments that the port takes as NumPy arrays, because it needs their values."""
    has_gradient: Callable[..., bool] = lambda *args, **kwargs: True
    """Whether PyTorch can differentiate a call with these arguments."""
    in_float64: bool = False
    """Widen the samples, where PyTorch's own float32 rounding exceeds the float32 tolerance."""
    in_complex: bool = False
    """Draw complex64 samples, as for an op that takes only those."""
    before: Callable = lambda x: x
    """What PyTorch's input goes through first, where the port does the same."""
    after: Callable = lambda result: result
    """Likewise for PyTorch's result: to leave a part out, or to remove a freedom of sign."""


TRANSLATORS: dict[str, Translator] = {}


def translates(entries, **options):
    """Register a port for some entries, separated by spaces. ``F.`` is ``nn.functional.``."""

    def register(port):
        for entry in entries.split():
            assert entry not in TRANSLATORS, f"{entry} has two translators"
            TRANSLATORS[entry] = Translator(port, **options)
        return port

    return register

"""``na.checked`` where annotations are strings, and not all of their names exist."""

# ruff: noqa: F821, UP037, UP045

from __future__ import annotations

import gc
import weakref
from typing import TYPE_CHECKING, NamedTuple, Optional

import pytest

import named_axis as na
from named_axis import AxisError, Tensor
from named_axis.typing import Float
from tests.helpers import rand

if TYPE_CHECKING:
    import decimal
    from collections.abc import Sequence
    from fractions import Fraction

    from named_axis.typing import Int

A, B = rand(a=2), rand(b=2)


def refuses(f, *args, place="x"):
    with pytest.raises(AxisError, match=f": {place} should be"):
        f(*args)


@na.checked
def early(x: Late) -> Late:
    return x


Late = Float[Tensor, "a"]


class Pair(NamedTuple):
    row: Late
    share: Fraction


def test_a_name_that_is_defined_later():
    assert early(A) is A
    refuses(early, B)


def test_names_that_only_a_checker_has():
    @na.checked
    def f(
        x: Float[Tensor, "a"] | Fraction,
        pair: tuple[decimal.Decimal, Float[Tensor, "a"]],
        other: Sequence[Fraction] | None = None,
        words: "not a type at all" = None,
        broken: na.Shape[int, int].missing = None,
    ) -> Fraction:
        return 1

    assert f(A, (0, A)) == f(0.5, (0, A), [1]) == 1
    refuses(f, B, (0, A))
    refuses(f, A, (0, B), place=r"pair\[1\]")


def test_names_local_to_a_function_that_has_returned():
    def make(axis):
        local = Float[Tensor, axis]

        @na.checked
        def f(x: local): ...

        class Layer:
            Own = Float[Tensor, "c"]

            @na.checked
            def __call__(self, x: local, y: Own | None = None) -> Layer:
                return self

        return f, Layer()

    for f in make("a"):
        f(A)
        refuses(f, B)
    for f in make("b"):
        f(B)
        refuses(f, A)
    refuses(f, B, A, place="y")


def test_other_locals_are_not_kept_alive():
    def make():
        large = rand(a=2)

        @na.checked
        def f(x: Late): ...

        return f, weakref.ref(large)

    f, large = make()
    gc.collect()
    assert large() is None
    refuses(f, B)


def test_quotes_within_quotes_and_named_tuples():
    @na.checked
    def f(x: "Late", y: Optional["Late"] = None, pair: Pair | None = None): ...

    f(A, A, Pair(A, 1))
    refuses(f, B)
    refuses(f, A, B, place="y")
    refuses(f, A, A, Pair(B, 1), place="pair.row")


def test_our_own_names_have_to_exist():
    @na.checked
    def f(x: Int[Tensor, "a"] | None): ...

    with pytest.raises(NameError, match="annotation of x: name 'Int' .* not under TYPE_CHECKING"):
        f(A)


def test_a_malformed_string_fails_at_the_definition():
    def f(x: list[Float[Tensor, "a, b"]] | Fraction): ...

    with pytest.raises(AxisError, match="malformed"):
        na.checked(f)

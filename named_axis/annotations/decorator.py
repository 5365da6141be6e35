"""``checked``: checking a function's arguments and result against its annotations."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any, TypeVar, cast

from named_axis.annotations.patterns import Bindings, Mismatch
from named_axis.annotations.postponed import Scope, scope_of
from named_axis.annotations.structures import Check, Either, Items, check_for
from named_axis.core.errors import AxisError

Function = TypeVar("Function", bound=Callable[..., Any])

_RESULT = "the result"


def checked(f: Function) -> Function:
    """Check the axes that a function's annotations name, on its arguments and its result.

    Within a call, each name has one extent. Only shapes and dtypes are read, so under ``jit`` the
    checks run while tracing, and add nothing to the compiled program. A value that does not fit its
    annotation raises ``AxisError``.

    Args:
        f: A function or a method, annotated with ``Float``, ``Int``, ``Bool`` or ``Shaped`` from
            ``named_axis.typing``. They may be within unions, tuples, lists and dicts. Other
            annotations are left alone.

    Example:
        >>> from named_axis.typing import Float
        >>> @na.checked
        ... def pool(x: Float[Tensor, "time embed"]) -> Float[Tensor, "embed"]:
        ...     return x.mean("embed")
        >>> pool(na.ones({"time": 5, "embed": 8}))
        Traceback (most recent call last):
        named_axis.AxisError: pool: the result should be Float[Tensor, "embed"], but is
        (time=5) of float32. It lacks 'embed', and has 'time'.
    """
    if isinstance(f, staticmethod | classmethod):
        return cast(Function, type(f)(checked(f.__func__)))
    if isinstance(f, type) or not callable(f):
        raise TypeError(
            f"checked needs a function, but got {f!r}. Put it directly above a def, such as that "
            "of a class's __call__."
        )
    source = _source(f)
    title = getattr(source, "__qualname__", repr(f)).rpartition("<locals>.")[2]
    signature = inspect.signature(f)
    scope = scope_of(source)
    # A malformed annotation raises now, but an undefined name may be defined later.
    with suppress(NameError):
        _checks(title, signature, scope)

    @functools.cache
    def checks() -> dict[str, Check]:
        return _checks(title, signature, scope)

    def verify(values: Mapping[str, Any], seen: Bindings) -> None:
        try:
            for place, check in checks().items():
                if place in values:
                    check.check(values[place], place, seen)
        except (Mismatch, AxisError) as error:
            raise AxisError(f"{title}: {error}") from None

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{title}() {error}") from None
        bound.apply_defaults()
        seen: Bindings = {}
        verify(bound.arguments, seen)
        result = f(*args, **kwargs)
        verify({_RESULT: result}, seen)
        return result

    return cast(Function, call)


def _source(f: Any) -> Any:
    """The ``def`` behind decorators, partials and callable objects."""
    f = inspect.unwrap(f)
    if isinstance(f, functools.partial):
        return _source(f.func)
    return f if inspect.isroutine(f) else inspect.unwrap(type(f).__call__)


def _checks(title: str, signature: inspect.Signature, scope: Scope) -> dict[str, Check]:
    """The check of each parameter, and of the result, whose annotation names axes."""

    def read(place: str, hint: Any) -> Check | None:
        try:
            return check_for(hint, scope)
        except NameError as error:
            raise NameError(
                f"{title}: checked cannot read the annotation of {place}: {error}. Import it at "
                "the top of the module, and not under TYPE_CHECKING."
            ) from None

    checks = {}
    for name, parameter in signature.parameters.items():
        if check := read(name, parameter.annotation):
            if parameter.kind is parameter.VAR_POSITIONAL:
                check = Items(check, Iterable)
            elif parameter.kind is parameter.VAR_KEYWORD:
                check = Items(check, Mapping)
            elif parameter.default is None and not isinstance(check, Either):
                check = Either([check], [NoneType])
            checks[name] = check
    if check := read(_RESULT, signature.return_annotation):
        checks[_RESULT] = check
    return checks

"""The one mechanism that chooses between a plain kernel and its tuned forms.

A plain kernel is marked ``@tunable``, and knows of no other form. A tuned form computes the same
thing. It lives in ``cpu/`` or ``gpu/``, and attaches itself with its condition and its reason::

    @cdist.form("cpu", when=has_many_pairs, unsharded=True)
    def by_rows(a, b, *, p):
        '''Blocks of rows stay in the cache.'''

JAX settles the platform only when it lowers, so a trace may hold a branch for each. The one that
is expected to run, that of the default device, does not pay for the others: they save no residuals
of their own, and an accelerator does not trace the CPU's forms at all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

import jax
from jax import lax

from named_axis.kernels.shards import known_whole, may_be_sharded

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
_Branches: TypeAlias = Mapping[tuple[str, ...], Callable[..., Result]]

ACCELERATORS = "accelerators"
"""As a form's platform: every one but the CPU."""

_OTHER_PLATFORMS = "default"

_EVERY_PLATFORM = "cpu", "cuda", "tpu", _OTHER_PLATFORMS

_platforms = jax.make_user_context(None)
"""What ``_traced_platforms`` gives within a branch or ``as_on``."""

exporting = jax.make_user_context(False)
"""True while a network is recorded: ``jax.export`` refuses calls that XLA may change or remove."""

is_portable = jax.make_user_context(False)
"""True within ``portable``."""


class _Forced(NamedTuple):
    forms: frozenset[Callable[..., Any]]
    block: int | None


_forced = jax.make_user_context(None)


@contextmanager
def force(*forms: Callable[..., Any], block: int | None = None) -> Iterator[None]:
    """Use these forms wherever they are valid, and no others.

    This is for tests, and ignores platform, size and sharding. ``block`` replaces the forms' own,
    so that a loop takes several steps at a small size. ``jit`` traces afresh within it.
    """
    with _forced(_Forced(frozenset(forms), block)):
        yield


@contextmanager
def as_on(*platforms: str) -> Iterator[None]:
    """Trace as a host with these accelerators does. This is for tests."""
    with _platforms((*platforms, _OTHER_PLATFORMS)):
        yield


def has_no_accelerator() -> bool:
    """Whether the CPU is JAX's default backend."""
    return jax.default_backend() == "cpu"


def _traced_platforms() -> tuple[str, ...]:
    """The platforms whose forms are traced. The first is expected to run the program."""
    platforms: tuple[str, ...] | None = _platforms.value
    if platforms is not None:
        return platforms
    device = jax.default_device.value or jax.default_backend()
    expected = getattr(device, "platform", device)
    if expected == "cpu" or exporting.value:
        return _EVERY_PLATFORM
    return "cuda" if expected == "gpu" else expected, _OTHER_PLATFORMS


@contextmanager
def portable() -> Iterator[None]:
    """Trace every op as its plain kernel, which is made of JAX's ordinary primitives.

    Use it with tools that read jaxprs, and to tell whether a tuned form is at fault. Results are
    the same up to rounding, but an op may take more time and memory. One barrier stays, since
    results depend on it: in ``sort``, ``cummax``, ``cummin``, ``unique`` and filtered sampling,
    and in the gradients of ops that pick a winner.

    Example:
        >>> image, weight = na.ones({"c": 2, "t": 8}), na.ones({"o": 3, "c": 2, "t": 3})
        >>> with na.portable():
        ...     program = jax.make_jaxpr(lambda x: x.conv(weight, "t", "c", "o"))(image)
        >>> "conv_general_dilated" in str(program), "platform_index" in str(program)
        (True, False)
    """
    with force(), is_portable(True):
        yield


def barrier(x: Result) -> Result:
    """``lax.optimization_barrier`` for a plain kernel: ``portable`` leaves it out."""
    result: Result = x if is_portable.value else lax.optimization_barrier(x)
    return result


def in_this_context(rule: Callable[..., Result]) -> Callable[..., Result]:
    """A derivative rule, which JAX traces later, with the current platforms and known sharding."""
    whole, platforms = known_whole.value, _traced_platforms()

    def run(*args: Any) -> Result:
        with known_whole(whole), _platforms(platforms):
            return rule(*args)

    return run


def _always(*operands: Any, **static: Any) -> bool:
    return True


@dataclass(frozen=True)
class Form:
    """A tuned form. ``Tunable.form`` explains the fields."""

    function: Callable[..., Any]
    platform: str
    when: Callable[..., bool]
    valid: Callable[..., bool]
    unsharded: bool
    block: int | None
    priority: int
    saves_operands: bool

    def reaches(self, platform: str) -> bool:
        return platform != "cpu" if self.platform == ACCELERATORS else platform == self.platform

    def bound(self, static: Mapping[str, Any], block: int | None = None) -> Callable[..., Any]:
        """The form as a function of the operands alone."""
        if self.block is None:
            return partial(self.function, **static)
        return partial(self.function, block=block or self.block, **static)


FORMS: list[Form] = []
"""Every form of every kernel."""


class Tunable(Generic[Arguments, Result]):
    """A plain kernel to which tuned forms can attach.

    Positional arguments are operands: arrays, None or pytrees of them. Keywords are static.
    """

    __name__: str

    def __init__(self, plain: Callable[Arguments, Result], saves_operands: bool = False) -> None:
        update_wrapper(self, plain)
        self.plain = plain
        self.saves_operands = saves_operands
        self.forms: list[Form] = []

    def form(
        self,
        platform: str,
        *,
        when: Callable[..., bool] = _always,
        valid: Callable[..., bool] = _always,
        unsharded: bool = False,
        block: int | None = None,
        priority: int = 0,
        saves_operands: bool = False,
    ) -> Callable[[Function], Function]:
        """A decorator that attaches a form, whose docstring says why it is faster.

        Args:
            platform: ``"cpu"``, ``"cuda"``, ``"tpu"`` or ``ACCELERATORS``.
            when: Whether it is faster in this call. It gets the kernel's arguments, and may read
                their shapes and dtypes, and JAX's version.
            valid: Whether it is correct in this call. It gets the kernel's arguments too.
            unsharded: Whether it folds or loops over axes, which would gather a sharded one.
            block: How much one step of its loop takes on. The form gets this as ``block=``.
            priority: The highest is tried first. Equal ones are tried in the order of attachment.
            saves_operands: Whether its only residuals are the operands. See ``tunable_product``.
        """
        if platform not in ("cpu", "cuda", "tpu", ACCELERATORS):
            raise ValueError(f"A form cannot be for the platform {platform!r}.")

        def attach(function: Function) -> Function:
            form = Form(function, platform, when, valid, unsharded, block, priority, saves_operands)
            self.forms = sorted([*self.forms, form], key=lambda form: -form.priority)
            FORMS.append(form)
            return function

        return attach

    def __call__(self, *operands: Arguments.args, **static: Arguments.kwargs) -> Result:
        branches, saves_operands = self._branches(operands, static)
        if len(branches) == 1:
            (run,) = branches.values()
        elif saves_operands:
            run = _checkpointed(partial(_by_platform, branches))
        else:
            bounds_memory = any(form.block is not None for form in self.forms)
            run = partial(_by_platform, _without_foreign_residuals(branches, bounds_memory))
        return run(*operands)

    def _branches(
        self, operands: tuple[Any, ...], static: dict[str, Any]
    ) -> tuple[_Branches[Result], bool]:
        """What each group of platforms runs: its first form that applies, or the plain kernel.

        The flag is whether the backward pass should need only the operands.
        """
        remaining = _traced_platforms()
        plain: Callable[..., Result] = self.plain
        if (forced := _forced.value) is not None:
            for form in self.forms:
                if form.function in forced.forms and form.valid(*operands, **static):
                    return {remaining: form.bound(static, forced.block)}, False
            return {remaining: partial(plain, **static)}, False

        branches = {}
        saves_operands = self.saves_operands
        for form in self.forms:
            platforms = tuple(filter(form.reaches, remaining))
            if not platforms or (form.unsharded and may_be_sharded(operands)):
                continue
            if form.valid(*operands, **static) and form.when(*operands, **static):
                branches[platforms] = form.bound(static)
                saves_operands |= form.saves_operands
                remaining = tuple(name for name in remaining if name not in platforms)
        if remaining:
            branches[remaining] = partial(plain, **static)
        return branches, saves_operands


def tunable(plain: Callable[Arguments, Result]) -> Tunable[Arguments, Result]:
    """Let tuned forms attach to a plain kernel."""
    return Tunable(plain)


def tunable_product(plain: Callable[Arguments, Result]) -> Tunable[Arguments, Result]:
    """As ``tunable``, for a kernel whose only residuals are its operands.

    JAX would otherwise save copies of them from within the platform switch, and in a scan stack a
    copy of the weights.
    """
    return Tunable(plain, saves_operands=True)


def _checkpointed(function: Callable[..., Result]) -> Callable[..., Result]:
    """``function``, whose residuals are its operands. XLA may merge the two forward passes."""
    return jax.checkpoint(function, prevent_cse=False)


def recomputed(f: Callable[..., Result], *, prevent_cse: bool = False) -> Callable[..., Result]:
    """``f``, whose intermediates neither a first nor a second derivative saves.

    A derivative takes one ``jax.checkpoint`` off the forward pass, so there are two.
    """
    return jax.checkpoint(_checkpointed(f), prevent_cse=prevent_cse)


def _without_foreign_residuals(
    branches: _Branches[Result], bounds_memory: bool
) -> _Branches[Result]:
    """A switch returns zeros for the residuals of each branch that it does not take.

    So only the expected platform saves any. A recorded gradient is one program, and returns none.
    Where a form ``bounds_memory``, this holds for a second derivative too.
    """
    if exporting.value:
        return branches
    expected = _traced_platforms()[0]
    foreign = recomputed if bounds_memory else _checkpointed
    return {
        platforms: run if expected in platforms else foreign(run)
        for platforms, run in branches.items()
    }


def _by_platform(branches: _Branches[Result], *operands: Any) -> Result:
    """Trace every branch, and keep the one whose platform is compiled for.

    A choice within a branch knows its platforms, and traces no other's.
    """

    def on(platforms: tuple[str, ...]) -> Callable[..., Result]:
        def run(*operands: Any) -> Result:
            with _platforms(platforms):
                return branches[platforms](*operands)

        return run

    *named, last = sorted(branches, key=lambda platforms: _OTHER_PLATFORMS in platforms)
    by_name: dict[str, Callable[..., Result]] = {}
    for platforms in named:
        by_name |= dict.fromkeys(platforms, on(platforms))
    result: Result = lax.platform_dependent(*operands, default=on(last), **by_name)
    return result

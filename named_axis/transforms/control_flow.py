"""Map, loop and branch by axis name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
from jax import lax

from named_axis.checks.arguments import as_flag, as_int
from named_axis.core.axes import as_name, positions
from named_axis.core.base import Operand, is_tensor, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.staging import staged
from named_axis.kernels.indexing.slice_scatter import step_index
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import is_portable
from named_axis.tensor import Tensor
from named_axis.transforms import functional_checks
from named_axis.transforms.calls import (
    call_watching,
    explaining_closures,
    is_raw_key,
    refuse_raw_key,
)
from named_axis.trees.alignment import realign
from named_axis.trees.shardings import sharded_by_name, sharded_like, with_leading_axis
from named_axis.trees.slices import Slices, stacked
from named_axis.trees.ties import Ties, find_ties, tied
from named_axis.trees.updates import Updates, Variables, cannot_keep
from named_axis.trees.variables import is_stream_count

Params = ParamSpec("Params")
Operands = TypeVarTuple("Operands")
Result = TypeVar("Result")
Carry = TypeVar("Carry")
Elements = TypeVar("Elements")
Inputs = TypeVar("Inputs", contravariant=True)
Outputs = TypeVar("Outputs", covariant=True)


class Scanned(Protocol[Carry, Inputs, Outputs]):
    """The loop that ``scan`` returns."""

    def __call__(self, carry: Carry, xs: Inputs | None = None) -> tuple[Carry, Outputs]: ...


class _Untied(Exception):
    """Raised when a loop body returns separate variables for a tied one."""


def _staged(run: Callable[[], Result]) -> Result:
    with explaining_closures():
        return staged(run)


def _with_tied_carry(loop: Callable[[Ties], Result], state: Any) -> Result:
    """Run a loop with the tied variables of its carry kept tied, if the body preserves the ties.

    A step through ``jax.jit`` or ``jax.tree.map`` does not, and then they are carried apart.
    """
    try:
        return loop(find_ties(state))
    except _Untied:
        return loop(frozenset())


def _next_state(op: str, rule: str, after: Any, before: Any, ties: Ties) -> Any:
    matched = _matched(op, rule, after, before, is_carry=True)
    if ties and not ties <= find_ties(after):
        raise _Untied
    return matched


def _matched(op: str, rule: str, tree: Any, like: Any, *, is_carry: bool) -> Any:
    """``realign``, for values that must also keep their dtypes and Explicit shardings."""
    aligned = realign(op, rule, tree, like)
    pairs = zip(jax.tree.leaves_with_path(like), jax.tree.leaves(aligned), strict=True)
    for (path, model), leaf in pairs:
        old = jax.typeof(model)
        new = jax.typeof(leaf)
        if old.dtype == new.dtype:
            continue
        # JAX gives a carry that starts as a Python number the dtype that a step promotes it to.
        if is_carry and old.weak_type and jnp.result_type(model, leaf) != old.dtype:
            continue
        where = jax.tree_util.keystr(path).removesuffix(".array")
        at = f" at {where}" if where else ""
        fix = (
            f"Start from {new.dtype}, or end the step with astype({str(old.dtype)!r})."
            if is_carry
            else "Give both one dtype with astype()."
        )
        raise TypeError(f"{op}: {rule}, but{at} the dtypes are {old.dtype} and {new.dtype}. {fix}")
    return sharded_like(aligned, like)


def vmap(f: Callable[Params, Result], axis: str) -> Callable[Params, Result]:
    """Map over an axis of every Tensor and variable that has it. The rest pass as they are.

    What ``f`` writes to a variable among its arguments is kept. One without the axis has room for
    one value, so updates that differ are an error, unless ``f`` returns the variable. Each slice
    draws its own numbers from the random keys and streams among the arguments.

    Args:
        f: A function of one slice. Inside it, ``axis`` is the ``axis_name`` of JAX's collectives.
        axis: The axis to map over. At least one Tensor or variable has to have it.

    Returns:
        A function with the parameters of ``f``. Its outputs gain the axis, first. A variable that
        came with the axis, and its gradient, get it back where it was.

    Example:
        >>> x = Tensor([[1, 2], [3, 4]], ("embed", "batch"))
        >>> na.vmap(lambda example: example.sum(), "batch")(x).to_list()
        [4, 6]
    """
    axis = as_name("vmap", axis)

    def call(arguments: dict[str, Any]) -> Any:
        return f(*arguments["args"], **arguments["kwargs"])

    @wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        arguments = {"args": args, "kwargs": kwargs}
        slices = Slices("vmap", arguments, axis, required=True)
        unkept = {*slices.variables.read_only(), *slices.split_streams()}
        ties: Ties = frozenset()
        shared: Updates = {}

        def one(rows: list[Any]) -> tuple[Any, Updates, Updates]:
            nonlocal ties, shared
            inner = slices.one(rows)
            if any(map(is_raw_key, slices.unmapped())):
                refuse_raw_key("vmap", call, inner)
            result, variables = call_watching(call, inner, unkept)
            ties = find_ties(result)
            shared = variables.updates(slices.shared, unless_in=result)
            for path in shared:
                if is_stream_count(variables[path]):  # Some slices may have drawn more often.
                    shared[path] = lax.pmax(shared[path], axis)
            return result, variables.updates(slices.mapped), shared

        rows = with_leading_axis(slices.rows, whole=False)
        slices.replicate_shared(rows)
        try:
            result, each, shared = functional_checks.vmap(one, rows, (0, 0, None), axis)
        except ValueError:
            if not shared:
                raise
            functional_checks.vmap(one, rows, 0, axis)  # Raises if there is another cause.
            fix = (
                "An update differs from slice to slice, and its variable lacks that axis. Call "
                "eval() first, give the variable the axis, or return it from the function"
            )
            raise AxisError(cannot_keep(f"vmap over {axis!r}", list(shared), fix)) from None
        result = stacked("vmap", result, axis)
        slices.write(each, shared)
        return tied(result, ties)

    return mapped


# With Params, mypy takes the parameters of a lambda as Any; without, it would reject their use.
def scan(
    f: Callable[Concatenate[Carry, Inputs, Params], tuple[Carry, Outputs]],
    axis: str,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    remat: bool | Callable[..., bool] = False,
) -> Scanned[Carry, Inputs, Outputs]:
    """Loop ``carry, y = f(carry, x)`` along an axis: ``scan(f, axis)(carry, xs) -> carry, ys``.

    Args:
        f: One step. It may return the carry in any axis order, and None for ``y``.
        axis: The axis to loop along. Tensors and variables in ``xs`` that have it are sliced, and
            the rest pass as they are. What ``f`` writes to those variables is kept. A random key
            without the axis is split, so that each step gets its own.
        length: The number of steps, which is needed only without ``xs``.
        reverse: Whether to run from the last position to the first. ``ys`` keeps the order of
            ``xs``.
        unroll: How many steps each iteration of the compiled loop holds; True for all.
        remat: Whether the backward pass computes each step again from its carry, to save memory.
            One of ``jax.checkpoint_policies`` says what to keep besides.

    Returns:
        A function from ``(carry, xs)`` to the last carry and ``ys``: each step's ``y``, stacked
        along ``axis``, which comes first.

    Example:
        >>> total, running = na.scan(lambda c, x: (c + x, c + x), "t")(Tensor(0), na.arange("t", 4))
        >>> running.to_list()
        [0, 1, 3, 6]
    """
    axis = as_name("scan", axis)
    steps = None if length is None else as_int("scan", "length", length, at_least=0)
    step: Callable[..., Any] = f
    policy = remat if callable(remat) else None
    recomputes = policy is not None or as_flag("scan", "remat", remat)

    def scanned(carry: Carry, xs: Any = None) -> tuple[Carry, Any]:
        slices = Slices("scan", xs, axis, required=steps is None, length=steps)
        if steps is not None and slices.extent != steps:
            raise AxisError(
                f"scan got length={steps}, but {axis!r} has the extent {slices.extent}."
            )
        return _with_tied_carry(partial(loop, carry, xs, slices), carry)

    def loop(carry: Carry, xs: Any, slices: Slices, ties: Ties) -> tuple[Carry, Any]:
        y_ties: Ties = frozenset()
        written: set[str] = set()
        read_only = slices.variables.read_only()

        # The variables that all steps share are carried too, in case a step writes to them.
        def body(state: tuple[Carry, Updates], rows: list[Any]) -> tuple[Any, Any]:
            nonlocal y_ties
            before, shared = state
            x = slices.one(rows, shared)

            def call(x: Any) -> Any:
                return step(tied(jax.tree.map(lambda leaf: leaf, before), ties), x)

            if any(map(is_raw_key, slices.unmapped())):
                refuse_raw_key("scan", call, x)
            result, variables = call_watching(call, x, read_only)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("scan needs f to return a pair: (carry, y). y may be None.")
            after, y = result
            y_ties = find_ties(y)
            updates = variables.updates(slices.shared)
            written.update(updates)
            rule = "the carry must match before and after a step"
            after = _next_state("scan", rule, after, before, ties)
            return (after, shared | updates), (y, variables.updates(slices.mapped))

        start = sharded_by_name(carry, xs), slices.variables.values(slices.shared)
        rows = with_leading_axis(slices.rows, whole=True)
        # XLA would merge the two computations of a step, unless they are in separate loops.
        may_merge = unroll is True or unroll != 1

        def run() -> Any:
            # JAX remembers the trace of a function that it has seen, so it gets a new one.
            fresh: Callable[..., Any] = partial(body)
            if recomputes:
                fresh = jax.checkpoint(fresh, prevent_cse=may_merge, policy=policy)
            scan = partial(lax.scan, length=steps, reverse=reverse, unroll=unroll)
            carried = slices.updated_in_place()
            has_steps = (extent := slices.extent) is not None and known_above(extent, 0)
            if carried and has_steps and not is_portable.value:
                return _scan_in_place(scan, fresh, start, rows, carried)
            return scan(fresh, start, rows)

        (carry, shared), (ys, each) = _staged(run)
        ys = stacked("scan", ys, axis)
        slices.write(each, {path: shared[path] for path in written})
        return tied(carry, ties), tied(ys, y_ties)

    return scanned


def _scan_in_place(
    scan: Callable[..., Any],
    body: Callable[..., Any],
    start: Any,
    rows: list[Any],
    carried: dict[str, int],
) -> Any:
    """``scan(body, start, rows)``, with the variables at these indices of ``rows`` in the carry.

    As inputs and outputs of the loop, each would be filled with zeros and copied whole, which for
    a cache would happen at every token.
    """
    arrays = {path: rows[place].get_raw_value() for path, place in carried.items()}
    written: set[str] = set()

    def step(state: tuple[Any, Updates], inputs: tuple[jax.Array, list[Any]]) -> Any:
        (inner, whole), (index, row) = state, inputs
        index = step_index(index, size=sum(x.size for x in jax.tree.leaves(row)))
        at: dict[str, Any] = dict(index=index, axis=0, allow_negative_indices=False)
        old = {path: lax.dynamic_index_in_dim(x, **at, keepdims=False) for path, x in whole.items()}
        for path, place in carried.items():
            row[place].set_raw_value(old[path])
        inner, (y, updates) = body(inner, row)
        for path in old:
            if path in updates and jax.typeof(updates[path]) == jax.typeof(old[path]):
                whole[path] = lax.dynamic_update_index_in_dim(whole[path], updates.pop(path), **at)
                written.add(path)
        return (inner, whole), (y, updates)

    indices = jnp.arange(next(iter(arrays.values())).shape[0])
    (last, arrays), (ys, each) = scan(step, (start, arrays), (indices, rows))
    return last, (ys, each | {path: arrays[path] for path in written})


def _moved(tree: Any, source: int, destination: int) -> Any:
    return jax.tree.map(lambda array: jnp.moveaxis(array, source, destination), tree)


def associative_scan(
    f: Callable[[Elements, Elements], Elements], axis: str, reverse: bool = False
) -> Callable[[Elements], Elements]:
    """Every running ``f`` along an axis, in parallel: ``x[0]``, ``f(x[0], x[1])``, and so on.

    It takes a number of rounds that is logarithmic in the extent, where ``scan`` takes a step for
    each position. The function that it returns takes a Tensor, or a pytree of Tensors that all have
    ``axis``, and keeps their structure and axes.

    Args:
        f: An associative function of two slices, which lack ``axis``. The first stands for the
            positions that were passed earlier. It returns their structure, named shapes and dtypes,
            in any axis order.
        axis: The axis to run along.
        reverse: Whether to run from the last position to the first.

    Example:
        >>> na.associative_scan(na.maximum, "t")(Tensor([1, 3, 2, 4], "t")).to_list()
        [1, 3, 3, 4]
    """
    op = "associative_scan"
    axis = as_name(op, axis)
    reverse = as_flag(op, "reverse", reverse)

    def combine(earlier: Any, later: Any) -> Any:
        rule = "the result of f must match its arguments"
        return _matched(op, rule, f(earlier, later), earlier, is_carry=False)

    def scanned(xs: Elements) -> Elements:
        leaves, structure = jax.tree.flatten(sharded_by_name(xs, None), is_leaf=is_tensor)
        stored = [positions(op, shape_of(op, leaf), (axis,))[0] for leaf in leaves]
        rows = with_leading_axis(Slices(op, leaves, axis, required=True).rows, whole=True)
        # Where all the Tensors store the axis in one place, the moves cancel and copy nothing.
        place = min(stored)
        elements = _moved(jax.tree.unflatten(structure, rows), 0, place)
        ys = lax.associative_scan(jax.vmap(combine, place, place), elements, reverse, place)
        ys = stacked(op, _moved(ys, place, 0), axis)
        rule = "the results must match the inputs"
        result: Elements = _matched(op, rule, ys, xs, is_carry=False)
        return result

    return scanned


def _predicate(op: str, value: Any) -> Any:
    if shape := operand_shape(op, value):
        raise AxisError(
            f"{op} needs a single truth value, but got the shape {shape}. "
            "Reduce it with any() or all(), or choose elementwise with where()."
        )
    return value.array if isinstance(value, Tensor) else value


def _abstract(array: Any) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(array)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=aval.sharding)


def cond(
    pred: Operand,
    true_fun: Callable[[*Operands], Result],
    false_fun: Callable[[*Operands], object],
    *operands: *Operands,
) -> Result:
    """``lax.cond``, whose branches may return their axes in different orders.

    Args:
        pred: A single truth value, which may be traced.
        true_fun: The branch to run if it is true.
        false_fun: The other branch. It has to return the same structure, named shapes and dtypes.
        *operands: The arguments of either branch. What it writes to a variable among them is kept,
            in the result if it returns the variable, and otherwise in place.
    """
    first: list[Any] = []  # The result of the branch that is traced first, which sets the order.
    result_ties: list[Ties] = []
    operand_ties = find_ties(operands)
    written: set[str] = set()
    outer = Variables(operands)
    read_only = outer.read_only()

    def branch(fun: Callable[..., Any], *operands: Any) -> tuple[Any, Updates]:
        operands = tied(operands, operand_ties)
        result, variables = call_watching(lambda operands: fun(*operands), operands, read_only)
        result_ties.append(find_ties(result))
        written.update(variables.updates(variables.paths, unless_in=result))
        if not first:
            first.append(jax.tree.map(_abstract, result))
        rule = "the results of the two branches must match"
        result = _matched("cond", rule, result, first[0], is_carry=False)
        # All of them, since the other branch may write to any.
        return result, variables.values(variables.paths)

    def run() -> Any:
        branches = partial(branch, true_fun), partial(branch, false_fun)
        return lax.cond(_predicate("cond", pred), *branches, *operands)

    result, values = _staged(run)
    outer.write("cond", {path: values[path] for path in written})
    chosen: Result = tied(result, frozenset.intersection(*result_ties))
    return chosen


def while_loop(
    cond_fun: Callable[[Carry], Operand], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """``lax.while_loop``, whose body may return its axes in any order.

    Args:
        cond_fun: From the state to a single truth value: whether to take another step.
        body_fun: From the state to the next one, with the same structure, named shapes and dtypes.
        init_val: The first state: a Tensor, or any pytree.

    Returns:
        The first state of which ``cond_fun`` is false, in the axis order of ``init_val``. It has no
        reverse-mode derivative.
    """

    def keep_going(ties: Ties, state: Carry) -> Any:
        state = tied(state, ties)
        value, variables = call_watching(cond_fun, state, Variables(state).paths)
        if lost := list(variables.updates(variables.paths)):
            raise ValueError(cannot_keep("while_loop's cond_fun", lost, "Do that work in body_fun"))
        return _predicate("while_loop", value)

    def body(ties: Ties, state: Carry) -> Any:
        rule = "the state must match before and after a step"
        return _next_state("while_loop", rule, body_fun(tied(state, ties)), state, ties)

    def loop(ties: Ties) -> Carry:
        start = sharded_by_name(init_val, None)
        last = _staged(
            lambda: lax.while_loop(partial(keep_going, ties), partial(body, ties), start)
        )
        retied: Carry = tied(last, ties)
        return retied

    return _with_tied_carry(loop, init_val)

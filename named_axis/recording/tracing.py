"""Trace a function once, into a ``Network``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import InconclusiveDimensionOperation

from named_axis.core.axes import Axes, Names, as_names, minus
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.kernels.tuning import exporting
from named_axis.ops.shape.minimums import MayBeTooShort
from named_axis.recording import symbols
from named_axis.recording.exporting import Settings, Traced
from named_axis.recording.inputs import chosen_platform
from named_axis.recording.interface import Interface, Port, by_name, label, outline, variables_for
from named_axis.recording.minimums import Extents, raised, symbolic_sizes
from named_axis.recording.network import Classes, Network, structure_of
from named_axis.storage.host_arrays import device_array
from named_axis.trees.leaves import NamedLeaf, flatten_named


class _Flat:
    """The arrays of some labelled pytrees, and the functions that rebuild the trees."""

    def __init__(self, trees: dict[str, Any]) -> None:
        roots = list(trees)
        self._all, self._rebuild = flatten_named(tuple(trees.values()))
        self.leaves = [leaf for leaf in self._all if leaf.value is not None]
        self.labels: list[str] = []
        positions: dict[str, int] = {}
        for position, leaf in enumerate(self.leaves):
            labels = [label(roots[root.idx], path) for root, *path in leaf.paths]
            self.labels.append(labels[0])
            for key in labels:  # A tied variable has several.
                if key in positions:
                    raise ValueError("record got two leaves with one label. Use keys without dots.")
                positions[key] = position
        self.outlines = {root: outline(root, tree, positions) for root, tree in trees.items()}

    def rebuild(self, arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        return self._rebuild([None if leaf.value is None else next(given) for leaf in self._all])

    def ports(self, arrays: Sequence[Any], free: Names) -> list[Port]:
        rows = zip(self.labels, arrays, self.leaves, strict=True)
        return [_port(key, array, leaf.names, free) for key, array, leaf in rows]


def record(f: Callable[..., Any], *example_args: Any, dynamic: Axes = ()) -> Network:
    """Trace ``f`` once, checking every name and extent, and seal it as a ``Network``.

    Args:
        f: The function, or a Flax module.
        *example_args: Its arguments: pytrees of Tensors, arrays and numbers, Flax modules among
            them. The network keeps a copy of each, as the default for a run.
        dynamic: The axes that may have other extents when the network runs. Where an argument is
            shorter along one than another argument, as a convolution's weight is, it keeps its
            extent. If a window needs some length, ``f`` is traced again with that minimum, which
            each run checks.

    Example:
        >>> def f(x):
        ...     return x.square().symbol("squares").sum("i")
        >>> run = na.record(f, Tensor([0.0], "i"), dynamic="i").run(Tensor([1.0, 2.0], "i"))
        >>> run.output.item(), run.of("squares").to_list()
        (5.0, [1.0, 4.0])
    """
    if not callable(f):
        raise TypeError(f"record needs a function first, but got {type(f).__name__}.")
    free = as_names("record", dynamic)
    inputs = _Flat(dict(zip(_argument_names(f, len(example_args)), example_args, strict=True)))
    payloads = list(map(_payload, inputs.labels, inputs.leaves))
    jaxpr, outputs, specs, minimums = _trace_with_minimums(f, inputs, payloads, free)
    marked: dict[str, Port] = {}

    def program(*arrays: Any) -> list[Any]:
        found: symbols.Found = {}
        results = symbols.evaluate(jaxpr, arrays, found)
        marked.update({name: _port(name, *each, free) for name, each in found.items()})
        return results + [array for array, _ in found.values()]

    platform = chosen_platform(payloads)
    traced = Traced(program, specs, Settings.current(), [platform] if platform else None)
    interface = Interface(
        name=getattr(f, "__name__", type(f).__name__),
        inputs=inputs.ports(specs, free),
        outputs=outputs.ports(jaxpr.out_avals, free),
        symbols=list(marked.values()),
        arguments=inputs.outlines,
        result=outputs.outlines["output"],
        minimums={axis: least for axis, least in minimums.items() if least > 1},
    )
    arguments = dict(zip(inputs.outlines, inputs.rebuild(payloads), strict=True))
    structures = {name: structure_of(tree) for name, tree in arguments.items()}
    classes = Classes(structures, lambda arrays: outputs.rebuild(arrays)[0])
    return Network._of(interface, traced, payloads, classes)


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]


def _payload(key: str, leaf: NamedLeaf) -> jax.Array:
    """Copy an array, so that the original can be donated."""
    if not isinstance(leaf.value, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(
            f"record needs Tensors, arrays or numbers, but {key} is {type(leaf.value).__name__}. "
            "Bind it in a lambda instead."
        )
    if isinstance(leaf.value, jax.Array):
        return jnp.array(leaf.value)
    return device_array("record", key, leaf.value)


def _example_extents(ports: list[Port], free: Names) -> Extents:
    """The longest extent that each dynamic axis has in the examples."""
    known: Extents = {}
    for port in ports:
        for name, extent in zip(port.axis_names, port.extents, strict=False):
            if name is not None:
                known[name] = max(known.get(name, 0), int(extent))
    if unknown := minus(free, known):
        raise AxisError(
            f"record cannot leave {quoted(unknown)} free: the arguments have only the axes "
            f"{tuple(known)}.{did_you_mean(unknown, known)}"
        )
    return {axis: known[axis] for axis in free}


def _specs(
    leaves: list[NamedLeaf], arrays: list[jax.Array], longest: Extents, minimums: Extents
) -> list[jax.ShapeDtypeStruct]:
    """An axis stays fixed where it is not the longest of its name, as in a convolution's weight."""
    sizes = {(axis, longest[axis]): size for axis, size in symbolic_sizes(minimums).items()}
    specs = []
    for leaf, array in zip(leaves, arrays, strict=True):
        names = _port("", array, leaf.names, ()).axis_names
        shape = [sizes.get((name or "", n), n) for name, n in zip(names, array.shape, strict=False)]
        specs.append(
            jax.ShapeDtypeStruct(shape, array.dtype, weak_type=jax.typeof(array).weak_type)
        )
    return specs


def _port(key: str, array: Any, names: Names | None, free: Names) -> Port:
    variables = variables_for(free)
    extents = tuple(
        n if isinstance(n, int) else by_name(str(n), variables) for n in jnp.shape(array)
    )
    return Port(key, array.dtype.name, extents, names)


def _trace(f: Callable[..., Any], inputs: _Flat, specs: Sequence[Any]) -> tuple[Any, _Flat]:
    """The jaxpr of ``f`` on flat arrays, and what ``f`` returned."""
    returned = []

    def on_arrays(*arrays: Any) -> list[Any]:
        # Flax lets a module change only within the trace that made it, so f is copied here.
        leaves, rebuild = flatten_named(f)
        copy = rebuild([leaf.value for leaf in leaves])
        outputs = _Flat({"output": copy(*inputs.rebuild(arrays))})
        returned.append(outputs)
        return [jnp.asarray(leaf.value) for leaf in outputs.leaves]

    with exporting(True):
        return jax.make_jaxpr(on_arrays)(*specs), returned[0]


def _trace_with_minimums(
    f: Callable[..., Any], inputs: _Flat, examples: list[jax.Array], free: Names
) -> tuple[Any, _Flat, list[jax.ShapeDtypeStruct], Extents]:
    """``_trace``, its specs, and the least extents of the dynamic axes at which every op fits."""
    longest = _example_extents(inputs.ports(examples, ()), free)
    minimums = dict.fromkeys(free, 1)
    while True:
        specs = _specs(inputs.leaves, examples, longest, minimums)
        try:
            return *_trace_with_free_axes(f, inputs, specs, examples, free), specs, minimums
        except MayBeTooShort as error:
            surplus = error.surplus
        if (higher := raised(minimums, surplus, longest)) is None:
            _trace(f, inputs, examples)  # If they are too short, the op's own error says so.
            raise AxisError(
                f"record cannot leave {quoted(free)} free, because no minimum makes sure that "
                f"{by_name(str(surplus), variables_for(free))} >= 0, which an op needs."
            )
        minimums = higher


def _trace_with_free_axes(
    f: Callable[..., Any], inputs: _Flat, specs: Sequence[Any], examples: Sequence[Any], free: Names
) -> tuple[Any, _Flat]:
    """``_trace``, with errors that call the dynamic axes in ``free`` by name."""
    try:
        return _trace(f, inputs, specs)
    except MayBeTooShort:
        raise
    except AxisError as error:
        error.args = (by_name(str(error), variables_for([f"any {name}" for name in free])),)
        raise
    except (InconclusiveDimensionOperation, TypeError, ValueError) as error:
        # Using a free extent as a number raises ordinary errors. It was the cause if fixed
        # extents mend it.
        is_inconclusive = isinstance(error, InconclusiveDimensionOperation)
        if not (free and (is_inconclusive or _can_trace(f, inputs, examples))):
            raise
        cause = str(error).partition("\n")[0]
        raise AxisError(
            f"record cannot leave {quoted(free)} free, because something needs to know an extent. "
            f"Take that axis out of dynamic=. JAX says: {by_name(cause, variables_for(free))}"
        ) from error


def _can_trace(f: Callable[..., Any], inputs: _Flat, examples: Sequence[Any]) -> bool:
    try:
        _trace(f, inputs, examples)
    except Exception:
        return False
    return True

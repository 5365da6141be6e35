"""A sealed network: running it by name, describing it, and saving it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from named_axis.axes import minus
from named_axis.core import is_tensor
from named_axis.errors import AxisError, did_you_mean, quoted
from named_axis.recording import network_format
from named_axis.recording.network_format import Interface, Port, exporting, filled, label
from named_axis.storage.files import PathLike
from named_axis.tensor import Tensor
from named_axis.trees.leaves import NamedLeaf, flatten_named

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_RUN = "Network.run"


class Trace(NamedTuple):
    """What only the process that recorded a network knows."""

    export_for: Callable[[Sequence[str] | None], export.Exported]
    arguments: dict[str, Any]
    rebuild_output: Callable[[Sequence[Any]], Any]


def _pick(op: str, kind: str, name: str, known: dict[str, Any]) -> Any:
    if name not in known:
        raise ValueError(
            f"{op} found no {kind} {name!r}. The network has {quoted(known) or 'none'}."
            f"{did_you_mean([str(name)], known)}"
        )
    return known[name]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Run:
    """The values of one run of a network."""

    output: Any
    """What the recorded function returned."""
    _symbols: dict[str, Tensor]

    def of(self, symbol: str) -> Tensor:
        """The value that was marked with ``x.symbol(name)``."""
        value: Tensor = _pick("Run.of", "symbol", symbol, self._symbols)
        return value


class Network:
    """A function that ``record`` has traced and sealed, or that ``Network.load`` has read."""

    _interface: Interface
    _exported: export.Exported
    _payloads: list[Any]
    _trace: Trace | None
    _call: Callable[..., Any]

    def __init__(self) -> None:
        raise TypeError("Make a Network with na.record(f, *example_args) or Network.load(path).")

    @classmethod
    def _of(
        cls,
        interface: Interface,
        exported: export.Exported,
        payloads: list[Any],
        trace: Trace | None = None,
    ) -> Network:
        self = object.__new__(cls)
        self._interface, self._exported, self._payloads = interface, exported, payloads
        self._trace, self._call = trace, jax.jit(exported.call)
        return self

    def describe(self) -> str:
        """The inputs, symbols and outputs, with their named shapes and dtypes."""
        lines = [f"Network {self._interface.name}"]
        for kind in ("inputs", "symbols", "outputs"):
            if ports := getattr(self._interface, kind):
                lines += [f"{kind}:", *(f"  {port.label}: {port}" for port in ports)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe()

    def stablehlo(self) -> str:
        """The program, as StableHLO text."""
        return str(self._exported.mlir_module())

    def payload(self, name: str) -> Any:
        """A recorded input: a whole argument, or one array by its label in ``describe()``."""
        ports, arguments = self._interface.inputs, self._interface.arguments
        values = [port.wrap(x) for port, x in zip(ports, self._payloads, strict=True)]
        known = {port.label: value for port, value in zip(ports, values, strict=True)}
        known |= {key: filled(outline, values) for key, outline in arguments.items()}
        return _pick("Network.payload", "input", name, known)

    def run(self, /, *args: Any, **kwargs: Any) -> Run:
        """Run on new arguments, in any axis order. One that is left out keeps its recorded value.

        A run can be jitted, and differentiated in reverse mode.
        """
        interface, names = self._interface, list(self._interface.arguments)
        given = dict(zip(names, args, strict=False))
        if len(args) > len(names) or any(key in given or key not in names for key in kwargs):
            raise TypeError(
                f"{_RUN} takes each of ({quoted(names)}) at most once, but got {len(args)} by "
                f"position and ({quoted(kwargs)}) by name."
            )
        arrays = list(self._payloads)
        for name, tree in (given | kwargs).items():
            for position, leaf in self._matched(name, tree):
                arrays[position] = _fitted(interface.inputs[position], leaf)
        _require_same_free_extents(interface.inputs, arrays)
        if (here := export.default_export_platform()) not in self._exported.platforms:
            raise ValueError(
                f"{_RUN} is on {here}, but the network was saved for "
                f"{quoted(self._exported.platforms)}. Save it again with platforms=[{here!r}]."
            )
        outputs, marked = self._call(*arrays)
        symbols = {
            port.label: port.wrap(x) for port, x in zip(interface.symbols, marked, strict=True)
        }
        if self._trace is not None:
            return Run(self._trace.rebuild_output(outputs), symbols)
        values = [port.wrap(x) for port, x in zip(interface.outputs, outputs, strict=True)]
        return Run(filled(interface.result, values), symbols)

    def _matched(self, name: str, tree: Any) -> list[tuple[int, NamedLeaf]]:
        """Each array of an argument, with the position of the input that it is for."""
        ports = self._interface.inputs
        positions = jax.tree.leaves(filled(self._interface.arguments[name], range(len(ports))))
        wanted = {ports[position].label: position for position in positions}
        leaves = {
            label(name, leaf.paths[0]): leaf
            for leaf in flatten_named(tree)[0]
            if leaf.value is not None
        }
        if set(leaves) != set(wanted):
            raise TypeError(
                f"{_RUN} needs {name} to have the structure that was recorded. Missing: "
                f"{quoted(minus(wanted, leaves)) or 'none'}. Unexpected: "
                f"{quoted(minus(leaves, wanted)) or 'none'}."
            )
        recorded = None if self._trace is None else self._trace.arguments[name]
        if type(recorded) is type(tree) and _structure(tree) != _structure(recorded):
            raise TypeError(
                f"{_RUN} needs {name} to have the classes and the static fields that were "
                "recorded. After a change such as eval(), record it again."
            )
        return [(position, leaves[key]) for key, position in wanted.items()]

    def save(self, path: PathLike, *, platforms: str | Sequence[str] | None = None) -> None:
        """Write the program, its gradient and the recorded inputs to one file, all or nothing.

        ``platforms`` are among ``"cpu"``, ``"cuda"``, ``"rocm"`` and ``"tpu"``, and need not be
        on this machine. The default is the one that the network runs on now.
        """
        exported = self._exported
        chosen = (platforms,) if isinstance(platforms, str) else platforms
        if chosen is not None and (not chosen or minus(chosen, _PLATFORMS)):
            raise ValueError(f"Network.save needs platforms among {_PLATFORMS}, not {platforms!r}.")
        if chosen is not None and set(chosen) != set(exported.platforms):
            if self._trace is None:
                raise ValueError(
                    f"Network.save cannot change the platforms {exported.platforms} of a loaded "
                    "network. Record it again."
                )
            exported = self._trace.export_for(tuple(dict.fromkeys(chosen)))
        with exporting():
            try:
                program = exported.serialize(vjp_order=1)
            except (ValueError, TypeError, NotImplementedError):  # A while_loop has no gradient.
                program = exported.serialize(vjp_order=0)
        network_format.write(path, self._interface, bytes(program), self._payloads)

    @classmethod
    def load(cls, path: PathLike) -> Network:
        """Read a saved network. It needs no source code, so its results hold no classes of yours.

        The file is a program: load only what you trust.
        """
        return cls._of(*network_format.read(path))


def _structure(tree: Any) -> Any:
    """A pytree's structure, without the axis order of its Tensors."""
    return jax.tree.structure(tree, is_leaf=is_tensor)


def _fitted(port: Port, leaf: NamedLeaf) -> Any:
    """The array of a leaf in the recorded order of axes, after checking it."""
    array, names, wanted = leaf.value, leaf.names or (), port.names or ()
    if not isinstance(array, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"{_RUN} needs an array for {port.label}, not {type(array).__name__}.")
    array = jnp.asarray(array)
    found = Port(port.label, array.dtype.name, array.shape, leaf.names)
    mismatch = f"{_RUN} needs {port.label} to be {port}, but got {found}."
    if set(names) != set(wanted) or array.ndim != len(port.extents):
        raise AxisError(mismatch + did_you_mean(minus(names, wanted), minus(wanted, names)))
    if names != wanted:
        unnamed = array.ndim - len(names)
        array = array.transpose(*range(unnamed), *(unnamed + names.index(name) for name in wanted))
    for extent, actual in zip(port.extents, array.shape, strict=True):
        if isinstance(extent, int) and extent != actual:
            raise AxisError(f"{mismatch} To leave an axis free, record with dynamic=.")
        if isinstance(extent, str) and actual == 0:
            raise AxisError(f"{mismatch} A dynamic axis cannot be empty.")
    if array.dtype.name != port.dtype:
        is_scalar = type(leaf.value) in (int, float) or getattr(array, "weak_type", False)
        if not (is_scalar and jnp.result_type(array, np.dtype(port.dtype)) == port.dtype):
            raise TypeError(f"{mismatch} Convert it with astype().")
        array = array.astype(port.dtype)
    return array


def _require_same_free_extents(ports: list[Port], arrays: list[Any]) -> None:
    first: dict[str, tuple[int, str]] = {}
    for port, array in zip(ports, arrays, strict=True):
        for axis, actual in zip(port.extents, array.shape, strict=True):
            if isinstance(axis, str):
                extent, source = first.setdefault(axis, (actual, port.label))
                if actual != extent:
                    raise AxisError(
                        f"{_RUN} needs one extent for {axis!r}, but {source} has {extent} and "
                        f"{port.label} has {actual}."
                    )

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
from named_axis.kernels.lowering import portable
from named_axis.recording import network_format
from named_axis.recording.network_format import Interface, Port, filled, label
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
    """The values of one run of a network, as ``Network.run`` returns them. It is a pytree.

    Args:
        output: What the recorded function returned.
        _symbols: The values that it marked, by name. Read them with ``of``.

    Example:
        >>> network = na.record(lambda x: (2 * x).symbol("twice").sum("i"), Tensor([1, 2], "i"))
        >>> run = network.run()
        >>> run.output.item(), run.of("twice").to_list()
        (6, [2, 4])
    """

    output: Any
    """What the recorded function returned."""
    _symbols: dict[str, Tensor]

    def of(self, symbol: str) -> Tensor:
        """A value that the recorded function marked with ``x.symbol(name)``.

        Args:
            symbol: The name that it was marked with.

        Returns:
            Its value in this run, with the axes that it had there.

        Example:
            >>> network = na.record(lambda x: x.relu().symbol("kept").sum("i"), Tensor([0, 0], "i"))
            >>> network.run(Tensor([-1, 2], "i")).of("kept").to_list()
            [0, 2]
        """
        value: Tensor = _pick("Run.of", "symbol", symbol, self._symbols)
        return value


class Network:
    """A function that ``record`` has traced and sealed, or that ``Network.load`` has read.

    Example:
        >>> network = na.record(lambda x: x.sum("i"), Tensor([1.0, 2.0], "i"))
        >>> network.save("sum.safetensors")
        >>> na.Network.load("sum.safetensors").run(Tensor([3.0, 4.0], "i")).output.item()
        7.0
    """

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
        self._interface = interface
        self._exported = exported
        self._payloads = payloads
        self._trace = trace
        self._call = jax.jit(exported.call)
        return self

    def describe(self) -> str:
        """The inputs, symbols and outputs, with their named shapes and dtypes.

        Returns:
            Text, with a line for each array. A dynamic axis has the extent ``any``.

        Example:
            >>> print(na.record(na.relu, na.ones({"batch": 2, "c": 3}), dynamic="batch").describe())
            Network relu
            inputs:
              x: (batch=any, c=3) float32
            outputs:
              output: (batch=any, c=3) float32
        """
        lines = [f"Network {self._interface.name}"]
        for kind in ("inputs", "symbols", "outputs"):
            if ports := getattr(self._interface, kind):
                lines += [f"{kind}:", *(f"  {port.label}: {port}" for port in ports)]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe()

    def stablehlo(self) -> str:
        """The program, as StableHLO text.

        Returns:
            A module whose ``main`` takes the inputs, and returns the outputs and then the symbols.

        Example:
            >>> "stablehlo.tanh" in na.record(na.tanh, na.ones({"i": 2})).stablehlo()
            True
        """
        return str(self._exported.mlir_module())

    def payload(self, name: str) -> Any:
        """An input as it was recorded.

        Args:
            name: The name of an argument, or the label that ``describe`` gives one of its arrays.

        Returns:
            That argument or array. A class of yours, such as a module, is returned as a dict.

        Example:
            >>> network = na.record(lambda params: params["w"].sum(), {"w": Tensor([1, 2], "i")})
            >>> network.payload("params.w").to_list(), list(network.payload("params"))
            ([1, 2], ['w'])
        """
        ports = self._interface.inputs
        values = _wrapped(ports, self._payloads)
        known = {port.label: value for port, value in zip(ports, values, strict=True)}
        for argument, outline in self._interface.arguments.items():
            known[argument] = filled(outline, values)
        return _pick("Network.payload", "input", name, known)

    def run(self, /, *args: Any, **kwargs: Any) -> Run:
        """Run on new arguments. A run can be jitted, and differentiated in reverse mode.

        Args:
            *args: Arguments with the structure, names and dtypes that were recorded, in any axis
                order. One that is left out keeps its recorded value.
            **kwargs: The same, by the names of the recorded function's parameters.

        Returns:
            A ``Run``, which holds the output and the symbols.

        Example:
            >>> network = na.record(lambda w, x: w @ x, Tensor([1, 2], "i"), Tensor([0, 0], "i"))
            >>> network.run(x=Tensor([3, 4], "i")).output.item()
            11
        """
        interface = self._interface
        names = list(interface.arguments)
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
        return Run(filled(interface.result, _wrapped(interface.outputs, outputs)), symbols)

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

        Args:
            path: The file to write, in a folder that exists.
            platforms: Any of ``"cpu"``, ``"cuda"``, ``"rocm"`` and ``"tpu"``, which need not be on
                this machine. The default is the platform that the network runs on.

        Returns:
            None, once the file is on the disk.

        Example:
            >>> network = na.record(na.relu, Tensor([-1.0, 2.0], "i"))
            >>> network.save("relu.safetensors", platforms=("cpu", "cuda", "tpu"))
            >>> na.Network.load("relu.safetensors").run().output.to_list()
            [0.0, 2.0]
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
        with portable(True):
            try:
                program = exported.serialize(vjp_order=1)
            except (ValueError, TypeError, NotImplementedError):  # A while_loop has no gradient.
                program = exported.serialize(vjp_order=0)
        network_format.write(path, self._interface, bytes(program), self._payloads)

    @classmethod
    def load(cls, path: PathLike) -> Network:
        """Read a saved network, which runs without the source of its function.

        The file holds a program: load only what you trust.

        Args:
            path: A file that ``Network.save`` wrote.

        Returns:
            The network. Where the function returned a class of yours, a run gives a dict.

        Example:
            >>> na.record(na.neg, Tensor([1, 2], "i")).save("neg.safetensors")
            >>> na.Network.load("neg.safetensors").run(Tensor([3, 4], "i")).output.to_list()
            [-3, -4]
        """
        return cls._of(*network_format.read(path))


def _wrapped(ports: list[Port], arrays: Sequence[Any]) -> list[Any]:
    return [port.wrap(array) for port, array in zip(ports, arrays, strict=True)]


def _structure(tree: Any) -> Any:
    """A pytree's structure, without the axis order of its Tensors."""
    return jax.tree.structure(tree, is_leaf=is_tensor)


def _fitted(port: Port, leaf: NamedLeaf) -> Any:
    """The array of a leaf in the recorded order of axes, after checking it."""
    array = leaf.value
    names = leaf.names or ()
    wanted = port.names or ()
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

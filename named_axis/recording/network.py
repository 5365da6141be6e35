"""A recorded network: run it by name, describe it, and save it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from named_axis.checks.arguments import as_flag
from named_axis.core.axes import minus
from named_axis.core.base import is_tensor
from named_axis.core.errors import did_you_mean, quoted
from named_axis.recording import network_format
from named_axis.recording.exporting import Traced
from named_axis.recording.inputs import (
    fitted,
    require_devices,
    require_free_extents,
    require_given_together,
)
from named_axis.recording.interface import Interface, Port, filled, label
from named_axis.recording.network_format import Stored
from named_axis.recording.program import Program, as_function
from named_axis.storage import checkpoint
from named_axis.storage.files import PathLike, as_file_name
from named_axis.tensor import Tensor
from named_axis.trees.leaves import NamedLeaf, flatten_named

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_RUN = "Network.run"


class Classes(NamedTuple):
    """The pytree classes of a recorded network's arguments and result. Files do not store them."""

    arguments: dict[str, tuple[type, Any]]
    """The ``structure_of`` each argument."""
    rebuild_output: Callable[[Sequence[Any]], Any]


def structure_of(tree: Any) -> tuple[type, Any]:
    """A pytree's class and structure, without the axis order of its Tensors."""
    return type(tree), jax.tree.structure(tree, is_leaf=is_tensor)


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
        """The value in this run that the recorded function marked with ``x.symbol(symbol)``."""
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
    _program: Traced | Program
    _payloads: list[Any]
    _classes: Classes | None
    _call: Callable[..., Any]

    def __init__(self) -> None:
        raise TypeError("Make a Network with na.record(f, *example_args) or Network.load(path).")

    @classmethod
    def _of(
        cls,
        interface: Interface,
        program: Traced | Program,
        payloads: list[Any],
        classes: Classes | None = None,
    ) -> Network:
        self = object.__new__(cls)
        self._set(interface, program, payloads, classes)
        return self

    def _set(
        self,
        interface: Interface,
        program: Traced | Program,
        payloads: list[Any],
        classes: Classes | None,
    ) -> None:
        self._interface = interface
        self._program = program
        self._payloads = payloads
        self._classes = classes
        self._call = jax.jit(program.call if isinstance(program, Traced) else as_function(program))

    def describe(self) -> str:
        """The inputs, symbols and outputs, with their named shapes and dtypes.

        A dynamic axis that needs an extent above 1 is listed under ``minimums``.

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
        if minimums := self._interface.minimums:
            lines += ["minimums:", *(f"  {axis}: {least}" for axis, least in minimums.items())]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.describe()

    def stablehlo(self) -> str:
        """StableHLO text, whose ``main`` maps the inputs to the outputs and then the symbols."""
        return self._program.as_text()

    def payload(self, name: str) -> Any:
        """An input as it was recorded.

        A class of yours, such as a module, is returned as a dict.

        Args:
            name: The name of an argument, or the label that ``describe`` gives one of its arrays.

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
                order. One that is left out keeps its recorded value, but those that share a
                dynamic axis must be given together.
            **kwargs: The same, by the names of the recorded function's parameters.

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
        new = {
            position: fitted(interface.inputs[position], leaf)
            for name, tree in (given | kwargs).items()
            for position, leaf in self._matched(name, tree)
        }
        require_given_together(interface.inputs, set(new))
        arrays = [new.get(position, payload) for position, payload in enumerate(self._payloads)]
        require_free_extents(interface.inputs, arrays, interface.minimums)
        require_devices(self._program.platforms, self._program.devices, arrays)

        results = self._call(*arrays)
        outputs = results[: len(interface.outputs)]
        marked = zip(interface.symbols, results[len(outputs) :], strict=True)
        symbols = {port.label: port.wrap(array) for port, array in marked}
        if self._classes is not None:
            return Run(self._classes.rebuild_output(outputs), symbols)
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
        if self._classes is not None:
            cls, structure = self._classes.arguments[name]
            if type(tree) is cls and structure_of(tree) != (cls, structure):
                raise TypeError(
                    f"{_RUN} needs {name} to have the classes and the static fields that were "
                    "recorded. After a change such as eval(), record it again."
                )
        return [(position, leaves[key]) for key, position in wanted.items()]

    def save(
        self, path: PathLike, *, platforms: str | Sequence[str] | None = None, gradient: bool = True
    ) -> None:
        """Write the program, its gradient and the recorded inputs to one file, all or nothing.

        Args:
            path: The file to write, in a folder that exists.
            platforms: Any of ``"cpu"``, ``"cuda"``, ``"rocm"`` and ``"tpu"``, which need not be on
                this machine. The default is the platform that the network runs on.
            gradient: If false, the gradient is left out. Otherwise one that cannot be exported is
                an error. A function that has none, because of a ``while_loop``, is saved without.
        """
        op = "Network.save"
        name = as_file_name(op, path)
        chosen = self._program.platforms if platforms is None else _as_platforms(platforms)
        checkpoint.save(name, self._encoded(op, chosen, as_flag(op, "gradient", gradient)))

    def _encoded(self, op: str, platforms: tuple[str, ...], gradient: bool) -> dict[str, Any]:
        program = self._program
        if isinstance(program, Traced):
            program = program.on(platforms).program(op, gradient)
        elif set(platforms) != set(program.platforms):
            raise ValueError(
                f"{op} cannot change the platforms {program.platforms} of a loaded network. "
                "Record it again."
            )
        elif not gradient:
            program = replace(program, gradient=None)
        return network_format.encode(op, Stored(self._interface, program, self._payloads))

    @classmethod
    def load(cls, path: PathLike) -> Network:
        """Read a saved network, which runs without the source of its function.

        The file holds a program: load only what you trust. Where the function returned a class of
        yours, a run gives a dict.
        """
        name = as_file_name("Network.load", path)
        cannot_read = f"Network.load cannot read {name!r}"
        return cls._of(*network_format.decode(cannot_read, checkpoint.load(name)))

    # Copying. A copy shares the program, which never changes. A pickle holds what a file would.

    def __copy__(self) -> Network:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Network:
        twin = copy.copy(self)
        twin._payloads = copy.deepcopy(self._payloads, memo)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = {"contents": self._encoded("pickle", self._program.platforms, gradient=True)}
        if self._classes is None:
            return state
        empty = [np.zeros((0,) * len(port.extents)) for port in self._interface.outputs]
        output = self._classes.rebuild_output(empty)
        return state | {"arguments": self._classes.arguments, "output": output}

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = network_format.decode("pickle cannot read a Network", state["contents"])
        classes = None
        if "output" in state:
            classes = Classes(state["arguments"], _rebuilder(state["output"]))
        self._set(*stored, classes)


def _as_platforms(platforms: str | Sequence[str]) -> tuple[str, ...]:
    chosen = (platforms,) if isinstance(platforms, str) else tuple(dict.fromkeys(platforms))
    if not chosen or minus(chosen, _PLATFORMS):
        raise ValueError(f"Network.save needs platforms among {_PLATFORMS}, not {platforms!r}.")
    return chosen


def _rebuilder(tree: Any) -> Callable[[Sequence[Any]], Any]:
    """A function that puts new arrays in the places of a tree's."""
    leaves, rebuild = flatten_named(tree)

    def with_arrays(arrays: Sequence[Any]) -> Any:
        given = iter(arrays)
        return rebuild([None if leaf.value is None else next(given) for leaf in leaves])

    return with_arrays


def _wrapped(ports: list[Port], arrays: Sequence[Any]) -> list[Any]:
    return [port.wrap(array) for port, array in zip(ports, arrays, strict=True)]

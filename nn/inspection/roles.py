"""Which parameters are matrices, and along which axes, for weight decay and Muon."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from flax import nnx
from numpy.lib.array_utils import normalize_axis_tuple
from optax.contrib import MuonDimensionNumbers

from named_axis import AxisError, Shape
from named_axis.core.axes import as_names, distinct, minus, positions
from named_axis.trees.variables import TORCH_SHAPE_KEY, ndim_of, stacked_names, variable_names

from ..inspection.watch import dotted
from ..layers.attention import MultiheadAttention
from ..layers.cells import GRUCell, LSTMCell, RNNCell
from ..layers.convolution import Conv, ConvTranspose
from ..layers.dense import Bilinear, Embedding, Linear, PReLU
from ..layers.lora import Adapter
from ..layers.recurrent import GRU, LSTM, RNN

_Variable: TypeAlias = nnx.Variable[Any]


class _Matrix(NamedTuple):
    """Positions of axes, counted from the end. Any other axis indexes separate matrices."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    is_known: bool = True


_Role: TypeAlias = _Matrix | None
"""None is the role of a bias or a scale."""

_EMBEDDING = _Matrix()
_UNKNOWN_AXES = _Matrix(is_known=False)


def decay_mask(model: Any, wrt: nnx.filterlib.Filter = nnx.Param) -> nnx.State[Any, Any]:
    """Which parameters weight decay should reach: matrices and embeddings, not biases or scales.

    It goes by role, since a bias with a head axis or a layer axis has the rank of a matrix. The
    layers of ``nn`` and of Flax are known. For any other parameter, see ``muon_dimensions``.

    Args:
        model: A module, which may be abstract.
        wrt: The filter that the optimizer is given.

    Returns:
        A bool for each variable of ``nnx.state(model, wrt)``: the ``mask=`` of ``optax.adamw``.

    Example:
        >>> layer = nn.Linear({"embed": 8}, {"head": 2, "dim": 4}, rngs=nnx.Rngs(0))
        >>> dict(nn.decay_mask(layer))
        {'bias': False, 'weight': True}
    """
    roles = _roles("decay_mask", model, wrt)
    return nnx.from_flat_state([(path, role is not None) for path, _, role in roles])


def muon_dimensions(model: Any, wrt: nnx.filterlib.Filter = nnx.Param) -> nnx.State[Any, Any]:
    """Which axes of each weight are its inputs and its outputs, for ``optax.contrib.muon``.

    All the heads of a projection make one matrix, and a convolution's kernel counts among its
    inputs. Each layer of a stack, each gate, and each of a packed query, key and value is a matrix
    of its own. Biases, scales and embeddings get None, and so Adam's update.

    The layers of ``nn`` and of Flax are known. For any other parameter, the first of these holds:

    - ``nn.Param(value, inputs=names, blocks=names)`` says which axes are summed over, and along
      which lie separate matrices. ``inputs=()`` is an embedding, and None a bias or a scale.
      A Flax variable takes positions, as in ``nnx.Param(value, inputs=1, blocks=0)``.
    - It is a bias or a scale if it has fewer than two axes apart from a stack's, if its name has
      ``bias``, ``scale`` or ``gain`` in it, or if the name of its module's class ends in ``Norm``.
    - It is an embedding if its name has ``embed`` in it.
    - With two axes or a ``torch_shape`` of two, it is ``(outputs, inputs)`` if it is an
      ``nn.Param``, and ``(inputs, outputs)`` if it is Flax's.
    - It is a matrix whose axes are unknown. That is an ``AxisError`` here.

    The arguments are those of ``decay_mask``.

    Returns:
        A ``MuonDimensionNumbers`` or None for each variable of ``nnx.state(model, wrt)``: the
        ``muon_weight_dimension_numbers=`` of ``optax.contrib.muon``. Set an entry to None to
        leave it to Adam, as is usual for an output layer.

    Example:
        >>> layer = nn.Linear({"embed": 8}, {"head": 2, "dim": 4}, rngs=nnx.Rngs(0))
        >>> dict(nn.muon_dimensions(layer))
        {'bias': None, 'weight': MuonDimensionNumbers(reduction_axis=(2,), output_axis=(0, 1))}
    """
    found = []
    for path, variable, role in _roles("muon_dimensions", model, wrt):
        if role is not None and not role.is_known:
            how = "nn.Param(value, inputs=names), and blocks=names"
            if variable_names(variable) is None:
                how = "nnx.Param(value, inputs=positions), and blocks=positions"
            raise AxisError(
                f"muon_dimensions cannot tell which axes of {dotted(*path)} are its inputs. Say so "
                f"with {how} if it holds several matrices. inputs=() leaves it to Adam."
            )
        numbers = None
        if role is not None and role.inputs and role.outputs:
            ndim = ndim_of(variable.get_raw_value())
            numbers = MuonDimensionNumbers(
                reduction_axis=tuple(ndim + position for position in role.inputs),
                output_axis=tuple(ndim + position for position in role.outputs),
            )
        found.append((path, numbers))
    return nnx.from_flat_state(found)


def _roles(op: str, model: Any, wrt: nnx.filterlib.Filter) -> list[tuple[Any, _Variable, _Role]]:
    modules = [module for _, module in nnx.iter_modules(model)]
    if not modules:
        raise TypeError(
            f"{op} needs the model, whose layers tell the roles of their weights, but got "
            f"{type(model).__name__}. Give optax the result of nn.{op}(model)."
        )
    known: dict[int, _Role] = {}
    for module in modules:
        for variable, role in (*_named_layer_roles(op, module), *_flax_layer_roles(module)):
            if known.get(id(variable)) is not _EMBEDDING:  # An embedding stays one if it is tied.
                known[id(variable)] = role

    roles = []
    for path, variable in nnx.to_flat_state(nnx.state(model, wrt)):
        metadata = variable.get_metadata()
        if "inputs" in metadata:
            role = _declared_role(f"{op}, for {dotted(*path)},", variable)
        elif id(variable) in known:
            role = known[id(variable)]
        else:
            role = _role_by_convention(path, variable)
        roles.append((path, variable, role))
    return roles


def _own_shape(variable: _Variable) -> Shape:
    """The axes of a named variable, without those of a stack."""
    names = variable_names(variable) or ()
    extents = variable.get_raw_value().shape
    return Shape(dict(zip(names, extents[len(extents) - len(names) :], strict=True)))


def _matrix_by_name(
    op: str, variable: _Variable, inputs: Iterable[str], outputs: Iterable[str]
) -> _Matrix:
    shape = _own_shape(variable)

    def from_end(names: Iterable[str]) -> tuple[int, ...]:
        return tuple(position - len(shape) for position in positions(op, shape, tuple(names)))

    return _Matrix(from_end(inputs), from_end(outputs))


def _flax_matrix(inputs: int, outputs: int) -> _Matrix:
    """A weight whose last axes are this many inputs, and then this many outputs, as in Flax."""
    return _Matrix(tuple(range(-inputs - outputs, -outputs)), tuple(range(-outputs, 0)))


def _declared_role(op: str, variable: _Variable) -> _Role:
    metadata = variable.get_metadata()
    if metadata["inputs"] is None:
        return None
    if variable_names(variable) is None:
        return _matrix_by_position(op, variable)
    shape = _own_shape(variable)
    inputs = as_names(op, metadata["inputs"])
    not_outputs = distinct(op, (*inputs, *as_names(op, metadata.get("blocks", ()))))
    positions(op, shape, not_outputs)
    return _matrix_by_name(op, variable, inputs, minus(shape, not_outputs))


def _matrix_by_position(op: str, variable: _Variable) -> _Matrix:
    """The declared role of a variable without names. The axes of a stack are not counted."""
    metadata = variable.get_metadata()
    ndim = ndim_of(variable.get_raw_value())
    own = ndim - len(stacked_names(metadata, ndim))

    def from_end(key: str) -> tuple[int, ...]:
        given = normalize_axis_tuple(metadata.get(key, ()), own, f"{op} {key}")
        return tuple(position - own for position in given)

    inputs = from_end("inputs")
    not_outputs = {*inputs, *from_end("blocks")}
    return _Matrix(inputs, tuple(each for each in range(-own, 0) if each not in not_outputs))


def _named_layer_roles(op: str, layer: nnx.Module) -> list[tuple[_Variable, _Role]]:
    """The roles of the weights of one of our layers. Biases are recognised later, by name."""

    def matrix(weight: Any, inputs: Iterable[str], outputs: Iterable[str]) -> Any:
        return weight, _matrix_by_name(op, weight, inputs, outputs)

    if isinstance(layer, Linear):
        return [matrix(layer.weight, layer._inputs, layer.out_shape)]
    if isinstance(layer, Bilinear):
        first, second = layer._inputs
        return [matrix(layer.weight, (*first, *second), layer.out_shape)]
    if isinstance(layer, Conv | ConvTranspose):
        return [matrix(layer.weight, (layer._in_axis, *layer.kernel), layer.out_shape)]
    if isinstance(layer, Adapter) and hasattr(layer, "lora_a"):
        (rank, *inputs), (*made, _) = layer._a_shape, layer._b_shape
        second = matrix(layer.lora_b, [rank], made)
        if isinstance(getattr(layer, "base", None), Embedding):
            return [(layer.lora_a, _EMBEDDING), second]
        return [matrix(layer.lora_a, inputs, [rank]), second]
    if isinstance(layer, MultiheadAttention):
        if layer.in_proj_weight is not None:
            outputs = minus(layer._packed.outputs, (layer._role_axis,))
            return [matrix(layer.in_proj_weight, layer._packed.inputs, outputs)]
        return [
            matrix(getattr(layer, f"{role}_proj_weight"), projection.inputs, projection.outputs)
            for role, projection in zip("qkv", layer._projections, strict=True)
        ]
    if isinstance(layer, RNN | GRU | LSTM):
        gates = layer._from_hidden.outputs
        return [
            matrix(weight, minus(_own_shape(weight), gates), layer.out_shape)
            for name, weight in vars(layer).items()
            if name.startswith(("weight_ih_", "weight_hh_", "weight_hr_"))
        ]
    if isinstance(layer, RNNCell | GRUCell | LSTMCell):
        return [
            matrix(layer.weight_ih, layer._from_input.inputs, layer.out_shape),
            matrix(layer.weight_hh, layer._from_hidden.inputs, layer.out_shape),
        ]
    if isinstance(layer, Embedding):
        return [(layer.weight, _EMBEDDING)]
    if isinstance(layer, PReLU):
        return [(layer.weight, None)]
    if any(cls.__name__.endswith("Norm") for cls in type(layer).__mro__):
        return [(each, None) for each in vars(layer).values() if isinstance(each, nnx.Variable)]
    return []


def _flax_layer_roles(layer: nnx.Module) -> list[tuple[_Variable, _Role]]:
    if isinstance(layer, nnx.Linear):
        return [(layer.kernel, _flax_matrix(1, 1))]
    if isinstance(layer, nnx.LinearGeneral):
        return [(layer.kernel, _flax_matrix(len(layer.in_features), len(layer.out_features)))]
    if isinstance(layer, nnx.ConvTranspose) and layer.transpose_kernel:
        return [(layer.kernel, _Matrix((*range(-len(layer.kernel_shape), -2), -1), (-2,)))]
    if isinstance(layer, nnx.Conv | nnx.ConvTranspose):
        return [(layer.kernel, _flax_matrix(len(layer.kernel_shape) - 1, 1))]
    if isinstance(layer, nnx.Einsum):
        return [(layer.kernel, _einsum_role(layer.einsum_str))]
    if isinstance(layer, nnx.LoRA):
        return [(layer.lora_a, _flax_matrix(1, 1)), (layer.lora_b, _flax_matrix(1, 1))]
    if isinstance(layer, nnx.Embed):
        return [(layer.embedding, _EMBEDDING)]
    return []


def _einsum_role(equation: str) -> _Role:
    operands, result = equation.replace(" ", "").split("->")
    x, kernel = operands.split(",")
    if "..." in kernel:
        return _UNKNOWN_AXES
    letters = list(enumerate(kernel, -len(kernel)))
    inputs = tuple(position for position, letter in letters if letter not in result)
    outputs = tuple(position for position, letter in letters if letter not in x)
    return _Matrix(inputs, outputs) if inputs or outputs else None


def _role_by_convention(path: tuple[Any, ...], variable: _Variable) -> _Role:
    """The role of a parameter that no known layer holds."""
    name = next((key.lower() for key in reversed(path) if isinstance(key, str)), "")
    metadata = variable.get_metadata()
    is_named = variable_names(variable) is not None
    ndim = ndim_of(variable.get_raw_value())
    own = len(_own_shape(variable)) if is_named else ndim - len(stacked_names(metadata, ndim))
    if own < 2 or any(word in name for word in ("bias", "scale", "gain")):
        return None
    if "embed" in name:
        return _EMBEDDING
    if not is_named:
        return _flax_matrix(1, 1) if own == 2 else _UNKNOWN_AXES

    extents = tuple(_own_shape(variable).values())
    flat = tuple(metadata.get(TORCH_SHAPE_KEY, extents))
    for count in range(1, own):
        if flat == (math.prod(extents[:count]), math.prod(extents[count:])):
            return _Matrix(tuple(range(count - own, 0)), tuple(range(-own, count - own)))
    return _UNKNOWN_AXES

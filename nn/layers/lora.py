"""Low-rank adaptation of linear maps: projections, convolutions and embeddings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_int, require_choice
from named_axis.checks.values import require_finite, require_probability
from named_axis.core.axes import minus
from named_axis.typing import ShapeLike

from ..layers.attention import Memory, MultiheadAttention
from ..layers.convolution import Conv, ConvTranspose
from ..layers.dense import Embedding, Linear
from ..layers.dropout import Dropout
from ..layers.projections import ROLES, find_projection, with_updates
from ..variables.cache import KeyValueCache
from ..variables.copies import copied
from ..variables.layer import Layer
from ..variables.shapes import joined, size, unused
from ..variables.state import Param
from ..variables.streams import as_rngs, rngs_from, split_streams

_OP = "LoRA"
_PROJECTIONS = (*ROLES, "out")

Adaptable: TypeAlias = Linear | Conv | ConvTranspose | Embedding | MultiheadAttention
Base = TypeVar("Base", bound=Adaptable)
Result = TypeVar("Result")


class LoRAParam(Param, nnx.LoRAParam[jax.Array]):
    """A named variable that the filter ``nnx.LoRAParam`` selects."""


class _ComputedParam(Param):
    def set_value(self, value: Any, **where: Any) -> None:
        raise AttributeError("LoRA computes its weight on each read. Write to its base.weight.")


class Adapter(Layer):
    """The two factors of an update to one weight."""

    rank: int
    alpha: float
    lora_a: Param
    lora_b: Param
    dropout: Dropout
    _rank_axis: str
    _a_shape: Shape
    _b_shape: Shape

    def __init__(
        self, rank: int, alpha: float, dtype: DTypeLike | None, param_dtype: DTypeLike
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.rank = rank
        self.alpha = alpha

    def _add_factors(
        self, weight: Shape, outputs: Shape, inputs: Shape, dropout: float, rngs: nnx.Rngs
    ) -> None:
        """Make factors for a weight. Its axes besides these are those of a stack."""
        self._rank_axis = unused("rank", weight)
        self._a_shape = joined(_OP, {self._rank_axis: self.rank}, inputs)
        self._b_shape = joined(_OP, outputs, {self._rank_axis: self.rank})

        def make(rngs: nnx.Rngs) -> tuple[Param, Param, Dropout]:
            a, b = self._initial_factors(size(inputs), rngs)
            a_shape, b_shape = self._torch_shapes(outputs, inputs)
            factors = LoRAParam(a, torch_shape=a_shape), LoRAParam(b, torch_shape=b_shape)
            return *factors, Dropout(dropout, rngs=rngs)

        stack = weight.without(*outputs, *inputs)
        self.lora_a, self.lora_b, self.dropout = _make_stacked(_OP, make, stack, rngs)

    def _initial_factors(self, fan_in: int, rngs: nnx.Rngs) -> tuple[Tensor, Tensor]:
        uniform = partial(na.uniform, low=-(fan_in**-0.5), high=fan_in**-0.5)
        a = self.initial_value(self._a_shape, None, rngs, default=uniform)
        return a, self.initial_value(self._b_shape, None, rngs, default=0)

    def _torch_shapes(self, outputs: Shape, inputs: Shape) -> tuple[tuple[int, ...], ...]:
        return (self.rank, size(inputs)), (size(outputs), self.rank)

    def _factors(self, *operands: Tensor) -> tuple[Tensor, Tensor, str]:
        """Both factors, and a name for the axis between them that no operand has."""
        taken = [name for x in operands for name in x.names]
        own = minus((*self._a_shape, *self._b_shape), (self._rank_axis,))
        rank = unused(self._rank_axis, (*taken, *own))
        a = self.read_weight(self.lora_a, self._a_shape).rename({self._rank_axis: rank})
        b = self.read_weight(self.lora_b, self._b_shape).rename({self._rank_axis: rank})
        return a, b, rank

    def _widened(self, y: Tensor, narrow: Tensor, b: Tensor, axis: str | dict[str, str]) -> Tensor:
        """``y``, plus the second factor applied to the result of the first."""
        return (y + (narrow * (self.alpha / self.rank)).linear(b, axis)).astype(y.dtype)

    def _adapt_projection(
        self, x: Tensor, y: Tensor, summed: dict[str, str], renamed: Mapping[str, str]
    ) -> Tensor:
        """Update ``y``, a projection of the axes ``summed`` of ``x`` with outputs ``renamed``."""
        a, b, rank = self._factors(x, y)
        return self._widened(y, self.dropout(x).linear(a, summed), b.rename(renamed), rank)

    def _added_to(self, weight: Tensor) -> Tensor:
        wide = jnp.promote_types(weight.dtype, jnp.float32)  # So that the sum is rounded once.
        a = self.lora_a.tensor.astype(wide)
        b = self.lora_b.tensor.astype(wide)
        update = b.contract(a, self._rank_axis) * (self.alpha / self.rank)
        return (weight.astype(wide) + update).astype(weight.dtype)


class LoRA(Adapter, Generic[Base]):
    """``base(x) + alpha / rank * lora_b . lora_a . dropout(x)``, which starts as ``base(x)``.

    As in PEFT, ``lora_a``, with the axes ``(rank, *inputs)``, starts as a ``Linear``'s weight does,
    and ``lora_b``, with ``(*outputs, rank)``, at zero. Both are ``nnx.LoRAParam``s. To train them
    alone, give that filter to the optimizer and to the gradient.

    A convolution's ``lora_a`` has the kernel's axes too. With groups, the factors are those of its
    weight, so that they can be merged. An embedding's ``lora_a`` starts at zero, and its ``lora_b``
    normal. Attention gets a pair for each projection, in ``q_proj``, ``k_proj``, ``v_proj`` and
    ``out_proj``.

    Args:
        base: The ``nn.Linear``, ``Conv``, ``ConvTranspose``, ``Embedding`` or
            ``MultiheadAttention`` to adapt, which is held and not copied. If it is stacked, as in a
            ``Stack``, each of its layers gets an adapter.
        rank: The extent of the axis between the two factors. That is called ``rank``, with
            underscores after it if the base has that name.
        alpha: The update is scaled by ``alpha / rank``. By default it is not scaled.
        dropout: The rate of dropout on the adapter's input. An embedding takes none.
        projections: For attention: any of ``"q"``, ``"k"``, ``"v"`` and ``"out"``. By default, all.
        param_dtype: The dtype to store the adapter in. By default, that of the base.
        rngs: The source of the initial weights, and of the dropout's keys.

    Example:
        >>> base = nn.Linear({"embed": 64}, {"head": 4, "dim": 16}, rngs=nnx.Rngs(0))
        >>> layer = nn.LoRA(base, 8, alpha=16, rngs=nnx.Rngs(1))
        >>> layer.lora_a.tensor.shape, layer.lora_b.tensor.shape
        (Shape(rank=8, embed=64), Shape(head=4, dim=16, rank=8))
        >>> sorted(nnx.state(layer, nnx.LoRAParam))
        ['lora_a', 'lora_b']
        >>> attention = nn.MultiheadAttention({"embed": 8}, 2, axis="time", rngs=nnx.Rngs(0))
        >>> layer = nn.LoRA(attention, 2, projections=("q", "v"), rngs=nnx.Rngs(1))
        >>> sorted(nnx.state(layer, nnx.LoRAParam))
        ['q_proj', 'v_proj']
    """

    base: Base
    in_shape: Shape
    out_shape: Shape
    _summed: tuple[tuple[str, str], ...]  # Only for a Linear.

    def __init__(
        self,
        base: Base,
        rank: int,
        *,
        alpha: float | None = None,
        dropout: float = 0.0,
        projections: str | Sequence[str] | None = None,
        param_dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        _require_adaptable(base)
        rngs = as_rngs(_OP, rngs)
        rank = as_int(_OP, "rank", rank, at_least=1)
        alpha = rank if alpha is None else alpha
        require_finite(_OP, alpha=alpha)
        require_probability(_OP, dropout=dropout)
        param_dtype = base.param_dtype if param_dtype is None else param_dtype
        super().__init__(rank, float(alpha), base.dtype, param_dtype)
        self.base = base
        layer: Adaptable = base
        if isinstance(layer, MultiheadAttention):
            self.in_shape = self.out_shape = layer.shape
            self._add_adapters(layer, _as_projections(projections), dropout, rngs)
            return
        if projections is not None:
            raise TypeError(f"{_OP} takes projections= only for a MultiheadAttention.")
        self.in_shape = layer.in_shape
        self.out_shape = outputs = layer.out_shape
        weight = _named_shape(layer.weight)
        if isinstance(layer, Linear):
            inputs = self.weight_inputs(self.in_shape, outputs)
            self._summed = tuple(zip(self.in_shape, inputs, strict=True))
        elif isinstance(layer, Embedding):
            if dropout:
                raise ValueError(f"{_OP} cannot drop an Embedding's indices. Leave dropout= out.")
            inputs = weight.without(*outputs)
        else:
            outputs = weight.pick(*outputs)
            inputs = weight.pick(*minus(weight, (*outputs, *layer.kernel)), *layer.kernel)
        self._add_factors(weight, outputs, inputs, dropout, rngs)

    def _add_adapters(
        self, base: MultiheadAttention, roles: Sequence[str], dropout: float, rngs: nnx.Rngs
    ) -> None:
        for role in roles:
            if role == "out" and isinstance(base.out_proj, LoRA):
                raise TypeError(
                    f"{_OP} got attention whose out_proj has an adapter. Merge that, or leave "
                    '"out" out of projections=.'
                )
            variable, part, projection = find_projection(base, role)
            weight = _named_shape(variable).without(*part)
            adapter = Adapter(self.rank, self.alpha, self.dtype, self.param_dtype)
            adapter._add_factors(weight, projection.outputs, projection.inputs, dropout, rngs)
            setattr(self, f"{role}_proj", adapter)

    def _initial_factors(self, fan_in: int, rngs: nnx.Rngs) -> tuple[Tensor, Tensor]:
        if not isinstance(self.base, Embedding):
            return super()._initial_factors(fan_in, rngs)
        a = self.initial_value(self._a_shape, None, rngs, default=0)
        return a, self.initial_value(self._b_shape, None, rngs, default=na.normal)

    def _torch_shapes(self, outputs: Shape, inputs: Shape) -> tuple[tuple[int, ...], ...]:
        if not isinstance(self.base, Conv | ConvTranspose):
            return super()._torch_shapes(outputs, inputs)
        pointwise = (1,) * len(self.base.kernel)
        return (self.rank, *inputs.values()), (size(outputs), self.rank, *pointwise)

    @overload
    def __call__(
        self, x: Tensor, *args: Any, need_weights: Literal[True], **options: Any
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(self, x: Tensor, *args: Any, **options: Any) -> Tensor: ...
    def __call__(self, x: Tensor, *args: Any, **options: Any) -> Any:
        """Apply the base and the adapter. The result has the axes and the dtype of ``base(x)``."""
        base: Adaptable = self.base
        if isinstance(base, MultiheadAttention):
            return self._attention("a call")(x, *args, **options)
        if isinstance(base, Embedding):
            return self._adapt_lookup(base, x, base(x, *args, **options))
        x = self.read_input(x, self.in_shape)
        y = base(x, *args, **options)
        if isinstance(base, Linear):
            return self._adapt_projection(x, y, dict(self._summed), {})
        return self._adapt_convolution(base, x, y)

    def _row(self) -> str:
        """The axis of ``lora_a`` that runs over an embedding's rows."""
        (row,) = minus(self._a_shape, (self._rank_axis,))
        return row

    def _adapt_lookup(self, base: Embedding, indices: Tensor, y: Tensor) -> Tensor:
        a, b, rank = self._factors(y)
        narrow = a.gather(self._row(), indices)
        if base.padding_idx is not None:
            narrow = na.where(indices == base.padding_idx, narrow.detach(), narrow)
        return self._widened(y, narrow, b, rank)

    def _adapt_convolution(self, base: Conv | ConvTranspose, x: Tensor, y: Tensor) -> Tensor:
        def convolve(weight: Tensor) -> Tensor:
            layer = nnx.clone(base, variables=False)
            layer.weight, layer.bias = Param(weight), None
            return layer(self.dropout(x))

        a, b, rank = self._factors(x, y)
        if base.groups > 1:  # A group's weight is small, and may be narrower than the rank.
            update = b.contract(a, rank) * (self.alpha / self.rank)
            return (y + convolve(update)).astype(y.dtype)
        (channels,) = base.out_shape
        return self._widened(y, convolve(a.rename(rank, channels)), b, {channels: rank})

    def attend(self, x: Tensor) -> Tensor:
        """``Embedding.attend``, with the adapted table."""
        base = self._base_of_kind(Embedding, "attend")
        y = base.attend(x)
        a, b, rank = self._factors(x, y)
        (rows,) = self.in_shape
        narrow = self.read_input(x, self.out_shape).linear(b, tuple(self.out_shape))
        return self._widened(y, narrow, a.rename({self._row(): rows}), rank)

    def init_cache(self, shape: ShapeLike, **options: Any) -> KeyValueCache:
        """``MultiheadAttention.init_cache`` of the base."""
        return self._base_of_kind(MultiheadAttention, "init_cache").init_cache(shape, **options)

    def project_memory(self, *args: Any, **options: Any) -> Memory:
        """``MultiheadAttention.project_memory``, with the adapted projections."""
        return self._attention("project_memory").project_memory(*args, **options)

    def _base_of_kind(self, kind: type[Result], use: str) -> Result:
        if not isinstance(self.base, kind):
            raise TypeError(
                f"{_OP} has {use} only if its base is an nn.{kind.__name__}, but it adapts an "
                f"nn.{type(self.base).__name__}."
            )
        return self.base

    def _adapters_by_role(self) -> dict[str, Adapter]:
        found = {role: getattr(self, f"{role}_proj", None) for role in _PROJECTIONS}
        return {role: adapter for role, adapter in found.items() if adapter is not None}

    def _attention(self, use: str) -> MultiheadAttention:
        """A layer with the variables of the base, which also applies the adapters."""
        adapters = self._adapters_by_role()
        updates = {role: adapter._adapt_projection for role, adapter in adapters.items()}
        return with_updates(self._base_of_kind(MultiheadAttention, use), updates)

    def merged(self) -> Base:
        """A copy of the base with the update added to its weights. This layer does not change.

        It is stacked if the base is, has its dtypes, and gives what this layer gives without
        dropout.
        """
        copy = copied(self.base)
        layer: Adaptable = copy
        if not isinstance(layer, MultiheadAttention):
            layer.weight.tensor = self._added_to(layer.weight.tensor)
            return copy
        for role, adapter in self._adapters_by_role().items():
            variable, part, _ = find_projection(layer, role)
            weight = variable.tensor
            variable.tensor = weight.at[part].set(adapter._added_to(weight[part]))
        return copy

    @property
    def weight(self) -> Param:
        """The merged weight, read-only, for code that reads a layer and does not call it."""
        base: Adaptable = self.base
        if isinstance(base, MultiheadAttention):
            raise AttributeError(f"{_OP} of attention has no one weight. Read those of merged().")
        if self.dropout.rate and not self.dropout.deterministic:
            raise ValueError(
                f"{_OP} cannot give one weight while its dropout is active. Where a layer "
                "reads the weight of a Linear and does not call it, adapt that with dropout=0."
            )
        return _ComputedParam(self._added_to(base.weight.tensor))

    @property
    def bias(self) -> Param | None:
        """The bias of the base, if it has one."""
        return getattr(self.base, "bias", None)


def _require_adaptable(base: object) -> None:
    if isinstance(base, Adaptable):
        return
    kind = type(base)
    found = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
    hint = ""
    if isinstance(base, LoRA):
        hint = " Pass its merged(), or its base."
    elif isinstance(base, nnx.Variable):
        hint = " Pass the layer that holds it. For attention, choose with projections=."
    raise TypeError(
        f"{_OP} needs an nn.Linear, Conv, ConvTranspose, Embedding or MultiheadAttention to adapt, "
        f"but got {found}.{hint}"
    )


def _as_projections(given: str | Sequence[str] | None) -> list[str]:
    if given is None:
        return list(_PROJECTIONS)
    roles = [given] if isinstance(given, str) else list(given)
    if not roles:
        raise ValueError(f"{_OP} needs projections to name one or more of {_PROJECTIONS}.")
    for role in roles:
        require_choice(_OP, "projections", role, _PROJECTIONS)
    return [role for role in _PROJECTIONS if role in roles]


def _named_shape(variable: Param) -> Shape:
    weight = variable.tensor
    if weight.ndim > len(weight.names):
        raise AxisError(
            f"{_OP} got a layer that is stacked along an axis with no name, as after nnx.vmap. "
            "Make the adapter within that transform, or stack with na.vmap or nn.Stack."
        )
    return weight.shape


def _make_stacked(
    op: str, make: Callable[[nnx.Rngs], Result], stack: Shape, rngs: nnx.Rngs
) -> Result:
    """``make(rngs)``, stacked along the axes of ``stack`` with streams for each position."""
    if not stack:
        return make(rngs)

    def from_keys(keys: dict[str, Tensor]) -> Result:
        return make(rngs_from(keys))

    make_all: Callable[[Any], Result] = from_keys
    for axis in reversed(tuple(stack)):
        make_all = na.vmap(make_all, axis)
    return make_all(split_streams(op, rngs, stack))
